"""Plots of a run's trajectories and learning curves, and helpers for all figures."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from drive_il.evaluation.score import Trajectory
from drive_il.sim.suites import INTERVENTION_OFFSET_M
from drive_il.storage.files import write_bytes

BLUE, ORANGE = "#1f6fb4", "#e07b00"


def encode_png(figure: Figure) -> bytes:
    """Render `figure` at 130 dpi."""
    buffer, canvas = io.BytesIO(), FigureCanvasAgg(figure)
    figure.set_dpi(130)
    canvas.print_png(buffer)  # `savefig` would draw twice: first only for the layout
    return buffer.getvalue()


def write_png(path: Path, figure: Figure) -> None:
    """Save `figure` as a PNG file."""
    write_bytes(path, encode_png(figure))


def create_frame_grid(
    row_count: int, column_count: int, frame: NDArray, caption_in: float
) -> tuple[Figure, Any]:
    """Return a figure and a 2D array of axes shaped like `frame`, `caption_in` inches apart."""
    row_in = 9.5 / column_count * frame.shape[0] / frame.shape[1] + caption_in
    figure = Figure(figsize=(10, 0.3 + row_count * row_in), layout="constrained")
    no_ticks: dict[str, Any] = {"xticks": [], "yticks": []}
    return figure, figure.subplots(row_count, column_count, squeeze=False, subplot_kw=no_ticks)


def plot_paths(trajectories: Sequence[Trajectory]) -> Figure:
    """Plot each trajectory on its track from above, coloured by lane offset."""
    figure = Figure(figsize=(10, 3.1), layout="constrained")
    panels = figure.subplots(1, len(trajectories), squeeze=False)[0]
    max_offset_m = max(np.abs(trajectory.offset_m).max() for trajectory in trajectories)
    limit_cm = 100 * min(max_offset_m, INTERVENTION_OFFSET_M)
    for axes, trajectory in zip(panels, trajectories, strict=True):
        track, points = trajectory.episode.track, np.stack([trajectory.x, trajectory.y], axis=1)
        edges = (route.compute_edges() for route in track.routes)
        lanes = [np.concatenate([left, right[::-1]]) for left, right in edges]
        # `Axes.fill` would compute the data limits in a Python loop over the vertices.
        axes.add_collection(PolyCollection(lanes, color="#d9d9d9", linewidth=0.3, zorder=1))
        # The largest offsets are drawn last, so that a later lap does not hide them.
        order = np.abs(trajectory.offset_m[:-1]).argsort()
        segments = np.stack([points[:-1], points[1:]], axis=1)[order]
        line = LineCollection(list(segments), cmap="viridis", clim=(0, limit_cm), capstyle="round")
        line.set_array(100 * np.abs(trajectory.offset_m[order]))
        axes.add_collection(line)
        axes.plot(*points[trajectory.intervened].T, "x", color="red")
        name = track.name if len(track.name) < 24 else "…" + track.name[-22:]
        axes.set_title(f"{name}\nlane {trajectory.episode.lane}", fontsize=9, parse_math=False)
        axes.set(aspect="equal", adjustable="datalim")
        axes.invert_yaxis()
        axes.set_axis_off()
    figure.colorbar(line, ax=panels, label="lane offset (cm)", shrink=0.8)
    return figure


def plot_training_curves(rounds: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot loss and validation MAE against cumulative steps, from each round's `curve` entry."""
    figure = Figure(figsize=(10, 3), layout="constrained")
    curves = [round_["curve"] for round_ in rounds if round_["curve"]]
    has_validation = any(curve[0]["validation_nll"] is not None for curve in curves)
    panels = figure.subplots(1, 1 + has_validation, squeeze=False)[0]
    loss, error, start_step = panels[0], panels[-1], 0
    for curve in curves:
        steps = [start_step + point["step"] for point in curve]
        loss.plot(steps, [point["training_nll"] for point in curve], ".-", color=ORANGE)
        if has_validation:
            loss.plot(steps, [point["validation_nll"] for point in curve], ".-", color=BLUE)
            error.plot(steps, [point["validation_mae"] for point in curve], ".-", color=BLUE)
        start_step = steps[-1]
    loss.legend(["training (augmented)", "validation"][: len(panels)], frameon=False)
    loss.set(xlabel="gradient steps", ylabel="negative log-likelihood")
    if has_validation:
        error.set(xlabel="gradient steps", ylabel="validation steering error (MAE)", ylim=(0, None))
    return figure


def plot_dagger_curves(rounds: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot the validation intervention rate and lane offset against the number of labels."""
    figure = Figure(figsize=(10, 3), layout="constrained")
    interventions, offset = figure.subplots(1, 2)
    labels = [round_["expert_labels"] for round_ in rounds]
    scores = [round_["validation"] for round_ in rounds]
    low, high = np.array([score["interventions_per_km_ci95"] for score in scores]).T
    interventions.vlines(labels, low, high, color=BLUE, alpha=0.4, linewidth=4)
    rates = [score["interventions_per_km"] for score in scores]
    interventions.plot(labels, rates, "o-", color=BLUE, clip_on=False)
    interventions.set(xlabel="expert labels", ylabel="interventions per km", ylim=(0, None))
    offset.plot(labels, [100 * score["mean_abs_offset_m"] for score in scores], "o-", color=BLUE)
    offset.set(xlabel="expert labels", ylabel="mean lane offset (cm)")
    offset.set_ylim(0, 1.15 * offset.get_ylim()[1])
    return figure
