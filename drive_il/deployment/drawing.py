"""Overlays for video frames. Images are (H, W, 3) uint8 RGB, and points are column + i row."""

from collections.abc import Mapping, Sequence
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from drive_il.config.camera import Camera

Image = NDArray[np.uint8]
Colour = tuple[int, int, int]

VIDEO_WIDTH, PANEL_SIZE = 768, 256  # in pixels: the video's width, and a panel's height
MAX_CAMERA_HEIGHT = 512
HISTORY_STEPS = 80
TEXT_COLOUR, GRID_COLOUR, BACKGROUND_COLOUR = (235, 235, 235), (80, 84, 90), (24, 27, 31)
POLICY_COLOUR, EXPERT_COLOUR, ALERT_COLOUR = (255, 165, 40), (90, 180, 255), (255, 70, 70)
SUBPIXEL_BITS = 4
_ZERO_ROW, _FULL_LOCK_PX = PANEL_SIZE / 2 + 12, PANEL_SIZE / 2 - 24  # of the steering chart


def draw_camera_view(frame: Image, camera: Camera, intervened: bool) -> Image:
    """Return `frame`, resized and centred in `VIDEO_WIDTH` columns and an even number of rows."""
    scale = min(VIDEO_WIDTH / camera.width, MAX_CAMERA_HEIGHT / camera.height)
    width, height = round(camera.width * scale), 2 * int(np.ceil(camera.height * scale / 2))
    image, left = np.zeros((height, VIDEO_WIDTH, 3), np.uint8), (VIDEO_WIDTH - width) // 2
    image[:, left : left + width] = cv2.resize(frame, (width, height))
    if intervened:
        image[6:32, VIDEO_WIDTH // 2 - 70 : VIDEO_WIDTH // 2 + 62] = ALERT_COLOUR
        draw_text(image, "INTERVENTION", (VIDEO_WIDTH // 2 - 60, 24), TEXT_COLOUR)
    return image


def draw_steering_chart(
    policy: Sequence[float], others: Mapping[str, Sequence[float]], width: int
) -> Image:
    """Plot up to `HISTORY_STEPS` steering values of the policy, and at most one other series."""
    image = _draw_chart_axes(width).copy()
    columns = np.linspace(56, width - 10, HISTORY_STEPS)[-len(policy) :]
    curves = [(name, EXPERT_COLOUR, 340, values) for name, values in others.items()]
    for name, colour, column, values in (*curves, ("policy", POLICY_COLOUR, 180, policy)):
        draw_line(image, columns + 1j * (_ZERO_ROW + _FULL_LOCK_PX * np.array(values)), colour)
        draw_text(image, f"{name} {values[-1]:+z.2f}", (column, 20), colour)
    return image


@cache
def _draw_chart_axes(width: int) -> Image:
    image = create_panel(width, BACKGROUND_COLOUR)
    for level, name in ((-1, "left"), (0, "0"), (1, "right")):
        row = _ZERO_ROW + level * _FULL_LOCK_PX
        draw_line(image, np.array([56, width - 10]) + 1j * row, GRID_COLOUR, 1)
        draw_text(image, name, (8, int(row) + 5), TEXT_COLOUR)
    draw_text(image, "steering", (8, 20), TEXT_COLOUR)
    return image


def create_panel(width: int, colour: Colour) -> Image:
    """Return a panel that is filled with `colour`."""
    return np.tile(np.array(colour, np.uint8), (1, width, 1)).repeat(PANEL_SIZE, axis=0)


def to_fixed_point(points: NDArray[np.complex128]) -> NDArray[np.int32]:
    """Convert (N,) points to OpenCV's (N, 2) coordinates with `SUBPIXEL_BITS` fractional bits."""
    coordinates = points.astype(np.complex128).view(np.float64)
    return (coordinates * 2**SUBPIXEL_BITS).reshape(-1, 2).astype(np.int32)


def draw_line(
    image: Image, points: NDArray[np.complex128], colour: Colour, thickness: int = 2
) -> None:
    """Draw an anti-aliased polyline in place."""
    vertices = to_fixed_point(points)
    cv2.polylines(image, [vertices], False, colour, thickness, cv2.LINE_AA, SUBPIXEL_BITS)


def draw_text(image: Image, text: str, origin: tuple[int, int], colour: Colour) -> None:
    """Draw `text` in place, with its bottom-left corner at `origin`, a (column, row)."""
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour, 1, cv2.LINE_AA)
