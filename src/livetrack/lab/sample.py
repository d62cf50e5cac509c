"""A read-only snapshot of a sample."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from livetrack.analysis.datasets import (
    MANIFEST_FILE_NAME,
    DatasetManifest,
    ReviewDataset,
    decode_manifest,
)
from livetrack.core.summary import FieldEntry, Summary
from livetrack.lab.record import SampleRecord
from livetrack.lab.schema import (
    OWN_DIRECTORY,
    LogEntry,
    StoredSample,
    StoredSource,
    read_stored_sample,
)
from livetrack.motility.flags import MIN_CELLS_PER_REPLICATE
from livetrack.motility.statistics import compute_proportion
from livetrack.pipeline.preset import Preset
from livetrack.report.results import do_replicates_agree
from livetrack.store.result_files import REPORT_FILE_NAME, SAMPLE_FILE_NAME
from livetrack.store.result_update import recover_results
from livetrack.store.results import ResultsReader
from livetrack.store.summary_schema import decode_field_count

type NextStep = Literal["capture", "load_second_aliquot", "repeat_replicates", "finish"]


class SampleField(NamedTuple):
    """One field of view of a sample."""

    number: int
    """From 1. It does not change when other fields are discarded."""
    replicate: int
    """From 1."""
    source: str
    """Name of the subdirectory that has its tables."""
    source_field: int
    """Its index in those tables."""
    cell_count: float
    """Mean number of cells per frame; 0 for a discarded field."""
    progressive_pct: float | None
    is_discarded: bool


@dataclass(frozen=True, slots=True)
class Sample:
    """The state of a sample when it was loaded."""

    directory: Path
    record: SampleRecord
    summary: Summary | None
    """None while no field is counted."""
    preset: Preset | None
    """None before the first field, unless the sample was created with one."""
    revision: int
    """0 until the sample is finished."""
    created_at: datetime
    log: tuple[LogEntry, ...]
    fields: tuple[SampleField, ...]
    """The counted fields. Empty unless `is_editable`."""
    discarded_fields: tuple[SampleField, ...]
    current_replicate: int
    """The replicate that receives the next field."""
    undo_description: str | None
    """The change that `undo_last_change` would reverse."""
    is_editable: bool
    """False for a run and for the output of `analyze`."""
    run_directories: tuple[Path, ...]
    """The live runs from which fields were captured."""
    manifests: Mapping[str, DatasetManifest]
    """The inputs of each source."""

    @property
    def is_finished(self) -> bool:
        """Whether the report has been issued."""
        return self.revision > 0

    @property
    def report_path(self) -> Path:
        """Path of the HTML report, which exists once the sample is finished."""
        return self.directory / REPORT_FILE_NAME

    @property
    def next_step(self) -> NextStep:
        """What the WHO procedure requires next. A low count has no fixed end."""
        cell_count = self.get_replicate_cell_count(self.current_replicate)
        is_incomplete = cell_count < MIN_CELLS_PER_REPLICATE
        if self.summary is None or self.record.kind == "low_count" or is_incomplete:
            return "capture"
        if self.current_replicate == 1:
            return "load_second_aliquot"
        return "repeat_replicates" if do_replicates_agree(self.summary) is False else "finish"

    def get_replicate_cell_count(self, replicate: int) -> float:
        """Return the number of cells in the counted fields of a replicate."""
        return sum(field.cell_count for field in self.fields if field.replicate == replicate)

    def get_dataset(self, field: SampleField) -> ReviewDataset:
        """Return the tables, tracks and frames that contain a field."""
        return ReviewDataset(self.directory / field.source, self.manifests[field.source])

    def get_thumbnail_path(self, field: SampleField) -> Path | None:
        """Return the path of a field's PNG image, or None if its pixels were not recorded."""
        path = self.directory / field.source / f"field_{field.source_field}.png"
        return path if path.exists() else None


def is_sample_directory(path: Path) -> bool:
    """Return True if `path` has a sample.json, or is a sample that an earlier version captured."""
    if path.is_dir():
        recover_results(path)
    if (path / SAMPLE_FILE_NAME).exists():
        return True
    if not (path / MANIFEST_FILE_NAME).exists():
        return False
    dataset = ReviewDataset.from_directory(path)
    return bool(dataset.frame_ranges) and not dataset.is_part_of_sample


def load_sample(directory: Path | str) -> Sample:
    """Read a sample, or any other results as a sample, without changing them.

    Raises:
        InputError: The directory has no results, or they are damaged.
    """
    results = ResultsReader(directory)
    stored, summary = read_stored_sample(results), results.summary
    preset = stored.parse_preset()
    with results.wrap_read_errors():
        entries = {
            (entry.get("folder", OWN_DIRECTORY), entry["field"]): entry
            for entry in summary["fields"]
        }
        fields = [
            SampleField(
                number,
                field.replicate,
                field.source,
                field.source_field,
                *_count_field(entries.get((field.source, field.source_field))),
                is_discarded=field.discarded,
            )
            for number, field in enumerate(stored.fields, 1)
        ]
    return Sample(
        directory=results.directory,
        record=stored.parse_record(),
        summary=summary if summary["fields"] else None,
        preset=None if stored.preset is None else preset,
        revision=stored.revision,
        created_at=stored.created_at,
        log=tuple(stored.log),
        fields=tuple(field for field in fields if not field.is_discarded),
        discarded_fields=tuple(field for field in fields if field.is_discarded),
        current_replicate=stored.current_replicate,
        undo_description=stored.undo[-1].change if stored.undo else None,
        is_editable=is_editable(results.directory, stored),
        run_directories=tuple((results.directory / run).resolve() for run in stored.runs),
        manifests={
            name: build_source_manifest(source, preset) for name, source in stored.sources.items()
        },
    )


def is_editable(directory: Path, stored: StoredSample) -> bool:
    """Return True if the results in `directory` are a sample's, or can become a sample's."""
    is_source = (directory.resolve().parent / SAMPLE_FILE_NAME).exists()
    return (directory / SAMPLE_FILE_NAME).exists() or (bool(stored.sources) and not is_source)


def build_source_manifest(source: StoredSource, preset: Preset) -> DatasetManifest:
    """Return the inputs of a source, with the motility thresholds of the sample's `preset`."""
    values = preset.motility.model_dump(mode="json", exclude_none=True)
    thresholds = (f"motility.{key}={json.dumps(value)}" for key, value in values.items())
    manifest = decode_manifest(source.manifest)
    return replace(manifest, assignments=(*manifest.assignments, *thresholds))


def _count_field(entry: FieldEntry | None) -> tuple[float, float | None]:
    """Return the cell count and the percentage of progressive cells."""
    if entry is None:
        return 0.0, None
    count = decode_field_count(entry).apply_weight()
    progressive = compute_proportion([count], "progressive")
    return count.cells, 100 * progressive.value if progressive else None
