"""Prepares the inputs of the frame kernel for a fleet, and launches it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.config.camera import Camera
from drive_il.kernels.kernel import count_slots, create_zeros, upload_array, view_tensor
from drive_il.sim.conditions import EpisodeConditions
from drive_il.sim.lanes import Lanes
from drive_il.sim.render.appearance import Appearance
from drive_il.sim.render.cars import create_car_records
from drive_il.sim.render.frame import DRAW_FRAME, Scratch, World
from drive_il.sim.render.ground import CELL_PLANE_COUNT
from drive_il.sim.render.ground_samples import INDEX_PLANE_COUNT, SAMPLE_PLANE_COUNT, Ground
from drive_il.sim.render.noise_texture import create_noise_texture
from drive_il.sim.render.rain import create_rain_patterns
from drive_il.sim.render.rasterizer import SAMPLES_PER_SIDE
from drive_il.sim.render.road_map_builder import build_road_maps, compute_grids
from drive_il.sim.render.sample_grid import CELL_PX, create_sample_grid
from drive_il.sim.render.scene import build_scene
from drive_il.sim.render.shadow_map import build_shadow_maps
from drive_il.sim.render.view import create_optics
from drive_il.sim.scenery.roadside import KINDS, Roadside, build_roadside
from drive_il.sim.scenery.traffic import Traffic
from drive_il.sim.tracks.track import Track

_MIN_PIXELS_PER_THREAD = 60_000
_MAX_SCRATCH_PIXELS = 8_000_000  # of all slots, at about 45 bytes each


class Renderer:
    """Car i drives on `tracks[i]`, and sees it with entry i of `appearance` and `conditions`.

    A frame follows from the car's pose and station alone. One thread may render at a time.

    Args:
        max_tilt_rad: The largest body pitch and body roll of any frame.
    """

    def __init__(
        self,
        camera: Camera,
        tracks: Sequence[Track],
        appearance: Appearance,
        conditions: EpisodeConditions,
        lanes: Lanes,
        traffic: Traffic,
        device: torch.device,
        max_tilt_rad: float = 0.0,
    ) -> None:
        self._camera, self._device, self._car_count = camera, device, len(tracks)
        cars = create_car_records(camera, tracks, appearance, conditions)
        tracks = list(dict.fromkeys(tracks))
        roadsides, outlines = _build_roadsides(tracks, cars)

        # Roll moves the horizon at the frame's edge as far as this much pitch does.
        max_pitch_rad = max_tilt_rad * (1 + math.tan(math.radians(camera.hfov_deg) / 2))
        tilts = np.linspace(-max_pitch_rad, max_pitch_rad, 9 if max_tilt_rad else 1)[:, None]
        pitch_rad, height_m = np.broadcast_arrays(cars["pitch_rad"] + tilts, cars["height_m"])
        grids = compute_grids(tracks)
        ground = Ground(
            create_sample_grid(camera, pitch_rad.ravel(), height_m.ravel(), device),
            build_road_maps(tracks, grids, bool(conditions.worn_share.any()), device),
            build_shadow_maps(grids, outlines, device),
            upload_array(create_noise_texture(), device),
        )
        rain_size = (camera.width, camera.height) if conditions.rain.any() else (3, 1)
        self._world = World(
            create_optics(camera),
            upload_array(cars, device),
            ground,
            build_scene(roadsides, traffic, lanes, device),
            upload_array(create_rain_patterns(*rain_size), device),
        )
        self._has_faces = bool(cars["kind_bits"].any() or traffic.counts.any())
        pixel_count = camera.width * camera.height
        slot_count = count_slots(device, len(cars), math.ceil(_MIN_PIXELS_PER_THREAD / pixel_count))
        self._slot_count = max(1, min(slot_count, _MAX_SCRATCH_PIXELS // pixel_count))
        self._scratch = self._allocate_scratch()

    def render(self, poses: Tensor, first_car: int = 0, right_m: float = 0.0) -> Tensor:
        """Return the (M, H, W, 3) uint8 frames of the M cars from index `first_car`.

        Args:
            poses: (6, M) contiguous float64: the rows of a fleet's state up to `BODY_ROLL`.
            right_m: Moves the cameras to the right.
        """
        count, (height, width, _) = poses.shape[1], self._camera.frame_shape
        if not 0 <= first_car <= self._car_count - count:  # a kernel checks no index
            raise IndexError(
                f"cars {first_car} to {first_car + count - 1} are not all in the fleet"
            )
        frames = poses.new_empty((count, height, 3 * width), dtype=torch.uint8)
        inputs = view_tensor(poses), int(first_car), float(right_m), view_tensor(frames)
        DRAW_FRAME.launch(
            self._device, count, (self._world, self._scratch, *inputs), self._slot_count
        )
        return frames.view(count, height, width, 3)

    def _allocate_scratch(self) -> Scratch:
        grid, (height, width, _) = self._world.ground.grid, self._camera.frame_shape
        plane_size = len(grid.noise_levels) + 2 * grid.column_count
        layouts = (
            ((SAMPLE_PLANE_COUNT, plane_size), torch.float32),
            ((INDEX_PLANE_COUNT, plane_size), torch.int32),
            ((CELL_PLANE_COUNT, len(grid.upper_samples) * grid.column_count + 1), torch.float32),
            ((width,), torch.float32),
            ((height, grid.column_count * CELL_PX), torch.int32),
            (
                (SAMPLES_PER_SIDE * height, SAMPLES_PER_SIDE * width * self._has_faces or 1),
                torch.int64,
            ),
            ((height,), torch.int32),
        )
        return Scratch._make(
            create_zeros((self._slot_count, *shape), dtype, self._device)
            for shape, dtype in layouts
        )


def _build_roadsides(
    tracks: Sequence[Track], cars: NDArray[np.void]
) -> tuple[list[Roadside | None], list[NDArray[np.complex128] | None]]:
    """Return each track's objects and its shadows, as far as any of its `cars` sees them."""
    kind_bits, shadow = np.zeros(len(tracks), int), np.zeros(len(tracks))
    np.bitwise_or.at(kind_bits, cars["track"], cars["kind_bits"])
    np.maximum.at(shadow, cars["track"], cars["shadow"])
    roadsides = [
        build_roadside(track, [kind for i, kind in enumerate(KINDS) if bits >> i & 1])
        if bits or has_shadows
        else None
        for track, bits, has_shadows in zip(tracks, kind_bits, shadow, strict=True)
    ]
    return roadsides, [
        r.shadows if r and s else None for r, s in zip(roadsides, shadow, strict=True)
    ]
