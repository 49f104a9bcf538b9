"""The posts, barriers and trees of a track, and the shadows of its trees.

The track's id seeds them, so a held-out track also has held-out scenery. The order and the number
of the random draws define each track's objects.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from drive_il.kernels.cpu import host_function
from drive_il.kernels.language import lerp
from drive_il.sim.scenery.faces import COLUMN_COUNT, FaceTable, write_face
from drive_il.sim.scenery.road_edges import Points, RoadEdges
from drive_il.sim.scenery.trees import create_trees
from drive_il.sim.tracks.route import Array
from drive_il.sim.tracks.track import Track

KINDS = ("posts", "barriers", "trees")
_POST_WIDTH_M = 0.15
_BARRIER_SEGMENT_M = 3.0
# A pattern is (layers, variants, 4): a top in metres, and RGB. Consecutive panels cycle through
# the variants.
_POST_PATTERN = np.array([[(1.1, 235, 235, 230)], [(0.95, 30, 30, 32)], [(0.72, 235, 235, 230)]])
_BARRIER_COLORS = (
    ((178, 178, 172), (164, 164, 158)),  # concrete
    ((205, 60, 50), (228, 228, 222)),
    ((150, 160, 172), (140, 150, 162)),  # steel
)
_BARRIER_PATTERNS = [  # at a height of 1 m, with a darker base
    np.array([[(1, *rgb) for rgb in pair], [(0.35, *np.multiply(0.6, rgb)) for rgb in pair]])
    for pair in _BARRIER_COLORS
]
_NO_FACES = np.empty((0, COLUMN_COUNT), np.float32)


class Roadside(NamedTuple):
    """The static objects of one track, relative to its `origin`."""

    faces: dict[str, FaceTable]  # for each of `KINDS`
    shadows: Points  # (trees, corners) outlines on the ground


def build_roadside(track: Track, kinds: Collection[str] = KINDS) -> Roadside:
    """Generate the objects of `track`. None of them intersects the road.

    Args:
        kinds: The tables of all other `KINDS` are empty. It does not affect the remaining objects
            or the shadows.
    """
    rng, road = np.random.default_rng(track.id), RoadEdges(track)
    sun_rad = math.tau * rng.random()  # the direction of the shadows
    posts = _create_posts(road, rng, "posts" in kinds)
    barriers = _create_barriers(road, rng, "barriers" in kinds)
    trees, shadows = create_trees(road, sun_rad, rng)
    faces = {
        "posts": posts,
        "barriers": barriers,
        "trees": trees if "trees" in kinds else _NO_FACES,
    }
    return Roadside(faces, shadows)


def _create_posts(road: RoadEdges, rng: Generator, is_enabled: bool) -> FaceTable:
    count = max(1, round(road.length_m / lerp(8, 20, rng.random())))
    margin_m = lerp(0.5, 0.9, rng.random())
    if not is_enabled:
        return _NO_FACES
    inner, normals, is_off_road = road.locate_points(
        np.arange(count) / count, np.full((2, count), margin_m), np.zeros((2, count))
    )
    return _create_panels(inner, inner + _POST_WIDTH_M * normals, is_off_road, _POST_PATTERN, 1.0)


def _create_barriers(road: RoadEdges, rng: Generator, is_enabled: bool) -> FaceTable:
    count = max(3, round(road.length_m / _BARRIER_SEGMENT_M))
    margin_m, toggle_draws = lerp(1.0, 1.8, rng.random()), rng.random((2, count))
    pattern = _BARRIER_PATTERNS[rng.integers(len(_BARRIER_PATTERNS))]
    height_m = lerp(0.7, 1.0, rng.random())
    if not is_enabled:
        return _NO_FACES
    shape = 2, count + 1
    joints, _, is_off_road = road.locate_points(
        np.linspace(0, 1, count + 1), np.full(shape, margin_m), np.zeros(shape)
    )
    # On each side, runs with and without a barrier alternate, with a mean length of 50 m.
    toggles = toggle_draws < _BARRIER_SEGMENT_M / 50
    toggles[0, 0] = not toggles[0, 0]  # the left side starts with a barrier
    mask = np.logical_xor.accumulate(toggles, axis=1) & is_off_road[:, :-1] & is_off_road[:, 1:]
    return _create_panels(joints[:, :-1].copy(), joints[:, 1:].copy(), mask, pattern, height_m)


def _create_panels(
    starts: Points, ends: Points, mask: NDArray[np.bool_], pattern: Array, height_scale: float
) -> FaceTable:
    """Return a rectangle for each layer of `pattern`, between the (2, N) points of `mask`."""
    table = np.empty((len(pattern) * np.count_nonzero(mask), COLUMN_COUNT), np.float32)
    _write_panels(starts, ends, mask, pattern, height_scale, table)
    return table


@host_function
def _write_panels(
    starts: Points,
    ends: Points,
    mask: NDArray[np.bool_],
    pattern: Array,
    height_scale: float,
    table: FaceTable,
) -> None:
    row = 0
    for layer in range(len(pattern)):
        for side in range(2):
            for i in range(mask.shape[1]):
                if mask[side, i]:
                    style = pattern[layer, i % pattern.shape[1]]
                    top_m, color = height_scale * style[0], (style[1], style[2], style[3])
                    start, end = starts[side, i], ends[side, i]
                    write_face(table, row, start, end, (top_m, top_m), color, layer)
                    row += 1
