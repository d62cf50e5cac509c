"""Kernels that start tracks, schedule and close their windows, and end them."""

from typing import Any

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray, IntArray, UInt8Array
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.motility import windows
from livetrack.motility.buffers import FREE_SLOT, TrackBuffers
from livetrack.motility.grades import UNGRADED
from livetrack.motility.kinematics import compute_kinematics
from livetrack.motility.parameters import VIBRATION, WINDOW
from livetrack.motility.settings import MotilityThresholds
from livetrack.motility.trajectory import FRAME, T

GOLDEN_RATIO_CONJUGATE = 0.6180339887498949
"""Its multiples modulo 1 are evenly distributed."""


@kernel
def start_tracks(
    buffers: TrackBuffers,
    rows: IntArray,
    ids: IntArray,
    slots: IntArray,
    settled_frame_index: int,
    t_s: float,
    entered_late: bool,
) -> None:
    """Initialize the slots of new tracks.

    Args:
        buffers: State of all tracks.
        rows: The rows of the new tracks.
        ids: The id of each row of the frame.
        slots: The slot of each row of the frame.
        settled_frame_index: Number of settled frames before this one.
        t_s: Time of the frame.
        entered_late: Whether the field was already being measured.
    """
    shared_state = buffers.shared_state[0]
    for row in rows:
        slot = slots[row]
        _zero_bytes(buffers.track_progress[slot : slot + 1].view(np.uint8))
        _zero_bytes(buffers.track_sums[slot : slot + 1].view(np.uint8))
        _zero_bytes(buffers.track_records[slot : slot + 1].view(np.uint8))
        progress = buffers.track_progress[slot]
        window = buffers.latest_windows[slot]
        track = buffers.track_records[slot]
        progress.id = window.id = track.id = ids[row]
        progress.first_frame = settled_frame_index
        progress.entered_late = entered_late
        progress.next_measurement_s = -np.inf
        progress.estimated_endpoints[0, T] = progress.axis_rad = np.nan
        progress.prediction_variance_um2 = VIBRATION.initial_variance_um2
        window.serial = track.serial = shared_state.next_serial
        window.field = track.field = shared_state.field
        window.start_s = track.start_s = t_s
        window.grade = UNGRADED
        window.hyperactivated = np.nan
        shared_state.next_serial += 1


@kernel
def process_pending_tracks(
    buffers: TrackBuffers,
    thresholds: MotilityThresholds,
    rows: IntArray,
    slots: IntArray,
    measured: BoolArray,
    grades: UInt8Array,
    late_entry_counts: FloatArray,
) -> None:
    """Measure and grade the tracks whose scheduled time has been reached.

    Args:
        buffers: State of all tracks.
        thresholds: Motility settings.
        rows: The pending rows from `append_points`.
        slots: The slot of each row of the frame.
        measured: Mask of the frame's rows that have a measured position.
        grades: Grade code of each row of the frame. Pending rows are updated.
        late_entry_counts: Counts by grade code, incremented at the first grade of a cell that
            entered late.
    """
    for row in rows:
        slot = slots[row]
        progress, window = buffers.track_progress[slot], buffers.latest_windows[slot]
        if measured[row]:
            _advance_window(buffers, thresholds, slot)
        else:
            _clear_window(buffers, thresholds, slot)
            windows.grade_by_displacement(progress, buffers.shared_state[0], thresholds, window)
        is_first_grade = window.grade != UNGRADED and progress.grade == UNGRADED
        if is_first_grade and progress.entered_late and progress.confirmed and progress.is_cell:
            late_entry_counts[window.grade] += 1
        grades[row] = progress.grade = window.grade


@kernel
def flush_windows(
    buffers: TrackBuffers,
    thresholds: MotilityThresholds,
    slots: IntArray,
    ends_tracks: bool,
    defers_ungraded: bool,
) -> None:
    """Close the open windows of some tracks and discard their points.

    Args:
        buffers: State of all tracks.
        thresholds: Motility settings.
        slots: The slots of the tracks.
        ends_tracks: If true, the tracks are output and their slots freed. Otherwise they continue
            with a new window at their next point.
        defers_ungraded: If true, the frames of a track too brief to grade join its next window.
            Otherwise they would be imputed as those of a passing swimmer.
    """
    shared_state = buffers.shared_state[0]
    for slot in slots:
        progress, track = buffers.track_progress[slot], buffers.track_records[slot]
        last = progress.point_count - 1
        is_gradable = progress.grade != UNGRADED or (
            last > 0
            and buffers.points[slot, last, T] - buffers.points[slot, 0, T] >= thresholds.min_track_s
        )
        is_deferred = defers_ungraded and not is_gradable
        if progress.last_detected_age > track.frames and not is_deferred:
            _close_window(buffers, thresholds, slot, last, progress.last_detected_age)
        progress.point_count = progress.window_start_row = 0
        progress.next_measurement_s = -np.inf
        progress.estimated_endpoints[0, T] = np.nan
        if ends_tracks:
            if track.frames:
                windows.finalize_track(progress, buffers.track_sums[slot], thresholds, track)
                buffers.ended_tracks[shared_state.ended_track_count] = track
                shared_state.ended_track_count += 1
            progress.update_index = FREE_SLOT


@inline_kernel
def _advance_window(buffers: TrackBuffers, thresholds: MotilityThresholds, slot: int) -> None:
    """Schedule a track's first grade, compute that grade, or close its open window."""
    progress = buffers.track_progress[slot]
    points = buffers.points[slot, : progress.point_count]
    now_s = points[-1, T]
    min_window_s = thresholds.window_s * (1 - WINDOW.stagger_fraction / 2)
    if progress.point_count == 1:
        serial = buffers.latest_windows[slot].serial
        stagger = WINDOW.stagger_fraction * (serial * GOLDEN_RATIO_CONJUGATE % 1)
        progress.smoothing_span_s = thresholds.smoothing_s
        progress.window_end_s = now_s + min_window_s + thresholds.window_s * stagger
        progress.next_measurement_s = now_s + thresholds.min_track_s * (1 + stagger)
        return
    if now_s < progress.window_end_s:
        _measure_open_window(buffers, thresholds, slot, progress.point_count - 1)
    else:
        last = windows.find_last_smoothable_point(
            points, progress.smoothing_span_s, progress.window_start_row
        )
        _close_window(buffers, thresholds, slot, last, int(points[last, FRAME]))
        # Advance from the scheduled end: rounding it to a frame would synchronize the tracks.
        progress.window_end_s = max(
            progress.window_end_s + thresholds.window_s, points[last, T] + min_window_s
        )
        windows.slide_window(progress, points, last)
    progress.next_measurement_s = progress.window_end_s + progress.smoothing_span_s / 2


@kernel
def _measure_open_window(
    buffers: TrackBuffers, thresholds: MotilityThresholds, slot: int, last: int
) -> None:
    progress = buffers.track_progress[slot]
    windows.measure_window(
        progress,
        buffers.points[slot, : progress.point_count],
        last,
        buffers.shared_state[0],
        thresholds,
        buffers.scratch,
        buffers.window_sums[0],
        buffers.latest_windows[slot],
    )


@kernel
def _clear_window(buffers: TrackBuffers, thresholds: MotilityThresholds, slot: int) -> None:
    """Set the kinematics of a track's latest window to NaN, without changing its grade."""
    window = buffers.latest_windows[slot]
    _zero_bytes(buffers.window_sums.view(np.uint8))
    compute_kinematics(buffers.window_sums[0], thresholds, window)
    window.forward_um_s = window.range_um = np.nan


@kernel
def _close_window(
    buffers: TrackBuffers, thresholds: MotilityThresholds, slot: int, last: int, end_age: int
) -> None:
    """Output a track's open window, up to point `last` and the frame at age `end_age`."""
    progress: Any = buffers.track_progress[slot]
    window = buffers.latest_windows[slot]
    shared_state = buffers.shared_state[0]
    if last > progress.window_start_row:
        _measure_open_window(buffers, thresholds, slot, last)
        windows.accumulate_window(
            progress, buffers.window_sums[0], window, buffers.track_sums[slot], thresholds
        )
    else:
        _clear_window(buffers, thresholds, slot)
    windows.assign_window_frames(progress, end_age, window, buffers.track_records[slot])
    buffers.closed_windows[shared_state.closed_window_count] = window
    shared_state.closed_window_count += 1


@kernel
def _zero_bytes(memory: UInt8Array) -> None:
    for i in range(len(memory)):
        memory[i] = 0
