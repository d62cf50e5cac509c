"""Queries about values of a record that are possible, but more probably typing errors."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from livetrack.lab.record import (
    RECORD_LABELS,
    SampleRecord,
    build_record_from_preset,
    format_record_value,
)
from livetrack.pipeline.preset import Preset

if TYPE_CHECKING:
    from livetrack.lab.archive import Archive

_PLAUSIBLE_RANGES = {
    "temperature_c": (4, 42),
    "minutes_since_collection": (0, 1440),
    "abstinence_days": (0, 30),
    "chamber_depth_um": (5, 200),
    "chamber_correction": (0.8, 1.5),
    "dilution": (1, 100),
    "volume_ml": (0.1, 10),
    "ph": (6, 9),
    "liquefaction_min": (0, 120),
    "round_cells_million_ml": (0, 50),
    "normal_forms_pct": (0, 45),
}
"""For fresh human semen."""
_ANIMAL_RANGES = {
    "abstinence_days": (0, 365),
    "dilution": (1, 5000),
    "volume_ml": (0.001, 1000),
    "normal_forms_pct": (0, 100),
}
_MAX_ANIMAL_VOLUMES_ML = {"bull": 25, "stallion": 300, "ram": 5, "dog": 50, "mouse": 2}
_CLOCK_TOLERANCE = timedelta(minutes=5)


class Query(NamedTuple):
    """A question that the operator should answer before a record is saved."""

    key: str
    """The key of the record."""
    message: str


def list_preset_queries(preset: Preset) -> list[Query]:
    """Return a query for each implausible value in a preset's `sample` and `chamber` sections."""
    record = build_record_from_preset(preset, preset.name)
    species = preset.name if preset.sample.reference == "none" else None
    return list_record_queries(record.model_copy(update={"species": species}))


def list_record_queries(
    record: SampleRecord, archive: Archive | None = None, directory: Path | None = None
) -> list[Query]:
    """Return a query for each implausible value.

    Args:
        record: The record. Without a species, the ranges of human semen apply.
        archive: If given, a name that another of its samples has is queried.
        directory: The record's own sample, if it exists already.
    """
    ranges: dict[str, tuple[float, float]] = {**_PLAUSIBLE_RANGES}
    if not record.is_human:
        ranges |= _ANIMAL_RANGES
        if max_volume_ml := _MAX_ANIMAL_VOLUMES_ML.get((record.species or "").casefold()):
            ranges["volume_ml"] = ranges["volume_ml"][0], max_volume_ml
    queries = []
    for key, (low, high) in ranges.items():
        if (value := getattr(record, key)) is not None and not low <= value <= high:
            message = (
                f"{RECORD_LABELS[key].text} is {format_record_value(key, value)}; it is usually "
                f"{low:g} to {format_record_value(key, high)}."
            )
            queries.append(Query(key, message))
    if record.collected_at is not None:
        age = datetime.now().astimezone() - record.collected_at
        time = format_record_value("collected_at", record.collected_at)
        is_new_semen = directory is None and record.kind == "semen" and record.is_human
        if age < -_CLOCK_TOLERANCE:
            queries.append(Query("collected_at", f"The collection time, {time}, is in the future."))
        elif age > timedelta(days=1) and is_new_semen:
            queries.append(
                Query("collected_at", f"The collection time, {time}, is over a day ago.")
            )
    if archive is not None:
        archive.refresh_index()
        own_directory = directory and directory.resolve()
        namesakes = archive.search_samples(name=record.name)
        if other := next((each for each in namesakes if each.directory != own_directory), None):
            message = f"A sample of {other.time:%Y-%m-%d} is already named “{other.name}”."
            queries.append(Query("name", message))
    return queries
