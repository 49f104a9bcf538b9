"""The 3D objects of a fleet's tracks and traffic, and which of them a frame draws."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from drive_il.geometry.arcs import local_from_world
from drive_il.kernels.cpu import host_function
from drive_il.kernels.kernel import upload_array
from drive_il.kernels.language import (
    KernelArray,
    f32,
    get_block_rows,
    get_thread_row,
    kernel_function,
    sqrt,
)
from drive_il.sim.lanes import Lanes
from drive_il.sim.render.rasterizer import draw_face
from drive_il.sim.render.view import Eye, Optics, Tilt, project_point
from drive_il.sim.scenery.faces import FACE_DTYPE, FaceTable
from drive_il.sim.scenery.roadside import KINDS, Roadside
from drive_il.sim.scenery.traffic import Traffic, compute_vehicle_pose

_VIEW_DISTANCE_M = f32(300)
_TILE_M = 16.0
_VEHICLE_RADIUS_M = 3.7  # from the ground at its centre to its furthest point
# The faces of one kind whose first point is in one tile. They are culled together, by a sphere
# whose centre is on the ground.
_GROUP_DTYPE = np.dtype(
    [(name, "f4") for name in ("x", "y", "radius_m")]
    + [(name, "i4") for name in ("kind_bit", "start", "stop")],
    align=True,
)


class Scene(NamedTuple):
    """The objects of T tracks and N cars."""

    faces: KernelArray  # `FACE_DTYPE`: the vehicles' bodies, and then the groups' faces
    groups: KernelArray  # `_GROUP_DTYPE`
    group_bounds: KernelArray  # (T + 1,) each track's range of `groups`
    vehicles: KernelArray  # `VEHICLE_DTYPE`
    vehicle_bounds: KernelArray  # (N + 1,) each car's range of `vehicles`
    faces_per_vehicle: int
    lanes: Lanes


def build_scene(
    roadsides: Sequence[Roadside | None], traffic: Traffic, lanes: Lanes, device: torch.device
) -> Scene:
    """Sort the faces of each track's roadside into groups, and upload them with the traffic."""
    tables, groups = [traffic.bodies.reshape(-1, traffic.bodies.shape[2])], []
    start = len(tables[0])
    for roadside in roadsides:
        faces, track_groups = (
            _group_faces(roadside, start)
            if roadside
            else (tables[0][:0], np.empty(0, _GROUP_DTYPE))
        )
        tables.append(faces)
        groups.append(track_groups)
        start += len(faces)
    return Scene(
        upload_array(np.concatenate(tables).view(FACE_DTYPE)[:, 0], device),
        upload_array(np.concatenate(groups), device),
        upload_array(np.cumsum([0, *map(len, groups)]), device),
        upload_array(traffic.vehicles, device),
        upload_array(np.cumsum([0, *traffic.counts]), device),
        traffic.bodies.shape[1],
        lanes,
    )


def _group_faces(roadside: Roadside, start: int) -> tuple[FaceTable, NDArray[np.void]]:
    """Return the sorted faces and their groups, whose ranges begin at `start`."""
    tables = [roadside.faces[kind] for kind in KINDS]
    faces = np.concatenate(tables)
    kinds = np.arange(len(KINDS)).repeat([len(table) for table in tables])
    column, row = np.floor(faces[:, :2].T / _TILE_M).astype(np.int64)
    keys = (row << 32) + (column << 8) + kinds
    order = keys.argsort()
    faces, groups = faces[order], np.empty(len(faces), _GROUP_DTYPE)
    count = _fill_groups(groups, faces.view(FACE_DTYPE).ravel(), keys[order], start)
    return faces, groups[:count]


@host_function
def _fill_groups(
    groups: KernelArray, faces: KernelArray, keys: NDArray[np.int64], offset: int
) -> int:
    """Write a group for each run of equal `keys`, whose low byte is the kind. Count them."""
    count = start = 0
    while start < len(faces):
        stop, x, y = start, 0.0, 0.0
        while stop < len(faces) and keys[stop] == keys[start]:
            x, y, stop = x + faces[stop].x0, y + faces[stop].y0, stop + 1
        x, y, squared = x / (stop - start), y / (stop - start), 0.0
        for index in range(start, stop):
            face = faces[index]
            squared = max(squared, _square_length(face.x0 - x, face.y0 - y, face.top0_m))
            squared = max(squared, _square_length(face.x1 - x, face.y1 - y, face.top1_m))
        group = groups[count]
        group.x, group.y, group.radius_m = x, y, sqrt(squared)
        group.kind_bit, group.start, group.stop = (
            1 << (keys[start] & 255),
            offset + start,
            offset + stop,
        )
        count, start = count + 1, stop
    return count


@kernel_function
def _square_length(x: float, y: float, z: float) -> float:
    return x * x + y * y + z * z


@kernel_function
def draw_scene(
    scene: Scene,
    optics: Optics,
    car_index: int,
    car: Any,
    station_m: float,
    eye: Eye,
    tilt: Tilt,
    keys: KernelArray,
    is_row_drawn: KernelArray,
) -> None:
    """Draw the car's vehicles, and the groups of its `kind_bits` that may be in view."""
    first_group, first_vehicle = scene.group_bounds[car.track], scene.vehicle_bounds[car_index]
    group_count = scene.group_bounds[car.track + 1] - first_group
    object_count = group_count + scene.vehicle_bounds[car_index + 1] - first_vehicle
    eye_x, eye_y, cos, sin, height_m = eye
    for index in range(object_count):
        if index < group_count:
            group = scene.groups[first_group + index]
            if not group.kind_bit & car.kind_bits:
                continue
            x, y, radius_m, local_eye = group.x, group.y, group.radius_m, eye
            start, stop = np.int64(group.start), np.int64(group.stop)
        else:
            vehicle = first_vehicle + index - group_count
            pose = compute_vehicle_pose(scene.vehicles[vehicle], scene.lanes, car_index, station_m)
            x, y = f32(pose[0] - car.origin_x), f32(pose[1] - car.origin_y)
            radius_m = f32(_VEHICLE_RADIUS_M)
            vehicle_cos, vehicle_sin = f32(np.cos(pose[2])), f32(np.sin(pose[2]))
            local_x, local_y = local_from_world(eye_x - x, eye_y - y, vehicle_cos, vehicle_sin)
            local_cos, local_sin = local_from_world(cos, sin, vehicle_cos, vehicle_sin)
            local_eye = local_x, local_y, local_cos, local_sin, height_m
            start, stop = vehicle * scene.faces_per_vehicle, (vehicle + 1) * scene.faces_per_vehicle
        if _may_be_visible(optics, eye, tilt, x, y, radius_m):
            for face in range(start + get_thread_row(), stop, get_block_rows()):
                draw_face(
                    optics, car, local_eye, tilt, scene.faces[np.uint64(face)], keys, is_row_drawn
                )


@kernel_function
def _may_be_visible(optics: Optics, eye: Eye, tilt: Tilt, x: Any, y: Any, radius_m: Any) -> bool:
    """Test a sphere on the ground against the left and right planes of the view."""
    forward, right = local_from_world(x - eye[0], y - eye[1], eye[2], eye[3])
    column, _, depth = project_point(optics, tilt, (forward, right, eye[4]))
    half_width = optics.center_column + f32(0.5)
    margin = radius_m * sqrt(half_width * half_width + optics.focal_px * optics.focal_px)
    return abs(column) - half_width * depth < margin and forward < _VIEW_DISTANCE_M
