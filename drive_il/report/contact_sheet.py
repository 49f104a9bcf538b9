"""A contact sheet of frames, side views and labels, for checking a camera's calibration."""

import numpy as np
import torch
from matplotlib.figure import Figure

from drive_il.augment import side_views
from drive_il.data.aggregate import AggregatedDataset
from drive_il.report.figures import create_frame_grid


def plot_contact_sheet(
    data: AggregatedDataset, augmentation: side_views.Augmentation, rows: int = 4
) -> Figure:
    """Plot `rows` frames of the first dataset, ordered by steering, with a column per side view."""
    config, dataset = augmentation.side_views, data.datasets[0]
    columns = {  # offset in m, yaw in rad, whether mirrored, and the side camera
        "true left camera": (0, 0, 0, -1),
        f"{config.offset_m:g} m left": (-config.offset_m, 0, 0, 0),
        "recorded": (0, 0, 0, 0),
        f"{config.offset_m:g} m right": (config.offset_m, 0, 0, 0),
        "true right camera": (0, 0, 0, 1),
        f"turned {config.yaw_rad:g} rad right": (0, config.yaw_rad, 0, 0),
        "mirrored": (0, 0, 1, 0),
    }
    columns = {name: v for name, v in columns.items() if dataset.side_cameras_m or not v[3]}
    ranks = (np.linspace(0.05, 0.95, rows) * len(dataset)).astype(int)
    indices = np.repeat(np.argsort(dataset.steering)[ranks], len(columns))
    offset_m, yaw_rad, mirrored, side = np.tile(list(columns.values()), (rows, 1)).T
    perturbations = side_views.ViewPerturbations(offset_m, yaw_rad, mirrored > 0, side.astype(int))
    images, labels = side_views.synthesize_views(
        data, indices, data.steering[indices], perturbations, augmentation, torch.device("cpu")
    )

    figure, grid = create_frame_grid(rows, len(columns), images[0].numpy(), caption_in=0.28)
    valid_mask = side_views.compute_valid_mask(data.camera, augmentation)
    guides = {"horizon": (data.camera.horizon_row, "cyan")} if dataset.log else {}
    if data.camera.crop_bottom:
        guides["crop"] = data.camera.road_rows.stop - 0.5, "red"
    for axes, image, label in zip(grid.flat, images.numpy(), labels.tolist(), strict=True):
        axes.imshow(image * (np.where(valid_mask, 1, 0.55)[..., None] / 255))
        axes.set_xlabel(f"steering {label:+z.2f}", fontsize=9, labelpad=2)
        axes.set_autoscale_on(False)
        lines = [axes.axhline(row, color=colour, linewidth=0.7) for row, colour in guides.values()]
    for axes, title in zip(grid[0], columns, strict=True):
        axes.set_title(title, fontsize=9)
    if guides:
        figure.set_figheight(figure.get_figheight() + 0.3)
        figure.legend(lines, guides, loc="outside lower center", ncols=2, frameon=False)
    return figure
