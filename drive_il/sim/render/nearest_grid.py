"""A grid of the nearest points of some polylines, in time linear in its cells."""

import numpy as np
from numpy.typing import NDArray

from drive_il.kernels.cpu import host_function
from drive_il.kernels.language import KernelArray, f32, kernel_function

_SEED_RADIUS = 1  # in cells; within it, a cell is compared with every point


@host_function
def fill_nearest_grid(
    grid: NDArray[np.uint32],
    left: float,
    top: float,
    cell_size: float,
    points: KernelArray,
    bounds: NDArray[np.int64],
    padding: int,
) -> None:
    """Set each cell to the index of its nearest point; far from the points, approximately.

    Cells near the points are exact. The others adopt a neighbour's point if it is nearer, in sweeps
    down, up, right and left (a vector distance transform).

    Args:
        left, top: The x and y of the first cell's centre. The grid has a margin around `points`.
        points: Records with the fields `x` and `y`.
        bounds: Polyline i is `points[bounds[i] : bounds[i + 1]]`.
        padding: The number of points to ignore at both ends of each polyline.
    """
    row_count, column_count = grid.shape
    # Each cell's vector to its point, in cells.
    dx, dy = np.full(grid.shape, f32(1e6)), np.full(grid.shape, f32(1e6))
    for line in range(len(bounds) - 1):
        for index in range(bounds[line] + padding, bounds[line + 1] - padding):
            x, y = (
                f32((points[index].x - left) / cell_size),
                f32((points[index].y - top) / cell_size),
            )
            first_row, first_column = int(y + 0.5) - _SEED_RADIUS, int(x + 0.5) - _SEED_RADIUS
            for row in range(first_row, first_row + 2 * _SEED_RADIUS + 1):
                for column in range(first_column, first_column + 2 * _SEED_RADIUS + 1):
                    cell = np.uint32(row), np.uint32(column)
                    _update_if_nearer(
                        grid, dx, dy, cell, np.uint32(index), x - f32(column), y - f32(row)
                    )
    for direction in (1, -1):
        for step in range(1, row_count):
            row = step if direction > 0 else row_count - 1 - step
            for column in range(column_count):
                _update_from_neighbor(grid, dx, dy, row, column, direction, 0)
    for direction in (1, -1):
        for step in range(1, column_count):
            column = step if direction > 0 else column_count - 1 - step
            for row in range(row_count):
                _update_from_neighbor(grid, dx, dy, row, column, 0, direction)


@kernel_function
def _update_from_neighbor(
    grid: NDArray, dx: NDArray, dy: NDArray, row: int, column: int, down: int, right: int
) -> None:
    neighbor = np.uint64(row - down), np.uint64(column - right)
    x, y = dx[neighbor] - f32(right), dy[neighbor] - f32(down)
    _update_if_nearer(grid, dx, dy, (np.uint32(row), np.uint32(column)), grid[neighbor], x, y)


@kernel_function
def _update_if_nearer(
    grid: NDArray, dx: NDArray, dy: NDArray, cell: tuple, index: np.uint32, x: f32, y: f32
) -> None:
    """Selects without a branch, which would be mispredicted."""
    old_index, old_x, old_y = grid[cell], dx[cell], dy[cell]
    is_nearer = x * x + y * y < old_x * old_x + old_y * old_y
    grid[cell], dx[cell], dy[cell] = (index, x, y) if is_nearer else (old_index, old_x, old_y)
