"""Result tables of a stored run.

Motility is recomputed from the stored tracks by the code that runs live. Tracks that are cut off
by a crash or by the end of a frame range therefore end as they would at the end of a recording.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from livetrack.core.flags import QualityFlag
from livetrack.core.settings import apply_overrides
from livetrack.core.summary import Summary
from livetrack.core.tracks import MAX_TRACKS
from livetrack.errors import ConfigurationError, FileFormatError, StorageError
from livetrack.measure.thumbnail import ThumbnailSampler
from livetrack.motility.records import MotilityUpdate
from livetrack.pipeline.motility_stage import MotilityStage
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.pipeline.result_source import ResultSource, consume_results
from livetrack.store.corrections import Corrections
from livetrack.store.files import check_outputs_absent
from livetrack.store.result_files import (
    DECISIONS_FILE_NAME,
    list_result_file_names,
    list_table_file_names,
)
from livetrack.store.result_update import recover_results, update_results
from livetrack.store.run.format_1 import is_run_directory
from livetrack.store.run.reader import Run
from livetrack.store.tables.marks import select_marks
from livetrack.store.tables.tables import SUMMARY_FILE_NAME, Tables

_UNFINISHED_RUN_FLAG = QualityFlag(
    "unfinished_run",
    "The run was still in progress or was interrupted. The results cover the frames up to then.",
)
_LOCK_TIMEOUT_S = 600.0
"""Time to wait for another export, as when a run ends while a user exports it."""


@dataclass(slots=True)
class _Damage:
    """The damage that an export has encountered."""

    block_count: int = 0


def export_run(
    folder: Path | str,
    out: Path | str | None = None,
    *,
    frames: Sequence[range] = (),
    assignments: Iterable[str] = (),
    corrections: Corrections | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], object] | None = None,
    write_derived_files: Callable[[Path], object] | None = None,
) -> Summary:
    """Write the tables of a run and return its summary.

    Existing results are replaced as one set, including the report and exports that the new tables
    make stale. The frames of a damaged block count as lost, with the flag `damaged_run`.

    Args:
        folder: The run directory.
        out: The output directory, by default the run directory. The tables there always describe
            the whole run as it was measured, so `frames` and `assignments` require another.
        frames: Ranges of frames to include, by default all. Each range starts a new field.
        assignments: Overrides of the run's preset, as `section.key=value`.
        corrections: A reviewer's corrections to apply.
        overwrite: Replace existing results in `out`, or corrected tables in the run directory.
        progress: Called after each frame with the number of frames exported and the total.
        write_derived_files: Called with a directory that holds the new tables, to add files to the
            set, as `write_report` does.

    Raises:
        ConfigurationError: `frames` or `assignments` are invalid, or require `out`.
        FileFormatError: `folder` is not a run, or has no frames.
        StorageError: Existing results would be overwritten, or the tables cannot be written.
    """
    with Run(folder) as run:
        preset = _apply_assignments(run.preset, assignments)
        frame_ranges = _resolve_frame_ranges(run, frames)
        output_directory = run.directory if out is None else Path(out)
        is_in_place = output_directory.resolve() == run.directory.resolve()
        if is_in_place and (frames or preset != run.preset):
            raise ConfigurationError(
                f"The tables in {run.directory} describe the whole run as it was measured. "
                "Specify `out` to export selected frames or other settings."
            )
        with update_results(output_directory, timeout_s=_LOCK_TIMEOUT_S) as update:
            if not (is_in_place or overwrite):
                check_outputs_absent(output_directory, list_table_file_names(output_directory))
            previous_summary = _read_summary(output_directory)
            if previous_summary.get("corrections") and not (overwrite or corrections):
                raise StorageError(
                    f"The tables in {run.directory} contain a reviewer's corrections. Specify "
                    "`out`, or use `overwrite` to discard them."
                )
            tables = Tables(
                update.staging_directory,
                preset,
                recording=run.header.recording,
                corrections=corrections,
                marks=select_marks(run.events(), frame_ranges),
            )
            try:
                summary = _write_tables(
                    tables, run, preset, frame_ranges, is_selection=bool(frames), progress=progress
                )
            finally:
                tables.discard_results()
            if write_derived_files is not None:
                write_derived_files(update.staging_directory)
            has_changed = previous_summary not in ({}, _read_summary(update.staging_directory))
            update.commit_files(_list_obsolete_names(output_directory, has_changed=has_changed))
        return summary


def is_exported(run_directory: Path) -> bool:
    """Return True if a run has finished and its directory has tables written since then."""
    recover_results(run_directory)
    with Run(run_directory) as run, suppress(LookupError, TypeError):
        codes = [flag["code"] for flag in _read_summary(run_directory)["flags"]]
        return run.finished and _UNFINISHED_RUN_FLAG.code not in codes
    return False


def _read_summary(directory: Path) -> dict[str, Any]:
    """Return the contents of summary.json, or an empty mapping if it is missing or damaged."""
    try:
        summary = json.loads((directory / SUMMARY_FILE_NAME).read_bytes())
    except OSError, ValueError:
        return {}
    return summary if isinstance(summary, dict) else {}


def _list_obsolete_names(directory: Path, *, has_changed: bool) -> set[str]:
    """Return the files that new tables replace. A run's decision log is not derived from them."""
    names = {*(list_result_file_names if has_changed else list_table_file_names)(directory)}
    return names - {DECISIONS_FILE_NAME} if is_run_directory(directory) else names


def _write_tables(
    tables: Tables,
    run: Run,
    preset: Preset,
    frame_ranges: Sequence[range],
    *,
    is_selection: bool,
    progress: Callable[[int, int], object] | None,
) -> Summary:
    expected_count = sum(map(len, frame_ranges))
    stage = MotilityStage(preset.motility)
    damage = _Damage()
    results = _recompute_results(run, frame_ranges, stage, damage)
    source = ResultSource(
        results=_attach_thumbnails(run, results) if is_selection else results,
        finish_tracks=stage.finish_tracks,
        get_statistics=stage.get_field_statistics,
        frame_count=expected_count,
    )
    outcome = consume_results(
        source,
        [tables.add],
        progress=(lambda count, _: progress(count, expected_count)) if progress else None,
    )
    if outcome.read_error:
        raise outcome.read_error
    if not tables.frame_count:
        raise ConfigurationError(
            f"All selected frames of {run.directory} were lost. Select other frames."
        )
    missing_count = expected_count - tables.frame_count
    if not is_selection:
        is_damaged = damage.block_count > 0 or run.has_damaged_end
        return _close_whole_run_tables(
            tables, run, source.finish_tracks(), missing_count, is_damaged=is_damaged
        )
    if damage.block_count:
        tables.add_flag(_create_damage_flag(f"Up to {missing_count:,} frames"))
    return tables.close(source.finish_tracks(), missing_count, complete=not damage.block_count)


def _apply_assignments(preset: Preset, assignments: Iterable[str]) -> Preset:
    modified = apply_overrides(preset, assignments)
    if (modified.detect, modified.track) != (preset.detect, preset.track):
        raise ConfigurationError(
            "An export cannot change the detect or track settings, because it uses the stored "
            "tracks. Use livetrack analyze on a run whose frames were recorded."
        )
    return modified


def _resolve_frame_ranges(run: Run, frames: Sequence[range]) -> list[range]:
    """Return the validated ranges in order, or the range of the whole run if there are none."""
    if not run.frames:
        raise FileFormatError(
            f"{run.directory} contains no intact frames, so there is nothing to export."
        )
    run_range = range(run.header.first_frame, run.frames.stop)
    for selected in frames:
        is_in_run = run_range.start <= selected.start < selected.stop <= run_range.stop
        if selected.step != 1 or not is_in_run:
            raise ConfigurationError(
                f"Frames {selected.start}-{selected.stop - 1} are not in {run.directory}; "
                f"choose from {run_range[0]}-{run_range[-1]}."
            )
    frame_ranges = sorted(frames, key=lambda selected: selected.start)
    if any(later.start < earlier.stop for earlier, later in pairwise(frame_ranges)):
        raise ConfigurationError(
            "Two frame ranges overlap, so their cells would count twice. Select disjoint ranges."
        )
    return frame_ranges or [run_range]


def _recompute_results(
    run: Run, frame_ranges: Sequence[range], stage: MotilityStage, damage: _Damage
) -> Iterator[Result]:
    """Yield the results, with all tracks split between ranges and at each gap in the storage."""
    next_field = 0
    split_count = -1
    for frame_range in frame_ranges:
        for index, (result, follows_gap) in enumerate(_read_results(run, frame_range, damage)):
            if index == 0:
                field_offset = next_field - result.view.field
            if index == 0 or follows_gap:
                stage.split_tracks()
                split_count += 1
            if field_offset:
                view = replace(result.view, field=result.view.field + field_offset)
                result = replace(result, view=view)
            next_field = result.view.field + 1
            result = stage.recompute_result(result)
            if split_count:
                # points.csv would otherwise join rows of the same id and slot across a split.
                slots = (result.tracks.slot + split_count) % MAX_TRACKS
                result = replace(result, tracks=replace(result.tracks, slot=slots))
            yield result


def _read_results(run: Run, frame_range: range, damage: _Damage) -> Iterator[tuple[Result, bool]]:
    """Yield each result, and whether unsaved or damaged results directly precede it."""
    resumed_frames = set(run.header.resumed)
    follows_damage = False
    for block in run.read_result_blocks(frame_range.start, frame_range.stop):
        if block is None:
            damage.block_count += 1
            follows_damage = True
        for result in block or ():
            yield result, follows_damage or result.frame in resumed_frames
            follows_damage = False


def _attach_thumbnails(run: Run, results: Iterable[Result]) -> Iterator[Result]:
    """Give each field one thumbnail, from a recorded frame if its range lacks the stored one."""
    sampler = ThumbnailSampler(delay_s=0)
    last_sampled_field = -1
    for result in results:
        if result.view.field == last_sampled_field:
            thumbnail = None
        elif (thumbnail := result.thumbnail) is None and (frame := run.frame(result.frame)):
            thumbnail = sampler.sample_thumbnail(frame, result.view)
        if thumbnail is not None:
            last_sampled_field = result.view.field
        yield replace(result, thumbnail=thumbnail)


def _close_whole_run_tables(
    tables: Tables, run: Run, final_update: MotilityUpdate, missing_count: int, *, is_damaged: bool
) -> Summary:
    """Close the tables with the run's loss counts, or with `missing_count` if it has no footer."""
    if (footer := run.footer) is None:
        if not run.finished:
            tables.add_flag(_UNFINISHED_RUN_FLAG)
        if is_damaged:
            tables.add_flag(_create_damage_flag("An unknown number of frames"))
        return tables.close(final_update, missing_count, complete=False)
    if footer.unsaved:
        tables.add_flag(
            QualityFlag("slow_disk", f"The results of {footer.unsaved:,} frames were not saved.")
        )
    if damaged_count := max(footer.frames - footer.unsaved - tables.frame_count, 0):
        tables.add_flag(_create_damage_flag(f"{damaged_count:,} of {footer.frames:,} frames"))
    return tables.close(
        final_update,
        footer.lost + footer.unsaved + damaged_count,
        complete=footer.complete and not (footer.unsaved or damaged_count),
    )


def _create_damage_flag(lost_frames_text: str) -> QualityFlag:
    return QualityFlag(
        "damaged_run",
        f"The run's files are damaged. {lost_frames_text} could not be read, and the results cover "
        "the intact ones. Restore the run from a copy if there is one.",
    )
