"""Review of a dataset: manual corrections, their audit log, and copies of the results."""

import shutil
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from livetrack.analysis.datasets import (
    ReviewDataset,
    compute_results,
    create_named_directory,
    extract_corrections,
    report_cancellable_progress,
)
from livetrack.core.frame import Frame
from livetrack.core.summary import CorrectionEntry, Summary
from livetrack.errors import ConfigurationError, StateError
from livetrack.exports.overlay import write_overlay
from livetrack.palette import GRADE_LABELS
from livetrack.store.corrections import AddedCell, Corrections
from livetrack.store.csv_io import escape_formula, format_csv_header, format_csv_row
from livetrack.store.files import wrap_write_errors
from livetrack.store.result_files import REPORT_FILE_NAME
from livetrack.store.results import ResultsReader
from livetrack.store.run.reader import Run
from livetrack.store.tables.tables import SUMMARY_FILE_NAME

REVIEW_LOG_FILE_NAME = "review_log.csv"


class CorrectionEdit(NamedTuple):
    """One change by a reviewer."""

    corrections: Corrections
    """All corrections that apply after the change."""
    description: str
    """Text for the audit log."""


def toggle_track_correction(summary: Summary, track_id: int, *, is_cell: bool) -> CorrectionEdit:
    """Build the edit that excludes a cell, restores debris, or undoes the track's correction.

    Args:
        summary: Current summary of the dataset.
        track_id: Track to reclassify.
        is_cell: True if the track currently counts as a cell.
    """
    for index, entry in enumerate(summary["corrections"]):
        if entry["track_id"] == track_id and entry["action"] != "regraded":
            return undo_correction(summary, index)
    corrections = extract_corrections(summary)
    if is_cell:
        corrections = replace(corrections, excluded={*corrections.excluded, track_id})
        return CorrectionEdit(corrections, f"Excluded cell {track_id}")
    corrections = replace(corrections, restored={*corrections.restored, track_id})
    return CorrectionEdit(corrections, f"Restored cell {track_id}")


def decide_candidate(summary: Summary, track_id: int, *, is_cell: bool) -> CorrectionEdit:
    """Build the edit that confirms a candidate as a cell if `is_cell`, or else rejects it."""
    corrections = toggle_track_correction(summary, track_id, is_cell=not is_cell).corrections
    verb = "Confirmed" if is_cell else "Rejected"
    return CorrectionEdit(corrections, f"{verb} candidate {track_id}")


def add_missed_cell(summary: Summary, cell: AddedCell) -> CorrectionEdit:
    """Build the edit that adds an undetected immotile cell."""
    corrections = extract_corrections(summary)
    text = _format_added_cell(cell.x_px, cell.y_px)
    if len(summary["fields"]) > 1:
        text += f" in field {cell.field + 1}"
    return CorrectionEdit(replace(corrections, added=[*corrections.added, cell]), text)


def regrade_cell(summary: Summary, track_id: int, grade: str) -> CorrectionEdit:
    """Build the edit that gives a measured or added cell another grade of the summary's scheme."""
    if grade not in summary["grade_pct"]:
        raise ConfigurationError(
            f"{grade!r} is not a grade of this analysis. Use one of: "
            f"{', '.join(summary['grade_pct'])}."
        )
    corrections = extract_corrections(summary)
    added_ids = [
        entry["track_id"] for entry in summary["corrections"] if entry["action"] == "added"
    ]
    if track_id in added_ids:
        added_cells = [
            replace(cell, grade=grade) if added_id == track_id else cell
            for cell, added_id in zip(corrections.added, added_ids, strict=True)
        ]
        corrections = replace(corrections, added=added_cells)
    else:
        corrections = replace(corrections, regraded={**corrections.regraded, track_id: grade})
    return CorrectionEdit(corrections, _format_regraded_cell(track_id, grade))


def undo_correction(summary: Summary, index: int) -> CorrectionEdit:
    """Build the edit that removes the summary's correction at `index`."""
    return CorrectionEdit(
        extract_corrections(summary, omitted_index=index),
        f"Undid: {format_correction(summary['corrections'][index])}",
    )


def format_correction(entry: CorrectionEntry) -> str:
    """Format one entry of a summary's `corrections`."""
    if entry["action"] == "added":
        return _format_added_cell(entry["x_px"], entry["y_px"])
    if entry["action"] == "regraded":
        return _format_regraded_cell(entry["track_id"], entry["grade"])
    return f"{entry['action'].capitalize()} cell {entry['track_id']}"


def _format_regraded_cell(track_id: int, grade: str) -> str:
    return f"Regraded cell {track_id} as {GRADE_LABELS[grade]}"


def _format_added_cell(x_px: float, y_px: float) -> str:
    return f"Added a still cell at ({x_px:.0f}, {y_px:.0f})"


def apply_correction_edit(
    dataset: ReviewDataset, edit: CorrectionEdit, operator: str | None = None
) -> Summary:
    """Recompute the results, log the edit, and return the new summary.

    Args:
        dataset: A run or a video. The fields of a sample are corrected by `lab.correct_field`.
        edit: The change.
        operator: Name for the log. The default is the operator in the dataset's preset.
    """
    if dataset.is_part_of_sample or dataset.frame_ranges:
        directory = dataset.directory.parent if dataset.is_part_of_sample else dataset.directory
        raise StateError(
            f"This field belongs to the sample in {directory}. Open that sample to correct it."
        )
    timestamp = datetime.now().astimezone().isoformat(timespec="seconds")
    log_path = dataset.directory / REVIEW_LOG_FILE_NAME
    # Open the log first, so that the results do not change unless the edit can be logged.
    with wrap_write_errors(dataset.directory), log_path.open("ab") as log:
        summary = compute_results(dataset, edit.corrections)
        if not log.tell():
            log.write(format_csv_header(["time", "user", "change"]))
        operator = operator or summary["preset"]["sample"]["operator"] or ""
        log.write(format_csv_row([timestamp, escape_formula(operator), edit.description]))
    return summary


def save_report(dataset: ReviewDataset, path: Path) -> Path:
    """Copy the report, which embeds its images, to `path` and return `path`."""
    _copy_file(dataset.directory / REPORT_FILE_NAME, path)
    return path


def save_tables(dataset: ReviewDataset, parent_directory: Path) -> Path:
    """Copy the tables and the summary into a new subdirectory, and return it."""
    directory = create_named_directory(parent_directory, f"{dataset.directory.name} tables")
    tables = *dataset.directory.glob("*.csv"), *dataset.directory.glob("*.npy")
    for path in (*tables, dataset.directory / SUMMARY_FILE_NAME):
        _copy_file(path, directory / path.name)
    return directory


def save_video(dataset: ReviewDataset, path: Path) -> Path:
    """Write a video of the frames with their tracks to `path`, and return `path`."""
    results = ResultsReader(dataset.directory)
    with ExitStack() as stack:
        if dataset.manifest.video is None:
            frames: Iterator[Frame] = stack.enter_context(closing(iter_dataset_frames(dataset)))
            fps = results.summary["fps"] or 1
        else:
            # The summary's rate excludes repeated images, which the video retains.
            recording = stack.enter_context(dataset.open_video())
            frames, fps = recording.iter_new_frames(), recording.fps
        stack.enter_context(wrap_write_errors(path.parent))
        write_overlay(results, _ProgressFrameSequence(frames, fps, results.summary["frames"]), path)
    return path


@dataclass(frozen=True, slots=True)
class _ProgressFrameSequence:
    """A `FrameSequence` that reports its progress."""

    source: Iterator[Frame]
    fps: float
    frame_count: int
    trailing_repeat_count: int = 0

    def iter_new_frames(self) -> Iterator[Frame]:
        for completed_count, frame in enumerate(self.source):
            report_cancellable_progress(completed_count, self.frame_count)
            yield frame


def iter_dataset_frames(dataset: ReviewDataset) -> Generator[Frame]:
    """Yield the frames of a dataset whose pixels exist, from its video or its run."""
    if dataset.manifest.video is not None:
        with dataset.open_video() as recording:
            yield from recording.frames()
        return
    with Run(dataset.run_directory) as run:
        if not dataset.frame_ranges:
            yield from run.recorded_frames()
        for frame_range in dataset.frame_ranges:
            yield from filter(None, map(run.frame, frame_range))


def _copy_file(source: Path, target: Path) -> None:
    with wrap_write_errors(target.parent):
        if source.resolve() != target.resolve():
            shutil.copyfile(source, target)
