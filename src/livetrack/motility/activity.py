"""The decision whether a cell moves by its own beat or is passive: carried, shaken or pushed.

The evidence is the path of the head and, where images provide them, the cell's axis and the probes
of its tail. `progress` is a `TRACK_PROGRESS` record, and vectors are x + iy.
"""

import cmath
import math
from typing import Any

from livetrack.core.arrays import Float32Array, FloatArray, IntArray, UInt8Array
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.core.tracks import MOVING_TAIL, NO_TAIL, OBSTRUCTED_TAIL, RIGID_BASE
from livetrack.motility import trajectory
from livetrack.motility.parameters import ACTIVITY, WINDOW
from livetrack.motility.records import RecordArray
from livetrack.motility.settings import MotilityThresholds
from livetrack.motility.trajectory import FRAME, Covariance, T, X, Y


@kernel
def record_probes(
    track_progress: RecordArray, slots: IntArray, axis_rad: Float32Array, tail_states: UInt8Array
) -> None:
    """Add the `Tracks` columns of a probed frame to the evidence of each track."""
    for row, slot in enumerate(slots):
        progress, state = track_progress[slot], tail_states[row]
        if not math.isnan(axis_rad[row]):
            progress.axis_rad, progress.has_heading = axis_rad[row], state != NO_TAIL
        if state != NO_TAIL:
            decay = ACTIVITY.probe_decay
            progress.probe_weight = decay * progress.probe_weight + 1
            progress.rigid_weight = decay * progress.rigid_weight + bool(state & RIGID_BASE)
            if not state & OBSTRUCTED_TAIL:
                decay, is_moving = ACTIVITY.beating_decay, bool(state & MOVING_TAIL)
                progress.unobstructed_weight = decay * progress.unobstructed_weight + 1
                progress.beating_weight = decay * progress.beating_weight + is_moving


@inline_kernel
def is_rigid(progress: Any, min_fraction: float) -> bool:
    """Return True if the tail kept its shape in `min_fraction` of the recent probes."""
    min_weight = min_fraction * progress.probe_weight
    return bool(progress.rigid_weight >= max(min_weight, ACTIVITY.min_rigid_weight))


@inline_kernel
def is_tail_beating(progress: Any) -> bool:
    """Return True if the tail has recently kept changing. It is valid only for a slow head."""
    # Collisions that move a cell also bring other tails across its own.
    if progress.is_passive and is_rigid(progress, ACTIVITY.min_rigid_fraction):
        return False
    min_weight = ACTIVITY.min_beating_fraction * progress.unobstructed_weight
    return bool(progress.beating_weight >= max(min_weight, ACTIVITY.min_beating_weight))


@kernel
def is_carried(
    progress: Any, velocity_um_s: complex, fps: float, thresholds: MotilityThresholds
) -> bool:
    """Return True if appearance shows that a cell without a beat of the head does not swim."""
    # At a lower rate, a beat can be sampled at a constant phase.
    resolves_beat = fps >= ACTIVITY.min_rigid_rate_fraction * thresholds.max_beat_hz
    has_rigid_tail = resolves_beat and is_rigid(progress, ACTIVITY.min_rigid_fraction)
    return has_rigid_tail or _is_oblique(progress, velocity_um_s)


@kernel
def is_passive(
    progress: Any,
    has_beat: bool,
    velocity_um_s: complex,
    duration_s: float,
    fps: float,
    thresholds: MotilityThresholds,
) -> bool:
    """Return True if a cell's motion in a window does not come from its flagellum.

    Args:
        progress: The track's record.
        has_beat: Whether the head oscillates.
        velocity_um_s: Mean velocity relative to the fluid.
        duration_s: Duration of the window.
        fps: Frame rate of the window.
        thresholds: Motility settings.
    """
    speed_um_s = abs(velocity_um_s)
    is_advancing = (
        speed_um_s >= thresholds.progressive_um_s
        and speed_um_s * duration_s >= WINDOW.min_advance_factor * thresholds.immotile_range_um
    )
    if has_beat:
        is_shaken = is_rigid(progress, ACTIVITY.min_shaken_rigid_fraction)
        return is_shaken and (not is_advancing or _is_oblique(progress, velocity_um_s))
    return not is_advancing or is_carried(progress, velocity_um_s, fps, thresholds)


@kernel
def has_head_beat(
    points: FloatArray,
    first: int,
    last: int,
    covariance: Covariance,
    thresholds: MotilityThresholds,
) -> bool:
    """Return True if the points from row `first` to `last` oscillate about a steady velocity."""
    residual = trajectory.subtract_fitted_velocity(covariance)
    # Noise is nearly isotropic, whereas even a small beat lies along one axis.
    mean_variance = (residual.xx + residual.yy) / 2
    excess_variance = math.hypot((residual.xx - residual.yy) / 2, residual.xy)
    is_axial = _is_anisotropic(
        mean_variance + excess_variance,
        mean_variance - excess_variance,
        ACTIVITY.axial_range_fraction * thresholds.immotile_range_um,
    )
    is_large = trajectory.compute_range_um(residual) >= thresholds.immotile_range_um
    if not (is_large or is_axial or has_lateral_beat(covariance, thresholds)):
        return False
    return not _is_random_walk(points, first, last, trajectory.fit_velocity(covariance), thresholds)


@kernel
def has_lateral_beat(covariance: Covariance, thresholds: MotilityThresholds) -> bool:
    """Return True if a path advances, and deviates from its line mainly sideways."""
    velocity_um_s = trajectory.fit_velocity(covariance)
    if not abs(velocity_um_s) >= thresholds.progressive_um_s:
        return False
    residual = trajectory.subtract_fitted_velocity(covariance)
    x, y = velocity_um_s.real / abs(velocity_um_s), velocity_um_s.imag / abs(velocity_um_s)
    longitudinal_variance = x * x * residual.xx + 2 * x * y * residual.xy + y * y * residual.yy
    return _is_anisotropic(
        residual.xx + residual.yy - longitudinal_variance,
        longitudinal_variance,
        ACTIVITY.lateral_range_fraction * thresholds.immotile_range_um,
    )


@inline_kernel
def _is_anisotropic(variance: float, other_variance: float, min_range_um: float) -> bool:
    # The second term is the inverse of `compute_range_um`.
    return variance >= ACTIVITY.min_variance_ratio * other_variance + min_range_um**2 / 8


@inline_kernel
def _is_random_walk(
    points: FloatArray,
    first: int,
    last: int,
    velocity_um_s: complex,
    thresholds: MotilityThresholds,
) -> bool:
    """Return True if the steps are small and uncorrelated, as in diffusion or collisions.

    A sine of any frequency has an autocorrelation beyond ±0.5 at a lag of one or of two steps.
    Steps span several frames at a high rate, where detection noise would otherwise dominate them.
    """
    fps = trajectory.compute_frame_rate(points, first, last)
    stride = max(int(fps / (2 * thresholds.max_beat_hz)), 1)
    square_sum = duration_s = lag_1_sum = lag_2_sum = 0.0
    previous_step = earlier_step = 0j
    step_count = 0
    for i in range(first + stride, last + 1, stride):
        step = 0j
        if points[i, FRAME] - points[i - stride, FRAME] == stride:
            dt_s = points[i, T] - points[i - stride, T]
            step = complex(
                points[i, X] - points[i - stride, X], points[i, Y] - points[i - stride, Y]
            )
            step -= velocity_um_s * dt_s
            square_sum += step.real**2 + step.imag**2
            lag_1_sum += (step * previous_step.conjugate()).real
            lag_2_sum += (step * earlier_step.conjugate()).real
            duration_s += dt_s
            step_count += 1
        previous_step, earlier_step = step, previous_step
    max_diffusion_um2_s = ACTIVITY.max_diffusion_per_s * thresholds.immotile_range_um**2
    return (
        step_count >= ACTIVITY.min_random_walk_steps
        and square_sum < 4 * max_diffusion_um2_s * duration_s
        and ACTIVITY.min_lag_1_correlation * square_sum < lag_1_sum
        and lag_1_sum < ACTIVITY.max_lag_1_correlation * square_sum
        and abs(lag_2_sum) < ACTIVITY.max_lag_2_correlation * square_sum
    )


@inline_kernel
def _is_oblique(progress: Any, velocity_um_s: complex) -> bool:
    """Return True if the cell's axis is known, and it travels sideways or backwards."""
    forward_um_s = (velocity_um_s * cmath.exp(-1j * progress.axis_rad)).real
    if not progress.has_heading:
        forward_um_s = abs(forward_um_s)
    return bool(forward_um_s < math.cos(ACTIVITY.max_slip_rad) * abs(velocity_um_s))
