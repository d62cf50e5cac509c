"""Incremental motility analysis: grades and field statistics from the tracks of each frame."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from livetrack.core.arrays import Float32Array, FloatArray, IntArray, UInt8Array
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.motility.activity import record_probes
from livetrack.motility.buffers import (
    FREE_SLOT,
    TrackBuffers,
    TrackColumns,
    append_points,
    find_started_and_ended,
    gather_latest_kinematics,
    sum_by_grade,
)
from livetrack.motility.common_motion import update_common_motion
from livetrack.motility.grades import (
    GRADE_GROUPS,
    GRADES,
    UNGRADED,
    compute_percentages,
    impute_ungraded_counts,
)
from livetrack.motility.parameters import FLOW, WINDOW
from livetrack.motility.records import (
    LATEST_WINDOW_COLUMNS,
    TRACK_RECORD,
    WINDOW_RECORD,
    FieldStats,
    MotilityUpdate,
    RecordArray,
)
from livetrack.motility.scheduling import flush_windows, process_pending_tracks, start_tracks
from livetrack.motility.settings import MotilitySettings

_AVERAGED_KINEMATICS = ("vcl_um_s", "vsl_um_s", "vap_um_s", "lin", "alh_um", "bcf_hz")
_NO_WINDOWS = np.empty(0, WINDOW_RECORD)
_NO_TRACKS = np.empty(0, TRACK_RECORD)


class MotilityMonitor:
    """The kinematics and grades of all live tracks, updated frame by frame."""

    def __init__(self, settings: MotilitySettings) -> None:
        self._thresholds = settings.build_thresholds()
        self._is_enabled = settings.enabled
        self._grading_timeout_s = settings.min_track_s * (1 + WINDOW.stagger_fraction)
        self._set_buffers(TrackBuffers.allocate_buffers(slot_count=64, point_count=64))
        self._shared_state["vibration_end_s"] = -math.inf
        self._update_index = 0
        self._settled_frame_count = 0
        self._tracks: Tracks | None = None
        self._t_s = -math.inf
        self._field = -1
        self._is_selected = False
        self._settled_since_s: float | None = None
        self._drift_update_t_s = -math.inf
        self._drift_um_s = (0.0, 0.0)
        self._late_entry_counts: FloatArray = np.zeros(len(GRADES))

    def update_motility(self, t_s: float, tracks: Tracks, view: View) -> MotilityUpdate:
        """Process the tracks of the next frame.

        Args:
            t_s: Time of the frame.
            tracks: All live tracks. A track that is absent has ended.
            view: State of the field of view. Nothing is measured unless it is settled.
        """
        self._update_index += 1
        if not self._is_enabled:
            view = replace(view, settled=False)
        if (
            self._settled_since_s is not None
            and t_s >= self._drift_update_t_s + FLOW.update_interval_s
        ):
            self._update_drift(t_s)
        started_rows = self._end_missing_tracks(tracks.id, tracks.slot)
        self._apply_view(t_s, view)
        if len(started_rows):
            self._start_tracks(t_s, tracks, started_rows)
        if tracks.axis_rad is not None and tracks.tail_state is not None:
            progress = self._buffers.track_progress
            record_probes(progress, tracks.slot, tracks.axis_rad, tracks.tail_state)
        if np.count_nonzero(tracks.coasting) == len(tracks.coasting):
            self._shared_state["last_undetected_s"] = t_s
        grades = self._extend_tracks(tracks, view.settled)
        self._settled_frame_count += view.settled
        self._t_s = t_s
        self._tracks = tracks
        return self._collect_update(grades)

    def finish_tracks(self) -> MotilityUpdate:
        """End every track and return the final records."""
        self._update_index += 1
        if self._settled_since_s is not None:
            self._update_drift(self._t_s)
        self._end_missing_tracks(np.empty(0, np.int64), np.empty(0, np.int64))
        self._tracks = self._settled_since_s = None
        return self._collect_update(np.empty(0, np.uint8))

    def get_latest_windows(self) -> RecordArray:
        """Return the latest `WINDOW_RECORD` of each graded cell in view."""
        if self._tracks is None or self._settled_since_s is None:
            return _NO_WINDOWS
        slots = self._tracks.slot[self._tracks.cell_mask]
        is_graded = self._buffers.track_progress["grade"][slots] != UNGRADED
        return np.asarray(self._buffers.latest_windows.take(slots[is_graded]))

    def get_latest_kinematics(self, tracks: Tracks) -> Float32Array:
        """Return the `LATEST_WINDOW_COLUMNS` of each row of the most recent frame's `tracks`."""
        return gather_latest_kinematics(
            self._buffers.track_progress, self._latest_kinematics, tracks.slot
        )

    def get_field_statistics(self) -> FieldStats:
        """Return the statistics of the cells in view, which are empty while it is unsettled."""
        if self._tracks is None or self._settled_since_s is None:
            return FieldStats()
        grade_counts, column_means = sum_by_grade(
            self._buffers.track_progress,
            self._latest_kinematics,
            self._tracks.slot,
            self._tracks.cell_mask,
            GRADE_GROUPS["motile"],
        )
        cell_count = int(sum(grade_counts.tolist()))
        if self._t_s < self._settled_since_s + self._grading_timeout_s:
            return FieldStats(cell_count)
        means = {
            name: mean
            for name, mean in zip(LATEST_WINDOW_COLUMNS, column_means.tolist(), strict=True)
            if not math.isnan(mean)
        }
        statistics: dict[str, Any] = compute_percentages(
            impute_ungraded_counts(grade_counts, self._late_entry_counts)
        )
        statistics |= {name: means.get(name) for name in _AVERAGED_KINEMATICS}
        if "hyperactivated" in means:
            statistics["hyperactivated_pct"] = 100 * means["hyperactivated"]
        return FieldStats(cell_count, **statistics, drift_um_s=math.hypot(*self._drift_um_s))

    def _set_buffers(self, buffers: TrackBuffers) -> None:
        self._buffers = buffers
        self._shared_state = buffers.shared_state[0]
        self._latest_kinematics: FloatArray = structured_to_unstructured(
            buffers.latest_windows[list(LATEST_WINDOW_COLUMNS)], copy=False
        )
        self._row_buffer, self._slot_buffer = np.empty((2, len(buffers.track_progress)), np.int64)

    def _end_missing_tracks(self, ids: IntArray, slots: IntArray) -> IntArray:
        """End the tracks that are not in `ids`, and return the rows of new tracks."""
        buffers = self._buffers
        if len(ids) <= len(buffers.track_progress):
            started_count, ended_count = find_started_and_ended(
                buffers.track_progress,
                self._update_index,
                ids,
                slots,
                self._row_buffer,
                self._slot_buffer,
            )
            if ended_count:
                ended_slots = self._slot_buffer[:ended_count]
                flush_windows(
                    buffers, self._thresholds, ended_slots, ends_tracks=True, defers_ungraded=False
                )
            if started_count >= 0:
                return self._row_buffer[:started_count]
        slot_count = int(slots.max()) * 3 // 2 + 1
        self._set_buffers(buffers.copy_with_capacity(slot_count, buffers.points.shape[1]))
        return self._end_missing_tracks(ids, slots)

    def _apply_view(self, t_s: float, view: View) -> None:
        buffers = self._buffers
        # A window is either within a selected interval or outside it.
        is_continuous = view.field == self._field and view.is_selected == self._is_selected
        self._is_selected = view.is_selected
        if not is_continuous or (self._settled_since_s is not None and not view.settled):
            # The view may settle at another position, and that shift must not count as motion.
            live_slots = np.flatnonzero(buffers.track_progress["update_index"] != FREE_SLOT)
            flush_windows(
                buffers,
                self._thresholds,
                live_slots,
                ends_tracks=False,
                defers_ungraded=is_continuous,
            )
            self._settled_since_s = None
        if view.field != self._field:
            # The later windows of a continuing track belong to the new field.
            self._field = self._shared_state["field"] = view.field
            buffers.latest_windows["field"][:] = view.field
            buffers.track_records["field"][buffers.track_records["frames"] == 0] = view.field
            self._late_entry_counts[:] = 0
        if view.settled and self._settled_since_s is None:
            self._settled_since_s = self._drift_update_t_s = t_s

    def _start_tracks(self, t_s: float, tracks: Tracks, rows: IntArray) -> None:
        entered_late = (
            self._settled_since_s is not None
            and t_s > self._settled_since_s + WINDOW.late_entry_delay_s
        )
        start_tracks(
            self._buffers,
            rows,
            tracks.id,
            tracks.slot,
            self._settled_frame_count,
            float(t_s),
            entered_late,
        )

    def _extend_tracks(self, tracks: Tracks, is_settled: bool) -> UInt8Array:
        """Append the frame's points, measure the pending windows and return each row's grade."""
        buffers = self._buffers
        grades = np.empty(len(tracks), np.uint8)
        columns = TrackColumns(
            tracks.slot,
            tracks.xy_um,
            tracks.t_s,
            tracks.measured,
            tracks.coasting,
            tracks.confirmed,
            tracks.is_cell,
        )
        pending_count, max_point_count = append_points(
            buffers.track_progress,
            buffers.points,
            buffers.shared_state,
            columns,
            self._update_index,
            is_settled,
            self._grading_timeout_s,
            grades,
            self._row_buffer,
        )
        if pending_count:
            process_pending_tracks(
                buffers,
                self._thresholds,
                self._row_buffer[:pending_count],
                tracks.slot,
                tracks.measured,
                grades,
                self._late_entry_counts,
            )
        if max_point_count == buffers.points.shape[1]:
            slot_count = len(buffers.track_progress)
            self._set_buffers(buffers.copy_with_capacity(slot_count, max_point_count * 3 // 2))
        return grades

    def _update_drift(self, t_s: float) -> None:
        """Estimate the common motion, and decay the late-entry counts over the same interval."""
        self._late_entry_counts *= math.exp(
            (self._drift_update_t_s - t_s) / WINDOW.late_entry_time_constant_s
        )
        self._drift_update_t_s = t_s
        buffers = self._buffers
        flow_um_s = update_common_motion(
            buffers.track_progress,
            buffers.points,
            buffers.scratch,
            buffers.shared_state,
            self._thresholds,
            float(t_s),
        )
        self._drift_um_s = flow_um_s.real, flow_um_s.imag

    def _collect_update(self, grades: UInt8Array) -> MotilityUpdate:
        state = self._shared_state
        windows, ended_tracks = _NO_WINDOWS, _NO_TRACKS
        if window_count := state["closed_window_count"]:
            windows = _copy_records(self._buffers.closed_windows[:window_count])
            state["closed_window_count"] = 0
        if track_count := state["ended_track_count"]:
            ended_tracks = _copy_records(self._buffers.ended_tracks[:track_count])
            state["ended_track_count"] = 0
        return MotilityUpdate(grades, windows, ended_tracks, self._drift_um_s)


def _copy_records(records: RecordArray) -> RecordArray:
    """Copy records as bytes, which is faster than numpy's copy of each field."""
    return np.frombuffer(records.tobytes(), records.dtype)
