"""`livetrack analyze`."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from livetrack.cli.options import (
    AssignmentsOption,
    ChannelOption,
    ExportOption,
    MaskOption,
    RulesFileOption,
    ThreadsOption,
)
from livetrack.cli.output import print_message
from livetrack.errors import ConfigurationError
from livetrack.plugin.options import FpsOption, OverwriteOption, PositionOption, UmPerPxOption

if TYPE_CHECKING:
    from livetrack.analysis.batch import JobOutcome
    from livetrack.analysis.jobs import Job
    from livetrack.analysis.samples import SampleJobs
    from livetrack.core.summary import EstimateKey, Summary
    from livetrack.pipeline.preset import Preset

_INTERRUPTED_EXIT_CODE = 130
_PROGRESS_INTERVAL_FRAMES = 8
_FIRST_RUN_HINT = "(the first run after installing takes half a minute)"
_PRINTED_ESTIMATE_UNITS: dict[EstimateKey, str] = {
    "motile_pct": "% motile",
    "progressive_pct": "% progressive",
    "concentration_million_ml": " million/mL",
}


class _StopSignals:
    """Handler of SIGINT and SIGTERM: the first requests a stop, and the second aborts."""

    def __init__(self) -> None:
        self.stop_event = Event()
        self.has_results = False
        """Until this is set there is nothing to save, so the first signal aborts."""
        for signal_type in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_type, self._handle_signal)

    def _handle_signal(self, *_: object) -> None:
        if self.stop_event.is_set() or not self.has_results:
            raise KeyboardInterrupt
        self.stop_event.set()


def analyze_recordings(
    files: Annotated[
        list[Path], Argument(help="Recordings, directories of recordings, or tables of tracks.")
    ],
    output_directory: Annotated[
        Path,
        Option(
            "--out",
            metavar="DIR",
            help="Directory for the results. Each of several recordings gets a subdirectory.",
        ),
    ],
    fps: FpsOption = None,
    um_per_px: UmPerPxOption = None,
    preset: Annotated[
        str | None,
        Option(
            metavar="PRESET",
            help="Name of a shipped preset, or a .toml file. Default: human, or a run's preset.",
        ),
    ] = None,
    assignments: AssignmentsOption = None,
    mask: MaskOption = None,
    position: PositionOption = None,
    channel: ChannelOption = None,
    export: ExportOption = None,
    rules: RulesFileOption = None,
    pool: Annotated[
        bool, Option("--pool", help="Treat the files as fields of one sample, with one summary.")
    ] = False,
    samples: Annotated[
        bool,
        Option("--samples", help="Treat each subdirectory as a sample: pool each, and compare."),
    ] = False,
    sheet: Annotated[
        Path | None,
        Option(metavar="FILE", help="Like --samples, with a CSV of the names and details."),
    ] = None,
    processes: Annotated[
        int | None,
        Option(min=1, help="Number of recordings to analyse at once. Default: one per core."),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Analyse on the Dask cluster at this address.")
    ] = None,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Track the cells in recordings, measure their motility and write a report.

    Ctrl-C saves the frames analysed so far, marked incomplete. When a batch is run again, it skips
    the recordings whose results are current. The exit code is 1 if a recording failed, and 130
    after an interruption.
    """
    is_by_sample = samples or sheet is not None
    if is_by_sample and (pool or len(files) > 1):
        raise ConfigurationError(
            "For several samples, specify the one directory that holds them, with no --pool."
        )
    signals = _StopSignals()

    from livetrack import lab
    from livetrack.acquire.files.recording import check_calibration
    from livetrack.analysis.jobs import Job, ReadOptions, build_subdirectory_paths, find_recordings
    from livetrack.analysis.masks import apply_mask
    from livetrack.analysis.samples import SampleJobs, find_samples
    from livetrack.exports import check_export_formats
    from livetrack.rules.schema import load_rules

    check_calibration(fps, um_per_px)
    export_formats = tuple(export or ())
    check_export_formats(export_formats)
    rule_set = load_rules(rules) if rules else None
    if len(files) == 1 and files[0].is_dir() and lab.is_sample_directory(files[0]):
        if any([fps, um_per_px, position, channel, export, rules, mask, is_by_sample]):
            raise ConfigurationError("A sample takes only --out, --preset and --set.")
        settings = _resolve_preset(files[0], preset, ()) if preset else None
        copy = lab.reanalyse_copy(files[0], output_directory, assignments or (), settings)
        if copy.summary:
            _print_summary(copy.summary, output_directory, include_flags=True)
        return

    def create_job(path: Path, directory: Path) -> Job:
        job_preset = _resolve_preset(path, preset, assignments or ())
        return Job(
            path,
            directory,
            job_preset if mask is None else apply_mask(job_preset, mask),
            ReadOptions(fps=fps, um_per_px=um_per_px, position=position, channel=channel),
            export=export_formats,
            threads=threads,
            overwrite=overwrite,
            rules=rule_set,
        )

    sample_jobs = []
    if is_by_sample:
        sample_jobs = find_samples(files[0], output_directory, create_job, sheet)
    else:
        names_by_path = find_recordings(files)
        if len(names_by_path) == 1 and scheduler is None:
            _run_single_job(create_job(next(iter(names_by_path)), output_directory), signals)
            return
        directories = build_subdirectory_paths(list(names_by_path.values()), output_directory)
        jobs = list(map(create_job, names_by_path, directories, strict=True))
        if pool:
            sample_jobs = [SampleJobs.from_jobs(output_directory, output_directory, jobs)]
    if sample_jobs:
        jobs = [job for sample in sample_jobs for job in sample.jobs]

    from livetrack.analysis import batch
    from livetrack.analysis.jobs import COMPARISON_FILE_NAME

    if not overwrite:
        for sample in sample_jobs:
            batch.check_pooled_output_directory(sample.output_directory)
    signals.has_results = True
    with _show_progress("Recordings", len(jobs)) as update_progress:

        def report_outcome(outcome: JobOutcome) -> None:
            if outcome.problem or not is_by_sample:
                _print_outcome(outcome, include_flags=not pool)
            update_progress(None, len(jobs))

        outcomes = batch.analyze_many(
            jobs,
            processes=processes,
            scheduler=scheduler,
            stop=signals.stop_event,
            progress=report_outcome,
        )
    compared = _write_samples(sample_jobs, outcomes, overwrite) if sample_jobs else outcomes
    if not pool:
        batch.write_comparison(compared, output_directory, overwrite=overwrite)
    completed_count = sum(outcome.summary is not None for outcome in outcomes)
    print_message(
        f"{output_directory / COMPARISON_FILE_NAME}: "
        f"{completed_count} of {len(jobs)} recordings analysed"
    )
    if completed_count < len(jobs):
        raise Exit(_INTERRUPTED_EXIT_CODE if signals.stop_event.is_set() else 1)


def _resolve_preset(path: Path, name: str | None, assignments: Sequence[str]) -> Preset:
    """Return the preset that `--preset` and `--set` select for the recording at `path`."""
    from livetrack.core.settings import apply_overrides
    from livetrack.pipeline.preset import load_preset
    from livetrack.store.run.reader import Run, is_run_directory

    if name is None and is_run_directory(path):
        with Run(path) as run:
            return apply_overrides(run.preset, assignments)
    return load_preset("human" if name is None else name, assignments)


def _run_single_job(job: Job, signals: _StopSignals) -> None:
    """Analyse one recording in this process, with progress by frame."""
    from livetrack.analysis import analyze
    from livetrack.rules.dry_run import summarise_firings

    with _show_progress(job.path.name, None) as update_progress:

        def report_frame(frame_count: int, total_count: int | None) -> None:
            if frame_count % _PROGRESS_INTERVAL_FRAMES == 1:
                signals.has_results = True
                update_progress(frame_count, total_count)

        summary = analyze(
            job.path,
            job.folder,
            **asdict(job.reading),
            preset=job.preset,
            export=job.export,
            rules=job.rules,
            threads=job.threads,
            overwrite=job.overwrite,
            stop=signals.stop_event,
            progress=report_frame,
        )
    _print_summary(summary, job.folder, include_flags=True)
    if job.rules:
        for line in summarise_firings(job.folder):
            print_message(f"  {line}")
    if not summary["complete"]:
        raise Exit(_INTERRUPTED_EXIT_CODE)


def _write_samples(
    samples: Sequence[SampleJobs], outcomes: Sequence[JobOutcome], overwrite: bool
) -> list[JobOutcome]:
    """Write and print each sample's pooled results. `outcomes` is in the order of their jobs."""
    remaining_outcomes = iter(outcomes)
    sample_outcomes = []
    for sample in samples:
        field_outcomes = list(islice(remaining_outcomes, len(sample.jobs)))
        outcome = sample.write_results(field_outcomes, overwrite=overwrite)
        if outcome.summary:
            _print_summary(outcome.summary, sample.output_directory, include_flags=True)
        else:
            print_message(
                f"{sample.output_directory}: incomplete, "
                "since not all of its recordings were analysed"
            )
        sample_outcomes.append(outcome)
    return sample_outcomes


@contextmanager
def _show_progress(
    label: str, total_count: int | None
) -> Iterator[Callable[[int | None, int | None], None]]:
    """Show a progress bar on a terminal.

    Yields:
        A function that takes the completed count, or None to add one, and the total count.
    """
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeRemainingColumn,
    )

    console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as progress:
        task = progress.add_task(f"{label} {_FIRST_RUN_HINT}", total=total_count)
        yield lambda completed, total: progress.update(
            task, description=label, advance=1, completed=completed, total=total
        )


def _print_outcome(outcome: JobOutcome, *, include_flags: bool) -> None:
    if outcome.problem:
        print_message(f"livetrack: {outcome.problem}", to_stderr=True)
    elif outcome.reused:
        print_message(f"{outcome.job.folder}: already analysed")
    elif outcome.summary:
        _print_summary(outcome.summary, outcome.job.folder, include_flags=include_flags)


def _print_summary(summary: Summary, directory: Path, *, include_flags: bool) -> None:
    from livetrack.lab.queries import list_preset_queries
    from livetrack.motility.flags import (
        format_cell_count,
        format_excluded_areas,
        format_excluded_times,
    )
    from livetrack.pipeline.preset import Preset
    from livetrack.report.number_format import format_significant

    parts = [f"{summary['frames']:,} frames"]
    if summary["fields"]:
        parts.append(f"{format_cell_count(summary['cells_counted'])} cells")
    elif summary["preset"]["motility"].get("enabled", True):
        parts.append("nothing measurable")
    if candidate_count := summary.get("candidate_count"):
        parts.append(f"{candidate_count:,} unconfirmed candidate{'s' * (candidate_count > 1)}")
    for key, unit in _PRINTED_ESTIMATE_UNITS.items():
        if (value := summary[key]) is not None and (interval := summary["ci95"][key]):
            low, high = interval
            if key == "concentration_million_ml" and value < 1:
                texts = (format_significant(1e6 * each) for each in (value, low, high))
                parts.append("{}/mL ({} to {})".format(*texts))
            else:
                parts.append(f"{value:.1f}{unit} ({low:.0f} to {high:.0f})")
    print_message(f"{directory}: {', '.join(parts)}")
    if include_flags:
        for query in list_preset_queries(Preset.model_validate(summary["preset"])):
            print_message(f"  ? {query.message}")
        if excluded_s := summary.get("excluded_s"):
            print_message(f"  Excluded: {format_excluded_times(excluded_s)}")
        if excluded_pct := summary.get("excluded_area_pct"):
            print_message(f"  Excluded area: {format_excluded_areas(excluded_pct)}")
        for flag in summary["flags"]:
            print_message(f"  ! {flag['message']}")
