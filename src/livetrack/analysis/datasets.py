"""Result directories that can be recomputed from stored tracks.

A dataset is a whole run, a sample made of frame ranges of a run, or an analysed video. The slow
functions report their progress, and can be cancelled, when they run in a `WorkerProcess`.
"""

import re
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import msgspec

from livetrack.acquire.files import Recording, open_recording
from livetrack.analysis.jobs import ReadOptions
from livetrack.analysis.sources import open_recording_source
from livetrack.core.processes import get_stop_event, report_progress
from livetrack.core.summary import Summary
from livetrack.errors import FileFormatError, StateError
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result_source import consume_results
from livetrack.report import write_report
from livetrack.store.corrections import AddedCell, Corrections
from livetrack.store.files import find_unused_path, open_atomic, wrap_write_errors
from livetrack.store.locks import lock_run_directory
from livetrack.store.result_files import REPORT_FILE_NAME, SAMPLE_FILE_NAME
from livetrack.store.result_update import recover_results
from livetrack.store.results import ResultsReader
from livetrack.store.run.export import export_run, is_exported
from livetrack.store.run.format_1 import is_run_directory
from livetrack.store.run.reader import Run
from livetrack.store.run.writer import RunWriter
from livetrack.store.tables.tables import SUMMARY_FILE_NAME

MANIFEST_FILE_NAME = "source.json"

_DISK_WRITE_TIMEOUT_S = 15.0
_DISK_POLL_INTERVAL_S = 0.05
_MAX_DIRECTORY_NAME_LENGTH = 80


@dataclass(frozen=True, slots=True)
class DatasetManifest:
    """The inputs of a dataset, as stored in source.json. The defaults describe a whole run."""

    run: str = "."
    """Path of the run directory, absolute or relative to the dataset's directory."""
    frames: tuple[tuple[int, int], ...] = ()
    """Start index and exclusive stop index of each captured field of a sample."""
    assignments: tuple[str, ...] = ()
    """`section.key=value` overrides of the run's preset."""
    video: str | None = None
    """Path of the recording that holds the pixels, if the run does not."""
    reading: ReadOptions = ReadOptions()  # noqa: RUF009
    """Options with which `video` is opened."""


class StoredReadOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The `reading` object of source.json. The field names are the file's keys."""

    fps: float | None = None
    um_per_px: float | None = None
    position: int | str | None = None
    channel: int | str | None = None


class StoredManifest(msgspec.Struct, frozen=True, kw_only=True):
    """The schema of source.json. The field names are the file's keys."""

    run: str = "."
    frames: tuple[tuple[int, int], ...] = ()
    assignments: tuple[str, ...] = ()
    video: str | None = None
    reading: StoredReadOptions = StoredReadOptions()


def encode_manifest(manifest: DatasetManifest) -> StoredManifest:
    """Convert a manifest to the schema of source.json."""
    options = manifest.reading
    return StoredManifest(
        run=manifest.run,
        frames=manifest.frames,
        assignments=manifest.assignments,
        video=manifest.video,
        reading=StoredReadOptions(
            fps=options.fps,
            um_per_px=options.um_per_px,
            position=options.position,
            channel=options.channel,
        ),
    )


def decode_manifest(stored: StoredManifest) -> DatasetManifest:
    """Convert the schema of source.json to a manifest."""
    options = stored.reading
    return DatasetManifest(
        run=stored.run,
        frames=stored.frames,
        assignments=stored.assignments,
        video=stored.video,
        reading=ReadOptions(
            fps=options.fps,
            um_per_px=options.um_per_px,
            position=options.position,
            channel=options.channel,
        ),
    )


@dataclass(frozen=True, slots=True)
class ReviewDataset:
    """A result directory, and the inputs from which its results are computed."""

    directory: Path
    manifest: DatasetManifest = DatasetManifest()

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read a directory's source.json. A directory without one is a whole run."""
        path = directory / MANIFEST_FILE_NAME
        if not path.exists():
            return cls(directory)
        try:
            stored = msgspec.json.decode(path.read_bytes(), type=StoredManifest)
        except (OSError, msgspec.DecodeError) as error:
            message = f"Cannot read {path} ({error}). Copy its directory again."
            raise FileFormatError(message) from error
        return cls(directory, decode_manifest(stored))

    @property
    def run_directory(self) -> Path:
        """Absolute path of the run that holds the tracks."""
        return (self.directory / self.manifest.run).resolve()

    @property
    def frame_ranges(self) -> list[range]:
        """Frame indices of each captured field; empty if the dataset is a whole run."""
        return [range(start, stop) for start, stop in self.manifest.frames]

    @property
    def is_part_of_sample(self) -> bool:
        """Whether this is a subdirectory of a laboratory's sample, which has the only report."""
        return (self.directory.parent / SAMPLE_FILE_NAME).exists()

    def save_manifest(self) -> None:
        """Write source.json."""
        content = msgspec.json.format(msgspec.json.encode(encode_manifest(self.manifest)))
        with (
            wrap_write_errors(self.directory),
            open_atomic(self.directory / MANIFEST_FILE_NAME) as file,
        ):
            file.write(content)

    def open_video(self) -> Recording:
        """Open the recording of an analysed video, with the options of its analysis."""
        assert self.manifest.video is not None
        return open_recording(self.manifest.video, **asdict(self.manifest.reading))


def is_dataset_directory(path: Path) -> bool:
    """Return True if `path` is a run, a captured sample or an analysed video."""
    return is_run_directory(path) or (path / MANIFEST_FILE_NAME).exists()


def report_cancellable_progress(completed_count: int, total_count: int | None) -> None:
    """Call `report_progress`, and raise `StateError` if the parent process requested a stop."""
    report_progress(completed_count, total_count)
    if get_stop_event().is_set():
        raise StateError("Cancelled.")


def sanitize_file_name(name: str) -> str:
    """Return `name` with only the characters that every file system accepts."""
    return re.sub(r"[^\w .()-]+", "_", name)[:_MAX_DIRECTORY_NAME_LENGTH].strip(". ") or "unnamed"


def create_named_directory(parent_directory: Path, name: str) -> Path:
    """Create a new directory from `name`, with portable characters and a suffix if it exists."""
    stem = sanitize_file_name(name)
    return find_unused_path(
        lambda ordinal: parent_directory / (stem if ordinal == 1 else f"{stem} ({ordinal})"),
        create_directory=True,
    )


def resolve_recording_path(path: Path) -> Path:
    """Return the analysed recording if `path` is an output directory of `analyze`, else `path`."""
    if not (path / SUMMARY_FILE_NAME).exists():
        return path
    recording_name = ResultsReader(path).summary.get("recording")
    if not recording_name or not Path(recording_name).exists():
        raise FileFormatError(
            f"The results in {path} can be corrected only with their video, which is not at "
            f"{recording_name or 'a single path'}. Open the video, or read "
            f"{path / REPORT_FILE_NAME}."
        )
    return Path(recording_name).absolute()


def analyse_video(
    path: Path, read_options: ReadOptions, preset: Preset, parent_directory: Path
) -> ReviewDataset:
    """Store a video's tracks as a run, so that a correction does not decode the video again.

    Args:
        path: Recording to analyse.
        read_options: Options for `open_recording`.
        preset: Analysis settings.
        parent_directory: Directory in which the dataset's directory is created.

    Returns:
        The new dataset. `refresh_results` writes its tables.
    """
    with open_recording(path, **asdict(read_options)) as recording, ExitStack() as stack:
        dataset = ReviewDataset(
            create_named_directory(parent_directory, path.stem),
            DatasetManifest(video=str(path), reading=read_options),
        )
        stack.enter_context(lock_run_directory(dataset.directory))
        dataset.save_manifest()
        writer = RunWriter(dataset.directory, preset, lambda *_: None, recording=path.name)
        is_complete = False
        try:
            with open_recording_source(recording, preset) as source:
                outcome = consume_results(
                    source, [writer.add_result], progress=report_cancellable_progress
                )
                if outcome.read_error is not None:
                    raise outcome.read_error
                source.finish_tracks()
            is_complete = True
        finally:
            writer.close(recording.missing_count if is_complete else 0, complete=is_complete)
    return dataset


def refresh_results(dataset: ReviewDataset) -> Summary:
    """Return a dataset's summary, after recomputing it if it is missing or older than the run."""
    recover_results(dataset.directory)
    if not (dataset.directory / SUMMARY_FILE_NAME).exists():
        return compute_results(dataset, Corrections())
    summary = ResultsReader(dataset.directory).summary
    if dataset.frame_ranges or is_exported(dataset.run_directory):
        return summary
    return compute_results(dataset, extract_corrections(summary))


def compute_results(dataset: ReviewDataset, corrections: Corrections | None = None) -> Summary:
    """Write a dataset's tables and report, and return its summary."""
    if dataset.frame_ranges:
        _wait_for_frames(dataset.run_directory, dataset.frame_ranges[-1].stop)
    summary = export_run(
        dataset.run_directory,
        dataset.directory,
        frames=dataset.frame_ranges,
        assignments=dataset.manifest.assignments,
        corrections=corrections,
        overwrite=True,
        progress=report_cancellable_progress,
        write_derived_files=None if dataset.is_part_of_sample else write_report,
    )
    if dataset.frame_ranges:
        dataset.save_manifest()
    return summary


def extract_corrections(summary: Summary, *, omitted_index: int | None = None) -> Corrections:
    """Return the corrections that a summary lists, without the entry at `omitted_index`."""
    entries = [
        entry for index, entry in enumerate(summary["corrections"]) if index != omitted_index
    ]
    return Corrections(
        excluded={entry["track_id"] for entry in entries if entry["action"] == "excluded"},
        restored={entry["track_id"] for entry in entries if entry["action"] == "restored"},
        added=[
            AddedCell(entry["field"], entry["x_px"], entry["y_px"], entry.get("grade"))
            for entry in entries
            if entry["action"] == "added"
        ],
        regraded={
            entry["track_id"]: entry["grade"] for entry in entries if entry["action"] == "regraded"
        },
    )


def _wait_for_frames(run_directory: Path, stop_index: int) -> None:
    """Wait for the frames before `stop_index`, which a live run publishes before it stores them."""
    deadline_s = time.monotonic() + _DISK_WRITE_TIMEOUT_S
    with Run(run_directory) as run:
        while run.frames.stop < stop_index and not run.finished and time.monotonic() < deadline_s:
            time.sleep(_DISK_POLL_INTERVAL_S)
            run.refresh()
