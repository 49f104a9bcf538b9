"""Plots of a policy's diagnosis."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from drive_il.evaluation.critical_push import TURN_RAD_PER_M, CriticalPush
from drive_il.evaluation.diagnosis import recovery
from drive_il.evaluation.diagnosis.diagnose import Diagnosis
from drive_il.evaluation.diagnosis.shift import DistributionShift
from drive_il.evaluation.state_distribution import BIN_SIZE
from drive_il.report.figures import BLUE, ORANGE, create_frame_grid


def plot_shift(shift: DistributionShift) -> Figure:
    """Plot a 2D histogram of offset and heading error for each of the three state distributions."""
    samples = {
        "expert, as demonstrated": shift.calm_expert.states,
        "expert, in the suite": shift.expert.states,
        "learner, in the suite": shift.learner.states,
    }
    extent = np.ceil(np.abs(np.concatenate(list(samples.values()))).max(axis=0) / BIN_SIZE).clip(5)
    edges = [(np.arange(-n, n + 2) - 0.5) * size for n, size in zip(extent, BIN_SIZE, strict=True)]
    figure = Figure(figsize=(10, 3.1), layout="constrained")
    panels = figure.subplots(1, len(samples), sharex=True, sharey=True)
    for axes, (title, states) in zip(panels, samples.items(), strict=True):
        counts = np.ma.masked_equal(np.histogram2d(states[:, 0], states[:, 1], edges)[0].T, 0)
        mesh = axes.pcolormesh(*edges, counts / len(states), norm=LogNorm(1e-4, 1))
        axes.set(title=title, xlabel="offset (m)")
    panels[0].set_ylabel("heading error (rad)")
    figure.colorbar(mesh, ax=panels, label="fraction of frames")
    return figure


def plot_recovery(diagnosis: Diagnosis, push: CriticalPush | None) -> Figure:
    """Plot the steering response to offset and to yaw, and the recovery map with `push` marked."""
    figure = Figure(figsize=(10, 3.1), layout="constrained")
    offset_axes, yaw_axes, map_axes = figure.subplots(1, 3)
    for axes, x, (policy, expert), label in (
        (offset_axes, recovery.RESPONSE_OFFSETS_M, diagnosis.offset_response, "true offset (m)"),
        (yaw_axes, recovery.RESPONSE_YAWS_RAD, diagnosis.yaw_response, "true yaw (rad)"),
    ):
        for steering, colour, name in ((expert, BLUE, "expert"), (policy, ORANGE, "policy")):
            band = np.quantile(steering, [0.1, 0.9], axis=1)
            axes.fill_between(x, *band, color=colour, alpha=0.2, linewidth=0)
            axes.plot(x, steering.mean(axis=1), color=colour, label=name)
        axes.set(xlabel=label, ylabel="change in steering")
    offset_axes.legend(frameon=False)

    grid = recovery.MAP_OFFSETS_M, recovery.MAP_YAWS_RAD, diagnosis.recovery_map
    mesh = map_axes.pcolormesh(*grid, vmin=0, vmax=1, cmap="cividis")
    if push:
        pushes_m = np.array([-1, 1]) * push.critical_push_m
        map_axes.plot(pushes_m, pushes_m * TURN_RAD_PER_M, "o:", color="red", markersize=5)
    map_axes.set(xlabel="initial offset (m)", ylabel="initial yaw (rad)")
    figure.colorbar(mesh, label="recovery rate")
    return figure


def plot_saliency(diagnosis: Diagnosis) -> Figure:
    """Overlay each saliency map on its frame."""
    frames = diagnosis.frames
    figure, grid = create_frame_grid(-(-len(frames) // 3), 3, frames[0], caption_in=0.05)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, frame, saliency in zip(grid.flat, frames, diagnosis.saliency, strict=False):
        axes.imshow(frame)
        axes.imshow(saliency, cmap="spring", alpha=0.9 * saliency.clip(0, 1) ** 1.3, clim=(0, 1))
    return figure
