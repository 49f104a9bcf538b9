"""Plots of an evaluation's incidents, for the reports of a run and of `eval`."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from drive_il.evaluation.incidents import (
    STILL_COUNT,
    STILL_LEAD_UP_S,
    Incident,
    compute_still_steps,
)
from drive_il.evaluation.score import Trajectory
from drive_il.evaluation.suite import SuiteResult
from drive_il.report.figures import BLUE, create_frame_grid, plot_paths
from drive_il.report.html import Plots


def list_incident_plots(suites: Mapping[str, SuiteResult]) -> Plots:
    """Return the plots of `incidents.html.jinja`. The frames are those of the first suite."""
    plots: Plots = {}
    for name, suite in suites.items():
        if not (incidents := suite.driving.incidents):
            continue
        plots.setdefault("incidents", partial(plot_incidents, incidents[:STILL_COUNT]))
        distinct = {id(incident.trajectory): incident.trajectory for incident in incidents}
        trajectories = list(distinct.values())[:STILL_COUNT]
        plot = plot_paths if trajectories[0].episode.track else plot_offsets
        plots["paths", name] = partial(plot, trajectories)
    return plots


def plot_incidents(incidents: Sequence[Incident]) -> Figure:
    """Plot a row of frames for each incident, captioned with the offset and the steering."""
    frame = incidents[0].frames[0]
    figure, grid = create_frame_grid(len(incidents), len(STILL_LEAD_UP_S), frame, caption_in=0.6)
    for row, (path, steps, frames) in zip(grid, incidents, strict=True):
        last, control_hz = steps[-1], path.episode.control_hz
        nearest = np.abs(steps - compute_still_steps(last, control_hz)[:, None]).argmin(axis=1)
        for axes, step, frame in zip(row, steps[nearest], frames[nearest], strict=True):
            axes.imshow(frame)
            caption = (
                f"{(step - last) / control_hz:z.1f} s: {path.offset_m[step]:+z.2f} m\n"
                f"policy {path.steering[step]:+z.2f}"
            )
            if not np.isnan(label := path.expert_steering[step]):
                caption += f", expert {label:+z.2f}"
            colour = "red" if path.intervened[step] else "black"
            axes.set_xlabel(caption, fontsize=8, labelpad=2, color=colour)
        kind = "Intervention" if path.intervened[last] else "No intervention"
        title = ", ".join([f"{kind} at {path.speed_mps[last]:.3g} m/s", *path.episode.conditions])
        row[0].annotate(
            title, (0, 1), (0, 5), "axes fraction", "offset points", fontsize=9, in_layout=False
        )
        row[-1].set_title(" ", fontsize=9)  # reserves space for `title` in the layout
    return figure


def plot_offsets(trajectories: Sequence[Trajectory]) -> Figure:
    """Plot each trajectory's offset against its distance, for a simulator without tracks."""
    figure = Figure(figsize=(10, 0.5 + 1.1 * len(trajectories)), layout="constrained")
    panels = figure.subplots(len(trajectories), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, path in zip(panels, trajectories, strict=True):
        distance_m = path.speed_mps.cumsum() / path.episode.control_hz
        axes.axhline(0, color="#d9d9d9", linewidth=1)
        axes.plot(distance_m, path.offset_m, color=BLUE, linewidth=1)
        axes.plot(distance_m[path.intervened], path.offset_m[path.intervened], "x", color="red")
    panels[-1].set_xlabel("distance (m)")
    figure.supylabel("lane offset (m); right is positive", fontsize=10)
    return figure
