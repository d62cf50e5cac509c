"""The results of each well and phase, and wells.csv, the table of all of them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from livetrack.core.summary import Summary
from livetrack.errors import InputError, StorageError
from livetrack.experiment.plan import Step
from livetrack.experiment.progress import Measurement, Progress, format_key, get_run_directory
from livetrack.experiment.schema import Condition, Experiment
from livetrack.report import write_report
from livetrack.store.csv_io import escape_formula, open_table
from livetrack.store.results import ResultsReader
from livetrack.store.run.export import export_run
from livetrack.store.tables.tables import SUMMARY_FILE_NAME
from livetrack.store.tables.track_estimates import TrackSums, compare_cells

_KINEMATIC_MEASURES = ("vcl_um_s", "vap_um_s", "vsl_um_s", "lin", "alh_um", "bcf_hz")


@dataclass(slots=True)
class WellResult:
    """One row of wells.csv."""

    step: Step
    phase: str
    condition: Condition | None
    sample: str | None
    status: Literal["done", "interrupted", "failed", "unmeasured"] = "unmeasured"
    """Only `done` rows enter the statistics of conditions."""
    problem: str | None = None
    directory: str | None = None
    """The results, relative to the experiment's directory."""
    elapsed_s: float | None = None
    """Time since the well's first measurement."""
    cell_count: float | None = None
    paired_track_count: int | None = None
    values: dict[str, float] = field(default_factory=dict)
    """The measures that could be determined."""
    changes: dict[str, float] = field(default_factory=dict)
    """Their differences from the well's first phase, and the measures that are such changes."""
    flag_codes: list[str] = field(default_factory=list)

    def build_record(self) -> dict[str, object]:
        """Return the values by column name."""
        return {
            "well": self.step.well,
            "condition": self.condition and self.condition.name,
            "compound": self.condition and self.condition.compound,
            "dose": self.condition and self.condition.dose,
            "sample": self.sample,
            "phase": self.phase,
            "time_index": self.step.time_index,
            "elapsed_s": self.elapsed_s,
            "status": self.status,
            "problem": self.problem,
            "directory": self.directory,
            "flags": " ".join(self.flag_codes),
            "cells_counted": self.cell_count,
            "paired_tracks": self.paired_track_count,
            **self.values,
            **{
                f"{name}_change" if name in self.values else name: change
                for name, change in self.changes.items()
            },
        }


def export_measurement(
    directory: Path, experiment: Experiment, step: Step, measurement: Measurement
) -> Path:
    """Write the results of one step unless they exist, and return their directory."""
    suffix = f"@{step.time_index}" if step.time_index else ""
    name = experiment.phases[step.phase_index].name + suffix
    results_directory = directory / "wells" / step.well / name
    if not (results_directory / SUMMARY_FILE_NAME).exists():
        export_run(
            get_run_directory(directory, measurement.run_number, step.well),
            results_directory,
            frames=[range(*bounds) for bounds in measurement.frame_ranges],
            overwrite=True,
            write_derived_files=write_report,
        )
    return results_directory


def collect_well_results(
    directory: Path, experiment: Experiment, progress: Progress, steps: list[Step]
) -> list[WellResult]:
    """Export any measurement that has no results yet, and return a row for each step, by well."""
    sample_by_well = {well: name for name, wells in experiment.samples.items() for well in wells}
    well_order = {well: index for index, well in enumerate(dict.fromkeys(s.well for s in steps))}
    baselines: dict[str, tuple[WellResult, Measurement]] = {}
    first_times_s: dict[str, float] = {}
    rows = []
    for step in sorted(steps, key=lambda step: (well_order[step.well], step)):
        phase = experiment.phases[step.phase_index]
        condition = experiment.get_condition(step.well)
        rows.append(row := WellResult(step, phase.name, condition, sample_by_well.get(step.well)))
        if (measurement := progress.get_measurement(step)) is None:
            row.problem = progress.failures.get(format_key(step))
            row.status = "unmeasured" if row.problem is None else "failed"
            continue
        start_s = measurement.started_at
        row.elapsed_s = round(start_s - first_times_s.setdefault(step.well, start_s), 1)
        try:
            results = ResultsReader(export_measurement(directory, experiment, step, measurement))
            _read_values(row, results, directory)
            row.problem = measurement.interruption
            row.status = "done" if row.problem is None else "interrupted"
            if step.well in baselines:
                baseline, baseline_measurement = baselines[step.well]
                is_same_run = baseline_measurement.run_number == measurement.run_number
                _add_changes(row, baseline, results, directory, can_pair_tracks=is_same_run)
            elif step == Step(step.well, 0) and row.status == "done":
                baselines[step.well] = row, measurement
        except StorageError:
            raise
        except InputError as error:  # A damaged run must not hide the other wells.
            row.status, row.problem = "failed", str(error)
    return rows


def _read_values(row: WellResult, results: ResultsReader, directory: Path) -> None:
    summary = results.summary
    row.directory = results.directory.relative_to(directory).as_posix()
    with results.wrap_read_errors():
        row.cell_count = summary["cells_counted"]
        row.flag_codes = list(dict.fromkeys(flag["code"] for flag in summary["flags"]))
        measures = _select_measures(summary)
    row.values = {name: value for name, value in measures.items() if value is not None}


def _select_measures(summary: Summary) -> dict[str, float | None]:
    measures = {
        "motile_pct": summary["motile_pct"],
        "progressive_pct": summary["progressive_pct"],
        "hyperactivated_pct": summary["hyperactivated_pct"],
        **{name: summary["kinematics"].get(name) for name in _KINEMATIC_MEASURES},
        **{f"intensity_{name}": each["mean"] for name, each in summary["fluorescence"].items()},
        "channel_ratio": summary["channel_ratio"],
    }
    indices = summary["direction"]["fmi"] if summary["direction"] else {}
    return measures | {
        f"fmi_{axis}": indices[axis]["value"] for axis in ("axis", "upstream") if axis in indices
    }


def _add_changes(
    row: WellResult,
    baseline: WellResult,
    results: ResultsReader,
    directory: Path,
    *,
    can_pair_tracks: bool,
) -> None:
    row.changes = {
        name: value - baseline.values[name]
        for name, value in row.values.items()
        if name in baseline.values
    }
    for channel in results.summary["fluorescence"]:
        if (name := f"intensity_{channel}") not in row.changes:
            continue
        if baseline.values[name] > 0:
            row.changes[f"dff_{channel}"] = row.changes[name] / baseline.values[name]
        if not can_pair_tracks:
            continue
        assert baseline.directory is not None
        cells = compare_cells(
            _read_intensities(ResultsReader(directory / baseline.directory), channel),
            _read_intensities(results, channel),
            results.summary["preset"]["response"]["min_dff"],
        )
        if dff := cells.estimate_mean_dff():
            row.changes[f"dff_{channel}"] = dff.value
            row.paired_track_count = len(cells.id)
        if responding := cells.estimate_responding_pct():
            row.changes[f"responding_pct_{channel}"] = responding.value


def _read_intensities(results: ResultsReader, channel: str) -> TrackSums:
    with results.wrap_read_errors(), open_table(results.directory / "fluorescence.csv") as table:
        columns = table.read_columns(["track_id", "intensity"], ["channel"])
    is_valid = (columns["channel"] == escape_formula(channel)) & ~np.isnan(columns["intensity"])
    ids = columns["track_id"][is_valid].astype(np.int64)
    return TrackSums.sum_intensities(ids, columns["intensity"][is_valid])
