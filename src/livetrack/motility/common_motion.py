"""The motion that objects have in common: the shift of the whole image, and the flow of the fluid.

Vectors are x + iy. The shift is estimated in every frame and stored with each point. It follows
the quietest objects, so it includes their steady velocity. A few times per second, the estimator
decides whether subtracting the shift makes tracks quieter, and fits the flow to the result.
"""

import math
from typing import Any

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.motility import activity, flow, trajectory
from livetrack.motility.parameters import ACTIVITY, FLOW, VIBRATION
from livetrack.motility.records import RecordArray
from livetrack.motility.settings import MotilityThresholds
from livetrack.motility.trajectory import SHIFT_X, SHIFT_Y, T, X, Y

_SHIFT_PATH_COLUMNS = (T, SHIFT_X, SHIFT_Y)
_REFERENCE = np.dtype(
    [("slot", "i8"), ("dt_s", "f8"), ("error_um", "c16"), ("variance_um2", "f8"), ("weight", "f8")]
)


@kernel
def update_shift(
    track_progress: RecordArray,
    points: FloatArray,
    slots: IntArray,
    xy_um: FloatArray,
    t_s: FloatArray,
    measured: BoolArray,
    shared_state: Any,
) -> None:
    """Estimate the shift of a frame whose points have not yet been appended.

    Each track predicts its position relative to the shift. The estimate is the mean of their
    errors, weighted by each track's earlier accuracy, so that beating heads have almost no weight.

    Args:
        track_progress: `TRACK_PROGRESS` records by slot, whose predictors are updated.
        points: Points by slot.
        slots: The slot of each row of the frame.
        xy_um: (n, 2) position of each row.
        t_s: Time of each row.
        measured: Mask of the rows to use.
        shared_state: `SHARED_STATE` record that receives the shift.
    """
    references: RecordArray = np.empty(VIBRATION.max_reference_tracks, _REFERENCE)
    count = 0
    for row, slot in enumerate(slots):
        progress = track_progress[slot]
        last = progress.point_count - 1
        if measured[row] and last >= 0 and t_s[row] > points[slot, last, T]:
            reference = references[count]
            reference.slot, reference.dt_s = slot, t_s[row] - points[slot, last, T]
            step_x = xy_um[row, 0] - points[slot, last, X] + points[slot, last, SHIFT_X]
            step_y = xy_um[row, 1] - points[slot, last, Y] + points[slot, last, SHIFT_Y]
            reference.error_um = (
                complex(step_x, step_y) - progress.relative_velocity_um_s * reference.dt_s
            )
            reference.variance_um2 = progress.prediction_variance_um2 + VIBRATION.min_variance_um2
            count += 1
            if count == len(references):
                break
    if count < VIBRATION.min_quiet_tracks:
        return
    references = references[:count]
    shift_um, weight_sum = 0j, 0.0
    for iteration in range(VIBRATION.iterations):
        weighted_sum, weight_sum = 0j, 0.0
        for reference in references:
            square = _square_length(reference.error_um - shift_um) if iteration else 0.0
            reference.weight = 1 / (reference.variance_um2 + square)
            weighted_sum += reference.weight * reference.error_um
            weight_sum += reference.weight
        shift_um = weighted_sum * (1 / weight_sum)
    shared_state.shift_um = shift_um
    for reference in references:
        progress = track_progress[reference.slot]
        residual_um = reference.error_um - shift_um
        # A track is compared with the others only, or else one swimmer could acquire all weight.
        square = _square_length(residual_um) * (weight_sum / (weight_sum - reference.weight)) ** 2
        progress.prediction_variance_um2 += VIBRATION.variance_rate * (
            square - progress.prediction_variance_um2
        )
        progress.predicted_s += reference.dt_s
        averaged_s = max(min(progress.predicted_s, VIBRATION.time_constant_s), reference.dt_s)
        progress.relative_velocity_um_s += residual_um * (1 / averaged_s)


@kernel
def update_common_motion(
    track_progress: RecordArray,
    points: FloatArray,
    scratch: FloatArray,
    shared_states: RecordArray,
    thresholds: MotilityThresholds,
    t_s: float,
) -> complex:
    """Decide whether the image vibrates, and fit the flow, from the last window of each track.

    Args:
        track_progress: `TRACK_PROGRESS` records by slot.
        points: Recent points by slot.
        scratch: Buffer for the points of one track.
        shared_states: One `SHARED_STATE` record, which receives the results.
        thresholds: Motility settings.
        t_s: The current time.

    Returns:
        The mean velocity of the flow in µm/s, or 0 if a vibration can explain it.
    """
    shared_state = shared_states[0]
    slots, first_rows = _select_recent_points(track_progress, points, thresholds.window_s)
    if _is_vibrating(track_progress, points, slots, first_rows, scratch, shared_state, thresholds):
        shared_state.vibration_end_s = t_s + thresholds.window_s
    shared_state.is_vibrating = t_s < shared_state.vibration_end_s

    tracers: RecordArray = np.empty(FLOW.max_passive_tracks, flow.TRACER)
    tracer_count = stationary_count = swimmer_count = 0
    for k, slot in enumerate(slots):
        progress = track_progress[slot]
        recent = points[slot, first_rows[k] : progress.point_count]
        if shared_state.is_vibrating:
            recent = trajectory.subtract_shift(recent, shared_state.shift_velocity_um_s, scratch)
        last = len(recent) - 1
        covariance = trajectory.compute_covariance(recent, 0, last)
        velocity_um_s = trajectory.fit_velocity(covariance)
        speed_um_s = abs(velocity_um_s)
        if activity.has_head_beat(recent, 0, last, covariance, thresholds):
            swimmer_count += progress.is_cell and speed_um_s > thresholds.progressive_um_s
        elif speed_um_s <= FLOW.min_speed_um_s:
            stationary_count += 1
        else:
            tracer = tracers[tracer_count]
            tracer.position_um = complex(recent[last // 2, X], recent[last // 2, Y])
            tracer.velocity_um_s = velocity_um_s
            is_carried = not progress.is_cell or activity.is_carried(
                progress, velocity_um_s, trajectory.compute_frame_rate(recent, 0, last), thresholds
            )
            tracer.is_carried = is_carried and speed_um_s > thresholds.progressive_um_s
            tracer.is_aligned = not (is_carried or math.isnan(progress.axis_rad))
            tracer_count += 1
        if tracer_count + stationary_count == FLOW.max_passive_tracks:
            break
    field = flow.fit_flow(tracers[:tracer_count], stationary_count, swimmer_count, thresholds)
    flow.store_flow(field, shared_state)
    max_error_um_s = shared_state.shift_velocity_error_um_s * shared_state.is_vibrating
    return field.velocity_um_s if abs(field.velocity_um_s) > max_error_um_s else 0j


@inline_kernel
def _select_recent_points(
    track_progress: RecordArray, points: FloatArray, window_s: float
) -> tuple[IntArray, IntArray]:
    """Return the slots of the tracks with enough points, and the first row of their last window."""
    slots, first_rows = np.empty((2, len(track_progress)), np.int64)
    count = 0
    for slot in range(len(track_progress)):
        last = track_progress[slot].point_count - 1
        if last < 2 or not track_progress[slot].confirmed:
            continue
        first = 0
        while points[slot, last, T] - points[slot, first, T] > window_s:
            first += 1
        duration_s = points[slot, last, T] - points[slot, first, T]
        if last - first >= 2 and duration_s >= FLOW.min_observed_s:
            slots[count], first_rows[count] = slot, first
            count += 1
    return slots[:count], first_rows[:count]


@kernel
def _is_vibrating(
    track_progress: RecordArray,
    points: FloatArray,
    slots: IntArray,
    first_rows: IntArray,
    scratch: FloatArray,
    shared_state: Any,
    thresholds: MotilityThresholds,
) -> bool:
    """Store the shift's steady velocity, and return True if the rest of it disturbs the tracks."""
    if len(slots) < VIBRATION.min_quiet_tracks:
        return False
    longest_slot = slots[0]
    for slot in slots:
        if track_progress[slot].point_count > track_progress[longest_slot].point_count:
            longest_slot = slot
    last: Any = np.int64(track_progress[longest_slot].point_count - 1)
    for row in range(last + 1):
        for target, source in enumerate(_SHIFT_PATH_COLUMNS):
            scratch[row, target] = points[longest_slot, row, source]
    covariance = trajectory.compute_covariance(scratch, 0, last)
    shared_state.shift_velocity_um_s = trajectory.fit_velocity(covariance)
    shift_range_um = _compute_residual_range(covariance)
    shared_state.shift_velocity_error_um_s = (
        VIBRATION.velocity_error_factor * shift_range_um / (scratch[last, T] - scratch[0, T])
    )
    if shift_range_um < VIBRATION.min_range_um:
        return False
    resembles_swimmer = activity.has_lateral_beat(covariance, thresholds)

    quieter_count = louder_count = carried_count = 0
    for k in range(0, len(slots), len(slots) // FLOW.max_passive_tracks + 1):
        progress = track_progress[slots[k]]
        recent = points[slots[k], first_rows[k] : progress.point_count]
        last = len(recent) - 1
        range_um = _compute_residual_range(trajectory.compute_covariance(recent, 0, last))
        stable_range_um = _compute_residual_range(
            trajectory.compute_covariance(trajectory.subtract_shift(recent, 0j, scratch), 0, last)
        )
        if min(range_um, stable_range_um) < thresholds.immotile_range_um:
            is_quieter = range_um > VIBRATION.min_range_ratio * stable_range_um
            quieter_count += is_quieter
            louder_count += stable_range_um > VIBRATION.min_range_ratio * range_um
            is_rigid = activity.is_rigid(progress, ACTIVITY.min_rigid_fraction)
            carried_count += is_quieter and (is_rigid or not progress.is_cell)
    # Cells that swim side by side and beat in phase move as one, too.
    if resembles_swimmer and not carried_count:
        return False
    return quieter_count >= max(VIBRATION.min_quiet_tracks, louder_count + 1)


@inline_kernel
def _compute_residual_range(covariance: trajectory.Covariance) -> float:
    return trajectory.compute_range_um(trajectory.subtract_fitted_velocity(covariance))


@inline_kernel
def _square_length(vector: complex) -> float:
    return vector.real**2 + vector.imag**2
