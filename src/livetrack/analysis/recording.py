"""Analysis of one recording or track table into one directory of results."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from threading import Event

from numpy.typing import ArrayLike

from livetrack import exports
from livetrack.acquire.files import Recording, open_recording
from livetrack.acquire.files.run import read_run_marks
from livetrack.acquire.track_tables import is_track_table, read_track_table
from livetrack.analysis.masks import apply_mask
from livetrack.analysis.sources import open_recording_source, open_track_table_source
from livetrack.core.flags import QualityFlag
from livetrack.core.summary import Summary
from livetrack.errors import InputError, StorageError
from livetrack.pipeline.preset import Preset, load_preset
from livetrack.pipeline.result_source import ProgressCallback, ResultSource, consume_results
from livetrack.report import write_report
from livetrack.rules.actions import RunSequence
from livetrack.rules.dry_run import DryRun
from livetrack.rules.schema import RuleSet, load_rules
from livetrack.store.corrections import Corrections
from livetrack.store.files import check_outputs_absent
from livetrack.store.locks import lock_run_directory
from livetrack.store.result_files import REPORT_FILE_NAME, list_result_file_names
from livetrack.store.result_update import update_results
from livetrack.store.run.format_1 import is_run_directory
from livetrack.store.tables.tables import Tables

_TRACK_TABLE_FLAG = QualityFlag(
    "from_track_table",
    "Every track in the table counts as a cell. The percentages are biased if its tracker missed "
    "immotile cells, included debris or discarded short tracks.",
)


def analyze(
    path: Path | str,
    out: Path | str,
    *,
    preset: Preset | str | Path = "human",
    fps: float | None = None,
    um_per_px: float | None = None,
    position: int | str | None = None,
    channel: int | str | None = None,
    mask: Path | str | ArrayLike | None = None,
    export: Sequence[str] = (),
    corrections: Corrections | None = None,
    rules: RuleSet | Path | str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    stop: Event | None = None,
    progress: ProgressCallback | None = None,
) -> Summary:
    """Analyse a recording or a track table, and write its tables and report.

    If the analysis is stopped, or the file is damaged after its first frame, the frames analysed
    until then are written and marked incomplete. Existing results are replaced as one set.

    Args:
        path: A recording, a run directory or a track table.
        out: The output directory.
        preset: Analysis settings, or the name or path of a preset.
        fps: Frame rate, which overrides the file's.
        um_per_px: Pixel size, which overrides the file's.
        position: Index or name of the stage position, if the file has several.
        channel: Index or name of the channel to track, if the file has several.
        mask: An image file or a 2-D array with the size of the frames. Only its white or true
            pixels are analysed. It replaces the preset's mask.
        export: Additional formats to write if the analysis completes.
        corrections: A reviewer's corrections to apply.
        rules: Rules, or the path of a rule file. Their decisions are written to `decisions.csv`,
            and no action is executed.
        threads: Number of threads for detection, or None for the default.
        overwrite: Replace existing results in `out`.
        stop: When set, the analysis ends after the current frame.
        progress: Called after each frame with the number of frames analysed and the total, or
            None if the total is unknown.

    Returns:
        The contents of `summary.json`.

    Raises:
        InputError: An argument is invalid, the input is unusable or damaged, or the results cannot
            be written.
    """
    path, output_directory = Path(path), Path(out)
    preset = preset if isinstance(preset, Preset) else load_preset(preset)
    preset = preset if mask is None else apply_mask(preset, mask)
    rules = load_rules(rules) if isinstance(rules, Path | str) else rules
    _check_rules(rules or RuleSet(), preset)
    exports.check_export_formats(export, has_frames=not is_track_table(path))
    with ExitStack() as stack:
        if is_run_directory(output_directory):
            stack.enter_context(lock_run_directory(output_directory))
        update = stack.enter_context(update_results(output_directory))
        _check_output_directory(path, output_directory, overwrite=overwrite)
        directory = update.staging_directory
        create_tables = partial(
            Tables, directory, preset, recording=str(path), corrections=corrections
        )
        write_results = partial(
            _write_results, directory, rules=rules, stop=stop, progress=progress
        )
        try:
            recording = None
            if is_track_table(path):
                table = read_track_table(path, fps=fps, um_per_px=um_per_px)
                with open_track_table_source(table, preset) as source:
                    tables = create_tables(fps=table.fps, has_pixels=table.um_per_px is not None)
                    tables.add_flag(_TRACK_TABLE_FLAG)
                    summary = write_results(source, tables)
            else:
                recording = stack.enter_context(
                    open_recording(
                        path, fps=fps, um_per_px=um_per_px, position=position, channel=channel
                    )
                )
                with open_recording_source(recording, preset, threads) as source:
                    marks = [] if fps else read_run_marks(path)  # `fps` replaces the run's times.
                    tables = create_tables(fps=recording.fps, marks=marks)
                    summary = write_results(source, tables, recording)
            formats = export if summary["complete"] else ()
            exports.write_exports(directory, formats, recording=recording)
        except InputError:
            # The report is written last, so the input was truncated or only an export failed.
            if (directory / REPORT_FILE_NAME).exists():
                update.commit_files(list_result_file_names(output_directory))
            raise
        update.commit_files(list_result_file_names(output_directory))
    return summary


def _check_rules(rules: RuleSet, preset: Preset) -> None:
    """Reject rules that no live run would accept, whatever the limits of its profile."""
    rules.check_preset(preset)
    for action in rules.actions:
        if isinstance(action, RunSequence):
            # This imports useq, which would delay the start of every analysis.
            from livetrack.rules.image_requests import build_sequence_requests

            build_sequence_requests(action)


def _check_output_directory(path: Path, output_directory: Path, *, overwrite: bool) -> None:
    """Reject a directory in which results would replace the input or, unasked, other results."""
    result_names = list_result_file_names(output_directory)
    if path.resolve() in [(output_directory / name).resolve() for name in result_names]:
        raise StorageError(f"The results would overwrite {path}. Change `out`.")
    if (
        path.resolve() == output_directory.resolve()
        and path.is_dir()
        and not is_run_directory(path)
    ):
        raise StorageError(f"The results would be written among the files of {path}. Change `out`.")
    if not overwrite:
        check_outputs_absent(output_directory, result_names)


def _write_results(
    output_directory: Path,
    source: ResultSource,
    tables: Tables,
    recording: Recording | None = None,
    *,
    rules: RuleSet | None,
    stop: Event | None,
    progress: ProgressCallback | None,
) -> Summary:
    try:
        with closing(DryRun(rules or RuleSet(), source.get_statistics)) as dry_run:
            is_complete, read_error = consume_results(
                source, [dry_run.process_result, tables.add], progress=progress, stop=stop
            )
            if read_error and not tables.frame_count:
                raise read_error
            summary = tables.close(
                source.finish_tracks(),
                recording.missing_count if recording and is_complete else 0,
                complete=is_complete,
                trailing_repeat_count=recording.trailing_repeat_count if recording else 0,
            )
            if rules is not None:
                dry_run.write_decisions(output_directory)
            write_report(output_directory)
    finally:
        tables.discard_results()
    if read_error:
        # Extending the message in place preserves the type of the error.
        read_error.args = (
            f"{read_error} The first {tables.frame_count:,} frames are in the results, marked "
            "incomplete.",
        )
        raise read_error
    return summary
