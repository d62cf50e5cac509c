"""A reviewer's corrections, which are applied to results before they are tabulated."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from livetrack.core.arrays import BoolArray, IntArray
from livetrack.core.flags import QualityFlag
from livetrack.core.summary import AddedCellEntry, CorrectionEntry
from livetrack.core.tracks import MAX_TRACKS, NO_TAIL, Tracks
from livetrack.errors import ConfigurationError, LimitError
from livetrack.motility.aggregation import FieldAggregator
from livetrack.motility.grades import GRADE_GROUPS, GRADES, SCHEME_GRADES
from livetrack.motility.records import TRACK_RECORD, WINDOW_RECORD, RecordArray
from livetrack.motility.settings import GradingScheme
from livetrack.pipeline.result import Result

MAX_ADDED_CELLS = 1000


@dataclass(frozen=True, slots=True)
class AddedCell:
    """An undetected stationary cell, in sensor pixels of its field's first settled frame."""

    field: int
    x_px: float
    y_px: float
    grade: str | None = None
    """Name of a grade of the analysis's scheme, or None for immotile."""

    def __post_init__(self) -> None:
        if not math.isfinite(self.x_px + self.y_px):
            raise ConfigurationError(
                f"A cell added to field {self.field} has no position: x_px and y_px must be finite."
            )


@dataclass(frozen=True, slots=True)
class Corrections:
    """A reviewer's changes to the classification of tracks."""

    excluded: Collection[int] = ()
    """Ids of tracks to count as debris."""
    restored: Collection[int] = ()
    """Ids of tracks to count as cells, with their measured grades."""
    added: Sequence[AddedCell] = ()
    """Cells to count for the duration of their field."""
    regraded: Mapping[int, str] = field(default_factory=dict)
    """By track id, the name of the grade that replaces the measured one in all of its frames."""

    def __post_init__(self) -> None:
        if conflicting_ids := {*self.excluded} & {*self.restored}:
            raise ConfigurationError(
                f"Track {min(conflicting_ids)} is both excluded and restored. Choose one."
            )
        for grade in *self.regraded.values(), *(cell.grade for cell in self.added):
            if grade not in GRADES:
                raise ConfigurationError(
                    f"There is no grade {grade!r}. Use one of: {', '.join(filter(None, GRADES))}."
                )
        if len(self.added) > MAX_ADDED_CELLS:
            raise LimitError(
                f"At most {MAX_ADDED_CELLS:,} cells can be added, not {len(self.added):,}. "
                "Change the preset instead."
            )


class CorrectionFilter:
    """Applies `Corrections` to one recording, and records which of them matched."""

    def __init__(self, corrections: Corrections, scheme: GradingScheme) -> None:
        self._scheme_codes = {GRADES[code]: code for code in SCHEME_GRADES[scheme]}
        self._regraded = corrections.regraded
        self._regraded_ids: set[int] = set()
        self._added_cells = corrections.added
        self._excluded_ids = np.array(sorted(corrections.excluded), np.int64)
        self._restored_ids = np.array(sorted(corrections.restored), np.int64)
        self._matched_ids: set[int] = set()
        self._field: int | None = None
        self._added_tracks: Tracks | None = None
        """The added cells of the current field, with the provisional ids −1, −2 and so on."""
        self._added_ids: dict[int, int | None] = {}
        """The final id of each added cell that lies within its field, by index in `added`."""

    def correct_result(self, result: Result) -> Result:
        """Return the result with corrected tracks, for points.csv and candidates.csv."""
        tracks = result.tracks
        if len(self._excluded_ids) or len(self._restored_ids):
            confirmed, is_cell = self._override_classifications(
                tracks.id, tracks.confirmed, tracks.is_cell
            )
            if (is_candidate := tracks.is_candidate) is not None:
                is_candidate = is_candidate & ~is_cell & ~np.isin(tracks.id, self._excluded_ids)
            tracks = replace(
                tracks, confirmed=confirmed, is_cell=is_cell, is_candidate=is_candidate
            )
        if result.view.settled and self._added_cells:
            if self._added_tracks is None or result.view.field != self._field:
                self._field = result.view.field
                self._added_tracks = self._build_added_tracks(result)
            tracks = _concatenate_tracks(tracks, self._added_tracks)
        return result if tracks is result.tracks else replace(result, tracks=tracks)

    def correct_ended_tracks(self, ended_tracks: RecordArray) -> None:
        """Correct the classification of `TRACK_RECORD` rows in place."""
        ids = ended_tracks["id"]
        ended_tracks["confirmed"], ended_tracks["is_cell"] = self._override_classifications(
            ids, ended_tracks["confirmed"], ended_tracks["is_cell"]
        )
        is_corrected = np.isin(ids, [*self._excluded_ids, *self._restored_ids])
        self._matched_ids.update(ids[is_corrected].tolist())

    def regrade_records(self, windows: RecordArray, ended_tracks: RecordArray) -> None:
        """Replace grades in `WINDOW_RECORD` and `TRACK_RECORD` rows, unless of another scheme."""
        for track_id, grade in self._regraded.items():
            if (code := self._scheme_codes.get(grade)) is None:
                continue
            for records in windows, ended_tracks:
                rows = records["id"] == track_id
                records["grade"][rows] = code
                records["hyperactivated"][rows] *= GRADE_GROUPS["motile"][code]
            for row in np.flatnonzero(ended_tracks["id"] == track_id):
                frame_counts = ended_tracks["frames_by_grade"][row]
                frame_counts[:] = frame_counts.sum() * (np.arange(len(GRADES)) == code)
                self._regraded_ids.add(track_id)

    def build_added_records(
        self, field_aggregator: FieldAggregator, scheme: GradingScheme, next_track_id: int
    ) -> tuple[RecordArray, RecordArray]:
        """Assign ids to the added cells, and create their records. Call it after the last frame.

        Args:
            field_aggregator: Provides the time span of each field.
            scheme: The grading scheme, whose last grade is immotile.
            next_track_id: The lowest id above those of all measured tracks.

        Returns:
            One `WINDOW_RECORD` and one `TRACK_RECORD` for each added cell.
        """
        windows = np.zeros(len(self._added_ids), WINDOW_RECORD)
        tracks = np.zeros(len(self._added_ids), TRACK_RECORD)
        for records in windows, tracks:
            for name in records.dtype.names or ():
                if records[name].dtype.kind == "f":
                    records[name] = np.nan
        immotile_grade = SCHEME_GRADES[scheme][-1]
        for window, track, cell_index in zip(windows, tracks, self._added_ids, strict=True):
            cell = self._added_cells[cell_index]
            field, grade = cell.field, self._scheme_codes.get(cell.grade, immotile_grade)
            first_frame, frame_count, start_s, duration_s = field_aggregator.get_field_span(field)
            self._added_ids[cell_index] = track_id = next_track_id + cell_index
            for record in window, track:
                record["id"] = track_id
                record["field"] = field
                record["frames"] = frame_count
                record["grade"] = grade
            window["first_frame"] = first_frame
            track["start_s"] = start_s
            track["duration_s"] = duration_s
            track["measured_frames"] = track["frames_by_grade"][grade] = frame_count
        tracks["confirmed"] = tracks["is_cell"] = True
        return windows, tracks

    def build_summary(self) -> list[CorrectionEntry]:
        """Return the summary's `corrections`: each correction, and whether it was applied."""
        ids_by_action: dict[Literal["excluded", "restored"], IntArray] = {
            "excluded": self._excluded_ids,
            "restored": self._restored_ids,
        }
        entries: list[CorrectionEntry] = [
            {"action": action, "track_id": track_id, "applied": track_id in self._matched_ids}
            for action, ids in ids_by_action.items()
            for track_id in ids.tolist()
        ]
        entries += [
            {
                "action": "regraded",
                "track_id": track_id,
                "applied": track_id in self._regraded_ids,
                "grade": grade,
            }
            for track_id, grade in sorted(self._regraded.items())
        ]
        for index, cell in enumerate(self._added_cells):
            entry: AddedCellEntry = {
                "action": "added",
                "track_id": self._added_ids.get(index),
                "applied": index in self._added_ids,
                "field": cell.field,
                "x_px": cell.x_px,
                "y_px": cell.y_px,
            }
            if cell.grade is not None:
                entry["grade"] = cell.grade
            entries.append(entry)
        return entries

    def get_flags(self) -> list[QualityFlag]:
        """Return a flag if any correction matched no track or field."""
        if not (unmatched_count := sum(not entry["applied"] for entry in self.build_summary())):
            return []
        message = (
            f"{unmatched_count} of the corrections fit no track or field, and were left out; "
            "make them on an analysis with these settings."
        )
        return [QualityFlag("unmatched_correction", message)]

    def _override_classifications(
        self, ids: IntArray, confirmed: BoolArray, is_cell: BoolArray
    ) -> tuple[BoolArray, BoolArray]:
        is_restored = np.isin(ids, self._restored_ids)
        is_excluded = np.isin(ids, self._excluded_ids)
        return confirmed | is_restored, (is_cell | is_restored) & ~is_excluded

    def _build_added_tracks(self, result: Result) -> Tracks:
        capture = result.capture
        xy_px = np.array([(cell.x_px, cell.y_px) for cell in self._added_cells], float)
        offset_um = (xy_px - capture.roi_px + 0.5) * capture.um_per_px
        is_in_view = ((offset_um >= 0) & (offset_um <= result.view.size_um)).all(axis=1)
        is_in_field = [cell.field == result.view.field for cell in self._added_cells]
        indices = np.flatnonzero(is_in_view & is_in_field)
        self._added_ids |= dict.fromkeys(indices.tolist())
        all_true = np.ones(len(indices), np.bool_)
        return Tracks(
            id=-1 - indices,
            slot=MAX_TRACKS + indices,
            xy_um=xy_px[indices] * capture.um_per_px + capture.stage_um,
            t_s=np.full(len(indices), result.t_s),
            measured=all_true,
            coasting=~all_true,
            confirmed=all_true,
            is_cell=all_true,
            visible=all_true,
            is_candidate=~all_true,
            axis_rad=np.full(len(indices), np.nan, np.float32),
            tail_state=np.full(len(indices), NO_TAIL, np.uint8),
        )


def _concatenate_tracks(first: Tracks, second: Tracks) -> Tracks:
    columns: dict[str, Any] = {
        column.name: np.concatenate([getattr(first, column.name), getattr(second, column.name)])
        for column in fields(Tracks)
        if getattr(first, column.name) is not None
    }
    return Tracks(**columns)
