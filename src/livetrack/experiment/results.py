"""The tables and the report of a whole experiment."""

from pathlib import Path
from typing import NamedTuple

from livetrack.experiment.conditions import (
    Comparison,
    ConditionResult,
    DoseResponse,
    Interval,
    fit_dose_responses,
    summarise_conditions,
)
from livetrack.experiment.plan import build_plan
from livetrack.experiment.progress import read_progress
from livetrack.experiment.report import render_report
from livetrack.experiment.schema import Experiment
from livetrack.experiment.wells import collect_well_results
from livetrack.report.documents import save_page
from livetrack.store.csv_io import write_records
from livetrack.store.files import open_atomic, wrap_write_errors
from livetrack.store.result_files import REPORT_FILE_NAME

type Record = dict[str, object]


class ExperimentResults(NamedTuple):
    """The rows of an experiment's tables, each as a dictionary by column name."""

    wells: list[Record]
    conditions: list[Record]
    dose_response: list[Record]
    report_path: Path


def write_experiment_results(directory: Path | str) -> ExperimentResults:
    """Write or replace the tables and the report of an experiment, which may be unfinished."""
    directory = Path(directory)
    experiment, progress = read_progress(directory)
    wells = collect_well_results(directory, experiment, progress, build_plan(experiment).steps)
    conditions = summarise_conditions(experiment, wells)
    curves = fit_dose_responses(conditions)
    tables = {
        "wells": [row.build_record() for row in wells],
        "conditions": [_build_condition_record(experiment, result) for result in conditions],
        "dose_response": [_build_curve_record(experiment, curve) for curve in curves],
    }
    html = render_report(experiment, progress, wells, conditions, curves)
    with wrap_write_errors(directory):
        for name, records in tables.items():
            if records:
                with open_atomic(directory / f"{name}.csv") as file:
                    write_records(file, records)
            else:
                (directory / f"{name}.csv").unlink(missing_ok=True)
    return ExperimentResults(**tables, report_path=save_page(html, directory / REPORT_FILE_NAME))


def _build_condition_record(experiment: Experiment, result: ConditionResult) -> Record:
    return {
        "condition": result.condition.name,
        "compound": result.condition.compound,
        "dose": result.condition.dose,
        **_build_comparison_columns(experiment, result.comparison),
        "replicates": len(result.responses),
        **_build_interval_columns("value", result.value),
        **_build_interval_columns("change", result.change),
        **_build_interval_columns("versus_control", result.control_difference),
    }


def _build_curve_record(experiment: Experiment, curve: DoseResponse) -> Record:
    return {
        "compound": curve.compound,
        **_build_comparison_columns(experiment, curve.comparison),
        **_build_interval_columns("ec50", curve.ec50),
        "hill_slope": curve.hill_slope,
        "bottom": curve.bottom,
        "top": curve.top,
    }


def _build_comparison_columns(experiment: Experiment, comparison: Comparison) -> Record:
    return {
        "phase": experiment.phases[comparison.phase_index].name,
        "time_index": comparison.time_index,
        "measure": comparison.measure,
    }


def _build_interval_columns(name: str, interval: Interval | None) -> Record:
    low, high = (interval and interval.limits) or (None, None)
    return {name: interval and interval.value, f"{name}_low": low, f"{name}_high": high}
