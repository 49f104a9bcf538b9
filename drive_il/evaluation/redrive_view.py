"""View synthesis for the re-drive: warp recorded frames to the virtual car's pose.

The training warp is unsuitable here. Its blur and replicated borders are artefacts that a policy
can learn as cues, and that are absent on the road. This warp uses bicubic sampling, and fills the
ground outside the current frame from an earlier frame, in which it was still in view.
"""

import cv2
import numpy as np

from drive_il.augment.homography import FloatArray, compute_homographies
from drive_il.config.camera import Camera
from drive_il.data.frame_readers import Frames

EARLIER_CAMERA_HEIGHTS = 2.5  # the distance back to the earlier frame, in camera heights
_FLAGS = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP


def synthesize_redrive_views(
    camera: Camera, frames: Frames, pose: FloatArray, earlier: Frames, pose_from_earlier: FloatArray
) -> Frames:
    """Return the (N, H, W, 3) uint8 views of virtual cars.

    Args:
        frames: (N, H, W, 3) current recorded frames.
        pose: (N, 3) metres ahead, metres right and yaw in radians, relative to `frames`' cars.
        earlier: (N, H, W, 3) recorded frames from further back on the path.
        pose_from_earlier: The same poses, relative to `earlier`'s cars.
    """
    views, road = frames.copy(), camera.road_rows
    bands, earlier_bands = (
        compute_homographies(camera, p[:, 1], p[:, 2], np.zeros(len(p), dtype=bool), p[:, 0])
        for p in (pose, pose_from_earlier)
    )
    if camera.sky_rows:
        _warp_rows(frames, bands[0][1], views, range(camera.sky_rows), cv2.BORDER_REPLICATE)
    # Each layer overwrites the previous one wherever it has valid pixels.
    _warp_rows(frames, bands[-1][1], views, road, cv2.BORDER_REPLICATE)
    _warp_rows(earlier, earlier_bands[-1][1], views, road, cv2.BORDER_TRANSPARENT)
    _warp_rows(frames, bands[-1][1], views, road, cv2.BORDER_TRANSPARENT)
    return views


def _warp_rows(
    frames: Frames, transforms: FloatArray, views: Frames, rows: range, border: int
) -> None:
    """Fill `rows` of `views` in place, from `frames`. `transforms` map view pixels to frames."""
    shift, band = np.array([[1, 0, 0], [0, 1, rows.start], [0, 0, 1]]), slice(rows.start, rows.stop)
    matrices = np.linalg.inv(shift) @ transforms @ shift
    for frame, matrix, view in zip(frames[:, band], matrices, views[:, band], strict=True):
        cv2.warpPerspective(frame, matrix, (view.shape[1], len(rows)), view, _FLAGS, border)
