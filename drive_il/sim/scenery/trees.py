"""Roadside trees and their shadows. Four radial planes give a tree an outline from any side."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from drive_il.kernels.cpu import host_function
from drive_il.kernels.language import lerp
from drive_il.sim.scenery.faces import COLUMN_COUNT, FaceTable, write_face
from drive_il.sim.scenery.road_edges import Points, RoadEdges
from drive_il.sim.tracks.route import Array

_PLANE_COUNT = 4
# The following tables are indexed by species: conifer, then broadleaf.
_HEIGHTS_PER_RADIUS = 3.8, 2.6
_FOLIAGE_COLORS = (38.0, 84.0, 52.0), (70.0, 116.0, 44.0)
# Half of a tree's outline from the ground to the tip, as fractions of the radius and the height.
_OUTLINES = (
    ((1.0, 0.0), (1.0, 0.08), (0.5, 0.54), (0.0, 1.0)),
    ((1.0, 0.0), (1.0, 0.4), (0.65, 0.85), (0.0, 1.0)),
)
_SHADOW_CORNER_COUNT = 2 * len(_OUTLINES[0])
# The faces of a plane: the species, and the indices of the inner and outer corner in its outline.
_PLANE_FACES = (0, 3, 1), (1, 3, 2), (1, 2, 1)


def create_trees(road: RoadEdges, sun_rad: float, rng: Generator) -> tuple[FaceTable, Points]:
    """Return the faces, and the (trees, corners) outlines of shadows in the direction `sun_rad`."""
    count = round(road.length_m / lerp(12, 24, rng.random()))
    radii_m, lap_fraction = rng.uniform(1.0, 2.5, (2, count)), rng.random(count)
    margin_m = radii_m + 2 + rng.exponential(3.5, (2, count))
    trunks, _, is_off_road = road.locate_points(lap_fraction, margin_m, radii_m + 1.5)
    trunks, radii_m = trunks[is_off_road], radii_m[is_off_road]

    count = len(trunks)
    is_broadleaf = rng.random(count) >= rng.random()
    shape_draws, color_draws = rng.random((2, count)), rng.random((count, 3))
    shadow_per_height = 1 / math.tan(math.radians(lerp(18, 40, rng.random())))
    face_count = _PLANE_COUNT * (count + np.count_nonzero(is_broadleaf))
    table = np.empty((face_count, COLUMN_COUNT), np.float32)
    shadows = np.empty((count, _SHADOW_CORNER_COUNT), complex)
    trees = trunks, radii_m, is_broadleaf, shape_draws, color_draws
    _write_trees(*trees, sun_rad, shadow_per_height, table, shadows)
    return table, shadows


@host_function
def _write_trees(
    trunks: Points,
    radii_m: Array,
    is_broadleaf: NDArray[np.bool_],
    shape_draws: Array,
    color_draws: Array,
    sun_rad: float,
    shadow_per_height: float,
    table: FaceTable,
    shadows: Points,
) -> None:
    """Fill `table` and `shadows`.

    Args:
        shape_draws: (2, trees) uniform values, for the heights and the rotations.
        color_draws: (trees, 3) uniform values, for the variation of the foliage's RGB.
    """
    row, sun = 0, complex(math.cos(sun_rad), math.sin(sun_rad))
    for face in range(len(_PLANE_FACES)):
        species, inner_index, outer_index = _PLANE_FACES[face]
        outline, foliage = _OUTLINES[species], _FOLIAGE_COLORS[species]
        (inner, inner_top), (outer, outer_top) = outline[inner_index], outline[outer_index]
        for tree in range(len(trunks)):
            if is_broadleaf[tree] != species:
                continue
            trunk, radius_m = trunks[tree], radii_m[tree]
            height_m = (
                radius_m * _HEIGHTS_PER_RADIUS[species] * lerp(0.8, 1.2, shape_draws[0, tree])
            )
            angle = 2 * np.pi * shape_draws[1, tree]
            direction = complex(math.cos(angle), math.sin(angle))
            for _ in range(_PLANE_COUNT):
                brightness = 1 - 0.25 * (direction.real * sun.real + direction.imag * sun.imag)
                color = (
                    brightness * foliage[0] * lerp(0.8, 1.2, color_draws[tree, 0]),
                    brightness * foliage[1] * lerp(0.8, 1.2, color_draws[tree, 1]),
                    brightness * foliage[2] * lerp(0.8, 1.2, color_draws[tree, 2]),
                )
                start = trunk + direction * (radius_m * inner)
                end = trunk + direction * (radius_m * outer)
                tops_m = height_m * inner_top, height_m * outer_top
                write_face(table, row, start, end, tops_m, color, 0)
                row += 1
                direction *= 1j
            for corner in range(len(outline)):
                across, along = outline[corner]
                along_m, across_m = along * height_m * shadow_per_height, across * radius_m
                shadows[tree, corner] = trunk + sun * complex(along_m, across_m)
                shadows[tree, -1 - corner] = trunk + sun * complex(along_m, -across_m)
