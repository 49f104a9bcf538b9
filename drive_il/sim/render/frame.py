"""The kernel that draws one frame, stage by stage."""

from typing import Any, NamedTuple

from drive_il.kernels.kernel import Kernel
from drive_il.kernels.language import (
    KernelArray,
    get_block_size,
    get_thread_index,
    kernel_function,
    synchronize_block,
)
from drive_il.sim.dynamics import BODY_PITCH, BODY_ROLL, HEADING, STATION, X, Y
from drive_il.sim.render.ground import combine_planes, interpolate_rows, shade_ground
from drive_il.sim.render.ground_samples import Ground, cast_rays, finish_samples, look_up_maps
from drive_il.sim.render.pixels import write_frame
from drive_il.sim.render.rain import draw_rain
from drive_il.sim.render.rasterizer import resolve_samples
from drive_il.sim.render.scene import Scene, draw_scene
from drive_il.sim.render.sky import compute_skyline, shade_sky
from drive_il.sim.render.view import Optics, compute_eye, compute_tilt


class World(NamedTuple):
    """The constant inputs of a fleet's frames."""

    optics: Optics
    cars: KernelArray  # (N,) `CAR_DTYPE`
    ground: Ground
    scene: Scene
    rain_patterns: KernelArray


class Scratch(NamedTuple):
    """Memory for the frames that are drawn at once. The first axis is the kernel's slot."""

    samples: KernelArray
    indices: KernelArray
    cells: KernelArray
    skyline: KernelArray
    pixels: KernelArray
    keys: KernelArray  # all 0 between frames
    is_row_drawn: KernelArray


@kernel_function
def draw_frame(index: int, slot: int, arguments: tuple[Any, ...]) -> None:
    """Draw `frames[index]` for car `first_car + index`, from column `index` of the state rows."""
    world, scratch, poses, first_car, right_m, frames = arguments
    optics, ground, car = world.optics, world.ground, world.cars[first_car + index]
    samples, indices, skyline = scratch.samples[slot], scratch.indices[slot], scratch.skyline[slot]
    pixels, keys, is_row_drawn = (
        scratch.pixels[slot],
        scratch.keys[slot],
        scratch.is_row_drawn[slot],
    )
    cells = scratch.cells[slot]
    heading, station_m = poses[HEADING, index], poses[STATION, index]
    eye = compute_eye(optics, car, (poses[X, index], poses[Y, index], heading), right_m)
    tilt = compute_tilt(car.pitch_rad + poses[BODY_PITCH, index], poses[BODY_ROLL, index])

    for row in range(get_thread_index(), len(is_row_drawn), get_block_size()):
        is_row_drawn[row] = 0
    compute_skyline(optics, car, eye, tilt, skyline)
    cast_rays(ground, optics, car, eye, tilt, samples, indices)
    look_up_maps(ground, car, samples, indices)
    synchronize_block()
    finish_samples(ground.grid, car, samples)
    synchronize_block()
    interpolate_rows(ground.grid, samples, cells)
    synchronize_block()
    combine_planes(optics, car, cells)
    synchronize_block()
    shade_ground(ground.grid, car, cells, pixels.ravel())
    draw_scene(
        world.scene, optics, first_car + index, car, station_m, eye, tilt, keys, is_row_drawn
    )
    synchronize_block()
    shade_sky(optics, car, tilt, skyline, ground.grid.sky_row_count, pixels)
    resolve_samples(keys, is_row_drawn, pixels)  # each thread has the same pixels
    synchronize_block()
    if car.is_raining:
        draw_rain(world.rain_patterns, car, station_m, pixels)
    synchronize_block()
    write_frame(pixels, frames[index])


DRAW_FRAME = Kernel(draw_frame, is_cooperative=True)
