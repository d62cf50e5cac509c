"""Uniform grid for neighbour searches whose cost does not depend on the number of points."""

import math
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.track.state import Bounds

_MAX_RADIUS_CELLS = 6.0
"""Limit of a search radius. A larger one would cover over a hundred points."""


class SpatialGrid(NamedTuple):
    """Points sorted into square cells in row-major order, about one point per cell."""

    left: float
    top: float
    cells_per_um: float
    column_count: int
    row_count: int
    cell_offsets: IntArray
    """Cell `c` contains `point_indices[cell_offsets[c]:cell_offsets[c + 1]]`."""
    point_indices: IntArray


@kernel
def build_grid(xy_um: FloatArray, bounds: Bounds) -> SpatialGrid:
    """Index (n, 2) points by a counting sort. Points outside `bounds` go to the nearest cell."""
    width_um, height_um = bounds.right - bounds.left, bounds.bottom - bounds.top
    cells_per_um = math.sqrt((len(xy_um) + 1) / (width_um * height_um))
    column_count = int(width_um * cells_per_um) + 1
    row_count = int(height_um * cells_per_um) + 1
    offsets = np.zeros(column_count * row_count + 2, np.int64)
    point_cells = np.empty(len(xy_um), np.int64)
    point_indices = np.empty(len(xy_um), np.int64)
    for point in range(len(xy_um)):
        row = _clamp_index((xy_um[point, 1] - bounds.top) * cells_per_um, row_count)
        column = _clamp_index((xy_um[point, 0] - bounds.left) * cells_per_um, column_count)
        point_cells[point] = row * column_count + column
        offsets[point_cells[point] + 2] += 1
    for cell in range(2, len(offsets)):
        offsets[cell] += offsets[cell - 1]
    for point in range(len(xy_um)):
        point_indices[offsets[point_cells[point] + 1]] = point
        offsets[point_cells[point] + 1] += 1
    return SpatialGrid(
        bounds.left, bounds.top, cells_per_um, column_count, row_count, offsets, point_indices
    )


@inline_kernel
def find_cell_range(
    grid: SpatialGrid, x_um: float, y_um: float, radius_um: float
) -> tuple[int, int, int]:
    """Return the rectangle of cells that covers a circle of at most `_MAX_RADIUS_CELLS`.

    Returns:
        The first cell of its top row, the first cell of its bottom row, and its width in cells.
    """
    column = (x_um - grid.left) * grid.cells_per_um
    row = (y_um - grid.top) * grid.cells_per_um
    radius_cells = min(radius_um * grid.cells_per_um, _MAX_RADIUS_CELLS)
    left = _clamp_index(column - radius_cells, grid.column_count)
    right = _clamp_index(column + radius_cells, grid.column_count)
    top = _clamp_index(row - radius_cells, grid.row_count)
    bottom = _clamp_index(row + radius_cells, grid.row_count)
    return top * grid.column_count + left, bottom * grid.column_count + left, right - left + 1


@inline_kernel
def find_nearest_point(
    grid: SpatialGrid,
    xy_um: FloatArray,
    x_um: float,
    y_um: float,
    radius_um: float,
    excluded_index: int,
) -> tuple[int, float]:
    """Find the point that is nearest to a query position.

    Args:
        grid: Index of `xy_um`.
        xy_um: (n, 2) points.
        x_um: X of the query position.
        y_um: Y of the query position.
        radius_um: Search radius.
        excluded_index: Point to skip, or -1.

    Returns:
        The index and the squared distance; -1 and the squared radius if no point is in range.
    """
    nearest_index = -1
    min_squared_distance = radius_um**2
    first_cell, last_cell, width = find_cell_range(grid, x_um, y_um, radius_um)
    for cell in range(first_cell, last_cell + 1, grid.column_count):
        for offset in range(grid.cell_offsets[cell], grid.cell_offsets[cell + width]):
            point = grid.point_indices[offset]
            squared_distance = (xy_um[point, 0] - x_um) ** 2 + (xy_um[point, 1] - y_um) ** 2
            if squared_distance < min_squared_distance and point != excluded_index:
                nearest_index = point
                min_squared_distance = squared_distance
    return nearest_index, min_squared_distance


@inline_kernel
def _clamp_index(position: float, count: int) -> int:
    return int(min(max(position, 0.0), count - 1.0))
