"""Conversion of the best path of each cell to a centreline. Points are x + iy, in µm."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.flagellum.parameters import RIDGE, SEARCH
from livetrack.flagellum.records import POINT_SPACING_UM
from livetrack.flagellum.ridge import measure_head_contrast
from livetrack.flagellum.search import (
    NODE_RECORD,
    NodeArray,
    compute_dot_product,
    compute_length,
    search_paths,
)

type PointArray = NDArray[np.complex64]

TRACE_RECORD = np.dtype(
    [("length_um", "f4"), ("confidence", "f4"), ("is_truncated", "?")], align=True
)
"""The properties of a trace. Its length is 0 if no flagellum was found."""

_FIT_RADIUS = 3
"""Number of nodes on either side that enter a local fit."""
_FIT_WEIGHTS = np.exp(-0.5 * (np.arange(_FIT_RADIUS + 1) / SEARCH.smoothing_nodes) ** 2)
_MISSED_NODE_WEIGHT = 0.03
_MAX_NODE_WEIGHT = 1.5


@kernel
def trace_centrelines(
    image: Float32Array,
    px_per_um: float,
    noise: float,
    cells: NDArray[Any],
    previous_tangents: PointArray,
    points_um: PointArray,
    traces: NDArray[Any],
) -> None:
    """Trace the flagellum of each cell.

    Args:
        image: From `prepare_image`.
        px_per_um: Scale of `image`.
        noise: From `estimate_noise`.
        cells: (n,) `CELL_RECORD`s with equal steps, whose thresholds are set here.
        previous_tangents: (n, points) unit tangents of the previous traces, and 0 beyond them.
        points_um: (n, points) output, filled with NaN by the caller.
        traces: (n,) output of `TRACE_RECORD`s, filled with 0 by the caller.
    """
    step_um = cells[0].step_um
    step_count = int(points_um.shape[1] * POINT_SPACING_UM / step_um) + 1
    nodes = np.empty((step_count, SEARCH.start_count + 1), NODE_RECORD)
    node_counts = np.empty(step_count, np.int64)
    path_um = np.empty(step_count, np.complex128)
    log_contrasts = np.empty(step_count)
    polyline_um = np.empty(2 * step_count, np.complex128)
    for row in range(len(cells)):
        cell, trace = cells[row], traces[row]
        head_contrast = measure_head_contrast(
            image, cell.head_um * px_per_um, 2 * cell.head_length_um * px_per_um
        )
        cell.threshold = SEARCH.min_contrast * max(
            noise, RIDGE.min_noise_per_head_contrast * head_contrast
        )
        last_step, index = search_paths(
            image, px_per_um, cell, previous_tangents[row], nodes, node_counts
        )
        tip = nodes[last_step, index]
        if tip.score - tip.start_score < SEARCH.min_score:
            continue
        for step in range(last_step, -1, -1):
            node = nodes[step, index]
            path_um[step], log_contrasts[step] = node.position_um, node.log_contrast
            index = node.parent
        last_step = _find_last_unambiguous_step(nodes, node_counts, path_um, last_step, tip.score)
        while last_step > 0 and log_contrasts[last_step] <= 0:
            last_step -= 1
        if (last_step + 0.5) * step_um < SEARCH.min_length_um:
            continue
        point_count = _smooth_path(cell, path_um, log_contrasts, last_step, polyline_um)
        trace.length_um = _resample_polyline(polyline_um[:point_count], points_um[row])
        for step in range(1, last_step + 1):
            trace.confidence += (1 - math.exp(-max(log_contrasts[step], 0.0))) / last_step
        beyond_px = (2 * path_um[last_step] - path_um[last_step - 1]) * px_per_um
        margin_px = step_um / 2 * px_per_um
        trace.is_truncated = not (
            margin_px <= beyond_px.real <= image.shape[1] - 1 - margin_px
            and margin_px <= beyond_px.imag <= image.shape[0] - 1 - margin_px
            and np.isnan(points_um[row, -1].real)
        )


@inline_kernel
def _find_last_unambiguous_step(
    nodes: NodeArray,
    node_counts: NDArray[np.int64],
    path_um: NDArray[np.complex128],
    last_step: int,
    best_score: float,
) -> int:
    """Return the last step of the best path that every nearly as good path shares."""
    shared_step = last_step
    for step in range(1, len(nodes)):
        for index in range(node_counts[step]):
            if nodes[step, index].score < best_score - SEARCH.ambiguity_margin:
                continue
            ancestor_step, ancestor = step, index
            while ancestor_step > 0:
                node = nodes[ancestor_step, ancestor]
                if ancestor_step <= last_step:
                    distance_um = compute_length(node.position_um - path_um[ancestor_step])
                    if distance_um < SEARCH.ambiguity_distance_um:
                        break
                ancestor_step, ancestor = ancestor_step - 1, node.parent
            if ancestor_step < min(step, last_step):
                shared_step = min(shared_step, max(ancestor_step - 1, 0))
    return shared_step


@inline_kernel
def _smooth_path(
    cell: Any,
    path_um: NDArray[np.complex128],
    log_contrasts: FloatArray,
    last_step: int,
    polyline_um: NDArray[np.complex128],
) -> int:
    """Write the neck and two smoothed points per node to `polyline_um`. Return their number."""
    for step in range(1, last_step + 1):
        value, slope, quadratic = _fit_parabola(path_um, log_contrasts, step, last_step)
        if step == 1:
            polyline_um[0] = _find_neck(cell, value, slope)
        polyline_um[2 * step - 1] = value
        polyline_um[2 * step] = value + 0.5 * slope + 0.25 * quadratic
    return 2 * last_step + 1


@inline_kernel
def _fit_parabola(
    path_um: NDArray[np.complex128], log_contrasts: FloatArray, centre_step: int, last_step: int
) -> tuple[complex, complex, complex]:
    """Return the coefficients of a weighted least-squares parabola in `step - centre_step`."""
    m0 = m1 = m2 = m3 = m4 = 0.0
    b0 = b1 = b2 = 0j
    for step in range(
        max(centre_step - _FIT_RADIUS, 1), min(centre_step + _FIT_RADIUS, last_step) + 1
    ):
        u = step - centre_step
        node_weight = min(max(log_contrasts[step], 0.0), _MAX_NODE_WEIGHT) + _MISSED_NODE_WEIGHT
        weight = _FIT_WEIGHTS[abs(u)] * node_weight
        m0 += weight
        m1 += weight * u
        m2 += weight * u**2
        m3 += weight * u**3
        m4 += weight * u**4
        b0 += weight * path_um[step]
        b1 += weight * u * path_um[step]
        b2 += weight * u**2 * path_um[step]
    # Cofactors of the symmetric matrix of the normal equations.
    c00, c01, c02 = m2 * m4 - m3 * m3, m2 * m3 - m1 * m4, m1 * m3 - m2 * m2
    c11, c12, c22 = m0 * m4 - m2 * m2, m1 * m2 - m0 * m3, m0 * m2 - m1 * m1
    scale = 1 / (m0 * c00 + m1 * c01 + m2 * c02)
    return (
        (c00 * b0 + c01 * b1 + c02 * b2) * scale,
        (c01 * b0 + c11 * b1 + c12 * b2) * scale,
        (c02 * b0 + c12 * b1 + c22 * b2) * scale,
    )


@inline_kernel
def _find_neck(cell: Any, first_point_um: complex, tangent: complex) -> complex:
    """Extend a path backwards to half a head length from the head's centre, along its tangent."""
    direction = tangent * (1 / compute_length(tangent))
    axial_um = compute_dot_product(first_point_um - cell.head_um, direction)
    return complex(first_point_um - direction * max(axial_um - cell.head_length_um / 2, 0.1))


@inline_kernel
def _resample_polyline(polyline_um: NDArray[np.complex128], points_um: PointArray) -> float:
    """Write points at `POINT_SPACING_UM` along a polyline, and return the length that fits."""
    length_um = 0.0
    point_count = 0
    for index in range(1, len(polyline_um)):
        segment = polyline_um[index] - polyline_um[index - 1]
        segment_um = compute_length(segment)
        while point_count * POINT_SPACING_UM < length_um + segment_um:
            if point_count == len(points_um):
                return (point_count - 1) * POINT_SPACING_UM
            fraction = (point_count * POINT_SPACING_UM - length_um) / segment_um
            points_um[point_count] = polyline_um[index - 1] + fraction * segment
            point_count += 1
        length_um += segment_um
    return length_um
