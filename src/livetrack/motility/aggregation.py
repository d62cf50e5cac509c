"""Totals of motility for each field of a recording."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray
from livetrack.core.summary import AreaExclusionCause, ExclusionCause
from livetrack.core.view import AreaCause, ExcludedArea, View
from livetrack.motility.grades import (
    GRADE_GROUPS,
    GRADES,
    UNGRADED,
    impute_ungraded_counts,
)
from livetrack.motility.parameters import AGGREGATION, BEAT
from livetrack.motility.records import KINEMATIC_COLUMNS, RATE_LIMITED_COLUMNS, RecordArray
from livetrack.motility.settings import MotilitySettings

_AVERAGED_COLUMNS = ("hyperactivated", *KINEMATIC_COLUMNS)


@dataclass(frozen=True, slots=True)
class FieldCount:
    """The results of one field of view. Counts of objects are means per frame."""

    field: int
    start_s: float
    duration_s: float
    frames: int
    area_um2: float | None
    """Observed area. None for tracks that were imported without an image size."""
    cells: float
    by_grade: dict[str, float]
    """Sums to `cells`, with ungraded cells imputed. Empty if no cell has a grade."""
    persistence: float
    """Fraction of the field's duration for which a typical progressive cell stayed in view."""
    brief_cells: float
    """Cells that were tracked too briefly to grade."""
    obscured_cells: float
    """Cells that were undetected or merged with another object."""
    debris: float
    drift_um_s: float
    hyperactivated_pct: float | None
    kinematics: dict[str, float | None]
    """Means over the windows of the motile cells."""
    recording: str | None = None
    flow_um_s: tuple[float, float] | None = None
    excluded_um2: ExcludedArea = dataclasses.field(default_factory=dict)
    weight: float = 1.0
    """The field's share of its area, which is under 1 if other fields show a part of it."""

    def apply_weight(self) -> Self:
        """Return the counts and the area that the field contributes to its sample."""
        if (weight := self.weight) == 1:
            return self
        return replace(
            self,
            area_um2=self.area_um2 and weight * self.area_um2,
            cells=weight * self.cells,
            by_grade={name: weight * count for name, count in self.by_grade.items()},
            weight=1.0,
        )


@dataclass(frozen=True, slots=True)
class FastCell:
    """A cell with a high sustained speed."""

    track_id: int
    sustained_um_s: float
    duration_s: float


class FieldSpan(NamedTuple):
    """The settled frames of a field."""

    first_frame: int
    """Index among the settled frames of the recording."""
    frame_count: int
    start_s: float
    duration_s: float


@dataclass(slots=True)
class _FieldTotals:
    """Running totals of a field. An object is counted once per frame."""

    start_s: float
    area_um2: float = 0.0
    excluded_sums_um2: defaultdict[AreaCause, float] = field(
        default_factory=lambda: defaultdict(float)
    )
    frame_count: int = 0
    selected_frame_count: int = 0
    blank_frame_count: int = 0
    undetected_frame_count: int = 0
    duration_s: float = 0.0
    drift_sum_um_s: float = 0.0
    flow_sum_um_s: complex = 0j
    progressive_dwell_sum: float = 0.0
    obscured_count: int = 0
    debris_count: int = 0
    grade_counts: FloatArray = field(default_factory=lambda: np.zeros(len(GRADES)))
    late_entry_counts: FloatArray = field(default_factory=lambda: np.zeros(len(GRADES)))
    weighted_sums: FloatArray = field(default_factory=lambda: np.zeros((len(_AVERAGED_COLUMNS), 2)))
    """The weighted sum and the total weight of each of `_AVERAGED_COLUMNS`."""

    @property
    def settled_frame_count(self) -> int:
        return self.frame_count + self.selected_frame_count


class FieldAggregator:
    """Totals for each field of a recording, in memory that is independent of the track count."""

    def __init__(self, settings: MotilitySettings) -> None:
        self._settings = settings
        self._field_totals: dict[int, _FieldTotals] = {}
        self._previous_settled_field: int | None = None
        self._previous_t_s = -math.inf
        self.fastest_cells: list[FastCell] = []
        """The fastest cells so far, excluding tracks with a likely identity switch."""

    def add_frame(
        self, t_s: float, view: View, drift_um_s: tuple[float, float], coasting: BoolArray
    ) -> None:
        """Add a frame to the totals of its field.

        Args:
            t_s: Time of the frame.
            view: State of the field of view. Unsettled and selected frames are not counted.
            drift_um_s: The drift along x and y.
            coasting: For each track of the frame, whether it is undetected.
        """
        is_counted = view.settled and not view.is_selected
        if view.settled and view.field not in self._field_totals:
            self._field_totals[view.field] = _FieldTotals(start_s=t_s)
        if view.settled and view.is_selected:
            self._field_totals[view.field].selected_frame_count += 1
        elif is_counted:
            totals = self._field_totals[view.field]
            totals.frame_count += 1
            # Coasting tracks are counted as cells, so only a frame without tracks is blank.
            if not len(coasting):
                totals.blank_frame_count += 1
            elif np.count_nonzero(coasting) == len(coasting):
                totals.undetected_frame_count += 1
            totals.area_um2 += (view.observed_um2 - totals.area_um2) / totals.frame_count
            for cause, area_um2 in view.excluded_um2.items():
                totals.excluded_sums_um2[cause] += area_um2
            totals.drift_sum_um_s += math.hypot(*drift_um_s)
            totals.flow_sum_um_s += complex(*drift_um_s)
            if self._previous_settled_field == view.field:
                totals.duration_s += t_s - self._previous_t_s
        self._previous_settled_field = view.field if is_counted else None
        self._previous_t_s = t_s

    def add_tracks(self, tracks: RecordArray) -> None:
        """Add the `TRACK_RECORD`s of ended tracks, including debris."""
        for totals, field_tracks in self._group_by_field(tracks[tracks["confirmed"]]):
            cells = field_tracks[field_tracks["is_cell"]]
            totals.debris_count += int(field_tracks["frames"].sum() - cells["frames"].sum())
            totals.obscured_count += int(cells["frames"].sum() - cells["measured_frames"].sum())
            progressive_frames = cells["frames_by_grade"] @ GRADE_GROUPS["progressive"]
            totals.progressive_dwell_sum += float(
                progressive_frames @ cells["frames"].astype(float)
            )
            self.fastest_cells += _select_fastest_cells(cells)
        self.fastest_cells.sort(key=lambda cell: (-cell.sustained_um_s, cell.track_id))
        del self.fastest_cells[AGGREGATION.fastest_cell_count :]

    def add_windows(self, windows: RecordArray) -> None:
        """Add the `WINDOW_RECORD`s of tracks whose final classification is cell."""
        for totals, field_windows in self._group_by_field(windows):
            grades, frame_counts = field_windows["grade"], field_windows["frames"]
            totals.grade_counts += np.bincount(grades, frame_counts, len(GRADES))
            late_entry_grades = grades[field_windows["newcomer"] & (grades != UNGRADED)]
            totals.late_entry_counts += np.bincount(late_entry_grades, minlength=len(GRADES))
            motile_frame_counts = frame_counts * GRADE_GROUPS["motile"][grades]
            for row, name in enumerate(_AVERAGED_COLUMNS):
                values = field_windows[name]
                weights = frame_counts if name == "hyperactivated" else motile_frame_counts
                weights = weights * ~np.isnan(values)
                totals.weighted_sums[row] += np.nan_to_num(values) @ weights, weights.sum()

    def get_field_span(self, field_index: int) -> FieldSpan:
        """Return the extent of a field in settled frames and in time."""
        totals = self._field_totals[field_index]
        first_frame = sum(
            other.settled_frame_count
            for index, other in self._field_totals.items()
            if index < field_index
        )
        return FieldSpan(first_frame, totals.settled_frame_count, totals.start_s, totals.duration_s)

    def get_late_entry_counts(self) -> FloatArray:
        """Return the first grades of the tracks that started after their field, counted by code."""
        return sum(
            (totals.late_entry_counts for totals in self._field_totals.values()),
            np.zeros(len(GRADES)),
        )

    def build_field_counts(self, recording: str | None = None) -> list[FieldCount]:
        """Return the fields that lasted at least `min_track_s`, labelled with `recording`.

        An empty view among populated ones indicates that the lamp was off or the focus far away,
        not a sparse field. Such fields are excluded, as are the blank frames of a populated field.
        """
        fields = [
            _build_field_count(index, totals, recording)
            for index, totals in self._select_gradable_fields().items()
        ]
        nonempty_fields = [
            count for count in fields if count.cells + count.debris >= AGGREGATION.min_field_objects
        ]
        cell_count = sum(count.cells for count in nonempty_fields)
        is_populated = cell_count > AGGREGATION.min_populated_field_cells * len(nonempty_fields)
        return nonempty_fields if is_populated else fields

    def compute_excluded_times(self, fields: list[FieldCount]) -> dict[ExclusionCause, float]:
        """Return the settled time that the output of `build_field_counts` omits, by cause."""
        counted_frames = {count.field: count.frames for count in fields}
        excluded_s: dict[ExclusionCause, float] = {"brief_field": 0.0, "empty": 0.0}
        for index, totals in self._field_totals.items():
            if totals.duration_s < self._settings.min_track_s:
                excluded_s["brief_field"] += totals.duration_s
            else:
                counted_fraction = counted_frames.get(index, 0) / totals.frame_count
                excluded_s["empty"] += totals.duration_s * (1 - counted_fraction)
        return excluded_s

    def _select_gradable_fields(self) -> dict[int, _FieldTotals]:
        return {
            index: totals
            for index, totals in self._field_totals.items()
            if totals.duration_s >= self._settings.min_track_s
        }

    def _group_by_field(self, records: RecordArray) -> list[tuple[_FieldTotals, RecordArray]]:
        return [
            (self._field_totals[index], records[records["field"] == index])
            for index in np.unique(records["field"]).tolist()
        ]


def compute_cells_per_frame(fields: Sequence[FieldCount]) -> float | None:
    """Return the mean cell count over the counted frames of some fields."""
    frame_count = sum(count.frames for count in fields)
    cell_count = sum(count.cells * count.frames for count in fields)
    return cell_count / frame_count if frame_count else None


def compute_excluded_area_pct(fields: Sequence[FieldCount]) -> dict[AreaExclusionCause, float]:
    """Return the share of the fields' images that their sample does not count, by cause."""
    excluded_um2: defaultdict[AreaExclusionCause, float] = defaultdict(float)
    counted_um2 = 0.0
    for count in fields:
        counted_um2 += count.weight * (count.area_um2 or 0)
        excluded_um2["overlap"] += (1 - count.weight) * (count.area_um2 or 0)
        for cause, area_um2 in count.excluded_um2.items():
            excluded_um2[cause] += area_um2
    total_um2 = counted_um2 + sum(excluded_um2.values())
    return {cause: 100 * area / total_um2 for cause, area in excluded_um2.items() if area}


def _select_fastest_cells(cells: RecordArray) -> list[FastCell]:
    has_steady_speed = cells["speed_variation"] <= AGGREGATION.max_speed_variation
    candidates = cells[has_steady_speed & GRADE_GROUPS["progressive"][cells["grade"]]]
    order = np.argsort(-candidates["sustained_um_s"])[: AGGREGATION.fastest_cell_count]
    rows = candidates[order][["id", "sustained_um_s", "duration_s"]].tolist()
    return [FastCell(*row) for row in rows]


def _build_field_count(index: int, totals: _FieldTotals, recording: str | None) -> FieldCount:
    frame_count = totals.frame_count - totals.blank_frame_count
    if not totals.grade_counts.sum() > AGGREGATION.min_populated_field_cells * frame_count > 0:
        frame_count = totals.frame_count
    imputed = impute_ungraded_counts(totals.grade_counts, totals.late_entry_counts)
    by_grade = {} if imputed is None else dict(zip(GRADES, imputed.tolist(), strict=True))
    persistence = 1.0
    if progressive_count := totals.grade_counts[GRADE_GROUPS["progressive"]].sum():
        persistence = float(totals.progressive_dwell_sum / progressive_count / frame_count)
        persistence = min(persistence, 1.0)  # The dwell times include selected frames.
    means = compute_means(_AVERAGED_COLUMNS, totals.weighted_sums)
    hyperactivated = means.pop("hyperactivated")
    weights = dict(zip(_AVERAGED_COLUMNS, totals.weighted_sums[:, 1].tolist(), strict=True))
    for name in RATE_LIMITED_COLUMNS:  # A mean of only the slower beats would be biased.
        if weights[name] < (1 - BEAT.max_aliased_fraction) * weights["alh_max_um"]:
            means[name] = None
    cell_count = float(totals.grade_counts.sum() / frame_count)
    # In a frame without any detection, as during a change of settings, no head hides another.
    obscured_count = max(totals.obscured_count - cell_count * totals.undetected_frame_count, 0)
    flow_um_s = totals.flow_sum_um_s / totals.frame_count
    tracked_frame_count = frame_count + totals.selected_frame_count
    return FieldCount(
        field=index,
        start_s=totals.start_s,
        duration_s=totals.duration_s,
        frames=frame_count,
        area_um2=totals.area_um2 or None,
        cells=cell_count,
        by_grade={name: count / frame_count for name, count in by_grade.items() if name and count},
        persistence=persistence,
        brief_cells=float(totals.grade_counts[UNGRADED] / frame_count),
        obscured_cells=obscured_count / tracked_frame_count,
        debris=totals.debris_count / tracked_frame_count,
        drift_um_s=totals.drift_sum_um_s / totals.frame_count,
        hyperactivated_pct=None if hyperactivated is None else 100 * hyperactivated,
        kinematics=means,
        recording=recording,
        flow_um_s=(flow_um_s.real, flow_um_s.imag),
        excluded_um2={
            cause: total / totals.frame_count for cause, total in totals.excluded_sums_um2.items()
        },
    )


def compute_means(names: tuple[str, ...], weighted_sums: FloatArray) -> dict[str, float | None]:
    """Return the mean for each name, from rows that contain a weighted sum and its weight."""
    return {
        name: total / weight if weight else None
        for name, (total, weight) in zip(names, weighted_sums.tolist(), strict=True)
    }
