"""The average path of a window, and the beat about it. See `trajectory` for the arguments."""

import math
from typing import Any, NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.motility.parameters import BEAT, PATH
from livetrack.motility.trajectory import (
    LATERAL_OFFSET,
    Covariance,
    T,
    X,
    Y,
    compute_running_mean,
    find_smoothable_interval,
)


class LateralMotion(NamedTuple):
    """Statistics of the offsets from the average path, which need no resolved lobes."""

    rms_um: float
    max_um: float
    crossing_hz: float
    """Rate of sign changes between consecutive frames."""
    observed_s: float
    """Duration of the steps from which that rate is computed."""
    interruption_count: int


NO_LATERAL_MOTION = LateralMotion(0.0, 0.0, 0.0, 0.0, 0)


@kernel
def accumulate_average_path(
    path: FloatArray,
    first: int,
    last: int,
    span_s: float,
    covariance: Covariance,
    max_step_s: float,
    sums: Any,
) -> LateralMotion:
    """Sum the length of the average path and the lobes of the beat about it.

    Args:
        path: Output of `subtract_drift`. Its lateral offset column is overwritten.
        first: First row of the window.
        last: Last row of the window.
        span_s: Span of the running mean, which is evaluated every half span.
        covariance: Covariances of the window's points.
        max_step_s: A longer step may contain whole beats, and interrupts the current lobe.
        sums: Receives the path and lobe sums, which must be zero on entry.

    Returns:
        The lateral motion, which is zero if the window is too short.
    """
    start_s, end_s = find_smoothable_interval(path, first, last, span_s)
    if end_s - start_s < PATH.min_smoothed_span_fraction * span_s:
        return NO_LATERAL_MOTION
    segment_count = max(int(2 * (end_s - start_s) / span_s + 0.5), 1)
    segment_s = (end_s - start_s) / segment_count
    # A cell that does not advance beats along the major axis of its position covariance.
    axis_rad = math.atan2(2 * covariance.xy, covariance.xx - covariance.yy) / 2
    normal_x, normal_y = math.cos(axis_rad), math.sin(axis_rad)
    min_heading_um_s = PATH.min_heading_um_s
    if not math.hypot(covariance.tx, covariance.ty) > min_heading_um_s * covariance.tt:
        min_heading_um_s *= PATH.stationary_heading_factor
    x, y = compute_running_mean(path, start_s, span_s)
    while path[first, T] < start_s:
        first += 1
    i = first
    square_sum = 0.0
    for segment in range(segment_count):
        t = start_s + segment * segment_s
        next_x, next_y = compute_running_mean(path, t + segment_s, span_s)
        vx, vy = (next_x - x) / segment_s, (next_y - y) / segment_s
        speed = math.sqrt(vx * vx + vy * vy)
        sums.path_um += speed * segment_s
        if speed > min_heading_um_s:
            scale = math.copysign(1 / speed, vx * normal_y - vy * normal_x)
            normal_x, normal_y = -vy * scale, vx * scale
        while i <= last and path[i, T] <= t + segment_s:
            dt = path[i, T] - t
            offset = (path[i, X] - x - vx * dt) * normal_x + (path[i, Y] - y - vy * dt) * normal_y
            path[i, LATERAL_OFFSET] = offset
            square_sum += offset * offset
            i += 1
        x, y = next_x, next_y
    sums.path_s = end_s - start_s
    if i - first <= 2:
        return NO_LATERAL_MOTION
    rms_offset_um = math.sqrt(square_sum / (i - first))
    excursion_um = max(BEAT.min_excursion_um, BEAT.min_excursion_fraction * rms_offset_um)
    _accumulate_lobes(path, first, i - 1, excursion_um, max_step_s, sums)
    return _measure_lateral_motion(path, first, i - 1, rms_offset_um, max_step_s)


@kernel
def _measure_lateral_motion(
    path: FloatArray, first: int, last: int, rms_um: float, max_step_s: float
) -> LateralMotion:
    max_offset_um = crossing_count = duration_s = 0.0
    interruption_count = 0
    for i in range(first + 1, last + 1):
        offset, dt = path[i, LATERAL_OFFSET], path[i, T] - path[i - 1, T]
        max_offset_um = max(max_offset_um, abs(offset))
        if dt <= max_step_s:
            crossing_count += (offset < 0) != (path[i - 1, LATERAL_OFFSET] < 0)
            duration_s += dt
        else:
            interruption_count += 1
    crossing_hz = crossing_count / duration_s if duration_s else 0.0
    return LateralMotion(rms_um, max_offset_um, crossing_hz, duration_s, interruption_count)


@kernel
def _accumulate_lobes(
    path: FloatArray, first: int, last: int, min_excursion_um: float, max_step_s: float, sums: Any
) -> None:
    """Sum the complete half beats, each from one crossing of the average path to the next."""
    lobe_start_s = crossing_s = np.nan
    lobe_sign = 0.0
    peak_row = first
    for i in range(first + 1, last + 1):
        previous_offset, offset = path[i - 1, LATERAL_OFFSET], path[i, LATERAL_OFFSET]
        dt = path[i, T] - path[i - 1, T]
        if dt > max_step_s:
            lobe_start_s = crossing_s = np.nan
        elif (previous_offset < 0) != (offset < 0):
            crossing_s = path[i, T] - dt * offset / (offset - previous_offset)
        if abs(offset) > min_excursion_um and offset * lobe_sign <= 0:
            if crossing_s > lobe_start_s:
                _add_lobe(path, peak_row, lobe_start_s, crossing_s, sums)
            lobe_start_s = crossing_s
            lobe_sign = math.copysign(1.0, offset)
            peak_row = i
        elif offset * lobe_sign > abs(path[peak_row, LATERAL_OFFSET]):
            peak_row = i


@inline_kernel
def _add_lobe(path: FloatArray, peak_row: int, start_s: float, end_s: float, sums: Any) -> None:
    # The true peak lies between frames, so the highest sample is scaled as for a sine.
    half_step_s = (path[peak_row + 1, T] - path[peak_row - 1, T]) / 4
    peak_offset_s = min(abs(path[peak_row, T] - (start_s + end_s) / 2), half_step_s)
    phase_rad = math.pi * min(peak_offset_s / (end_s - start_s), BEAT.max_peak_offset_fraction)
    height_um = abs(path[peak_row, LATERAL_OFFSET]) / math.cos(phase_rad)
    sums.lobe_count += 1
    sums.lobe_s += end_s - start_s
    sums.lobe_um += height_um
    sums.lobe_max_um = max(sums.lobe_max_um, height_um)
