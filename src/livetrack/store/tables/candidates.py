"""candidates.csv: the head-like objects that are not counted until an operator confirms them."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import BinaryIO

import numpy as np

from livetrack.core.flags import QualityFlag
from livetrack.core.summary import CandidateEntry
from livetrack.pipeline.result import Result
from livetrack.store.csv_io import format_csv_header, format_csv_row

MAX_LISTED_CANDIDATES = 5000
"""Further candidates are only counted, which bounds the memory and the size of the summary."""


class CandidateCollector:
    """Accumulator of the tracks that are candidates in their last frame."""

    def __init__(self) -> None:
        self._active_entries: dict[int, CandidateEntry] = {}
        """The candidates among the tracks of the latest frame, by id."""
        self._ended_entries: list[CandidateEntry] = []
        self._counts_by_field: Counter[int] = Counter()

    def add_result(self, result: Result) -> None:
        """Add the next frame's result, after any corrections."""
        tracks, view = result.tracks, result.view
        if tracks.is_candidate is None and not self._active_entries:
            return
        self._end_tracks(self._active_entries.keys() - tracks.id.tolist())
        if tracks.is_candidate is None:
            self._active_entries.clear()
            return
        is_candidate = tracks.is_candidate & tracks.confirmed & ~tracks.is_cell
        for track_id in self._active_entries.keys() - tracks.id[is_candidate].tolist():
            del self._active_entries[track_id]
        if not view.settled:
            return
        rows = np.flatnonzero(is_candidate & ~tracks.coasting)
        for row, track_id in zip(rows.tolist(), tracks.id[rows].tolist(), strict=True):
            entry = self._active_entries.get(track_id)
            if entry is None or entry["field"] != view.field:
                self._active_entries[track_id] = _build_entry(result, row)

    def finish_candidates(self, fields: Collection[int]) -> tuple[int, list[CandidateEntry]]:
        """End all tracks, and return the number of candidates in `fields` and their entries."""
        self._end_tracks(list(self._active_entries))
        entries = [entry for entry in self._ended_entries if entry["field"] in fields]
        entries.sort(key=lambda entry: (entry["field"], entry["track_id"]))
        return sum(self._counts_by_field[field] for field in fields), entries

    def _end_tracks(self, track_ids: Iterable[int]) -> None:
        for entry in map(self._active_entries.pop, sorted(track_ids)):
            self._counts_by_field[entry["field"]] += 1
            if len(self._ended_entries) < MAX_LISTED_CANDIDATES:
                self._ended_entries.append(entry)


def create_candidates_flag(candidate_count: int) -> QualityFlag:
    """Return the flag of a recording that has `candidate_count` candidates."""
    return QualityFlag(
        "unconfirmed_candidates",
        f"Objects that resemble sperm heads but show no tail: {candidate_count:,}. They are not "
        "counted. Inspect them in the viewer's review, and confirm any that are spermatozoa.",
    )


def write_candidates(file: BinaryIO, entries: Iterable[CandidateEntry]) -> None:
    """Write candidates.csv."""
    file.write(format_csv_header(["track_id", "field", "frame", "t_s", "x_px", "y_px"]))
    for entry in entries:
        indices = entry["track_id"], entry["field"], entry["frame"]
        position = f"{entry['t_s']:.6f}", f"{entry['x_px']:.3f}", f"{entry['y_px']:.3f}"
        file.write(format_csv_row([*map(str, indices), *position]))


def _build_entry(result: Result, row: int) -> CandidateEntry:
    [(x_px, y_px)] = result.capture.sample_to_sensor(result.tracks.xy_um[[row]]).tolist()
    return {
        "track_id": int(result.tracks.id[row]),
        "field": result.view.field,
        "frame": result.frame,
        "t_s": result.t_s,
        "x_px": x_px,
        "y_px": y_px,
    }
