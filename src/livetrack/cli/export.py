"""`livetrack export` and `livetrack report`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

from livetrack.cli.options import AssignmentsOption, ExportOption
from livetrack.cli.output import print_message
from livetrack.errors import ConfigurationError
from livetrack.plugin.options import OverwriteOption

_PROGRESS_INTERVAL_FRAMES = 256


def export_results(
    run_directory: Annotated[
        Path, Argument(metavar="RUN", help="Directory of a run, which may be in progress.")
    ],
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Directory for the results. Default: the run's."),
    ] = None,
    frames: Annotated[
        list[str] | None,
        Option(metavar="FIRST-LAST", help="Count only these frames, as one field. Repeatable."),
    ] = None,
    assignments: AssignmentsOption = None,
    formats: ExportOption = None,
    image_format: Annotated[
        Literal["ome-zarr", "ome-tiff"] | None,
        Option("--images", help="Also write the recordings and sequences as one OME file."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a run's tables, summary and report."""
    from livetrack.acquire.files import open_recording
    from livetrack.acquire.files.run import has_recorded_frames
    from livetrack.exports import check_export_formats, write_exports
    from livetrack.report import write_report
    from livetrack.store.run.export import export_run
    from livetrack.store.run.images import export_images

    frame_ranges = [_parse_frame_range(text) for text in frames or ()]
    formats = formats or []
    check_export_formats(formats, has_frames=has_recorded_frames(run_directory))
    with _show_export_progress() as report_progress:
        summary = export_run(
            run_directory,
            output_directory,
            frames=frame_ranges,
            assignments=assignments or (),
            overwrite=overwrite,
            progress=report_progress,
            write_derived_files=write_report,
        )
    directory = output_directory or run_directory
    with open_recording(run_directory) if "overlay" in formats else nullcontext() as recording:
        write_exports(directory, formats, recording=recording)
    print_message(f"{directory}: {summary['frames']:,} frames, {summary['lost_frames']:,} lost")
    for flag in summary["flags"]:
        print_message(f"  ! {flag['message']}")
    if image_format is not None:
        if (path := export_images(run_directory, image_format, directory)) is None:
            raise ConfigurationError(f"{run_directory} has no saved images; omit --images.")
        print_message(f"Images: {path}")


def generate_report(
    directory: Annotated[Path, Argument(help="Directory of a sample, a run or other results.")],
    pdf_path: Annotated[
        Path | None, Option("--pdf", metavar="FILE", help="Write this PDF instead of report.html.")
    ] = None,
) -> None:
    """Write report.html or a PDF, after updating a run's tables if they are out of date."""
    from livetrack.report import save_report, write_report
    from livetrack.store.result_files import PROGRESS_FILE_NAME
    from livetrack.store.run.export import export_run, is_exported
    from livetrack.store.run.reader import is_run_directory

    if pdf_path is not None and pdf_path.suffix.lower() != ".pdf":
        raise ConfigurationError(f"--pdf {pdf_path} is not a PDF's name. End it with .pdf.")
    if (directory / PROGRESS_FILE_NAME).is_file():
        from livetrack.experiment.results import write_experiment_results

        report_path = write_experiment_results(directory).report_path
        echo(report_path if pdf_path is None else save_report(directory, pdf_path))
        return
    if is_run_directory(directory) and not is_exported(directory):
        with _show_export_progress() as report_progress:
            export_run(directory, progress=report_progress)
    echo(write_report(directory) if pdf_path is None else save_report(directory, pdf_path))


@contextmanager
def _show_export_progress() -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar on a terminal, and yield the `progress` callback of `export_run`."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Writing the tables", total=None)

        def report_progress(frame_count: int, total_count: int) -> None:
            if frame_count % _PROGRESS_INTERVAL_FRAMES == 1:
                progress.update(task, completed=frame_count, total=total_count)

        yield report_progress


def _parse_frame_range(text: str) -> range:
    if not (match := re.fullmatch(r"\s*(\d{1,15})\s*[-–]\s*(\d{1,15})\s*", text)):
        raise ConfigurationError(f"--frames {text} is not a range. Write it like 100-399.")
    return range(int(match[1]), int(match[2]) + 1)
