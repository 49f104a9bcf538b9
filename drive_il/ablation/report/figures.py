"""A study's figures, as SVG."""

import io
import warnings
from collections.abc import Callable
from itertools import cycle, product
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from drive_il.ablation.results import StudyResults
from drive_il.config.study import format_cell_name
from drive_il.report.figures import BLUE
from drive_il.report.formatting import format_number

_STYLE: Any = {
    "text.parse_math": False,  # a $ in an arm's name is a $
    "svg.fonttype": "none",
    "svg.hashsalt": "drive_il",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_METRIC_AXES = {
    "interventions_per_km": ("interventions per km", 1),
    "mean_abs_offset_m": ("mean lane offset (cm)", 100),
    "critical_push_m": ("critical push (m)", 1),
}
COST_LABELS = {
    "expert_labels": "expert labels",
    "interventions_while_collecting": "lane departures while collecting",
}


def render_svg(plot: Callable[[], Figure]) -> str:
    """Call `plot` under the report's style, and return its figure as reproducible SVG."""
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text
        plot().savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def plot_seeds(results: StudyResults) -> Figure:
    """Plot each driving metric by arm: a point per seed, over the arm's 95% interval."""
    arms, main_suite = results.finished_arms, results.suites[0]
    panels = [("interventions_per_km", suite) for suite in results.suites]
    panels += [(key, main_suite) for key in _list_metrics(results)[1:]]
    figure = _create_figure(1 + 0.36 * len(arms))
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (key, suite) in zip(grid, panels, strict=True):
        label, scale = _METRIC_AXES[key]
        for row, arm in enumerate(arms):
            values = scale * results.get_values(arm, key, suite)
            _, low, high = getattr(results.summarize_arm(arm, suite), key)
            if low is not None:
                axes.hlines(row, scale * low, scale * high, color=BLUE, alpha=0.2, linewidth=11)
            jitter = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
            axes.plot(values, row + jitter, "o", color=BLUE, markersize=3.5, clip_on=False)
        axes.set(xlabel=label, title=suite * (key != "critical_push_m"))
        if key == "interventions_per_km":
            _set_symlog_scale(axes, "x", _compute_min_rate(results))
    grid[0].set_yticks(range(len(arms)), [_wrap_label(arm) for arm in arms])
    grid[0].set_ylim(len(arms) - 0.5, -0.5)
    return figure


def plot_held_out_error(results: StudyResults) -> Figure:
    """Plot interventions per km against held-out steering error, with a point per trial."""
    figure = _create_figure(3.6)
    axes = figure.subplots()
    _plot_scatter(figure, [(axes, "offline_mae", "interventions_per_km")], results)
    axes.set(xlabel="held-out steering error (MAE)", xlim=(0, None))
    return figure


def plot_costs(results: StudyResults) -> Figure:
    """Plot the driving metrics against expert labels, and against departures while collecting."""
    keys = [key for key in _list_metrics(results) if key != "mean_abs_offset_m"]
    figure = _create_figure(0.6 + 2.6 * len(keys))
    grid = figure.subplots(len(keys), 2, sharex="col", squeeze=False)
    metrics = product(keys, COST_LABELS)
    cells = [(axes, cost, key) for axes, (key, cost) in zip(grid.flat, metrics, strict=True)]
    _plot_scatter(figure, cells, results)
    grid[-1, 0].set(xlabel=COST_LABELS["expert_labels"], xlim=(0, None))
    grid[-1, 1].set_xlabel(COST_LABELS["interventions_while_collecting"])
    _set_symlog_scale(grid[-1, 1], "x", 1)
    return figure


def plot_heat_map(results: StudyResults, grid: dict[str, list[Any]]) -> Figure:
    """Plot the mean over seeds in the main suite, for each cell of a `grid` of two settings."""
    (y_key, rows), (x_key, columns) = grid.items()
    arms = [[format_cell_name({y_key: y, x_key: x}) for x in columns] for y in rows]
    keys, figure = _list_metrics(results), _create_figure(1.4 + 0.5 * len(rows))
    for axes, key in zip(figure.subplots(1, len(keys)), keys, strict=True):
        label, scale = _METRIC_AXES[key]
        means = scale * np.array(
            [[_compute_mean(results, arm, key) for arm in row] for row in arms]
        )
        colormap = "Blues" if key == "critical_push_m" else "Oranges"
        axes.pcolormesh(means, cmap=colormap, alpha=0.6)
        for (row, column), value in np.ndenumerate(means):
            text = "failed" if np.isnan(value) else format_number(value)
            text = "none\nseen" if key == "interventions_per_km" and not value else text
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center")
        axes.set_xticks(np.arange(len(columns)) + 0.5, map(str, columns))
        axes.set_yticks(np.arange(len(rows)) + 0.5, map(str, rows))
        axes.set(title=label, xlabel=x_key, ylabel=y_key)
    return figure


def plot_compounding_error(results: StudyResults) -> Figure:
    """Plot mistakes (top) and total variation (bottom) by step and arm. Thin lines are seeds."""
    arms, figure = results.finished_arms, _create_figure(6)
    grid = figure.subplots(2, len(arms), sharex=True, sharey="row", squeeze=False)
    for arm, (upper, lower) in zip(arms, grid.T, strict=True):
        steps = results.get_values(arm, "steps")[0]
        epsilon = results.get_values(arm, "epsilon").mean()
        for axes, key in ((upper, "mistakes"), (lower, "total_variation")):
            curves = results.get_values(arm, key)
            axes.plot(steps, curves.T, color=BLUE, alpha=0.3, linewidth=0.7)
            axes.plot(steps, curves.mean(0), color=BLUE, linewidth=2, label="measured")
        upper.plot(steps, epsilon * steps, "--", color="grey", label="εH")
        upper.plot(steps, epsilon * steps**2, ":", color="black", label="εH²")
        upper.set(title=_wrap_label(arm), xscale="log")
        lower.plot(steps, 1 - (1 - epsilon) ** steps, ":", color="black", label="1 − (1 − ε)^t")
        floor = results.get_values(arm, "noise_floor").mean(0)
        lower.plot(steps, floor, "--", color="grey", label="expert against expert")
        lower.set_xlabel("steps")
    if any(results.get_values(arm, "mistakes").any() for arm in arms):
        grid[0, 0].set_yscale("log", nonpositive="mask")
    for axis in (grid[0, 0].yaxis, grid[1, 0].xaxis):
        _set_decimal_ticks(axis)
    for axes, label in zip(grid[:, 0], ("expected mistakes", "total variation"), strict=True):
        axes.set_ylabel(label)
        axes.legend(frameon=False, loc="upper left")
    return figure


def _create_figure(height_in: float) -> Figure:
    return Figure(figsize=(10, height_in), layout="constrained")


def _list_metrics(results: StudyResults) -> list[str]:
    return list(_METRIC_AXES)[: 2 + results.has_push]


def _compute_mean(results: StudyResults, arm: str, key: str) -> float:
    return results.get_values(arm, key).mean() if arm in results.finished_arms else np.nan


def _plot_scatter(figure: Figure, cells: list[tuple[Any, str, str]], results: StudyResults) -> None:
    """For each (axes, x metric, y metric) in `cells`, plot a point per trial."""
    for axes, x_key, y_key in cells:
        points = []
        for arm, marker in zip(results.finished_arms, cycle("os^Dv<>")):
            xy = [results.get_values(arm, key) for key in (x_key, y_key)]
            points += axes.plot(*xy, marker, alpha=0.75, markersize=5, clip_on=False)
        axes.set_ylabel(_METRIC_AXES[y_key][0])
        if y_key == "interventions_per_km":
            _set_symlog_scale(axes, "y", _compute_min_rate(results))
    if len(points) <= 16:
        figure.legend(points, results.finished_arms, loc="outside right upper", frameon=False)


def _compute_min_rate(results: StudyResults) -> float:
    """Return the rate of one intervention in a trial, rounded up to a power of 10."""
    return 10 ** np.ceil(np.log10(1 / results.get_values(results.finished_arms[0], "km").max()))


def _set_symlog_scale(axes: Any, name: str, threshold: float) -> None:
    """Make the axis `name` (x or y) logarithmic, but linear below `threshold` to include 0."""
    getattr(axes, f"set_{name}scale")("symlog", linthresh=threshold, linscale=0.7)
    axes.autoscale_view()
    axes.set(**{f"{name}lim": (0, max(getattr(axes, f"get_{name}lim")()[1], threshold))})
    _set_decimal_ticks(getattr(axes, f"{name}axis"))


def _set_decimal_ticks(axis: Any) -> None:
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _wrap_label(arm: str) -> str:
    return arm.replace(", ", ",\n") if len(arm) > 24 else arm
