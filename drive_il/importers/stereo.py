"""Calibrates a camera's height and pitch from the stereo disparity of its side cameras.

For cameras with baseline b, flat ground at image row r has a disparity of
(b / height) cos(pitch) (r - horizon) pixels. A search finds the best such line in the rows'
cross-correlations: its root gives the horizon, and so the pitch, and its slope gives the height.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from drive_il.config.camera import MIN_ROAD_ROWS, Camera

Array = NDArray[np.float64]

_MIN_SCORE = 18  # in standard deviations of a line through noise
_BLUR_FRACTION = 1 / 160  # of the width
_STEPS_PER_PX = 8  # subpixel steps avoid a bias towards integer disparities
_MIN_DISPARITY_PX = 2  # distant objects correlate at zero disparity, for any line
_SEARCH_POINTS = 48
_SEARCH_ROUNDS = 4


def fit_camera(
    camera: Camera, side_cameras_m: float, views: Iterable[NDArray[np.uint8]]
) -> Camera | None:
    """Return `camera` with a fitted height and pitch, or None if the views show no flat road.

    Args:
        camera: The intrinsics, and the initial height; the search covers a factor of 3 around it.
        side_cameras_m: The baseline between the centre camera and each side camera.
        views: Each is the (3, H, W, 3) centre, left and right frames of one time step.
    """
    correlation = _correlate_rows(views)[: camera.road_rows.stop]
    row_count, slope = len(correlation), side_cameras_m / camera.height_m
    bounds = np.array([[-0.5 * row_count, row_count - MIN_ROAD_ROWS], [slope / 3, slope * 3]])
    min_px = _MIN_DISPARITY_PX
    for _ in range(_SEARCH_ROUNDS):
        horizons, slopes = np.linspace(bounds[:, 0], bounds[:, 1], _SEARCH_POINTS).T
        scores = np.array([_score_lines(correlation, row, slopes, min_px) for row in horizons])
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        best, cell = np.array([horizons[row], slopes[column]]), np.diff(bounds) / _SEARCH_POINTS
        bounds = best[:, None] + 4 * cell * [-1, 1]
        # Later rounds sum the same rows for all lines; otherwise a higher horizon would score more.
        correlation[best[1] * (np.arange(row_count) - best[0]) < _MIN_DISPARITY_PX] = 0
        min_px = 0
    pitch = math.atan(((camera.height - 1) / 2 - best[0]) / camera.focal_px)
    height_m = side_cameras_m * math.cos(pitch) / best[1]
    if not scores.max() > _MIN_SCORE * math.sqrt(row_count):
        return None
    fitted = {"height_m": round(float(height_m), 3), "pitch_deg": round(math.degrees(pitch), 2)}
    try:
        return Camera.model_validate(dict(camera) | fitted)
    except ValueError:
        return None


def _correlate_rows(views: Iterable[NDArray[np.uint8]]) -> Array:
    """Return (H, disparities): each row's cross-correlation, in units of its standard deviation."""
    power: NDArray[np.complex128] | int = 0
    for view in views:
        edges = np.diff(view @ np.ones(3, np.float32), axis=-1)
        centre, left, right = np.fft.rfft(edges, width := 2 * view.shape[2])
        power = power + left * centre.conj() + centre * right.conj()
    # Blurred, so that camber, kerbs and the car's pitching give one ridge, at their mean.
    blur = np.exp(-2 * (np.pi * _BLUR_FRACTION * width / 2 * np.fft.rfftfreq(width)) ** 2)
    length = _STEPS_PER_PX * width
    correlation = np.fft.irfft(power * blur, length)[:, : length // 2]
    return correlation / (correlation.std(axis=1, keepdims=True) + 1e-9)


def _score_lines(correlation: Array, horizon: float, slopes: Array, min_px: float) -> Array:
    """Sum `correlation` along the line through `horizon` with each of `slopes`."""
    rows = np.arange(len(correlation))
    disparities = _STEPS_PER_PX * slopes[:, None] * (rows - horizon)
    is_valid = (disparities >= min_px * _STEPS_PER_PX) & (disparities < correlation.shape[1] - 1)
    floor, fraction = np.divmod(disparities * is_valid, 1)
    below, above = (correlation[rows, floor.astype(int) + step] for step in (0, 1))
    return ((below + fraction * (above - below)) * is_valid).sum(axis=1)
