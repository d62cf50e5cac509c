"""Geometry of a sequence of detections: covariance, steps and running mean.

`points` has the columns `T` (s), `X`, `Y` (µm), `FRAME`, `SHIFT_X` and `SHIFT_Y` (µm). `FRAME` is
the frame count within the track, which reveals steps across unmeasured frames, and the shift is
that of the whole image. `path` is the output of `subtract_drift`: the first four columns relative
to the first point, followed by scratch columns.
`first` and `last` are inclusive row indices, and `sums` is a `KINEMATIC_SUMS` record.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.motility.parameters import GAPS, PATH

T, X, Y, FRAME, SHIFT_X, SHIFT_Y = range(6)
_INTEGRAL_X, _INTEGRAL_Y, LATERAL_OFFSET = range(4, 7)
POINT_COLUMN_COUNT = 6
SCRATCH_COLUMN_COUNT = 7


class Covariance(NamedTuple):
    """Covariances of time (s) and position (µm)."""

    tt: float
    tx: float
    ty: float
    xx: float
    xy: float
    yy: float


class _PathSample(NamedTuple):
    """A position (µm) and its integral over time (µm·s)."""

    x: float
    y: float
    integral_x: float
    integral_y: float


@kernel
def compute_covariance(points: FloatArray, first: int, last: int) -> Covariance:
    """Return the covariances of the points from row `first` to row `last`."""
    t = x = y = tt = tx = ty = xx = xy = yy = 0.0
    for i in range(first, last + 1):
        dt = points[i, T] - points[first, T]
        dx = points[i, X] - points[first, X]
        dy = points[i, Y] - points[first, Y]
        t, x, y = t + dt, x + dx, y + dy
        tt, tx, ty = tt + dt * dt, tx + dt * dx, ty + dt * dy
        xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
    weight = 1 / (last - first + 1)
    t, x, y = t * weight, x * weight, y * weight
    return Covariance(
        tt=tt * weight - t * t,
        tx=tx * weight - t * x,
        ty=ty * weight - t * y,
        xx=xx * weight - x * x,
        xy=xy * weight - x * y,
        yy=yy * weight - y * y,
    )


@kernel
def subtract_velocity(covariance: Covariance, vx: float, vy: float) -> Covariance:
    """Return the covariances in a reference frame that moves at (vx, vy) µm/s."""
    tx = covariance.tx - vx * covariance.tt
    ty = covariance.ty - vy * covariance.tt
    return Covariance(
        tt=covariance.tt,
        tx=tx,
        ty=ty,
        xx=covariance.xx - vx * (covariance.tx + tx),
        xy=covariance.xy - vx * covariance.ty - vy * tx,
        yy=covariance.yy - vy * (covariance.ty + ty),
    )


@inline_kernel
def fit_velocity(covariance: Covariance) -> complex:
    """Return the least-squares velocity in µm/s, as x + iy."""
    return complex(covariance.tx / covariance.tt, covariance.ty / covariance.tt)


@inline_kernel
def subtract_fitted_velocity(covariance: Covariance) -> Covariance:
    """Return the covariances about the least-squares line."""
    velocity_um_s = fit_velocity(covariance)
    return subtract_velocity(covariance, velocity_um_s.real, velocity_um_s.imag)


@inline_kernel
def compute_frame_rate(points: FloatArray, first: int, last: int) -> float:
    """Return the mean frame rate between two rows."""
    return float(
        (points[last, FRAME] - points[first, FRAME]) / (points[last, T] - points[first, T])
    )


@kernel
def subtract_shift(points: FloatArray, steady_um_s: complex, scratch: FloatArray) -> FloatArray:
    """Return a view of `scratch` with the first four columns of points, without the vibration.

    The vibration is the change of the shift since the first point, minus its steady velocity.
    """
    for i in range(len(points)):
        steady_um = steady_um_s * (points[i, T] - points[0, T])
        scratch[i, T], scratch[i, FRAME] = points[i, T], points[i, FRAME]
        scratch[i, X] = points[i, X] - points[i, SHIFT_X] + points[0, SHIFT_X] + steady_um.real
        scratch[i, Y] = points[i, Y] - points[i, SHIFT_Y] + points[0, SHIFT_Y] + steady_um.imag
    return scratch[: len(points)]


@kernel
def compute_range_um(covariance: Covariance) -> float:
    """Return the peak-to-peak amplitude of a sine with the same position variance.

    Unlike the largest distance between points, it does not depend on the frame rate.
    """
    return math.sqrt(8 * max(covariance.xx + covariance.yy, 0.0))


@kernel
def subtract_drift(points: FloatArray, vx: float, vy: float, scratch: FloatArray) -> FloatArray:
    """Remove a constant drift from points, and integrate their positions over time.

    Args:
        points: The points, which may be a view of `scratch`.
        vx: Drift along x, in µm/s.
        vy: Drift along y, in µm/s.
        scratch: Output buffer of shape (at least n, `SCRATCH_COLUMN_COUNT`).

    Returns:
        The path, as a view of the first n rows of `scratch`.
    """
    integral_x = integral_y = t = x = y = 0.0
    start_t, start_x, start_y = points[0, T], points[0, X], points[0, Y]
    for i in range(len(points)):
        next_t = points[i, T] - start_t
        next_x = points[i, X] - start_x - vx * next_t
        next_y = points[i, Y] - start_y - vy * next_t
        integral_x += (next_t - t) * (x + next_x) / 2
        integral_y += (next_t - t) * (y + next_y) / 2
        t, x, y = next_t, next_x, next_y
        scratch[i, T], scratch[i, X], scratch[i, Y] = t, x, y
        scratch[i, FRAME] = points[i, FRAME]
        scratch[i, _INTEGRAL_X], scratch[i, _INTEGRAL_Y] = integral_x, integral_y
    return scratch[: len(points)]


@inline_kernel
def _interpolate_path(path: FloatArray, t: float) -> _PathSample:
    """Interpolate the path linearly at time `t`."""
    last_step = len(path) - 2
    i = min(max(int(t / path[last_step + 1, T] * (last_step + 1)), 0), last_step)
    while i > 0 and path[i, T] > t:
        i -= 1
    while i < last_step and path[i + 1, T] < t:
        i += 1
    dt = t - path[i, T]
    fraction = dt / (path[i + 1, T] - path[i, T])
    x = path[i, X] + fraction * (path[i + 1, X] - path[i, X])
    y = path[i, Y] + fraction * (path[i + 1, Y] - path[i, Y])
    return _PathSample(
        x=x,
        y=y,
        integral_x=path[i, _INTEGRAL_X] + dt * (path[i, X] + x) / 2,
        integral_y=path[i, _INTEGRAL_Y] + dt * (path[i, Y] + y) / 2,
    )


@kernel
def compute_running_mean(path: FloatArray, t: float, span_s: float) -> tuple[float, float]:
    """Return the mean position (µm) over `span_s`, centred on time `t`."""
    start = _interpolate_path(path, t - span_s / 2)
    end = _interpolate_path(path, t + span_s / 2)
    return (
        (end.integral_x - start.integral_x) / span_s,
        (end.integral_y - start.integral_y) / span_s,
    )


@kernel
def compute_sampled_speed(path: FloatArray, first: int, last: int, interval_s: float) -> float:
    """Return the mean speed (µm/s) of the path, resampled at intervals of about `interval_s`."""
    duration_s = path[last, T] - path[first, T]
    step_count = max(int(duration_s / interval_s + 0.5), 1)
    x, y = path[first, X], path[first, Y]
    length_um = 0.0
    for step in range(1, step_count + 1):
        sample = _interpolate_path(path, path[first, T] + duration_s * step / step_count)
        length_um += math.hypot(sample.x - x, sample.y - y)
        x, y = sample.x, sample.y
    return float(length_um / duration_s)


@kernel
def accumulate_steps(path: FloatArray, first: int, last: int, sums: Any) -> float:
    """Sum the steps and turning angles between consecutive frames.

    A step across unmeasured or missing frames would underestimate the curvilinear path, so it is
    excluded from both length and time.

    Args:
        path: Output of `subtract_drift`.
        first: First row of the window.
        last: Last row of the window.
        sums: Receives the duration, displacement, curve and turn sums.

    Returns:
        The speed of the fastest step, in µm/s.
    """
    curve_um = curve_s = turn_rad = turn_count = max_speed = previous_dx = previous_dy = 0.0
    sums.duration_s = path[last, T] - path[first, T]
    sums.interval_count = _count_intervals(path, first, last)
    max_step_s = PATH.gap_interval_factor * sums.duration_s / max(sums.interval_count, 1)
    for i in range(max(first, 1), last + 1):
        dx, dy = path[i, X] - path[i - 1, X], path[i, Y] - path[i - 1, Y]
        dt = path[i, T] - path[i - 1, T]
        if path[i, FRAME] - path[i - 1, FRAME] > 1 or dt > max_step_s:
            dx = dy = 0.0
        elif i > first:
            step_um = math.sqrt(dx * dx + dy * dy)
            curve_um += step_um
            curve_s += dt
            max_speed = max(max_speed, step_um / dt)
            cross = previous_dx * dy - previous_dy * dx
            dot = previous_dx * dx + previous_dy * dy
            if cross != 0 or dot != 0:
                turn_rad += math.atan2(abs(cross), dot)
                turn_count += 1
        previous_dx, previous_dy = dx, dy
    sums.curve_um, sums.curve_s = curve_um, curve_s
    sums.turn_rad, sums.turn_count = turn_rad, turn_count
    sums.dx_um, sums.dy_um = path[last, X] - path[first, X], path[last, Y] - path[first, Y]
    return max_speed


@kernel
def _count_intervals(path: FloatArray, first: int, last: int) -> float:
    """Return the number of frame intervals in a window, including those in gaps without frames."""
    duration_s = path[last, T] - path[first, T]
    interval_count = path[last, FRAME] - path[first, FRAME]
    max_period_s = GAPS.min_period_factor * duration_s / max(interval_count, 1)
    gap_s = gap_count = 0.0
    for i in range(first + 1, last + 1):
        dt, frame_step = path[i, T] - path[i - 1, T], path[i, FRAME] - path[i - 1, FRAME]
        if dt > max_period_s * frame_step:
            gap_s += dt
            gap_count += frame_step
    if gap_count:
        return float((interval_count - gap_count) * duration_s / (duration_s - gap_s))
    return float(interval_count)


@inline_kernel
def find_smoothable_interval(
    path: FloatArray, first: int, last: int, span_s: float
) -> tuple[float, float]:
    """Return the start and end of the part of a window with half a span of path on each side."""
    return max(path[first, T], span_s / 2), min(path[last, T], path[-1, T] - span_s / 2)


@kernel
def compute_forward_speed(path: FloatArray, first: int, last: int, span_s: float) -> float:
    """Return the net speed (µm/s) of the running mean over `span_s`, or NaN if it is too short."""
    start_s, end_s = find_smoothable_interval(path, first, last, span_s)
    if end_s - start_s < PATH.min_smoothed_span_fraction * span_s:
        return np.nan
    start_x, start_y = compute_running_mean(path, start_s, span_s)
    end_x, end_y = compute_running_mean(path, end_s, span_s)
    return math.sqrt((end_x - start_x) ** 2 + (end_y - start_y) ** 2) / (end_s - start_s)
