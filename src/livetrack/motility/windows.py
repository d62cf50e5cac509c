"""Measurement of a track's windows, and their accumulation into the track's record.

A track retains only about one window of points. They are processed once, when the window closes,
so the cost of a frame does not depend on the age of its tracks.
"""

import math
from typing import Any

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import kernel
from livetrack.motility import activity, flow, grades, trajectory
from livetrack.motility.kinematics import (
    add_sums,
    clear_beat_sums,
    compute_kinematics,
    compute_min_beat_fps,
    smooth_over_beats,
)
from livetrack.motility.parameters import ACTIVITY, PATH, WINDOW
from livetrack.motility.passive_motion import find_drift, remove_vibration
from livetrack.motility.settings import TWO_INTERVAL, MotilityThresholds
from livetrack.motility.trajectory import (
    FRAME,
    POINT_COLUMN_COUNT,
    SHIFT_X,
    SHIFT_Y,
    T,
    X,
    Y,
)

TRACK_PROGRESS = np.dtype(
    [
        ("id", "i8"),
        ("next_measurement_s", "f8"),
        ("update_index", "i8"),  # Last update that contained the track, or `FREE_SLOT`.
        ("age", "i8"),  # Settled frames since the track started.
        ("last_detected_age", "i8"),
        ("measured_count", "i8"),
        ("point_count", "i4"),
        ("window_start_row", "i4"),  # First point of the open window.
        ("grade", "u1"),
        ("confirmed", "?"),
        ("is_cell", "?"),
        ("entered_late", "?"),  # The track started after its field did.
        ("has_measured_grade", "?"),
        ("is_passive", "?"),  # In the latest graded window.
        ("has_heading", "?"),  # `axis_rad` points from the tail to the head.
        ("relative_velocity_um_s", "c16"),  # These three predict a step for `update_shift`.
        ("prediction_variance_um2", "f8"),
        ("predicted_s", "f8"),
        ("estimated_endpoints", "f8", (2, POINT_COLUMN_COUNT)),  # For `grade_by_displacement`.
        ("axis_rad", "f8"),
        ("probe_weight", "f8"),  # Decaying counts of the tail's probes: all, and by result.
        ("rigid_weight", "f8"),
        ("unobstructed_weight", "f8"),
        ("beating_weight", "f8"),
        ("first_frame", "i8"),
        ("window_end_s", "f8"),  # Scheduled end of the open window.
        ("smoothing_span_s", "f8"),
        ("window_count", "f8"),  # Windows of at least `min_track_s`, and their forward speeds.
        ("speed_sum", "f8"),
        ("speed_square_sum", "f8"),
        ("segment_dx_um", "f8"),  # Open segment of the sustained speed.
        ("segment_dy_um", "f8"),
        ("segment_s", "f8"),
        ("closed_segments_um", "f8"),
        ("hyperactive_frames", "f8"),
        ("classified_frames", "f8"),  # Frames for which hyperactivation is defined.
    ],
    align=True,
)
"""Internal state of a live track. Fields that every frame accesses come first."""


@kernel
def measure_window(
    progress: Any,
    points: FloatArray,
    last: int,
    shared_state: Any,
    thresholds: MotilityThresholds,
    scratch: FloatArray,
    sums: Any,
    window: Any,
) -> None:
    """Compute the kinematics and the grade of a track's open window.

    Args:
        progress: The track's `TRACK_PROGRESS` record.
        points: The track's retained points.
        last: Last row of the window, inclusive.
        shared_state: `SHARED_STATE` record, with the common motion.
        thresholds: Motility settings.
        scratch: Buffer for `subtract_drift`.
        sums: `KINEMATIC_SUMS` record that receives the window's sums.
        window: `WINDOW_RECORD` that receives the results.
    """
    first: Any = np.int64(progress.window_start_row)
    points, covariance = remove_vibration(points, first, last, shared_state, thresholds, scratch)
    start_s = points[first, T]
    is_head_slow = abs(trajectory.fit_velocity(covariance)) < thresholds.progressive_um_s
    drift_um_s = find_drift(progress, points, first, last, covariance, shared_state, thresholds)
    covariance = trajectory.subtract_velocity(covariance, drift_um_s.real, drift_um_s.imag)
    path = trajectory.subtract_drift(points, drift_um_s.real, drift_um_s.imag, scratch)
    max_step_um_s = trajectory.accumulate_steps(path, first, last, sums)
    has_undetected_frames = shared_state.last_undetected_s > start_s
    span_s = smooth_over_beats(
        path,
        first,
        last,
        progress.smoothing_span_s,
        covariance,
        has_undetected_frames,
        thresholds,
        sums,
    )
    forward_um_s = trajectory.compute_forward_speed(path, first, last, min(span_s, path[-1, T] / 2))
    progress.smoothing_span_s = span_s
    window.start_s = start_s
    window.range_um = trajectory.compute_range_um(covariance)
    is_head_inactive = progress.is_passive or window.range_um < thresholds.immotile_range_um
    if is_head_inactive:
        clear_beat_sums(sums)  # The crossings of an immotile cell are noise.
        progress.smoothing_span_s = thresholds.smoothing_s
    compute_kinematics(sums, thresholds, window)
    window.forward_um_s = window.vsl_um_s if math.isnan(forward_um_s) else forward_um_s
    if sums.duration_s < thresholds.min_track_s:
        return  # Too short to replace the previous window's grade.

    progress.has_measured_grade = True
    fps = sums.interval_count / sums.duration_s
    if fps >= compute_min_beat_fps(thresholds.max_beat_hz):
        window.hyperactivated = grades.is_hyperactivated(window, thresholds)
    if thresholds.scheme == TWO_INTERVAL:
        if progress.confirmed and progress.is_cell:
            shared_state.max_step_um_s = max(shared_state.max_step_um_s, max_step_um_s)
        short_um_s = trajectory.compute_sampled_speed(path, first, last, WINDOW.short_interval_s)
        long_um_s = trajectory.compute_sampled_speed(path, first, last, WINDOW.long_interval_s)
        reference_um_s = shared_state.max_step_um_s
        window.grade = grades.grade_by_intervals(
            short_um_s / reference_um_s, long_um_s / reference_um_s, thresholds
        )
    else:
        window.grade = grades.grade_by_speed(window, fps, thresholds)
    if thresholds.require_beat and is_head_inactive:
        is_tail_beating = is_head_slow and activity.is_tail_beating(progress)
        is_rigid = activity.is_rigid(progress, ACTIVITY.min_rigid_fraction)
        if is_tail_beating or is_rigid or progress.is_passive:
            window.grade = grades.select_stationary_grade(is_tail_beating, thresholds)


@kernel
def grade_by_displacement(
    progress: Any, shared_state: Any, thresholds: MotilityThresholds, window: Any
) -> None:
    """Grade a track that has too few measured points, from its estimated positions.

    Most such heads are in clumps. Without a grade they would be imputed as passing swimmers.

    Args:
        progress: The track's `TRACK_PROGRESS` record.
        shared_state: `SHARED_STATE` record, with the common motion.
        thresholds: Motility settings.
        window: `WINDOW_RECORD` that receives the grade.
    """
    start, end = progress.estimated_endpoints[0], progress.estimated_endpoints[1]
    dt_s = end[T] - start[T]
    step_um = complex(end[X] - start[X], end[Y] - start[Y])
    if shared_state.is_vibrating:
        step_um -= complex(end[SHIFT_X] - start[SHIFT_X], end[SHIFT_Y] - start[SHIFT_Y])
        step_um += shared_state.shift_velocity_um_s * dt_s
    velocity_um_s = step_um * (1 / dt_s)
    # An object that has not moved adheres to the glass, and needs no drift correction.
    if abs(step_um) >= WINDOW.estimated_range_factor * thresholds.immotile_range_um:
        position_um = complex(end[X], end[Y])
        velocity_um_s -= flow.compute_drift(shared_state, position_um, velocity_um_s, thresholds)
    fps = (end[FRAME] - start[FRAME]) / dt_s
    # Estimated positions cannot rule out a beat of the head.
    if thresholds.require_beat and activity.is_passive(
        progress, True, velocity_um_s, dt_s, fps, thresholds
    ):
        velocity_um_s = 0j
    window.duration_s = dt_s
    window.range_um = abs(velocity_um_s) * dt_s / WINDOW.estimated_range_factor
    window.forward_um_s = window.vsl_um_s = abs(velocity_um_s)
    window.grade = grades.grade_by_speed(window, 0.0, thresholds)
    window.vsl_um_s = np.nan


@kernel
def find_last_smoothable_point(points: FloatArray, span_s: float, first: int) -> int:
    """Return the last row after `first` that precedes half a span of points, or else the last."""
    for row in range(len(points) - 1, first, -1):
        if points[row, T] <= points[-1, T] - span_s / 2:
            return row
    return len(points) - 1


@kernel
def slide_window(progress: Any, points: FloatArray, start_row: int) -> None:
    """Open the next window at `start_row`, and discard the points that smoothing does not need."""
    discard_count = start_row
    while (
        discard_count > 0
        and points[start_row, T] - points[discard_count, T] < PATH.max_smoothing_span_s / 2
    ):
        discard_count -= 1
    for row in range(discard_count, progress.point_count):
        for column in range(POINT_COLUMN_COUNT):
            points[row - discard_count, column] = points[row, column]
    progress.point_count -= discard_count
    progress.window_start_row = start_row - discard_count


@kernel
def accumulate_window(
    progress: Any, window_sums: Any, window: Any, track_sums: Any, thresholds: MotilityThresholds
) -> None:
    """Add a measured window to the totals of its track.

    Args:
        progress: The track's `TRACK_PROGRESS` record, which is updated.
        window_sums: The window's `KINEMATIC_SUMS`.
        window: The `WINDOW_RECORD`.
        track_sums: The track's `KINEMATIC_SUMS`, which are updated.
        thresholds: Motility settings.
    """
    add_sums(window_sums, track_sums)
    if window_sums.duration_s >= thresholds.min_track_s:
        progress.window_count += 1
        progress.speed_sum += window.forward_um_s
        progress.speed_square_sum += window.forward_um_s**2
    if progress.segment_s >= WINDOW.sustained_segment_s - thresholds.window_s / 2:
        progress.closed_segments_um += math.hypot(progress.segment_dx_um, progress.segment_dy_um)
        progress.segment_dx_um = progress.segment_dy_um = progress.segment_s = 0.0
    progress.segment_dx_um += window_sums.dx_um
    progress.segment_dy_um += window_sums.dy_um
    progress.segment_s += window_sums.duration_s


@kernel
def assign_window_frames(progress: Any, end_age: int, window: Any, track: Any) -> None:
    """Assign to a window the frames of its track that belong to no earlier window.

    Args:
        progress: The track's `TRACK_PROGRESS` record.
        end_age: Age of the track in the window's last frame.
        window: The `WINDOW_RECORD`.
        track: The `TRACK_RECORD`, whose frame counts are updated.
    """
    window.newcomer = progress.entered_late and track.frames == 0
    window.first_frame = progress.first_frame + track.frames
    window.frames = end_age - track.frames
    track.frames = end_age
    track.frames_by_grade[window.grade] += window.frames
    if not math.isnan(window.hyperactivated):
        progress.classified_frames += window.frames
        progress.hyperactive_frames += window.frames * window.hyperactivated


@kernel
def finalize_track(
    progress: Any, track_sums: Any, thresholds: MotilityThresholds, track: Any
) -> None:
    """Complete the record of a track that has ended.

    Args:
        progress: The track's `TRACK_PROGRESS` record.
        track_sums: The track's `KINEMATIC_SUMS`.
        thresholds: Motility settings.
        track: The `TRACK_RECORD` to complete.
    """
    compute_kinematics(track_sums, thresholds, track)
    track.confirmed, track.is_cell = progress.confirmed, progress.is_cell
    track.measured_frames = progress.measured_count
    max_frame_count = 0
    for grade in range(1, len(track.frames_by_grade)):
        if track.frames_by_grade[grade] > max_frame_count:
            max_frame_count = track.frames_by_grade[grade]
            track.grade = grade
    track.hyperactivated = progress.hyperactive_frames / progress.classified_frames
    length_um = progress.closed_segments_um + math.hypot(
        progress.segment_dx_um, progress.segment_dy_um
    )
    track.sustained_um_s = length_um / track_sums.duration_s if progress.window_count else np.nan
    heading_deg = math.degrees(math.atan2(track_sums.dy_um, track_sums.dx_um)) % 360
    distance_um = track.vsl_um_s * track.duration_s
    track.heading_deg = heading_deg if distance_um > thresholds.immotile_range_um else np.nan
    track.speed_variation = np.nan
    if progress.window_count >= 2 and progress.speed_sum > 0:
        relative_variance = (
            progress.speed_square_sum * progress.window_count / progress.speed_sum**2 - 1
        )
        track.speed_variation = math.sqrt(max(relative_variance, 0.0))
