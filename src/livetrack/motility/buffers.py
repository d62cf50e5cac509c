"""Per-track state of motility analysis, and the kernels that access it in every frame."""

import math
from typing import NamedTuple, Self

import numpy as np

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, IntArray, UInt8Array
from livetrack.core.jit.decorators import kernel
from livetrack.motility.common_motion import update_shift
from livetrack.motility.kinematics import KINEMATIC_SUMS
from livetrack.motility.parameters import BEAT
from livetrack.motility.records import (
    LATEST_WINDOW_COLUMNS,
    RATE_LIMITED_COLUMNS,
    TRACK_RECORD,
    WINDOW_RECORD,
    RecordArray,
)
from livetrack.motility.trajectory import (
    FRAME,
    POINT_COLUMN_COUNT,
    SCRATCH_COLUMN_COUNT,
    SHIFT_X,
    SHIFT_Y,
    T,
    X,
    Y,
)
from livetrack.motility.windows import TRACK_PROGRESS

SHARED_STATE = np.dtype(
    [
        ("next_serial", "i8"),
        ("field", "i8"),
        ("closed_window_count", "i8"),  # Output rows of the current update.
        ("ended_track_count", "i8"),
        ("shift_um", "c16"),  # Of the whole image, as x + iy. See `common_motion`.
        ("shift_velocity_um_s", "c16"),
        ("shift_velocity_error_um_s", "f8"),
        ("vibration_end_s", "f8"),
        ("flow_centre_um", "c16"),  # These five are a `FlowField`.
        ("flow_um_s", "c16"),
        ("flow_x_gradient", "c16"),
        ("flow_y_gradient", "c16"),
        ("depth_factor_sigma", "f8"),
        ("last_undetected_s", "f8"),  # Latest frame in which every track coasted.
        ("max_step_um_s", "f8"),  # Fastest step of any cell, for the two-interval scheme.
        ("is_vibrating", "?"),  # The shift is subtracted from all points.
    ],
    align=True,
)
"""State that is common to all tracks."""

FREE_SLOT = 0
"""The `update_index` of a slot without a track."""

_LATEST_COLUMN_COUNT = len(LATEST_WINDOW_COLUMNS)
_ALH_MAX_COLUMN = LATEST_WINDOW_COLUMNS.index("alh_max_um")
_RATE_LIMITED_COLUMNS = tuple(map(LATEST_WINDOW_COLUMNS.index, RATE_LIMITED_COLUMNS))


class TrackBuffers(NamedTuple):
    """All arrays of a `MotilityMonitor`. The first five are indexed by track slot."""

    track_progress: RecordArray
    points: FloatArray
    """Recent measured points, shape (slots, points, `POINT_COLUMN_COUNT`)."""
    track_sums: RecordArray
    latest_windows: RecordArray
    track_records: RecordArray
    shared_state: RecordArray
    """One `SHARED_STATE` record."""
    scratch: FloatArray
    window_sums: RecordArray
    """One `KINEMATIC_SUMS` record, for the window that is being measured."""
    closed_windows: RecordArray
    """Output of the current update, as is `ended_tracks`."""
    ended_tracks: RecordArray

    @classmethod
    def allocate_buffers(cls, slot_count: int, point_count: int) -> Self:
        """Allocate buffers for `slot_count` tracks of at least `point_count` points each."""
        point_count |= 1  # An odd stride distributes the slots over the cache sets.
        return cls(
            track_progress=np.zeros(slot_count, TRACK_PROGRESS),
            points=np.zeros((slot_count, point_count, POINT_COLUMN_COUNT)),
            track_sums=np.zeros(slot_count, KINEMATIC_SUMS),
            latest_windows=np.zeros(slot_count, WINDOW_RECORD),
            track_records=np.zeros(slot_count, TRACK_RECORD),
            shared_state=np.zeros(1, SHARED_STATE),
            scratch=np.zeros((point_count, SCRATCH_COLUMN_COUNT)),
            window_sums=np.zeros(1, KINEMATIC_SUMS),
            closed_windows=np.zeros(2 * slot_count, WINDOW_RECORD),
            ended_tracks=np.zeros(slot_count, TRACK_RECORD),
        )

    def copy_with_capacity(self, slot_count: int, point_count: int) -> Self:
        """Return a copy with a larger number of slots or of points per track."""
        buffers = self.allocate_buffers(slot_count, point_count)
        for source, target in zip(self, buffers, strict=True):
            target[tuple(map(slice, source.shape))] = source
        return buffers


class TrackColumns(NamedTuple):
    """The columns of `Tracks` that `append_points` reads, in a form that kernels accept."""

    slot: IntArray
    xy_um: FloatArray
    t_s: FloatArray
    measured: BoolArray
    coasting: BoolArray
    confirmed: BoolArray
    is_cell: BoolArray


@kernel
def append_points(
    track_progress: RecordArray,
    points: FloatArray,
    shared_states: RecordArray,
    tracks: TrackColumns,
    update_index: int,
    is_settled: bool,
    grading_timeout_s: float,
    grades: UInt8Array,
    pending_rows: IntArray,
) -> tuple[int, int]:
    """Append each row of a frame to its track.

    Args:
        track_progress: `TRACK_PROGRESS` records by slot.
        points: Points by slot. Each track must have capacity for one more.
        shared_states: One `SHARED_STATE` record, whose shift is updated.
        tracks: The frame's rows.
        update_index: Index of the current update, from 1.
        is_settled: If false, no point is appended and tracks do not age.
        grading_timeout_s: Time after which a track without a measured grade is graded from its
            estimated positions.
        grades: Receives each row's current grade code.
        pending_rows: Receives the rows that `process_pending_tracks` must process.

    Returns:
        The number of pending rows, and the largest point count of the extended tracks.
    """
    slots, xy_um, t_s, measured, coasting, confirmed, is_cell = tracks
    if is_settled:
        update_shift(track_progress, points, slots, xy_um, t_s, measured, shared_states[0])
    shift_um = shared_states[0].shift_um
    pending_count = max_point_count = 0
    for row in range(len(slots)):
        slot = slots[row]
        progress = track_progress[slot]
        progress.update_index = update_index
        progress.confirmed, progress.is_cell = confirmed[row], is_cell[row]
        grades[row] = progress.grade
        if not is_settled:
            continue
        progress.age += 1
        if not coasting[row]:
            progress.last_detected_age = progress.age
        index = progress.point_count
        is_pending = False
        if measured[row] and (index == 0 or t_s[row] > points[slot, index - 1, T]):
            points[slot, index, T] = t_s[row]
            points[slot, index, X], points[slot, index, Y] = xy_um[row, 0], xy_um[row, 1]
            points[slot, index, FRAME] = progress.age
            points[slot, index, SHIFT_X], points[slot, index, SHIFT_Y] = (
                shift_um.real,
                shift_um.imag,
            )
            progress.point_count = index + 1
            progress.measured_count += 1
            max_point_count = max(max_point_count, index + 1)
            is_pending = t_s[row] >= progress.next_measurement_s
        if not (progress.has_measured_grade or coasting[row]):
            endpoints = progress.estimated_endpoints
            is_first = math.isnan(endpoints[0, T])
            if is_first or (not measured[row] and t_s[row] >= endpoints[1, T] + grading_timeout_s):
                for k in range(0 if is_first else 1, 2):
                    endpoints[k, T] = t_s[row]
                    endpoints[k, X], endpoints[k, Y] = xy_um[row, 0], xy_um[row, 1]
                    endpoints[k, FRAME] = progress.age
                    endpoints[k, SHIFT_X], endpoints[k, SHIFT_Y] = shift_um.real, shift_um.imag
                is_pending |= not is_first
        if is_pending:
            pending_rows[pending_count] = row
            pending_count += 1
    return pending_count, max_point_count


@kernel
def gather_latest_kinematics(
    track_progress: RecordArray, kinematics: FloatArray, slots: IntArray
) -> Float32Array:
    """Return the kinematics of the latest window of some tracks.

    Args:
        track_progress: `TRACK_PROGRESS` records by slot.
        kinematics: The `LATEST_WINDOW_COLUMNS` by slot.
        slots: The slot of each output row. The row is NaN if its track has no grade.
    """
    out = np.full((len(slots), _LATEST_COLUMN_COUNT), np.nan, np.float32)
    for row, slot in enumerate(slots):
        if track_progress[slot].grade:
            for column in range(_LATEST_COLUMN_COUNT):
                out[row, column] = kinematics[slot, column]
    return out


@kernel
def sum_by_grade(
    track_progress: RecordArray,
    kinematics: FloatArray,
    slots: IntArray,
    is_cell: BoolArray,
    is_motile: BoolArray,
) -> tuple[FloatArray, FloatArray]:
    """Count the cells of a frame by grade, and average their latest kinematics.

    Args:
        track_progress: `TRACK_PROGRESS` records by slot.
        kinematics: The `LATEST_WINDOW_COLUMNS` by slot.
        slots: The slot of each row.
        is_cell: Mask of the rows to count.
        is_motile: Mask over the grade codes.

    Returns:
        The cell count of each grade code, and the mean of each column over the motile cells, or
        NaN. The last column, hyperactivation, is averaged over all graded cells.
    """
    grade_counts = np.zeros(len(is_motile))
    sums = np.zeros(_LATEST_COLUMN_COUNT)
    value_counts = np.zeros(_LATEST_COLUMN_COUNT)
    for row, slot in enumerate(slots):
        if is_cell[row]:
            grade = track_progress[slot].grade
            grade_counts[grade] += 1
            first_column = 0 if is_motile[grade] else _LATEST_COLUMN_COUNT - 1
            for column in range(first_column, _LATEST_COLUMN_COUNT):
                if grade and not math.isnan(kinematics[slot, column]):
                    sums[column] += kinematics[slot, column]
                    value_counts[column] += 1
    for column in _RATE_LIMITED_COLUMNS:  # A mean of only the slower beats would be biased.
        if value_counts[column] < (1 - BEAT.max_aliased_fraction) * value_counts[_ALH_MAX_COLUMN]:
            sums[column] = np.nan
    return grade_counts, sums / value_counts


@kernel
def find_started_and_ended(
    track_progress: RecordArray,
    update_index: int,
    ids: IntArray,
    slots: IntArray,
    started_rows: IntArray,
    ended_slots: IntArray,
) -> tuple[int, int]:
    """Compare the tracks of a frame with those of the previous update.

    Args:
        track_progress: `TRACK_PROGRESS` records by slot.
        update_index: Index of the current update, which is set in every continuing track.
        ids: The id of each row.
        slots: The slot of each row.
        started_rows: Receives the rows of new tracks.
        ended_slots: Receives the slots of the tracks that are no longer present.

    Returns:
        The numbers of started and ended tracks, or (-1, 0) if a slot exceeds the capacity.
    """
    started_count = ended_count = 0
    for row in range(len(ids)):
        if slots[row] >= len(track_progress):
            return -1, 0
        progress = track_progress[slots[row]]
        if progress.update_index != FREE_SLOT and progress.id == ids[row]:
            progress.update_index = update_index
        else:
            started_rows[started_count] = row
            started_count += 1
    for slot in range(len(track_progress)):
        if FREE_SLOT != track_progress[slot].update_index != update_index:
            ended_slots[ended_count] = slot
            ended_count += 1
    return started_count, ended_count
