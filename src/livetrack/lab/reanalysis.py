"""Analysis of a sample's fields with other settings."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from livetrack.analysis.datasets import (
    DatasetManifest,
    ReviewDataset,
    decode_manifest,
    encode_manifest,
    extract_corrections,
    report_cancellable_progress,
)
from livetrack.analysis.sources import open_result_source
from livetrack.core.settings import apply_overrides
from livetrack.core.summary import Summary
from livetrack.errors import StateError, StorageError
from livetrack.lab.fields import create_video_source
from livetrack.lab.record import apply_record, build_record_from_preset, iter_record_changes
from livetrack.lab.sample import Sample, load_sample
from livetrack.lab.schema import StoredCorrections, StoredField, StoredSource
from livetrack.lab.transaction import SampleEdit, edit_sample, export_source
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result_source import consume_results
from livetrack.report.method import format_setting_change
from livetrack.store.corrections import Corrections
from livetrack.store.files import wrap_write_errors
from livetrack.store.permissions import create_private_directory
from livetrack.store.result_files import SAMPLE_FILE_NAME
from livetrack.store.results import ResultsReader
from livetrack.store.run.reader import Run
from livetrack.store.run.settings import StoreSettings
from livetrack.store.run.writer import RunWriter

_COPY_OPERATOR = "livetrack analyze"
_TABLE_SECTIONS = {"name", "motility", "sample", "chamber"}
"""The parts of a preset that can change without tracking the frames again."""


class GradePreview(NamedTuple):
    """The results of a dataset with trial thresholds."""

    grades: dict[int, str | None]
    """By track id."""
    summary: Summary


def preview_grades(dataset: ReviewDataset, assignments: Sequence[str]) -> GradePreview:
    """Grade a dataset's stored tracks with `motility` overrides, without changing its results."""
    corrections = extract_corrections(ResultsReader(dataset.directory).summary)
    manifest = replace(dataset.manifest, assignments=(*dataset.manifest.assignments, *assignments))
    with TemporaryDirectory() as directory:
        summary = export_source(replace(dataset, manifest=manifest), Path(directory), corrections)
        return GradePreview(ResultsReader(directory).read_grades(), summary)


def reanalyse_sample(
    directory: Path, assignments: Sequence[str], operator: str, preset: Preset | None = None
) -> Sample:
    """Recompute a sample with other settings.

    Motility thresholds apply to the stored tracks, and keep the corrections of cells. Other
    settings track the recorded frames or the videos again, which removes those corrections.

    Args:
        directory: The sample.
        assignments: Overrides of the form `section.key=value`. Those of the sample's details and
            chamber change its record.
        operator: Name for the log.
        preset: Replaces the sample's preset before the overrides apply.
    """
    with edit_sample(directory, operator) as edit:
        previous, record = edit.stored.parse_preset(), edit.stored.parse_record()
        initial = apply_record(preset or previous, record)
        preset = apply_overrides(initial, assignments)
        old_values = build_record_from_preset(initial, record.name).model_dump()
        new_values = build_record_from_preset(preset, record.name).model_dump()
        updates = {key: value for key, value in new_values.items() if value != old_values[key]}
        new_record = record.model_copy(update=updates)
        changes = _list_changed_settings(apply_record(previous, new_record), preset)
        edit.changes += iter_record_changes(record, new_record)
        edit.changes += (f"Re-analysed. {format_setting_change(*change)}" for change in changes)
        edit.stored.record = new_record.model_dump(mode="json")
        edit.stored.preset = preset.model_dump(mode="json")
        if any(key.partition(".")[0] not in _TABLE_SECTIONS for key, *_ in changes):
            _track_sources_again(edit, preset)
    return load_sample(directory)


def reanalyse_copy(
    directory: Path,
    output_directory: Path,
    assignments: Sequence[str],
    preset: Preset | None = None,
) -> Sample:
    """Copy a sample to a new or empty directory, and `reanalyse_sample` the copy."""
    operator = load_sample(directory).record.operator or _COPY_OPERATOR
    if output_directory.exists() and any(output_directory.iterdir()):
        raise StorageError("A sample is copied only to an empty directory. Change `out`.")
    if output_directory.resolve().is_relative_to(directory.resolve()):
        raise StorageError(f"The copy would be among the files of {directory}. Change `out`.")
    try:
        with wrap_write_errors(output_directory):
            create_private_directory(output_directory)
            shutil.copytree(directory, output_directory, dirs_exist_ok=True)
        if not (directory / SAMPLE_FILE_NAME).exists():
            dataset = ReviewDataset.from_directory(directory)
            manifest = replace(dataset.manifest, run=str(dataset.run_directory))
            ReviewDataset(output_directory, manifest).save_manifest()
        with edit_sample(output_directory, operator) as edit:
            edit.stored.runs = [str((directory / run).resolve()) for run in edit.stored.runs]
            for name, source in edit.stored.sources.items():
                if source.manifest.run != ".":
                    run = str((directory / name / source.manifest.run).resolve())
                    source.manifest = msgspec.structs.replace(source.manifest, run=run)
            edit.changes.append("Copied the sample for another analysis")
        return reanalyse_sample(output_directory, assignments, operator, preset)
    except BaseException:
        shutil.rmtree(output_directory, ignore_errors=True)
        raise


def _list_changed_settings(previous: Preset, preset: Preset) -> list[tuple[str, object, object]]:
    """Return the dotted key, the old value and the new value of each setting that differs."""
    changes: list[tuple[str, object, object]] = []
    previous_values = previous.model_dump(mode="json")
    for section, values in preset.model_dump(mode="json").items():
        old_values = previous_values[section]
        if isinstance(values, dict):
            changes += [
                (f"{section}.{key}", old_values.get(key), values.get(key))
                for key in old_values | values
            ]
        else:
            changes.append((section, old_values, values))
    return [(key, old, new) for key, old, new in changes if old != new]


def _track_sources_again(edit: SampleEdit, preset: Preset) -> None:
    """Replace each source with a new one. The old ones are deleted after the commit."""
    stored = edit.stored
    old_sources = dict(stored.sources)
    for old_name, source in old_sources.items():
        indices = [index for index, field in enumerate(stored.fields) if field.source == old_name]
        manifest = decode_manifest(source.manifest)
        dataset = ReviewDataset(edit.directory / old_name, manifest)
        if manifest.video is None:
            for index, frames in zip(indices, dataset.frame_ranges, strict=False):
                try:
                    name = _track_captured_frames(edit, dataset.run_directory, frames, preset)
                except StateError:
                    if stored.fields[index].discarded:  # It may have been discarded for this fault.
                        continue
                    raise
                stored.fields[index] = msgspec.structs.replace(
                    stored.fields[index], source=name, source_field=0
                )
            continue
        name, summary = create_video_source(edit, Path(manifest.video), manifest.reading)
        for index in indices:
            stored.fields[index] = msgspec.structs.replace(stored.fields[index], source=name)
        known_fields = {stored.fields[index].source_field for index in indices}
        last_field = stored.fields[indices[-1]] if indices else None
        stored.fields += [
            StoredField(
                source=name,
                source_field=entry["field"],
                replicate=last_field.replicate if last_field else stored.current_replicate,
                discarded=bool(last_field and last_field.discarded),
            )
            for entry in summary["fields"]
            if entry["field"] not in known_fields
        ]
    used_names = {field.source for field in stored.fields}
    stored.sources = {name: each for name, each in stored.sources.items() if name in used_names}
    stored.undo.clear()
    if any(source.corrections != StoredCorrections() for source in old_sources.values()):
        edit.changes.append("Removed the corrections of cells, because their tracks were replaced")


def _track_captured_frames(
    edit: SampleEdit, run_directory: Path, frame_range: range, preset: Preset
) -> str:
    """Copy a field's recorded frames into a new source, track them, and return its name."""
    directory = edit.find_source_path()
    with Run(run_directory) as run:
        frames = [frame for index in frame_range if (frame := run.frame(index))]
    if len(frames) < len(frame_range) / 2:
        raise StateError(
            f"{run_directory} has only {len(frames)} of a field's {len(frame_range)} images, so "
            "only the motility thresholds can be changed."
        )
    settings = StoreSettings(record=True)
    # The recorder drops frames that exceed its buffer, and these are in memory already.
    settings = settings.model_copy(update={"buffer_mb": math.inf})
    writer = RunWriter(directory, preset, lambda *_: None, settings, first_frame=frames[0].index)
    try:
        for frame in frames:
            writer.recorder.submit_frame(frame)
        with open_result_source(frames, preset) as source:
            consume_results(source, [writer.add_result], progress=report_cancellable_progress)
            source.finish_tracks()
    finally:
        writer.close()
    with Run(directory) as copy:
        if copy.recorded_count < len(frames):
            raise StorageError(f"Cannot copy a field's images to {directory}. Free disk space.")
    manifest = DatasetManifest(frames=((frames[0].index, frames[-1].index + 1),))
    summary = export_source(ReviewDataset(directory, manifest), directory, Corrections())
    if [entry["field"] for entry in summary["fields"]] != [0]:
        raise StateError("A field could not be counted with these settings. Nothing was changed.")
    edit.stored.sources[directory.name] = StoredSource(manifest=encode_manifest(manifest))
    return directory.name
