"""The schema of sample.json, which is the truth about a sample. Field names are the file's keys."""

import re
from datetime import date, datetime, time
from pathlib import Path
from typing import Any, Literal

import msgspec

from livetrack.analysis.datasets import (
    MANIFEST_FILE_NAME,
    ReviewDataset,
    StoredManifest,
    encode_manifest,
    extract_corrections,
)
from livetrack.analysis.review import REVIEW_LOG_FILE_NAME
from livetrack.core.sample_summary import Attachment
from livetrack.core.settings import validate_settings
from livetrack.core.summary import Summary
from livetrack.errors import FileFormatError
from livetrack.lab.record import SampleRecord, build_record_from_preset
from livetrack.motility.replicates import split_replicates
from livetrack.pipeline.preset import Preset
from livetrack.store.corrections import AddedCell, Corrections
from livetrack.store.result_files import SAMPLE_FILE_NAME
from livetrack.store.results import ResultsReader
from livetrack.store.tables.tables import SUMMARY_FILE_NAME

OWN_DIRECTORY = "."
"""The source of a sample that has no sample.json, whose tables are in its own directory."""


class LogEntry(msgspec.Struct, frozen=True):
    """One change of a sample."""

    time: datetime
    operator: str
    revision: int
    """The revision that the change produced; 0 before the sample was finished."""
    change: str


class StoredCorrections(msgspec.Struct, frozen=True):
    """The corrections of a source, in a canonical order."""

    excluded: tuple[int, ...] = ()
    restored: tuple[int, ...] = ()
    regraded: tuple[tuple[int, str], ...] = ()
    added: tuple[tuple[int, float, float, str | None], ...] = ()
    """The field, `x_px`, `y_px` and grade of each added cell."""


class StoredSource(msgspec.Struct, kw_only=True):
    """A capture or a video. Its tables are in a subdirectory of the sample."""

    manifest: StoredManifest
    corrections: StoredCorrections = StoredCorrections()


class StoredField(msgspec.Struct, frozen=True, kw_only=True):
    """One field of view. Its number is its index in the sample's list, plus 1."""

    source: str
    source_field: int
    replicate: int
    discarded: bool = False
    captured_at: datetime | None = None
    """None for a field of a video."""


class UndoEntry(msgspec.Struct, frozen=True, kw_only=True):
    """The values that a change replaced."""

    change: str
    corrections: dict[str, StoredCorrections] = {}
    """By source."""
    fields: dict[int, StoredField] = {}
    """By number."""
    current_replicate: int | None = None


class StoredSample(msgspec.Struct, kw_only=True):
    """The contents of sample.json."""

    format: Literal[1] = 1
    record: dict[str, Any]
    created_at: datetime
    preset: dict[str, Any] | None = None
    """The analysis settings. The record overrides their sample and chamber details."""
    revision: int = 0
    current_replicate: int = 1
    sources: dict[str, StoredSource] = {}
    """By name of the subdirectory."""
    fields: list[StoredField] = []
    runs: list[str] = []
    """Every run from which a field was captured, absolute or relative to the sample."""
    attachments: list[Attachment] = []
    undo: list[UndoEntry] = []
    log: list[LogEntry] = []

    def parse_record(self) -> SampleRecord:
        """Return the validated record."""
        return validate_settings(SampleRecord, self.record, SAMPLE_FILE_NAME)

    def parse_preset(self) -> Preset:
        """Return the validated preset, or the default one before the first field."""
        return validate_settings(Preset, self.preset or {}, SAMPLE_FILE_NAME)


def encode_corrections(corrections: Corrections) -> StoredCorrections:
    """Convert corrections to their stored form."""
    return StoredCorrections(
        excluded=tuple(sorted(corrections.excluded)),
        restored=tuple(sorted(corrections.restored)),
        regraded=tuple(sorted(corrections.regraded.items())),
        added=tuple(
            (cell.field, float(cell.x_px), float(cell.y_px), cell.grade)
            for cell in corrections.added
        ),
    )


def decode_corrections(stored: StoredCorrections) -> Corrections:
    """Convert stored corrections for `export_run`."""
    return Corrections(
        excluded=set(stored.excluded),
        restored=set(stored.restored),
        regraded=dict(stored.regraded),
        added=[AddedCell(*values) for values in stored.added],
    )


def get_current_time() -> datetime:
    """Return the local time with its zone, in whole seconds."""
    return datetime.now().astimezone().replace(microsecond=0)


def parse_day_name(directory: Path) -> date | None:
    """Return the date if `directory` is that of a day's samples."""
    try:
        return date.fromisoformat(directory.name) if "-" in directory.name else None
    except ValueError:
        return None


def read_stored_sample(results: ResultsReader) -> StoredSample:
    """Read sample.json, or derive its contents from results that have none."""
    path = results.directory / SAMPLE_FILE_NAME
    if not path.exists():
        with results.wrap_read_errors():
            return _derive_stored_sample(results)
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=StoredSample)
        if not all(re.fullmatch(r"source_\d+", name) for name in stored.sources):
            raise ValueError("a source is not a subdirectory named source_N")
        if not all(field.source in stored.sources for field in stored.fields):
            raise ValueError("a field has an unknown source")
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise FileFormatError(
            f"Cannot read {path} ({error}). Restore it from a copy, or update livetrack if a "
            "newer version wrote it."
        ) from error
    return stored


def _derive_stored_sample(results: ResultsReader) -> StoredSample:
    """Describe a sample of an earlier version, an analysed video or the output of `analyze`."""
    directory, summary = results.directory, results.summary
    preset = validate_settings(Preset, summary["preset"], directory / SUMMARY_FILE_NAME)
    stored = StoredSample(
        record=build_record_from_preset(preset, directory.resolve().name).model_dump(mode="json"),
        created_at=_estimate_creation_time(directory),
        preset=preset.model_dump(mode="json"),
        revision=1,
        log=_read_review_log(results),
    )
    if (directory / MANIFEST_FILE_NAME).exists():
        manifest = ReviewDataset.from_directory(directory).manifest
        stored.sources[OWN_DIRECTORY] = StoredSource(
            manifest=encode_manifest(manifest),
            corrections=encode_corrections(extract_corrections(summary)),
        )
        stored.runs = [manifest.run] if manifest.frames else []
        stored.fields = _derive_fields(summary, preset)
        stored.current_replicate = max((field.replicate for field in stored.fields), default=1)
    return stored


def _derive_fields(summary: Summary, preset: Preset) -> list[StoredField]:
    groups = split_replicates(summary["fields"], preset.sample.replicates) or [summary["fields"]]
    return [
        StoredField(source=OWN_DIRECTORY, source_field=entry["field"], replicate=replicate)
        for replicate, group in enumerate(groups, 1)
        for entry in group
    ]


def _estimate_creation_time(directory: Path) -> datetime:
    """Return the time of the results, or the date of their parent if they were rewritten later."""
    modified_s = int((directory / SUMMARY_FILE_NAME).stat().st_mtime)
    modified = datetime.fromtimestamp(modified_s).astimezone()
    day = parse_day_name(directory.resolve().parent)
    if day is None or day == modified.date():
        return modified
    return datetime.combine(day, time()).astimezone()


def _read_review_log(results: ResultsReader) -> list[LogEntry]:
    path = results.directory / REVIEW_LOG_FILE_NAME
    if not (path.exists() and path.stat().st_size):
        return []
    return [
        LogEntry(datetime.fromisoformat(row["time"]), row["user"], 1, row["change"])
        for row in results.read_table(REVIEW_LOG_FILE_NAME)
    ]
