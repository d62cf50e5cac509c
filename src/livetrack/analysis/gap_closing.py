"""Linking of interrupted tracks across gaps, using the look-ahead that offline analysis allows."""

import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import scipy  # `scipy.optimize` takes 0.2 s to import, and is loaded lazily on first use.

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.core.tracks import NO_TAIL, Tracks
from livetrack.errors import InputError
from livetrack.pipeline.components import CheckedAssociator
from livetrack.pipeline.motility_stage import MotilityStage
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.track.association.protocol import TrackEndpoints

_VELOCITY_INTERVAL_S = 0.2
"""Time over which the velocity at either end of a track is measured."""
_STATIONARY_MEMORY_FACTOR = 4
"""The tracker retains an undetected stationary track for this multiple of `track.memory_s`."""


class _GapInterpolation(NamedTuple):
    """The detections before and after a gap."""

    t_s: tuple[float, float]
    xy_um: FloatArray
    """Shape (2, 2), with one row per detection."""


class GapCloser:
    """A filter that delays results until it can determine which tracks continue under a new id.

    A linked track retains its first id and coasts across the gap. Motility and intensities are
    then recomputed for the linked tracks.
    """

    def __init__(self, associator: CheckedAssociator, preset: Preset) -> None:
        self.motility_stage = MotilityStage(preset.motility)
        self._associator = associator
        self._lookahead_s = (
            max(associator.longest_gap_s, _STATIONARY_MEMORY_FACTOR * preset.track.memory_s)
            + _VELOCITY_INTERVAL_S
        )
        self._past_results: deque[Result] = deque()
        self._pending_results: deque[Result] = deque()
        self._last_detection_times_s: dict[int, float] = {}
        """Time of each track's last detection, including the pending results."""
        self._original_ids: dict[int, int] = {}
        """The output id of each track that continues another."""
        self._gap_interpolations: dict[int, _GapInterpolation] = {}
        """The open gaps, by the id of the track that ended."""
        self._replaced_ids: set[int] = set()
        """Ended tracks whose coasting rows are replaced by interpolated ones."""
        self._slots_by_id: dict[int, int] = {}
        self._free_slots: list[int] = []

    def close_gaps(self, results: Iterable[Result]) -> Iterator[Result]:
        """Yield each result with linked tracks. An `InputError` is raised after the last result."""
        read_error = None
        try:
            for result in results:
                self._pending_results.append(result)
                self._last_detection_times_s |= dict.fromkeys(
                    _list_detected_ids(result.tracks), result.t_s
                )
                while result.t_s - self._pending_results[0].t_s > self._lookahead_s:
                    yield self._process_next_result()
        except InputError as error:
            read_error = error
        while self._pending_results:
            yield self._process_next_result()
        if read_error:
            raise read_error

    def _process_next_result(self) -> Result:
        """Return the oldest pending result, with linked track IDs and recomputed motility."""
        result = self._pending_results.popleft()
        self._past_results.append(result)
        while self._past_results[0].t_s < result.t_s - _VELOCITY_INTERVAL_S:
            self._past_results.popleft()
        tracks = self._relabel_tracks(result)
        self._link_ended_tracks(result)
        readings = tuple(
            replace(reading, id=self._map_ids(reading.id)) for reading in result.readings
        )
        findings = tuple(
            replace(finding, id=self._map_ids(np.array(finding.id, np.int64)).tolist())
            for finding in result.findings
        )
        flagella = tuple(replace(each, id=self._map_ids(each.id)) for each in result.flagella)
        waveforms = {self._original_ids.get(i, i): each for i, each in result.waveforms.items()}
        result = replace(result, flagella=flagella, waveforms=waveforms)
        return self.motility_stage.recompute_result(
            replace(result, tracks=tracks, readings=readings, findings=findings)
        )

    def _link_ended_tracks(self, result: Result) -> None:
        """Link the cells that have their last detection in `result` to tracks that start later."""
        ended_ids = self._pop_ended_cells(result)
        if not len(ended_ids) or not len(started_ids := self._find_started_tracks(result)):
            return
        tails, _ = _find_endpoints(ended_ids, reversed(self._past_results))
        heads, is_cell = _find_endpoints(started_ids, self._pending_results)
        started_ids = started_ids[is_cell]
        heads = _select_endpoints(heads, is_cell)
        shape = len(ended_ids), len(started_ids)
        rows, columns = np.indices(shape).reshape(2, -1)
        odds = self._associator.link(
            _select_endpoints(tails, rows), _select_endpoints(heads, columns)
        )
        gains = np.log(odds.clip(1)).reshape(shape)
        assignment = scipy.optimize.linear_sum_assignment(gains, maximize=True)
        for row, column in zip(*assignment, strict=True):
            if gains[row, column]:
                ended_id, started_id = int(ended_ids[row]), int(started_ids[column])
                self._gap_interpolations[ended_id] = _GapInterpolation(
                    t_s=(result.t_s, heads.t_s[column]),
                    xy_um=np.stack([tails.xy_um[row], heads.xy_um[column]]),
                )
                self._original_ids[started_id] = self._original_ids.get(ended_id, ended_id)
                self._replaced_ids.add(ended_id)

    def _pop_ended_cells(self, result: Result) -> IntArray:
        """Return the sorted ids of the linkable cells whose last detection is in `result`."""
        last_detected_ids = [
            track_id
            for track_id in _list_detected_ids(result.tracks)
            if self._last_detection_times_s.get(track_id) == result.t_s
        ]
        for track_id in last_detected_ids:
            del self._last_detection_times_s[track_id]
        if not (last_detected_ids and self._pending_results and result.view.settled):
            return np.empty(0, np.int64)
        ended_ids = np.setdiff1d(last_detected_ids, self._pending_results[-1].tracks.id)
        return np.intersect1d(ended_ids, result.tracks.id[result.tracks.cell_mask])

    def _find_started_tracks(self, result: Result) -> IntArray:
        """Return the unlinked tracks that start within the maximum gap, in the same view."""
        later_results = itertools.takewhile(
            lambda later: (
                later.view.settled
                and later.view.field == result.view.field
                and later.t_s - result.t_s <= self._associator.longest_gap_s
            ),
            self._pending_results,
        )
        ids = np.concatenate([result.tracks.id, *(later.tracks.id for later in later_results)])
        return np.setdiff1d(ids, [*result.tracks.id, *self._original_ids]).astype(np.int64)

    def _relabel_tracks(self, result: Result) -> Tracks:
        """Return the tracks with their output ids and slots, and a coasting row for each gap."""
        tracks, t_s = result.tracks, result.t_s
        gaps = self._gap_interpolations = {
            track_id: gap for track_id, gap in self._gap_interpolations.items() if t_s < gap.t_s[1]
        }
        self._replaced_ids &= {*tracks.id.tolist(), *gaps}
        is_retained = ~np.isin(tracks.id, list(self._replaced_ids))
        gap_positions_um = [
            [np.interp(t_s, gap.t_s, axis_um) for axis_um in gap.xy_um.T] for gap in gaps.values()
        ]
        gap_columns = {
            "id": np.array(list(gaps), np.int64),
            "xy_um": np.reshape(gap_positions_um, (-1, 2)),
            "t_s": np.full(len(gaps), t_s),
            "measured": np.zeros(len(gaps), np.bool_),
            "is_candidate": np.zeros(len(gaps), np.bool_),
            "axis_rad": np.full(len(gaps), np.nan, np.float32),
            "tail_state": np.full(len(gaps), NO_TAIL, np.uint8),
        }
        # The other flags of a gap row are true, and its slot is assigned below.
        default_column = np.ones(len(gaps), np.bool_)
        columns: dict[str, Any] = {
            name: np.concatenate(
                [getattr(tracks, name)[is_retained], gap_columns.get(name, default_column)]
            )
            for name in (field.name for field in fields(Tracks))
            if getattr(tracks, name) is not None
        }
        ids = self._map_ids(columns["id"])
        columns["confirmed"] |= ids != columns["id"]
        return replace(Tracks(**columns), id=ids, slot=self._assign_slots(ids))

    def _map_ids(self, ids: IntArray) -> IntArray:
        return np.array([self._original_ids.get(i, i) for i in ids.tolist()], np.int64)

    def _assign_slots(self, ids: IntArray) -> IntArray:
        """Assign new slots, because the tracker reuses a track's slot during its gap."""
        track_ids = ids.tolist()
        for ended_id in self._slots_by_id.keys() - track_ids:
            heapq.heappush(self._free_slots, self._slots_by_id.pop(ended_id))
        for track_id in track_ids:
            if track_id not in self._slots_by_id:
                self._slots_by_id[track_id] = (
                    heapq.heappop(self._free_slots) if self._free_slots else len(self._slots_by_id)
                )
        return np.array([self._slots_by_id[track_id] for track_id in track_ids], np.int64)


def _list_detected_ids(tracks: Tracks) -> list[int]:
    return list(tracks.id[~tracks.coasting].tolist())


def _select_endpoints(endpoints: TrackEndpoints, rows: IntArray | BoolArray) -> TrackEndpoints:
    return TrackEndpoints(*(column[rows] for column in endpoints))


def _find_endpoints(ids: IntArray, results: Iterable[Result]) -> tuple[TrackEndpoints, BoolArray]:
    """Find the first detection of some tracks.

    Args:
        ids: Sorted track ids.
        results: The frames to search. In reverse order, they give the last detections.

    Returns:
        The time, position and velocity at each track's first detection in `results`, and whether
        the track is a cell at its last one.
    """
    first_s, second_s = np.full((2, len(ids)), np.nan)
    first_um, second_um = np.zeros((2, len(ids), 2))
    is_cell = np.zeros(len(ids), np.bool_)
    for result in results:
        tracks = result.tracks
        rows = np.flatnonzero(np.isin(tracks.id, ids) & ~tracks.coasting)
        indices = ids.searchsorted(tracks.id[rows])
        is_cell[indices] = tracks.cell_mask[rows]
        is_first = np.isnan(first_s[indices])
        first_s[indices[is_first]] = result.t_s
        first_um[indices[is_first]] = tracks.xy_um[rows[is_first]]
        is_in_interval = abs(result.t_s - first_s[indices]) <= _VELOCITY_INTERVAL_S
        second_s[indices[is_in_interval]] = result.t_s
        second_um[indices[is_in_interval]] = tracks.xy_um[rows[is_in_interval]]
    interval_s = (second_s - first_s)[:, None]
    velocity_um_s = np.divide(
        second_um - first_um, interval_s, out=np.zeros_like(first_um), where=interval_s != 0
    )
    return TrackEndpoints(first_s, first_um, velocity_um_s), is_cell
