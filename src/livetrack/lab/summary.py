"""The summary of a sample, from its record and the results of its sources."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path, PureWindowsPath

from livetrack.core.summary import QualityFlagEntry, Summary
from livetrack.lab.breeding import assess_ejaculate
from livetrack.lab.footprints import compute_field_weights
from livetrack.lab.record import SampleRecord, apply_record
from livetrack.lab.schema import StoredField, StoredSample
from livetrack.lab.sperm_count import apply_low_count
from livetrack.motility.reference import REFERENCE_LIMITS, compare_with_limit
from livetrack.pipeline.preset import Preset
from livetrack.report.results import list_entered_measurements
from livetrack.store.results import ResultsReader
from livetrack.store.summary import pool
from livetrack.store.summary_schema import encode_flag
from livetrack.store.tables.candidates import create_candidates_flag

type _NumberedField = tuple[int, StoredField]

_MOTILITY_FLAGS = {"replicates_disagree", "slow_frame_rate", "fast_beat"}
"""The flags that have no bearing on a count of beads."""
_SOURCE_SEPARATOR = "\0"
"""Ends the name of a source in a pooled flag's message, until `_merge_flags` removes it."""


def build_sample_summary(
    directory: Path, stored: StoredSample, sources: Mapping[str, ResultsReader]
) -> Summary:
    """Pool the counted fields by replicate, and add the results that depend on the record.

    Args:
        directory: The sample's directory.
        stored: Its sample.json.
        sources: Current results of each source that has a counted field, by name.
    """
    record = stored.parse_record()
    fields = _list_counted_fields(stored, sources)
    preset = _build_preset(stored, record, fields)
    captured_numbers = (number for number, field in fields if field.captured_at)
    weights = compute_field_weights(directory, captured_numbers)
    summary = pool(list(_iter_source_parts(fields, sources, weights)), preset)
    recordings = {}
    for entry, (number, field) in zip(summary["fields"], fields, strict=True):
        video = stored.sources[field.source].manifest.video
        recordings[field.source] = entry["recording"] = video and PureWindowsPath(video).name
        entry.update({"number": number, "replicate": field.replicate, "folder": field.source})
    summary["folders"] = list(recordings)
    summary["recordings"] = list(recordings.values())
    summary["flags"] = _merge_flags(summary)
    summary["record"] = record.model_dump(mode="json")
    summary["analysed_at"] = stored.created_at.isoformat()
    summary["revision"] = stored.revision
    summary["log"] = [
        {
            "time": entry.time.isoformat(),
            "operator": entry.operator,
            "revision": entry.revision,
            "change": entry.change,
        }
        for entry in stored.log
    ]
    summary["attachments"] = stored.attachments
    _compare_entered_values(summary, preset)
    if record.kind == "low_count":
        apply_low_count(summary, sources)
    if record.kind == "beads":
        summary["agreement"] = None
        summary["flags"] = [
            flag for flag in summary["flags"] if flag["code"] not in _MOTILITY_FLAGS
        ]
    if lot := record.bead_lot:
        concentration = summary["concentration_million_ml"]
        deviation_pct = (
            None if concentration is None else 100 * (concentration / lot.target_million_ml - 1)
        )
        summary["bead_check"] = {
            "lot": lot.name,
            "target_million_ml": lot.target_million_ml,
            "tolerance_pct": lot.tolerance_pct,
            "deviation_pct": deviation_pct,
            "passed": None if deviation_pct is None else abs(deviation_pct) <= lot.tolerance_pct,
        }
    if record.breeding:
        summary["breeding"] = assess_ejaculate(summary, record.breeding)
    return summary


def _list_counted_fields(
    stored: StoredSample, sources: Mapping[str, ResultsReader]
) -> list[_NumberedField]:
    """Return the fields by replicate. Longer thresholds can leave a brief field without counts."""
    measured_fields = {
        (name, entry["field"])
        for name, results in sources.items()
        for entry in results.summary["fields"]
    }
    fields = [
        (number, field)
        for number, field in enumerate(stored.fields, 1)
        if not field.discarded and (field.source, field.source_field) in measured_fields
    ]
    return sorted(fields, key=lambda pair: pair[1].replicate)


def _build_preset(
    stored: StoredSample, record: SampleRecord, fields: list[_NumberedField]
) -> Preset:
    preset = apply_record(stored.parse_preset(), record)
    minutes = record.minutes_since_collection
    capture_times = [field.captured_at for _, field in fields if field.captured_at]
    if minutes is None and record.collected_at and capture_times:
        elapsed_min = round((min(capture_times) - record.collected_at).total_seconds() / 60)
        minutes = elapsed_min if elapsed_min >= 0 else None
    sizes = [len(list(group)) for _, group in groupby(field.replicate for _, field in fields)]
    has_limits = record.kind == "semen" and record.is_human
    values = {
        "minutes_since_collection": minutes,
        "replicates": tuple(sizes) or 1,
        "reference": preset.sample.reference if has_limits else "none",
    }
    return preset.model_copy(update={"sample": preset.sample.model_copy(update=values)})


def _iter_source_parts(
    fields: list[_NumberedField], sources: Mapping[str, ResultsReader], weights: Mapping[int, float]
) -> Iterator[Summary]:
    """Yield a source's summary for each series of its fields. Only the first has its totals."""
    seen_names = set()
    for name, group in groupby(fields, key=lambda pair: pair[1].source):
        numbers = {field.source_field: number for number, field in group}
        part = sources[name].summary.copy()
        entries = {entry["field"]: entry for entry in part["fields"]}
        part["fields"] = [entries[index].copy() for index in numbers]
        for entry in part["fields"]:
            if (number := numbers[entry["field"]]) in weights:
                entry["weight"] = weights[number]
        part["recording"] = f"{min(numbers.values())}{_SOURCE_SEPARATOR}"
        part["candidate_count"] = sum(
            candidate["field"] in numbers for candidate in part.get("candidates", ())
        )
        if name in seen_names:
            part.update({"frames": 0, "excluded_s": {}, "flags": []})
        seen_names.add(name)
        yield part


def _merge_flags(summary: Summary) -> list[QualityFlagEntry]:
    """Combine the flags that several sources have into one of each code."""
    flags: dict[str, QualityFlagEntry] = {}
    source_messages: dict[str, list[tuple[str, str]]] = {}
    for flag in summary["flags"]:
        number, separator, message = flag["message"].partition(f"{_SOURCE_SEPARATOR}: ")
        if separator:
            source_messages.setdefault(flag["code"], []).append((number, message))
        else:
            flags[flag["code"]] = flag
    if candidate_count := summary.get("candidate_count"):
        flag = encode_flag(create_candidates_flag(candidate_count))
        flags[flag["code"]] = flag
    source_messages.pop("unconfirmed_candidates", None)
    for code, ((number, message), *others) in source_messages.items():
        scope = f"Field {number} and {len(others)} more" if others else f"Field {number}"
        prefix = f"{scope}: " if len(summary["folders"]) > 1 else ""
        flags.setdefault(code, {"code": code, "message": prefix + message})
    return list(flags.values())


def _compare_entered_values(summary: Summary, preset: Preset) -> None:
    """Add the typed and attached results to `reference`, and the attachments' warnings."""
    limits = REFERENCE_LIMITS[preset.sample.reference]
    for entry in list_entered_measurements(summary):
        if entry["value"] is not None and (limit := limits.get(entry["key"])):
            comparison = compare_with_limit(entry["value"], entry["ci95"], limit)
            summary["reference"].setdefault(entry["key"], comparison)
    summary["flags"] += [
        {"code": "attachment_warning", "message": f"{attachment['title']}: {warning}"}
        for attachment in summary["attachments"]
        for warning in attachment["warnings"]
    ]
