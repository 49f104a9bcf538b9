"""Draws faces with a depth buffer and 4× multisample anti-aliasing.

A pixel has two scanlines with two samples each, in four different columns. A sample is an int64
key, with the inverse depth in its high half and the packed colour in its low half. The largest key
is therefore the nearest face, in whichever order threads draw. A key of 0 shows the background.

Edges are lines in homogeneous pixel coordinates, so a face that extends behind the camera needs no
clipping (Olano and Greer, 1997).
"""

from typing import Any

import numpy as np

from drive_il.geometry.arcs import local_from_world
from drive_il.kernels.language import (
    KernelArray,
    clamp,
    f32,
    get_block_columns,
    get_block_rows,
    get_thread_column,
    get_thread_row,
    kernel_function,
    store_maximum,
)
from drive_il.sim.render.lighting import compute_light, compute_transmittance
from drive_il.sim.render.pixels import divide_by_four, load_color, mix_colors, pack_color
from drive_il.sim.render.view import Eye, Optics, Tilt, Vector, project_point

SAMPLES_PER_SIDE = 2  # the keys of a frame are (2 H, 2 W)
_NEAR_M = f32(0.1)
_NEARER_PER_LAYER = f32(0.002)
_KEYS_PER_INVERSE_M = f32(2**26)
_MIN_AREA_M2 = f32(1e-4)  # of the parallelogram from the camera to a face's base
_UNBOUNDED = f32(1e30)


@kernel_function
def draw_face(
    optics: Optics,
    car: Any,
    eye: Eye,
    tilt: Tilt,
    face: Any,
    keys: KernelArray,
    is_row_drawn: KernelArray,
) -> None:
    """Draw a `FACE_DTYPE` record into `keys` with a row of threads, and mark its pixel rows."""
    eye_x, eye_y, cos, sin, height_m = eye
    forward0, right0 = local_from_world(face.x0 - eye_x, face.y0 - eye_y, cos, sin)
    forward1, right1 = local_from_world(face.x1 - eye_x, face.y1 - eye_y, cos, sin)
    a = project_point(optics, tilt, (forward0, right0, height_m))
    b = project_point(optics, tilt, (forward1, right1, height_m))
    c = project_point(optics, tilt, (forward1, right1, height_m - face.top1_m))
    d = project_point(optics, tilt, (forward0, right0, height_m - face.top0_m))
    first, stop = _find_scanlines(optics, a, b, c, d)
    area = forward0 * right1 - forward1 * right0  # its sign tells which side faces the camera
    if first >= stop or abs(area) < _MIN_AREA_M2:
        return

    # The face's plane gives the inverse depth as a linear function of the pixel.
    scale = _KEYS_PER_INVERSE_M * (f32(1) + _NEARER_PER_LAYER * face.layer) / area
    normal = project_point(optics, tilt, (right1 - right0, forward0 - forward1, f32(0)))
    per_pixel = scale / (optics.focal_px * optics.focal_px)
    key_per_sample, key_per_row = normal[0] * per_pixel * f32(0.5), normal[1] * per_pixel
    key_step, center_key = np.int64(key_per_sample) << 32, normal[2] * scale
    forward_m = (max(forward0, _NEAR_M) + max(forward1, _NEAR_M)) * f32(0.5)
    color = _shade_face(optics, car, face, forward_m, (right0 + right1) * f32(0.5))
    if area > f32(0):
        b, d = d, b
    edges = _create_edge(a, b), _create_edge(b, c), _create_edge(c, d), _create_edge(d, a)

    sample_count = f32(keys.shape[1])
    for scanline in range(first + get_thread_column(), stop, get_block_columns()):
        y = f32(np.int32(scanline)) * f32(0.5) - (optics.center_row + f32(0.25))
        # The sample index at the frame's centre; odd scanlines are staggered by half a sample.
        center = f32(0.5) * (sample_count - f32(np.int32(scanline & 1))) - f32(0.25)
        low, high = _intersect_edges(edges, y)
        start = np.ceil(clamp(low + center, f32(0), sample_count))
        end = np.ceil(clamp(high + center, f32(0), sample_count))
        key = (
            np.int64(center_key + key_per_row * y + key_per_sample * (start - center)) << 32 | color
        )
        line, sample, stop_sample = keys[np.uint64(scanline)], np.int64(start), np.int64(end)
        while sample < stop_sample:
            store_maximum(line, np.uint64(sample), key)
            sample, key = sample + 1, key + key_step
        is_row_drawn[np.uint64(scanline >> 1)] = 1


@kernel_function
def _find_scanlines(optics: Optics, a: Vector, b: Vector, c: Vector, d: Vector) -> tuple[Any, Any]:
    """Return the range of scanlines that a quadrilateral may cover; empty if it is out of view."""
    half_width, count = optics.center_column + f32(0.5), f32(4) * optics.center_row + f32(2)
    inside_left = _max4(
        a[0] + half_width * a[2],
        b[0] + half_width * b[2],
        c[0] + half_width * c[2],
        d[0] + half_width * d[2],
    )
    inside_right = _max4(
        half_width * a[2] - a[0],
        half_width * b[2] - b[0],
        half_width * c[2] - c[0],
        half_width * d[2] - d[0],
    )
    if min(min(inside_left, inside_right), _max4(a[2], b[2], c[2], d[2]) - _NEAR_M) < f32(0):
        return np.int64(0), np.int64(0)
    if _min4(a[2], b[2], c[2], d[2]) < _NEAR_M:
        return np.int64(0), np.int64(count)
    y0, y1, y2, y3 = a[1] / a[2], b[1] / b[2], c[1] / c[2], d[1] / d[2]
    center = f32(0.5) * count - f32(0.5)
    top = clamp(f32(2) * _min4(y0, y1, y2, y3) + center, f32(0), count)
    bottom = clamp(f32(2) * _max4(y0, y1, y2, y3) + center, f32(0), count)
    return np.int64(np.ceil(top)), np.int64(np.ceil(bottom))


@kernel_function
def _create_edge(start: Vector, end: Vector) -> Vector:
    """Return (slope, low, high): inside the edge, 2 x - slope × y is from `low` to `high`."""
    per_x = start[1] * end[2] - start[2] * end[1]
    per_y = start[2] * end[0] - start[0] * end[2]
    constant = start[0] * end[1] - start[1] * end[0]
    # A horizontal edge is tilted by a millionth.
    factor = f32(2) / max(abs(per_x), f32(1e-6) * abs(per_y) + f32(1e-12))
    if per_x > f32(0):
        return -per_y * factor, -constant * factor, _UNBOUNDED
    return per_y * factor, -_UNBOUNDED, constant * factor


@kernel_function
def _intersect_edges(edges: tuple[Vector, Vector, Vector, Vector], y: Any) -> tuple[Any, Any]:
    a, b, c, d = edges
    low = _max4(a[1] + a[0] * y, b[1] + b[0] * y, c[1] + c[0] * y, d[1] + d[0] * y)
    return low, _min4(a[2] + a[0] * y, b[2] + b[0] * y, c[2] + c[0] * y, d[2] + d[0] * y)


@kernel_function
def _min4(a: Any, b: Any, c: Any, d: Any) -> Any:
    return min(min(a, b), min(c, d))


@kernel_function
def _max4(a: Any, b: Any, c: Any, d: Any) -> Any:
    return max(max(a, b), max(c, d))


@kernel_function
def _shade_face(optics: Optics, car: Any, face: Any, forward_m: Any, right_m: Any) -> Any:
    """Return the face's packed colour, in the light and haze at its centre. It is never 0."""
    light, glow = (
        compute_light(car.ambient, forward_m + optics.forward_m, right_m),
        face.glow,
    )
    daylight = load_color(car.daylight)
    color = (
        face.red * max(daylight[0] * light, glow),
        face.green * max(daylight[1] * light, glow),
        face.blue * max(daylight[2] * light, glow),
    )
    transmittance = compute_transmittance(forward_m, car.visibility_m)
    return max(np.int64(pack_color(mix_colors(load_color(car.horizon), color, transmittance))), 1)


@kernel_function
def resolve_samples(keys: KernelArray, is_row_drawn: KernelArray, pixels: KernelArray) -> None:
    """Average each pixel's samples over its background, and clear `keys` for the next frame."""
    for row in range(get_thread_row(), len(pixels), get_block_rows()):
        if is_row_drawn[row]:
            upper, lower = keys[2 * row], keys[2 * row + 1]
            for column in range(get_thread_column(), len(upper) // 2, get_block_columns()):
                total = _take_samples(upper, column, pixels[row, column])
                pixels[row, column] = divide_by_four(
                    total + _take_samples(lower, column, pixels[row, column])
                )


@kernel_function
def _take_samples(line: KernelArray, column: int, background: Any) -> Any:
    """Clear a pixel's two keys on a scanline, and return the sum of their colours."""
    left, right = np.uint64(2 * column), np.uint64(2 * column + 1)
    first, second = np.int32(line[left]), np.int32(line[right])
    line[left], line[right] = 0, 0
    return (first if first else background) + (second if second else background)
