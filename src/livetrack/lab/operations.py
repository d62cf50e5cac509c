"""Registration of a sample, changes of its record, and the issue of its report."""

from contextlib import suppress
from datetime import date
from pathlib import Path

from livetrack.analysis.datasets import create_named_directory, sanitize_file_name
from livetrack.errors import StateError, StorageError
from livetrack.lab.record import SampleRecord, iter_record_changes
from livetrack.lab.sample import Sample, load_sample
from livetrack.lab.schema import LogEntry, StoredSample, get_current_time, parse_day_name
from livetrack.lab.transaction import commit_sample, edit_sample, update_day_comparison
from livetrack.pipeline.preset import Preset
from livetrack.store.tables.tables import SUMMARY_FILE_NAME


def get_default_sample_name(results_directory: Path) -> str:
    """Return a name of the form "2027-01-07 3", which no sample of another day has."""
    day_directory = _get_day_directory(results_directory)
    ordinal = len(list(day_directory.glob(f"*/{SUMMARY_FILE_NAME}"))) + 1
    while (day_directory / f"{day_directory.name} {ordinal}").exists():
        ordinal += 1
    return f"{day_directory.name} {ordinal}"


def create_sample(
    results_directory: Path, record: SampleRecord, preset: Preset | None = None
) -> Sample:
    """Register a sample, in a new directory within today's.

    Args:
        results_directory: The laboratory's results directory.
        record: The sample's details. They replace those in any preset.
        preset: Analysis settings. The default is the preset of the first field's run.
    """
    directory = create_named_directory(_get_day_directory(results_directory), record.name)
    time = get_current_time()
    stored = StoredSample(
        record=record.model_dump(mode="json"),
        created_at=time,
        preset=preset.model_dump(mode="json") if preset else None,
        log=[LogEntry(time, record.operator or "", 0, "Registered the sample")],
    )
    commit_sample(directory, stored)
    return load_sample(directory)


def update_record(directory: Path, record: SampleRecord, operator: str) -> Sample:
    """Replace the details, and log each changed value. A new name moves a finished sample."""
    with edit_sample(directory, operator) as edit:
        previous = edit.stored.parse_record()
        edit.changes += iter_record_changes(previous, record)
        edit.stored.record = record.model_dump(mode="json")
    is_renamed = edit.stored.revision and record.name != previous.name
    return load_sample(_rename_directory(directory, record.name) if is_renamed else directory)


def finish_sample(directory: Path, operator: str) -> Sample:
    """Issue the report as revision 1, and name the directory after the sample."""
    with edit_sample(directory, operator) as edit:
        if not edit.stored.revision:
            if all(field.discarded for field in edit.stored.fields):
                raise StateError("The sample has no field. Capture one, or delete the sample.")
            edit.is_finishing = True
            edit.stored.undo.clear()
            edit.changes.append("Finished the sample")
    return load_sample(_rename_directory(directory, edit.stored.parse_record().name))


def _get_day_directory(results_directory: Path) -> Path:
    return results_directory / date.today().isoformat()


def _rename_directory(directory: Path, name: str) -> Path:
    """Return the directory's new path, or its old one if another program has it open."""
    stem, parent = sanitize_file_name(name), directory.resolve().parent
    is_named = directory.name == stem or directory.name.rpartition(" (")[0] == stem
    if is_named or parse_day_name(parent) is None:
        return directory
    with suppress(OSError, StorageError):
        new_directory = create_named_directory(parent, name)
        new_directory.rmdir()
        directory = directory.rename(new_directory)
        update_day_comparison(parent)
    return directory
