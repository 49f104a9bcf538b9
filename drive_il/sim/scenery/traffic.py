"""Vehicles in the lanes adjacent to each ego car's lane. They are rendered, and never collide.

The queue in each lane travels a fixed multiple of the ego car's distance. It therefore slows in
curves too, and its position is a function of the ego car's station alone.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.geometry.arcs import Pose, offset_pose
from drive_il.kernels.language import kernel_function
from drive_il.sim.lanes import Lanes, interpolate_center
from drive_il.sim.scenery.faces import FaceTable, create_faces
from drive_il.sim.tracks.track import Track

_LENGTH_M, _WIDTH_M = 4.4, 1.8
_QUEUE_COUNT, _QUEUE_LENGTH = 2, 3
_REAR_MARGIN_M = 10.0
_BODY, _GLASS, _TIRE, _LAMP = (-1, -1, -1), (38, 48, 60), (22, 22, 24), (230, 40, 30)
_BODY_COLORS = np.array(
    [(225, 225, 222), (160, 165, 172), (48, 50, 56), (170, 40, 36), (44, 80, 160), (220, 180, 50)]
)
# `relative_speed` is a fraction of the ego car's speed. A queue repeats every `span_m`.
VEHICLE_DTYPE = np.dtype(
    [(name, "f8") for name in ("right_m", "relative_speed", "span_m", "phase_m")], align=True
)


class Traffic(NamedTuple):
    """V vehicles, in the order of their ego cars."""

    counts: NDArray[np.int64]  # (N,) vehicles of each ego car
    vehicles: NDArray[np.void]  # (V,) `VEHICLE_DTYPE`
    bodies: FaceTable  # (V, faces, columns), in each vehicle's axes


def sample_traffic(
    tracks: Sequence[Track],
    ego_lanes: Sequence[int],
    has_traffic: NDArray[np.bool_],
    rng: np.random.Generator,
) -> Traffic:
    """Sample the speeds, spacing and bodies of the vehicles around the cars in `has_traffic`."""
    if not has_traffic.any():
        no_bodies = _create_body()[None][:0]
        return Traffic(np.zeros(len(tracks), np.int64), np.zeros(0, VEHICLE_DTYPE), no_bodies)
    shape = _QUEUE_COUNT, len(tracks)
    queues = np.empty(shape, VEHICLE_DTYPE)
    queues["right_m"] = np.array(list(map(_compute_lane_offsets, tracks, ego_lanes))).T
    # Never near 0, so that vehicles pass.
    queues["relative_speed"] = rng.choice([-1, -1, 1], shape) * rng.uniform(0.15, 0.45, shape)
    # On a short lap the queue must not wrap around and overlap itself.
    lap_m = np.array([track.routes[0].length_m for track in tracks])
    queues["span_m"] = np.minimum(rng.uniform(110, 180, shape), 0.9 * lap_m)
    queues["phase_m"] = rng.random(shape) * queues["span_m"]
    vehicles = np.repeat(queues, _QUEUE_LENGTH, axis=0)
    rank = np.tile(np.arange(_QUEUE_LENGTH), _QUEUE_COUNT)[:, None]
    position = (rank + rng.uniform(-0.2, 0.2, vehicles.shape)) / _QUEUE_LENGTH
    vehicles["phase_m"] += vehicles["span_m"] * position
    bodies = _sample_bodies(vehicles.shape, rng).swapaxes(0, 1)
    exists = ((vehicles["right_m"] != 0) & has_traffic).T
    return Traffic(exists.sum(axis=1), vehicles.T[exists], bodies[exists])


@kernel_function
def compute_vehicle_pose(vehicle: Any, lanes: Lanes, car: int, station_m: float) -> Pose:
    """Return the pose of a `VEHICLE_DTYPE` record while the ego `car` is at `station_m`."""
    spans = (vehicle.phase_m + vehicle.relative_speed * station_m) / vehicle.span_m
    ahead_m = (spans - np.floor(spans)) * vehicle.span_m - _REAR_MARGIN_M
    return offset_pose(interpolate_center(lanes, car, station_m + ahead_m)[0], vehicle.right_m, 0.0)


def _compute_lane_offsets(track: Track, ego_lane: int) -> list[float]:
    """Return each queue's offset to the right of `ego_lane` in metres; 0 if it has no lane."""
    widths = np.array([route.segments["width_m"].min() for route in track.routes])
    centers = widths.cumsum() - widths / 2
    offsets = sorted(np.delete(centers - centers[ego_lane], ego_lane), key=abs)
    return [*offsets, *[0.0] * _QUEUE_COUNT][:_QUEUE_COUNT]


def _sample_bodies(shape: tuple[int, ...], rng: np.random.Generator) -> FaceTable:
    """Return the faces of cars and of taller vans, each in its local axes."""
    rows = np.tile(_create_body(), (*shape, 1, 1))
    color = rng.choice(_BODY_COLORS, shape)[..., None, :]
    rows[..., -3:] = np.where(rows[..., -3:] < 0, -rows[..., -3:] * color, rows[..., -3:])
    scale = np.where(rng.random(shape) < 0.25, rng.uniform(1.4, 1.8, shape), 1)[..., None, None]
    rows[..., 4:6] = np.where(rows[..., 4:6] > 1, rows[..., 4:6] * scale, rows[..., 4:6])
    return rows


@cache
def _create_body() -> FaceTable:
    """Return the faces of a station wagon. A negative colour multiplies the body colour."""
    front, side, shaded = _LENGTH_M / 2, 1j * _WIDTH_M / 2, np.multiply(_BODY, 0.8)
    parts = [
        create_faces(front - side, front + side, (0.85, 0.85), _BODY),
        create_faces(-front - side, -front + side, (1.5, 1.5), _BODY),
        create_faces(-front - 0.85 * side, -front + 0.85 * side, (1.4, 1.4), _GLASS, 1),
        create_faces(-front - side, -front + side, (0.98, 0.98), _BODY, 2),
        create_faces(-front - side, -front + side, (0.7, 0.7), _BODY, 4),
        create_faces(-front - side, -front + side, (0.36, 0.36), _TIRE, 5),
    ]
    for y in (-side, side):
        parts += [
            create_faces(-front + 0.55 * y, -front + 0.95 * y, (0.88, 0.88), _LAMP, 3, glow=1),
            create_faces(-front + y, 0.5 + y, (1.5, 1.5), shaded),
            create_faces(-1.9 + y, 0.5 + y, (1.4, 1.4), _GLASS, 1),
            create_faces(0.5 + y, 1.3 + y, (1.5, 0.95), _GLASS, 1),
            create_faces(-front + y, front + y, (1.0, 0.88), shaded, 2),
            create_faces(-front + y, front + y, (0.26, 0.26), _TIRE, 3),
            *(create_faces(x + y, x + 0.65 + y, (0.58, 0.58), _TIRE, 3) for x in (-1.75, 1.05)),
        ]
    return np.stack(parts)
