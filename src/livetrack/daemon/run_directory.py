"""Creation of a run directory, and the tables and report that complete it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from livetrack.core.events import EventQueue
from livetrack.errors import StorageError
from livetrack.pipeline.preset import Preset
from livetrack.profile import Profile
from livetrack.report import write_report
from livetrack.store.files import (
    check_outputs_absent,
    create_dated_directory,
    find_unused_path,
    wrap_write_errors,
)
from livetrack.store.locks import lock_run_directory
from livetrack.store.permissions import create_private_directory
from livetrack.store.result_files import (
    SAMPLE_RUN_MARKER_NAME,
    delete_results,
    list_result_file_names,
)
from livetrack.store.result_update import update_results
from livetrack.store.run import format_1
from livetrack.store.run.export import export_run
from livetrack.store.run.images import IMAGE_FILE_NAMES, export_images
from livetrack.store.run.reader import Run
from livetrack.store.run.settings import StoreSettings
from livetrack.store.run.writer import RunWriter

LONG_RUN_FRAME_COUNT = 200_000
"""After a requested stop or a failure, a longer run is not exported, so that it ends promptly."""

type OutputDirectory = Path | str | Literal[True]
"""A path, or True for a new dated directory."""


class RunOrigin(NamedTuple):
    """The profile of a run and the recording that it replays, if it has them."""

    profile: Profile | None = None
    replay_path: Path | None = None


@contextmanager
def open_run_writer(
    output_directory: OutputDirectory,
    origin: RunOrigin,
    preset: Preset,
    events: EventQueue,
    *,
    overwrite: bool,
    rules: object,
    first_frame_index: int,
    on_directory_lost: Callable[[], object],
) -> Iterator[RunWriter]:
    """Create a run, and be its only writer. On exit, close it, and delete it if it has no frame.

    Args:
        output_directory: Where to create it.
        origin: For the header, and the settings of storage.
        preset: For the header.
        events: Receives the events of the writer and its recorder.
        overwrite: Replace a run or results that are already in the directory.
        rules: The rules as plain values, for the header.
        first_frame_index: Index of the first frame that belongs to this run.
        on_directory_lost: As for `RunWriter`.
    """
    profile, replay_path = origin
    settings = profile.store if profile else StoreSettings()
    with ExitStack() as stack:
        if output_directory is True:
            directory = create_dated_directory(settings.folder)
            stack.callback(_remove_if_empty, directory)
        else:
            directory = Path(output_directory)
            with wrap_write_errors(directory):
                create_private_directory(directory)
        stack.enter_context(lock_run_directory(directory))
        _clear_directory(directory, replay_path, overwrite=overwrite)
        writer = RunWriter(
            directory,
            preset,
            events.emit_event,
            settings,
            profile=profile.model_dump(mode="json") if profile else None,
            rules=rules,
            first_frame=first_frame_index,
            recording=replay_path.name if replay_path else None,
            on_directory_lost=on_directory_lost,
        )
        try:
            yield writer
        finally:
            writer.close(complete=False)
            if writer.is_empty and not writer.is_directory_lost:
                delete_results(directory, _list_output_names(directory))


def find_next_run_directory(run_directory: Path) -> Path:
    """Return the first unused path of the form RUN-2, RUN-3 and so on."""
    base_path = run_directory.resolve()
    return find_unused_path(lambda suffix: Path(f"{base_path}-{suffix}"), first_number=2)


def write_results(
    run_directory: Path, frame_count: int, events: EventQueue, *, is_stop_requested: bool
) -> None:
    """Write the tables and the report of a closed run, subject to `LONG_RUN_FRAME_COUNT`.

    Args:
        run_directory: The run.
        frame_count: Number of frames in it. With none, nothing is written.
        events: Receives a notice if the export is skipped.
        is_stop_requested: Whether a user or a rule ended the run.
    """
    is_long = frame_count > LONG_RUN_FRAME_COUNT
    if is_long and (is_stop_requested or not _is_run_complete(run_directory)):
        events.emit_event(
            "notice", f"The run is saved. For its tables, run: livetrack export {run_directory}"
        )
    elif frame_count:
        has_sample = (run_directory / SAMPLE_RUN_MARKER_NAME).exists()
        export_run(run_directory, write_derived_files=None if has_sample else write_report)
        _write_requested_images(run_directory)


def _write_requested_images(run_directory: Path) -> None:
    with Run(run_directory) as run:
        settings = StoreSettings.model_validate((run.header.profile or {}).get("store", {}))
    if settings.images is not None:
        export_images(run_directory, settings.images, keep_free_bytes=settings.keep_free_mb * 1e6)


def _clear_directory(directory: Path, replay_path: Path | None, *, overwrite: bool) -> None:
    """Delete an earlier run and its results, or without `overwrite` refuse if there are any."""
    with update_results(directory):  # This excludes an export, and recovers a killed one.
        existing = [name for name in _list_output_names(directory) if (directory / name).exists()]
        if not overwrite:
            check_outputs_absent(directory, existing[:3])
        _check_not_replayed(directory, replay_path)
        delete_results(directory, existing)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _check_not_replayed(directory: Path, replay_path: Path | None) -> None:
    is_inside = replay_path and replay_path.resolve().is_relative_to(directory.resolve())
    if is_inside and format_1.is_run_directory(directory):
        raise StorageError(f"{directory} is the run that is being replayed; change `out`.")
    if is_inside and replay_path and replay_path.name in IMAGE_FILE_NAMES.values():
        raise StorageError(f"The run would replace {replay_path}; change `out`.")


def _is_run_complete(directory: Path) -> bool:
    with Run(directory) as run:
        return run.footer is not None and run.footer.complete


def _list_output_names(directory: Path) -> list[str]:
    """Return the names of the files that a run or an analysis may have written in a directory."""
    with wrap_write_errors(directory):
        result_names = [*list_result_file_names(directory), *IMAGE_FILE_NAMES.values()]
        tiff_names = format_1.list_tiff_files(directory)
        return [*format_1.RUN_FILE_NAMES, *result_names, *tiff_names, SAMPLE_RUN_MARKER_NAME]
