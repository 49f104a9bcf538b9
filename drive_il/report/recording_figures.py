"""Plot predicted against recorded steering."""

import numpy as np
from matplotlib.figure import Figure

from drive_il.evaluation.recording import RecordingEvaluation
from drive_il.report.figures import BLUE, ORANGE

MAX_TIME_SERIES_FRAMES = 1500
MAX_SCATTER_POINTS = 5000


def plot_steering(evaluation: RecordingEvaluation) -> Figure:
    """Plot the first segments as one time series, and a scatter plot sampled from all of them."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    panels = figure.subplot_mosaic("SSP;OOP" if evaluation.score else "SSP")
    steering, scatter = panels["S"], panels.pop("P")
    start_s, frame_count, limit_m = 0.0, 0, evaluation.intervention_offset_m
    for time_s, recorded, predicted, offset_m in evaluation.traces:
        has_times = np.isfinite(time_s).all()
        times = start_s + (time_s - time_s[0] if has_times else np.arange(len(time_s)))
        steering.plot(times, recorded, color=BLUE, linewidth=1)
        steering.plot(times, predicted, color=ORANGE, linewidth=1.3)
        if offset_m is not None:
            intervened = np.abs(offset_m) > limit_m
            panels["O"].plot(times[1:], offset_m, color=ORANGE, linewidth=1.3)
            panels["O"].plot(times[1:][intervened], offset_m[intervened], "x", color="red")
        start_s, frame_count = times[-1], frame_count + len(times)
        if frame_count >= MAX_TIME_SERIES_FRAMES:
            break
        for axes in panels.values():
            axes.axvline(start_s, color="lightgrey", linewidth=0.7, zorder=0)
    steering.set(ylabel="steering (positive: right)", xlim=(0, start_s or 1))
    names, unit = ["recorded", "predicted"], "seconds" if has_times else "frames"
    steering.legend(names, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    panels.get("O", steering).set_xlabel(f"{unit}, over held-out segments")
    if "O" in panels:
        panels["O"].sharex(steering)
        panels["O"].axhspan(-limit_m, limit_m, color="#eef1f3", zorder=-1)
        panels["O"].set_ylabel("re-drive: offset (m)")

    points = np.hstack([[trace.recorded, trace.predicted] for trace in evaluation.traces])
    stride, limit = 1 + points.shape[1] // MAX_SCATTER_POINTS, 1.05 * abs(points).max(initial=0.01)
    scatter.axline((0, 0), slope=1, color="grey", linewidth=0.7)
    scatter.plot(*points[:, ::stride], ".", color=ORANGE, alpha=0.4)
    scatter.set(xlabel="recorded", ylabel="predicted", aspect="equal")
    scatter.set(xlim=(-limit, limit), ylim=(-limit, limit))
    return figure
