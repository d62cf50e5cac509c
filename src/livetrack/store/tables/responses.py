"""responses.csv and cell_responses.csv: motility and fluorescence before and after each mark."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from livetrack.core.response_summary import MarkEntry, ResponseEntry
from livetrack.measure.records import OK
from livetrack.motility.grades import GRADE_GROUPS, GRADES, UNGRADED, impute_ungraded_counts
from livetrack.motility.records import RecordArray
from livetrack.pipeline.preset import Preset
from livetrack.store.csv_io import write_records
from livetrack.store.tables.output import TableOutput
from livetrack.store.tables.track_estimates import (
    CellResponses,
    Estimate,
    TrackSums,
    compare_cells,
    estimate_channel_ratio,
    estimate_difference,
    estimate_percentage,
    estimate_ratio,
)

RESPONSE_FILE_NAMES = ("responses.csv", "cell_responses.csv")
MAX_RESPONSE_MARKS = 100

_SPEED_COLUMNS = ("vcl_um_s", "vap_um_s", "vsl_um_s")
_AVERAGED_COLUMNS = ("hyperactivated", *_SPEED_COLUMNS)
_MIN_MARK_SEPARATION_S = 0.5
"""Closer marks describe one intervention, so neither ends a period of the other."""


@dataclass(slots=True)
class _Period:
    """The sums by track over the time before or after a mark."""

    start_s: float
    end_s: float
    window_margins_s: tuple[float, float]
    """Time that motility omits at the start and the end, so that no window spans a mark."""
    window_blocks: list[TrackSums] = field(default_factory=list)
    """Frames by grade code, then the weighted sum and the weight of each `_AVERAGED_COLUMNS`."""
    late_entry_counts: RecordArray = field(default_factory=lambda: np.zeros(len(GRADES)))
    reading_blocks: dict[str, list[TrackSums]] = field(default_factory=lambda: defaultdict(list))

    def add_windows(self, windows: RecordArray) -> None:
        start_s, end_s = windows["start_s"], windows["start_s"] + windows["duration_s"] + 1e-6
        overlap_s = np.minimum(end_s, self.end_s - self.window_margins_s[1])
        overlap_s -= np.maximum(start_s, self.start_s + self.window_margins_s[0])
        if not len(rows := np.flatnonzero(overlap_s > 0)):
            return
        frame_counts = (windows["frames"] * overlap_s / (end_s - start_s))[rows]
        windows = windows[rows]
        grades = windows["grade"]
        columns = [np.eye(len(GRADES))[grades] * frame_counts[:, None]]
        for name in _AVERAGED_COLUMNS:
            is_included = GRADE_GROUPS["motile"][grades] | (name == "hyperactivated")
            weights = frame_counts * is_included * ~np.isnan(windows[name])
            columns += [weights * np.nan_to_num(windows[name]), weights]
        self.window_blocks.append(TrackSums.sum_rows(windows["id"], np.column_stack(columns)))
        late_entry_grades = grades[windows["newcomer"] & (grades != UNGRADED)]
        self.late_entry_counts += np.bincount(late_entry_grades, minlength=len(GRADES))

    def add_readings(self, readings: RecordArray, channel: str) -> None:
        readings = readings[(readings["t_s"] > self.start_s) & (readings["t_s"] <= self.end_s)]
        if len(readings):
            block = TrackSums.sum_intensities(readings["id"], readings["intensity"])
            self.reading_blocks[channel].append(block)

    def estimate_motility(self) -> dict[str, Estimate | None]:
        if not self.window_blocks:
            return {}
        ids, sums = TrackSums.merge_blocks(self.window_blocks)
        grade_counts = sums[:, : len(GRADES)]
        total_counts = grade_counts.sum(axis=0)
        if (imputed := impute_ungraded_counts(total_counts, self.late_entry_counts)) is None:
            return {}
        estimates = {}
        for group in ("motile", "progressive"):
            shares = GRADE_GROUPS[group] * 1.0
            shares[UNGRADED] = (imputed - total_counts) @ shares / (total_counts[UNGRADED] or 1)
            estimates[f"{group}_pct"] = estimate_percentage(
                ids, grade_counts @ shares, grade_counts.sum(axis=1)
            )
        hyperactivated, *speeds = sums[:, len(GRADES) :].T.reshape(-1, 2, len(ids))
        estimates["hyperactivated_pct"] = estimate_percentage(ids, *hyperactivated)
        return estimates | {
            name: estimate_ratio(ids, *columns)
            for name, columns in zip(_SPEED_COLUMNS, speeds, strict=True)
        }

    def sum_intensities(self, channels: Collection[str]) -> dict[str, TrackSums]:
        return {
            channel: TrackSums.merge_blocks(blocks)
            for channel, blocks in self.reading_blocks.items()
            if channel in channels
        }


class ResponseStatistics:
    """Accumulator of the cells' windows and readings around the first `MAX_RESPONSE_MARKS` marks.

    Args:
        marks: In order of time.
        preset: The settings of the analysis.
    """

    def __init__(self, marks: Sequence[MarkEntry], preset: Preset) -> None:
        self._marks = marks
        self._settings = settings = preset.response
        self._ratio_channels = preset.fluorescence.ratio
        self._periods: list[tuple[_Period, _Period]] = []
        self._cell_responses: list[tuple[int, str, CellResponses]] = []
        times_s = np.array([mark["t_s"] for mark in marks])
        margin_s = preset.motility.window_s
        for t_s in times_s[:MAX_RESPONSE_MARKS].tolist():
            previous_s = times_s[times_s < t_s - _MIN_MARK_SEPARATION_S].max(initial=-math.inf)
            next_s = times_s[times_s > t_s + _MIN_MARK_SEPARATION_S].min(initial=math.inf)
            before_s = max(t_s - settings.before_s, previous_s + settings.delay_s)
            end_s = min(t_s + settings.delay_s + settings.after_s, next_s)
            start_margin_s = max(margin_s - settings.delay_s, 0)
            before_margin_s = max(previous_s + margin_s - before_s, 0)
            end_margin_s = max(end_s + margin_s - next_s, 0)
            self._periods.append(
                (
                    _Period(before_s, t_s, (before_margin_s, margin_s)),
                    _Period(t_s + settings.delay_s, end_s, (start_margin_s, end_margin_s)),
                )
            )

    def add_records(
        self, windows: RecordArray, readings: RecordArray, channels: Sequence[str]
    ) -> None:
        """Add a block of the cells' `WINDOW_RECORD`s, and of rows from `ReadingBuffer`."""
        periods = [period for pair in self._periods for period in pair]
        for period in periods:
            period.add_windows(windows)
        for index, channel in enumerate(channels if periods else ()):
            valid_readings = readings[(readings["channel"] == index) & (readings["status"] == OK)]
            for period in periods:
                period.add_readings(valid_readings, channel)

    def write_tables(self, output: TableOutput, channels: Collection[str]) -> list[ResponseEntry]:
        """Write each table that has rows, and return the summary's `responses`.

        Args:
            output: The destination of the tables.
            channels: The channels whose intensities are on one scale throughout.
        """
        entries = [
            entry
            for index in range(len(self._periods))
            for entry in self._iter_entries(index, channels)
        ]
        if entries:
            with output.open_file(RESPONSE_FILE_NAMES[0]) as file:
                write_records(file, list(map(self._format_row, entries)))
        if rows := list(self._iter_cell_rows()):
            with output.open_file(RESPONSE_FILE_NAMES[1]) as file:
                write_records(file, rows)
        return entries

    def _iter_entries(self, index: int, channels: Collection[str]) -> Iterator[ResponseEntry]:
        periods = self._periods[index]
        intensities = [period.sum_intensities(channels) for period in periods]
        before, after = (
            period.estimate_motility() | self._estimate_intensities(sums)
            for period, sums in zip(periods, intensities, strict=True)
        )
        for name, first in before.items():
            if first is not None and (second := after.get(name)) is not None:
                change, *limits = estimate_difference(first, second)
                yield {
                    "mark": index,
                    "measure": name,
                    "before": first.value,
                    "before_ci95": [first.low, first.high],
                    "after": second.value,
                    "after_ci95": [second.low, second.high],
                    "change": change,
                    "change_ci95": limits,
                    "tracks": len(np.union1d(first.residuals.id, second.residuals.id)),
                }
        for channel in filter(intensities[1].__contains__, intensities[0]):
            first_sums, second_sums = (sums[channel] for sums in intensities)
            cells = compare_cells(first_sums, second_sums, self._settings.min_dff)
            self._cell_responses.append((index, channel, cells))
            for name, estimate in (
                (f"dff_{channel}", cells.estimate_mean_dff()),
                (f"responding_pct_{channel}", cells.estimate_responding_pct()),
            ):
                if estimate is not None:
                    yield _build_change_entry(index, name, estimate)

    def _estimate_intensities(self, sums: dict[str, TrackSums]) -> dict[str, Estimate | None]:
        estimates = {
            f"intensity_{channel}": estimate_ratio(ids, values[:, 1], values[:, 0])
            for channel, (ids, values) in sums.items()
        }
        if self._ratio_channels and sums.keys() >= set(self._ratio_channels):
            numerator, denominator = self._ratio_channels
            estimates["channel_ratio"] = estimate_channel_ratio(sums[numerator], sums[denominator])
        return estimates

    def _format_row(self, entry: ResponseEntry) -> dict[str, object]:
        mark = self._marks[entry["mark"]]
        row: dict[str, object] = {"t_s": mark["t_s"], "mark": mark["text"]}
        row["measure"] = entry["measure"]
        for name, value, limits in (
            ("before", entry["before"], entry["before_ci95"]),
            ("after", entry["after"], entry["after_ci95"]),
            ("change", entry["change"], entry["change_ci95"]),
        ):
            low, high = limits or (None, None)
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
        return row | {"tracks": entry["tracks"]}

    def _iter_cell_rows(self) -> Iterator[dict[str, object]]:
        for index, channel, cells in self._cell_responses:
            mark = self._marks[index]
            columns = (np.asarray(column).tolist() for column in cells)
            for track_id, baseline, intensity, dff, is_responding in zip(*columns, strict=True):
                yield {
                    "t_s": mark["t_s"],
                    "mark": mark["text"],
                    "channel": channel,
                    "track_id": track_id,
                    "f0": baseline,
                    "f": intensity,
                    "dff": dff,
                    "responding": None if math.isnan(dff) else int(is_responding),
                }


def _build_change_entry(mark_index: int, measure: str, estimate: Estimate) -> ResponseEntry:
    return {
        "mark": mark_index,
        "measure": measure,
        "before": None,
        "before_ci95": None,
        "after": None,
        "after_ci95": None,
        "change": estimate.value,
        "change_ci95": [estimate.low, estimate.high],
        "tracks": len(estimate.residuals.id),
    }
