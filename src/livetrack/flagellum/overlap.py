"""Removal of the part of a trace that follows another cell's flagellum."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import BoolArray, IntArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.flagellum.centreline import PointArray
from livetrack.flagellum.parameters import SEARCH
from livetrack.flagellum.records import POINT_SPACING_UM
from livetrack.flagellum.search import compute_dot_product, compute_length


@kernel
def truncate_overlaps(
    points_um: PointArray, traces: NDArray[Any], has_head: BoolArray, rows_by_x: IntArray
) -> None:
    """Where two traces coincide for longer than a crossing, end the one that is farther along.

    Args:
        points_um: (n, points) centrelines, modified in place.
        traces: (n,) `TRACE_RECORD`s, modified in place.
        has_head: (n,) whether the whole-cell network has confirmed the head. Such a cell has
            priority, since the other may be a bend of its flagellum that was taken for a head.
        rows_by_x: The rows that have a trace, by ascending x of their necks.
    """
    max_distance_um = 2 * points_um.shape[1] * POINT_SPACING_UM
    for rank, row in enumerate(rows_by_x):
        for other_row in rows_by_x[rank + 1 :]:
            separation = complex(points_um[other_row, 0] - points_um[row, 0])
            if separation.real > max_distance_um:
                break
            if compute_length(separation) < traces[row].length_um + traces[other_row].length_um:
                _truncate_pair(points_um, traces, has_head, row, other_row)
    for row in rows_by_x:
        if traces[row].length_um < SEARCH.min_length_um:
            traces[row].length_um = 0


@inline_kernel
def _truncate_pair(
    points_um: PointArray, traces: NDArray[Any], has_head: BoolArray, row: int, other_row: int
) -> None:
    count = math.ceil(traces[row].length_um / POINT_SPACING_UM)
    other_count = math.ceil(traces[other_row].length_um / POINT_SPACING_UM)
    if not other_count:
        return
    index, run_length, first_other, last_other = 0, 0, 0, 0
    while index < count:
        distance_um, nearest = _find_nearest_point(
            points_um, other_row, other_count, points_um[row, index]
        )
        if distance_um < SEARCH.overlap_distance_um:
            first_other = first_other if run_length else nearest
            last_other = nearest
            run_length += 1
            index += 1
        elif run_length * POINT_SPACING_UM > SEARCH.max_crossing_um:
            break
        else:
            run_length = 0
            # No point within this arc length can be close enough.
            clearance_um = distance_um - SEARCH.overlap_distance_um
            index += max(int(clearance_um / POINT_SPACING_UM), 1)
    if run_length * POINT_SPACING_UM <= SEARCH.max_crossing_um:
        return
    start, other_start = index - run_length, min(first_other, last_other)
    if has_head[row] and not has_head[other_row]:
        _truncate_trace(points_um, traces, other_row, other_start)
    elif has_head[other_row] and not has_head[row]:
        _truncate_trace(points_um, traces, row, start)
    elif last_other < first_other:
        # The traces run towards each other's head, so each keeps the part nearer its own.
        middle = (start + first_other) // 2
        _truncate_trace(points_um, traces, row, max(start, middle))
        _truncate_trace(points_um, traces, other_row, max(other_start, middle))
    elif other_start > start:
        _truncate_trace(points_um, traces, other_row, other_start)
    else:
        _truncate_trace(points_um, traces, row, start)


@inline_kernel
def _truncate_trace(points_um: PointArray, traces: NDArray[Any], row: int, last_index: int) -> None:
    if last_index * POINT_SPACING_UM < traces[row].length_um:
        points_um[row, last_index + 1 :] = complex(np.nan, np.nan)
        traces[row].length_um = last_index * POINT_SPACING_UM
        traces[row].is_truncated = True


@inline_kernel
def _find_nearest_point(
    points_um: PointArray, row: int, point_count: int, target_um: complex
) -> tuple[float, int]:
    """Return the distance and the index of the point of a centreline that is nearest a target."""
    min_squared_distance, nearest = np.inf, 0
    for index in range(point_count):
        separation = points_um[row, index] - target_um
        squared_distance = compute_dot_product(separation, separation)
        if squared_distance < min_squared_distance:
            min_squared_distance, nearest = squared_distance, index
    return math.sqrt(min_squared_distance), nearest
