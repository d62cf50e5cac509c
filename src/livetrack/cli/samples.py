"""`livetrack samples` and its subcommands."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option, Typer, confirm, echo

from livetrack.cli.options import AssignmentsOption, PresetOption
from livetrack.cli.output import print_message
from livetrack.errors import ConfigurationError, InputError
from livetrack.plugin.options import FpsOption, UmPerPxOption

if TYPE_CHECKING:
    from livetrack.lab import Sample, SampleRecord

samples_app = Typer(no_args_is_help=True, help="Keep a laboratory's samples and their records.")

ResultsArgument = Annotated[
    Path, Argument(metavar="RESULTS", help="The laboratory's results directory.")
]
SampleArgument = Annotated[Path, Argument(metavar="SAMPLE", help="Directory of the sample.")]
OperatorOption = Annotated[
    str, Option(metavar="NAME", help="Your name, for the log.", show_default=False)
]
DetailsOption = Annotated[
    list[str] | None,
    Option("--detail", metavar="KEY=VALUE", help="Set one key of the record. Repeatable."),
]
ConfirmOption = Annotated[
    bool, Option("--confirm", help="Accept implausible values and repeated names.")
]
DocumentOption = Annotated[
    Path | None, Option("--out", metavar="FILE", help="Also write a .pdf or .html file.")
]
_DATE_FORMATS = ["%Y-%m-%d"]


@samples_app.command("add")
def add_sample(
    results_directory: ResultsArgument,
    name: Annotated[str, Argument(help="Name of the sample.")],
    videos: Annotated[list[Path], Argument(help="Recordings of the first aliquot.")],
    operator: OperatorOption,
    second_videos: Annotated[
        list[Path] | None,
        Option("--second", metavar="FILE", help="A recording of the second aliquot. Repeatable."),
    ] = None,
    details: DetailsOption = None,
    is_confirmed: ConfirmOption = False,
    preset: PresetOption = "human",
    fps: FpsOption = None,
    um_per_px: UmPerPxOption = None,
) -> None:
    """Register a sample, analyse its recordings and issue its report."""
    from livetrack import lab, load_preset
    from livetrack.analysis.jobs import ReadOptions

    settings = load_preset(preset)
    record = lab.apply_details(lab.build_new_record(settings, name, operator), details or ())
    _check_queries(record, results_directory, is_confirmed=is_confirmed)
    second_videos = second_videos or []
    replicates = (1,) * len(videos) + (2,) * len(second_videos)
    item = lab.BatchItem(record, (*videos, *second_videos), replicates)
    read_options = ReadOptions(fps=fps, um_per_px=um_per_px)
    _print_sample(lab.create_sample_from_videos(results_directory, item, settings, read_options))


@samples_app.command("batch")
def add_batch(
    results_directory: ResultsArgument,
    directory: Annotated[
        Path, Argument(help="Directory with a subdirectory or a recording for each sample.")
    ],
    operator: OperatorOption,
    sheet: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV of the names and details.")
    ] = None,
    details: DetailsOption = None,
    is_confirmed: ConfirmOption = False,
    preset: PresetOption = "human",
    fps: FpsOption = None,
    um_per_px: UmPerPxOption = None,
) -> None:
    """Add each sample of a directory. The exit code is 1 if any of them failed."""
    from livetrack import lab, load_preset
    from livetrack.analysis.jobs import ReadOptions

    settings = load_preset(preset)
    template = lab.apply_details(lab.build_new_record(settings, "batch", operator), details or ())
    read_options = ReadOptions(fps=fps, um_per_px=um_per_px)
    has_failed = False
    for item in lab.plan_batch(directory, sheet, template):
        try:
            _check_queries(item.record, results_directory, is_confirmed=is_confirmed)
            sample = lab.create_sample_from_videos(results_directory, item, settings, read_options)
        except InputError as error:
            has_failed = True
            print_message(f"livetrack: {item.record.name}: {error}", to_stderr=True)
        else:
            _print_sample(sample, include_results=False)
    if has_failed:
        raise Exit(1)


@samples_app.command("list")
def list_samples(
    results_directory: ResultsArgument,
    text: Annotated[str, Argument(help="Words in the name, the subject or the date.")] = "",
    subject: Annotated[str | None, Option(metavar="ID", help="Only this subject.")] = None,
    first_day: Annotated[
        datetime | None, Option("--from", formats=_DATE_FORMATS, help="First day, as YYYY-MM-DD.")
    ] = None,
    last_day: Annotated[
        datetime | None, Option("--to", formats=_DATE_FORMATS, help="Last day, as YYYY-MM-DD.")
    ] = None,
    table_path: Annotated[
        Path | None,
        Option("--out", metavar="FILE", help="Write a row for each to a .csv or .xlsx file."),
    ] = None,
    rebuild: Annotated[bool, Option("--rebuild", help="Read every sample again first.")] = False,
) -> None:
    """Find samples, newest first. The exit code is 1 if a sample cannot be read."""
    from livetrack import lab

    if not results_directory.is_dir():
        raise ConfigurationError(f"{results_directory} is not a directory. Check the path.")
    archive = lab.Archive(results_directory)
    problems = archive.rebuild_index() if rebuild else archive.refresh_index()
    entries = archive.search_samples(
        text,
        subject_id=subject,
        first_date=first_day.date() if first_day else None,
        last_date=last_day.date() if last_day else None,
    )
    if table_path is not None:
        echo(f"{lab.write_sample_table(entries, table_path)}: {len(entries):,} samples")
    else:
        _print_table(
            [
                f"{entry.time:%Y-%m-%d %H:%M}",
                entry.name,
                entry.subject_id or "",
                str(results_directory / entry.directory.relative_to(archive.directory)),
                entry.verdict if entry.is_finished else "Not finished.",
            ]
            for entry in entries
        )
    for problem in problems:
        print_message(f"livetrack: {problem}", to_stderr=True)
    if problems:
        raise Exit(1)


@samples_app.command("show")
def show_sample(directory: SampleArgument) -> None:
    """Print a sample's results and its log."""
    from livetrack import lab

    _print_sample(sample := lab.load_sample(directory))
    _print_table(
        [f"{entry.time:%Y-%m-%d %H:%M}", entry.operator, entry.change] for entry in sample.log
    )


@samples_app.command("edit")
def edit_sample(
    directory: SampleArgument,
    operator: OperatorOption,
    details: DetailsOption = None,
    is_confirmed: ConfirmOption = False,
    assignments: AssignmentsOption = None,
    discarded_numbers: Annotated[
        list[int] | None, Option("--discard", metavar="N", help="Discard field N. Repeatable.")
    ] = None,
    restored_numbers: Annotated[
        list[int] | None, Option("--restore", metavar="N", help="Count field N again. Repeatable.")
    ] = None,
    videos: Annotated[
        list[Path] | None,
        Option("--add", metavar="FILE", help="Add a recording to the last replicate. Repeatable."),
    ] = None,
    fps: FpsOption = None,
    um_per_px: UmPerPxOption = None,
    finish: Annotated[bool, Option("--finish", help="Issue the report of an open sample.")] = False,
) -> None:
    """Correct a sample's details or fields, or analyse it with other settings."""
    from livetrack import lab
    from livetrack.analysis.jobs import ReadOptions

    if details:
        previous = lab.load_sample(directory).record
        record = lab.apply_details(previous, details)
        root = _get_results_directory(directory)
        _check_queries(record, root, directory, previous, is_confirmed=is_confirmed)
        directory = lab.update_record(directory, record, operator).directory
    for number in discarded_numbers or ():
        lab.discard_field(directory, number, operator)
    for number in restored_numbers or ():
        lab.restore_field(directory, number, operator)
    for path in videos or ():
        lab.add_video(directory, path, ReadOptions(fps=fps, um_per_px=um_per_px), operator)
    if assignments:
        lab.reanalyse_sample(directory, assignments, operator)
    _print_sample(lab.finish_sample(directory, operator) if finish else lab.load_sample(directory))


@samples_app.command("attach")
def attach_results(
    directory: SampleArgument,
    results_directory: Annotated[
        Path, Argument(metavar="DIR", help="Results of a morphology or vitality analysis.")
    ],
    operator: OperatorOption,
) -> None:
    """Add the results of still images to a sample's record and report."""
    from livetrack import lab

    _print_sample(lab.attach_results(directory, results_directory, operator))


@samples_app.command("delete")
def delete_sample(
    directory: SampleArgument,
    operator: OperatorOption,
    is_confirmed: Annotated[bool, Option("--yes", help="Do not ask for confirmation.")] = False,
) -> None:
    """Delete a sample and the frames that were captured for it. Its videos remain."""
    from livetrack import lab

    name = lab.load_sample(directory).record.name
    if not is_confirmed:
        confirm(f"Delete the sample {name} for good?", abort=True)
    retained_runs = lab.Archive(_get_results_directory(directory)).delete_sample(
        directory, operator
    )
    echo(f"Deleted {name}.")
    for run_directory in retained_runs:
        echo(f"Kept {run_directory}: it is in progress, shared or stored elsewhere.")


@samples_app.command("compare")
def compare_samples(
    directories: Annotated[list[Path], Argument(metavar="SAMPLES", help="Their directories.")],
    mode: Annotated[
        Literal["series", "preparation", "repeats"],
        Option(help="series: by time. preparation: before and after. repeats: with the CV."),
    ] = "series",
    path: DocumentOption = None,
) -> None:
    """Print samples side by side."""
    from livetrack import lab

    comparison = lab.compare_samples(directories, mode)
    rows = ([row.label, *row.values] for row in comparison.rows)
    _print_table([["", *comparison.columns], *rows])
    echo("\n".join(comparison.notes))
    if path is not None:
        echo(lab.save_comparison(comparison, path))


@samples_app.command("chart")
def chart_bead_checks(
    results_directory: ResultsArgument,
    lot: Annotated[str, Argument(help="Name of the bead lot.")],
    path: DocumentOption = None,
) -> None:
    """Print the bead checks of a lot, with the control rules that they fail."""
    from livetrack import lab

    chart = lab.build_control_chart(lab.Archive(results_directory), lot)
    _print_table(
        [
            f"{point.time:%Y-%m-%d %H:%M}",
            point.name,
            f"{point.value:.1f} million/mL",
            f"{point.deviation_pct:+z.1f}%",
            point.result,
        ]
        for point in chart.points
    )
    echo("\n".join(chart.notes))
    if path is not None:
        echo(lab.save_control_chart(chart, path))


def _get_results_directory(sample_directory: Path) -> Path:
    from livetrack.lab.schema import parse_day_name

    parent = sample_directory.resolve().parent
    return parent.parent if parse_day_name(parent) else parent


def _check_queries(
    record: SampleRecord,
    results_directory: Path,
    directory: Path | None = None,
    previous: SampleRecord | None = None,
    *,
    is_confirmed: bool,
) -> None:
    """Reject the implausible values that differ from those of a `previous` record."""
    from livetrack import lab

    messages = [
        query.message
        for query in lab.list_record_queries(record, lab.Archive(results_directory), directory)
        if previous is None or getattr(previous, query.key) != getattr(record, query.key)
    ]
    if messages and not is_confirmed:
        raise ConfigurationError(f"{' '.join(messages)} Correct this, or use --confirm.")


def _print_sample(sample: Sample, *, include_results: bool = True) -> None:
    from livetrack.report.results import build_result_rows
    from livetrack.report.verdict import NO_RESULT, build_verdict

    summary = sample.summary
    state = f"revision {sample.revision}" if sample.is_finished else "not finished"
    echo(f"{sample.directory}, {state}: {(build_verdict(summary) if summary else NO_RESULT).text}")
    if summary and include_results:
        _print_table(
            ["", row.label, row.text, row.interval, row.limit, row.verdict]
            for row in build_result_rows(summary)
        )
        for flag in summary["flags"]:
            print_message(f"  ! {flag['message']}")


def _print_table(rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        echo("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
