"""A sample's fields: adding them, their replicates, the correction of cells, and undo."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from livetrack.analysis.datasets import (
    DatasetManifest,
    ReviewDataset,
    StoredManifest,
    analyse_video,
    compute_results,
    encode_manifest,
)
from livetrack.analysis.jobs import ReadOptions
from livetrack.analysis.review import CorrectionEdit
from livetrack.core.summary import Summary
from livetrack.errors import ConfigurationError, StateError
from livetrack.lab.footprints import register_field
from livetrack.lab.sample import Sample, build_source_manifest, load_sample
from livetrack.lab.schema import (
    StoredField,
    StoredSource,
    UndoEntry,
    encode_corrections,
    get_current_time,
)
from livetrack.lab.transaction import SampleEdit, edit_sample, mark_sample_run
from livetrack.motility.parameters import AGGREGATION
from livetrack.store.files import wrap_write_errors
from livetrack.store.permissions import create_staging_directory
from livetrack.store.results import ResultsReader
from livetrack.store.run.reader import Run

MAX_REPLICATES = 100
_MAX_UNDO_ENTRIES = 100


def add_captured_field(
    directory: Path, run_directory: Path, frames: range, operator: str
) -> Sample:
    """Count some frames of a live or finished run as a field of the current replicate.

    Raises:
        InputError: The frames are in the sample already, are of another species, or cannot be
            counted. The sample is unchanged.
    """
    with edit_sample(directory, operator) as edit:
        stored = edit.stored
        with Run(run_directory) as run:
            stored.preset = stored.preset or run.preset.model_dump(mode="json")
            if run.preset.name != stored.preset["name"]:
                raise StateError(
                    f"The sample was analysed as {stored.preset['name']}, and this run as "
                    f"{run.preset.name}. Choose the sample's preset for the run."
                )
        _check_frames_unused(edit, run_directory, frames)
        source_directory = edit.find_source_path()
        manifest = DatasetManifest(
            run=_get_relative_path(run_directory, source_directory),
            frames=((frames.start, frames.stop),),
        )
        source = StoredSource(manifest=encode_manifest(manifest))
        summary = compute_results(
            ReviewDataset(source_directory, build_source_manifest(source, stored.parse_preset()))
        )
        if len(summary["fields"]) != 1 or _is_blank_among_populated(edit, summary):
            raise StateError("The field could not be counted. Check the light and the focus.")
        register_field(directory, len(stored.fields) + 1, run_directory, frames)
        mark_sample_run(run_directory)
        if (run_path := _get_relative_path(run_directory, directory)) not in stored.runs:
            stored.runs.append(run_path)
        stored.sources[source_directory.name] = source
        stored.fields.append(
            StoredField(
                source=source_directory.name,
                source_field=summary["fields"][0]["field"],
                replicate=stored.current_replicate,
                captured_at=get_current_time(),
            )
        )
        _log_added_fields(edit, 1, f"Captured field {len(stored.fields)}")
    return load_sample(directory)


def add_video(directory: Path, path: Path, read_options: ReadOptions, operator: str) -> Sample:
    """Analyse a recording, and add its fields to the current replicate. It is not copied."""
    path = path.resolve()
    with edit_sample(directory, operator) as edit:
        stored = edit.stored
        stored.preset = stored.preset or stored.parse_preset().model_dump(mode="json")
        for manifest in _list_counted_manifests(edit):
            if manifest.video == str(path) and manifest.reading.position == read_options.position:
                raise StateError(f"{path.name} is already in the sample, and would count twice.")
        name, summary = create_video_source(edit, path, read_options)
        stored.fields += [
            StoredField(
                source=name, source_field=entry["field"], replicate=stored.current_replicate
            )
            for entry in summary["fields"]
        ]
        _log_added_fields(edit, len(summary["fields"]), f"Added {path.name}")
    return load_sample(directory)


def create_video_source(
    edit: SampleEdit, path: Path, read_options: ReadOptions
) -> tuple[str, Summary]:
    """Track a recording into a new source of a transaction, and return its name and summary."""
    source_directory = edit.find_source_path()
    with wrap_write_errors(edit.directory), create_staging_directory(edit.directory) as staging:
        dataset = analyse_video(path, read_options, edit.stored.parse_preset(), staging)
        dataset.directory.rename(source_directory)
    summary = compute_results(ReviewDataset(source_directory, dataset.manifest))
    if not summary["fields"]:
        reasons = " ".join(flag["message"] for flag in summary["flags"])
        raise StateError(f"{path.name} could not be counted. {reasons}")
    edit.stored.sources[source_directory.name] = StoredSource(
        manifest=encode_manifest(dataset.manifest)
    )
    return source_directory.name, summary


def start_next_replicate(directory: Path, operator: str) -> Sample:
    """Put the following fields in a new replicate, which must be another aliquot."""
    with edit_sample(directory, operator) as edit:
        replicate = edit.stored.current_replicate
        if all(field.discarded or field.replicate != replicate for field in edit.stored.fields):
            raise StateError(f"Replicate {replicate} has no field yet. Capture one first.")
        _change_fields(edit, f"Loaded the aliquot of replicate {replicate + 1}", {}, replicate + 1)
    return load_sample(directory)


def restart_replicates(directory: Path, operator: str) -> Sample:
    """Discard all fields and return to replicate 1, as WHO requires after a disagreement."""
    with edit_sample(directory, operator) as edit:
        fields = {
            number: replace(field, discarded=True)
            for number, field in enumerate(edit.stored.fields, 1)
            if not field.discarded
        }
        _change_fields(edit, "Discarded all fields, to repeat the replicates", fields, 1)
    return load_sample(directory)


def discard_field(directory: Path, number: int, operator: str) -> Sample:
    """Leave a field out of the results. The other fields keep their numbers and replicates."""
    with edit_sample(directory, operator) as edit:
        field = replace(edit.get_field(number), discarded=True)
        _change_fields(edit, f"Discarded field {number}", {number: field})
    return load_sample(directory)


def restore_field(directory: Path, number: int, operator: str) -> Sample:
    """Count a discarded field again."""
    with edit_sample(directory, operator) as edit:
        field = replace(edit.get_field(number), discarded=False)
        _change_fields(edit, f"Restored field {number}", {number: field})
    return load_sample(directory)


def move_field(directory: Path, number: int, replicate: int, operator: str) -> Sample:
    """Assign a field to another replicate, as when the second aliquot was confirmed too late."""
    if not 1 <= replicate <= MAX_REPLICATES:
        raise ConfigurationError(f"A replicate is from 1 to {MAX_REPLICATES}, not {replicate}.")
    with edit_sample(directory, operator) as edit:
        fields = {number: replace(edit.get_field(number), replicate=replicate)}
        current_replicate = max(edit.stored.current_replicate, replicate)
        change = f"Moved field {number} to replicate {replicate}"
        _change_fields(edit, change, fields, current_replicate)
    return load_sample(directory)


def correct_field(directory: Path, number: int, edit: CorrectionEdit, operator: str) -> Sample:
    """Apply an edit that `analysis.review` built from the summary of the field's dataset."""
    with edit_sample(directory, operator) as sample_edit:
        field = sample_edit.get_field(number)
        if field.discarded:
            raise StateError(f"Field {number} is discarded. Restore it to correct its cells.")
        source = sample_edit.stored.sources[field.source]
        if (corrections := encode_corrections(edit.corrections)) != source.corrections:
            change = f"Field {number}: {edit.description}"
            undo = UndoEntry(change=change, corrections={field.source: source.corrections})
            _log_undoable_change(sample_edit, undo)
            source.corrections = corrections
    return load_sample(directory)


def undo_last_change(directory: Path, operator: str) -> Sample:
    """Reverse the latest change of fields, replicates or cells. The log keeps both entries."""
    with edit_sample(directory, operator) as edit:
        stored = edit.stored
        if not stored.undo:
            raise StateError("There is nothing to undo.")
        undo = stored.undo.pop()
        for name, corrections in undo.corrections.items():
            stored.sources[name].corrections = corrections
        for number, field in undo.fields.items():
            stored.fields[number - 1] = field
        stored.current_replicate = undo.current_replicate or stored.current_replicate
        edit.changes.append(f"Undid: {undo.change}")
    return load_sample(directory)


def _change_fields(
    edit: SampleEdit,
    change: str,
    fields: Mapping[int, StoredField],
    current_replicate: int | None = None,
) -> None:
    """Replace some fields by number and the current replicate, unless they are unchanged."""
    stored = edit.stored
    previous_fields = {number: edit.get_field(number) for number in fields}
    if previous_fields == fields and current_replicate in (None, stored.current_replicate):
        return
    undo = UndoEntry(
        change=change, fields=previous_fields, current_replicate=stored.current_replicate
    )
    _log_undoable_change(edit, undo)
    for number, field in fields.items():
        stored.fields[number - 1] = field
    stored.current_replicate = current_replicate or stored.current_replicate


def _log_added_fields(edit: SampleEdit, field_count: int, change: str) -> None:
    """Log the last `field_count` fields. Undoing their addition discards them."""
    numbered_fields = list(enumerate(edit.stored.fields, 1))[-field_count:]
    undo = UndoEntry(
        change=f"{change} in replicate {edit.stored.current_replicate}",
        fields={number: replace(field, discarded=True) for number, field in numbered_fields},
    )
    _log_undoable_change(edit, undo)


def _log_undoable_change(edit: SampleEdit, undo: UndoEntry) -> None:
    edit.changes.append(undo.change)
    edit.stored.undo = [*edit.stored.undo, undo][-_MAX_UNDO_ENTRIES:]


def _list_counted_manifests(edit: SampleEdit) -> list[StoredManifest]:
    names = {field.source for field in edit.stored.fields if not field.discarded}
    return [edit.stored.sources[name].manifest for name in names]


def _check_frames_unused(edit: SampleEdit, run_directory: Path, frames: range) -> None:
    run_path = _get_relative_path(run_directory, edit.find_source_path())
    for manifest in _list_counted_manifests(edit):
        if Path(manifest.run) == Path(run_path) and any(
            start < frames.stop and frames.start < stop for start, stop in manifest.frames
        ):
            raise StateError("These frames are already in the sample, and would count twice.")


def _is_blank_among_populated(edit: SampleEdit, summary: Summary) -> bool:
    """Return True if a new field is empty although the others are not, as when the lamp is off."""
    [field] = summary["fields"]
    others = ResultsReader(edit.directory).summary
    is_populated = others["cells_counted"] > AGGREGATION.min_populated_field_cells * len(
        others["fields"]
    )
    return is_populated and field["cells"] + field["debris"] < AGGREGATION.min_field_objects


def _get_relative_path(path: Path, start_directory: Path) -> str:
    """Return a relative path, or on Windows an absolute one if the drives differ."""
    path, start_directory = path.resolve(), start_directory.resolve()
    if path.drive != start_directory.drive:
        return str(path)
    return Path(os.path.relpath(path, start_directory)).as_posix()
