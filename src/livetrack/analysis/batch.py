"""Analysis of many recordings, with a comparison table and pooled results."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Final, NamedTuple

from livetrack.analysis.jobs import COMPARISON_FILE_NAME, Job, reserve_superseded_path
from livetrack.analysis.runners import run_jobs_locally, run_jobs_on_cluster
from livetrack.core.summary import ESTIMATE_KEYS, Summary
from livetrack.errors import InputError, replace_parameter_names
from livetrack.motility.records import KINEMATIC_COLUMNS
from livetrack.pipeline.preset import Preset
from livetrack.report import write_report
from livetrack.store.csv_io import escape_formula, format_csv_header, format_csv_row
from livetrack.store.files import check_outputs_absent, open_atomic, wrap_write_errors, write_json
from livetrack.store.permissions import create_private_directory
from livetrack.store.result_files import list_result_file_names
from livetrack.store.result_update import recover_results, update_results
from livetrack.store.results import ResultsReader
from livetrack.store.summary import pool
from livetrack.store.tables.tables import SUMMARY_FILE_NAME

_METADATA_COLUMNS: Final = ("frames", "fps", "um_per_px", "cells_counted")


@dataclass(frozen=True, slots=True)
class JobOutcome:
    """The outcome of a job. If it has neither a summary nor a problem, the job did not finish."""

    job: Job
    summary: Summary | None = None
    problem: str | None = None
    """The error message, if the job failed."""
    reused: bool = False
    """Whether current results existed, so that the job did not run."""


class ComparisonRow(NamedTuple):
    """One recording or sample in the comparison table."""

    recording: str
    directory_name: str
    summary: Summary | None
    """None if the analysis failed or did not finish."""
    problem: str | None = None
    """The error message, if the analysis failed."""


def analyze_many(
    jobs: Sequence[Job],
    *,
    processes: int | None = None,
    scheduler: str | None = None,
    stop: Event | None = None,
    progress: Callable[[JobOutcome], object] = lambda _: None,
) -> list[JobOutcome]:
    """Run the jobs whose results are missing or out of date.

    Args:
        jobs: The jobs. The failure of one does not affect the others.
        processes: Number of local worker processes, by default one per core.
        scheduler: Address of a Dask scheduler, to run the jobs on its cluster instead.
        stop: When set, no further job is started.
        progress: Called with each outcome as it becomes available.

    Returns:
        The outcomes, in the order of `jobs`.
    """
    stop = stop or Event()
    outcomes = [JobOutcome(job) for job in jobs]
    pending_indices = []
    for index, job in enumerate(jobs):
        if job.is_done():
            outcomes[index] = replace(_load_job_outcome(job), reused=True)
            progress(outcomes[index])
        else:
            pending_indices.append(index)
    pending_jobs = [jobs[index] for index in pending_indices]
    completions = (
        run_jobs_on_cluster(pending_jobs, stop, scheduler)
        if scheduler
        else run_jobs_locally(pending_jobs, stop, processes)
    )
    for pending_index, error_message in completions:
        job = pending_jobs[pending_index]
        outcome = (
            JobOutcome(job, problem=error_message) if error_message else _load_job_outcome(job)
        )
        outcomes[pending_indices[pending_index]] = outcome
        progress(outcome)
    return outcomes


def write_comparison(
    outcomes: Sequence[JobOutcome], output_directory: Path, *, overwrite: bool = False
) -> Path:
    """Write the comparison table of some jobs. See `write_comparison_rows`."""
    rows = [
        ComparisonRow(
            recording=str(outcome.job.path),
            directory_name=outcome.job.folder.name,
            summary=outcome.summary,
            problem=outcome.problem,
        )
        for outcome in outcomes
    ]
    return write_comparison_rows(rows, output_directory, overwrite=overwrite)


def write_comparison_rows(
    rows: Sequence[ComparisonRow], output_directory: Path, *, overwrite: bool = False
) -> Path:
    """Write `comparison.csv` and return its path.

    Args:
        rows: The rows, in order.
        output_directory: Created if necessary.
        overwrite: If false, an existing table with other contents is moved to `superseded`.
    """
    records = [_format_comparison_row(row) for row in rows]
    columns = list(dict.fromkeys(name for record in records for name in record))
    content = format_csv_header(columns, (text for record in records for text in record.values()))
    for record in records:
        content += format_csv_row(record.get(name, "") for name in columns)
    path = output_directory / COMPARISON_FILE_NAME
    with wrap_write_errors(output_directory):
        create_private_directory(output_directory)
        if path.exists() and not overwrite and path.read_bytes() != content:
            path.rename(reserve_superseded_path(path))
        with open_atomic(path) as file:
            file.write(content)
    return path


def check_pooled_output_directory(output_directory: Path) -> None:
    """Raise `StorageError` if a directory contains results other than those of a pooled sample."""
    recover_results(output_directory)
    has_summary = (output_directory / SUMMARY_FILE_NAME).exists()
    if not (has_summary and "recordings" in ResultsReader(output_directory).summary):
        check_outputs_absent(output_directory, list_result_file_names(output_directory))


def write_pooled_results(
    outcomes: Sequence[JobOutcome],
    output_directory: Path,
    preset: Preset,
    *,
    overwrite: bool = False,
) -> Summary:
    """Pool recordings as one sample, write its summary and report, and return the summary.

    Args:
        outcomes: One per recording. The sample is incomplete unless all have a summary.
        output_directory: An existing directory.
        preset: Provides the sample and chamber settings.
        overwrite: If false, existing results that differ are moved to `superseded`.
    """
    summaries = {
        outcome.job.folder.name: outcome.summary for outcome in outcomes if outcome.summary
    }
    pooled = pool(list(summaries.values()), preset, complete=len(summaries) == len(outcomes))
    pooled["folders"] = list(summaries)
    with wrap_write_errors(output_directory), update_results(output_directory) as update:
        write_json(update.staging_directory / SUMMARY_FILE_NAME, pooled)
        write_report(update.staging_directory, recordings_directory=output_directory)
        backup_path = None
        if not overwrite and (output_directory / SUMMARY_FILE_NAME).exists():
            previous = ResultsReader(output_directory).summary
            if json.dumps(previous) != json.dumps(pooled):
                backup_path = reserve_superseded_path(output_directory / "pooled")
        obsolete_names = list_result_file_names(output_directory) if overwrite else []
        update.commit_files(obsolete_names, backup_path)
    return pooled


def _load_job_outcome(job: Job) -> JobOutcome:
    try:
        summary = ResultsReader(job.folder).summary
    except InputError as error:
        return JobOutcome(job, problem=str(error))
    return JobOutcome(job, summary if summary["complete"] else None)


def _format_comparison_row(row: ComparisonRow) -> dict[str, str]:
    record = {
        "recording": escape_formula(row.recording),
        "folder": escape_formula(row.directory_name),
        "status": "done" if row.summary else "failed" if row.problem else "unfinished",
        "problem": escape_formula(replace_parameter_names(row.problem or "", {})),
    }
    if row.summary:
        for name, value in _collect_comparison_values(row.summary).items():
            record[name] = "" if value is None else str(round(value, 4))
        record["flags"] = " ".join(flag["code"] for flag in row.summary["flags"])
    return record


def _collect_comparison_values(summary: Summary) -> dict[str, float | None]:
    values: dict[str, float | None] = {name: summary[name] for name in _METADATA_COLUMNS}
    for name in ESTIMATE_KEYS:
        low, high = summary["ci95"][name] or (None, None)
        values |= {name: summary[name], f"{name}_low": low, f"{name}_high": high}
    values |= {f"grade_{name}_pct": pct for name, pct in summary["grade_pct"].items()}
    values["hyperactivated_pct"] = summary["hyperactivated_pct"]
    values |= {name: summary["kinematics"][name] for name in KINEMATIC_COLUMNS}
    channels = summary.get("fluorescence", {}).values()  # A pooled sample has no such key.
    return values | {channel["column"]: channel["mean"] for channel in channels}
