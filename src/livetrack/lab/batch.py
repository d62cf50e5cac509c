"""Samples from videos: several videos as one sample, or a directory as a batch."""

import shutil
from pathlib import Path
from typing import NamedTuple

from livetrack.analysis.jobs import ReadOptions, find_recordings
from livetrack.analysis.sample_sheet import format_text_assignment
from livetrack.analysis.samples import group_recordings
from livetrack.core.settings import apply_overrides
from livetrack.errors import ConfigurationError
from livetrack.lab.fields import add_video, start_next_replicate
from livetrack.lab.operations import create_sample, finish_sample
from livetrack.lab.record import SampleRecord, build_record_from_preset, parse_record
from livetrack.lab.sample import Sample
from livetrack.lab.transaction import check_operator
from livetrack.motility.replicates import split_replicates
from livetrack.pipeline.preset import Preset

_DETAIL_COLUMNS = {
    **dict.fromkeys(("subject_id", "species", "kind", "collected_at", "comment"), True),
    **dict.fromkeys(("liquefaction", "viscosity", "agglutination"), True),
    **dict.fromkeys(("abstinence_days", "ph", "liquefaction_min", "round_cells_million_ml"), False),
    **dict.fromkeys(("vitality_pct", "normal_forms_pct"), False),
}
"""The record's keys that a preset lacks, and whether each is text."""


class BatchItem(NamedTuple):
    """The details and the recordings of one sample."""

    record: SampleRecord
    paths: tuple[Path, ...]
    replicates: tuple[int, ...] = ()
    """The replicate of each path, from 1. If it is empty, all are in the first."""


def plan_batch(
    directory: Path, sheet_path: Path | None = None, template: SampleRecord | None = None
) -> list[BatchItem]:
    """Group the recordings in a directory into samples, as `analyze --samples` does.

    Args:
        directory: Without a sheet, each subdirectory and each top-level recording is a sample.
        sheet_path: A sample sheet, which may also have the record's keys as columns. Its
            `replicates` column divides a sample's recordings.
        template: Details for all samples. The names and the sheet's values replace its own.
    """
    items = []
    for row, paths in group_recordings(
        directory, find_recordings([directory]), sheet_path, _DETAIL_COLUMNS
    ):
        assignments = format_text_assignment("sample.name", row.name), *row.assignments
        preset = apply_overrides(Preset(), assignments, row.location)
        record = build_record_from_preset(preset, row.name)
        if template is not None:
            keys = {*preset.sample.model_fields_set}
            if preset.chamber.model_fields_set:
                keys |= {"chamber", "chamber_depth_um"}
            record = parse_record(template.model_dump() | record.model_dump(include=keys))
        record = apply_overrides(record, row.details, row.location)
        if not (groups := split_replicates(paths, preset.sample.replicates)):
            raise ConfigurationError(
                f"{row.location}: its {len(paths)} recordings cannot be divided into the "
                "replicates. Correct the row."
            )
        replicates = (number for number, group in enumerate(groups, 1) for _ in group)
        items.append(BatchItem(record, tuple(paths), tuple(replicates)))
    return items


def create_sample_from_videos(
    results_directory: Path, item: BatchItem, preset: Preset, read_options: ReadOptions
) -> Sample:
    """Register, analyse and finish a sample under its record's operator.

    If a recording fails, or the analysis is cancelled, no sample remains.
    """
    operator = check_operator(item.record.operator)
    replicates = item.replicates or (1,) * len(item.paths)
    if not item.paths or len(replicates) != len(item.paths):
        raise ConfigurationError(
            f"{item.record.name} has {len(item.paths)} recordings and {len(replicates)} replicate "
            "numbers. Specify at least one recording, and one number for each."
        )
    directory = create_sample(results_directory, item.record, preset).directory
    try:
        for ordinal, replicate in enumerate(sorted(set(replicates))):
            if ordinal:
                start_next_replicate(directory, operator)
            for path, number in zip(item.paths, replicates, strict=True):
                if number == replicate:
                    add_video(directory, path, read_options, operator)
        return finish_sample(directory, operator)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
