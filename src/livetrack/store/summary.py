"""The contents of summary.json, for one recording or for the recordings of one sample."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version

from livetrack.core.flags import QualityFlag
from livetrack.core.summary import Summary, SummaryMetadata
from livetrack.motility.aggregation import (
    FieldCount,
    compute_cells_per_frame,
    compute_excluded_area_pct,
)
from livetrack.motility.assessment import assess_sample
from livetrack.motility.flags import iter_sample_flags
from livetrack.pipeline.preset import Preset, PresetLike, resolve_preset
from livetrack.store.summary_schema import decode_field_count, encode_field_count, encode_flag

RESEARCH_USE_NOTICE = "livetrack is for research. It is not a diagnostic device."


def build_summary(
    recording: SummaryMetadata,
    fields: Sequence[FieldCount],
    flags: Iterable[QualityFlag],
    preset: Preset,
) -> Summary:
    """Assess the counted fields, and return the summary.

    Args:
        recording: Metadata of the recording, which become the first keys.
        fields: Counts of each field, in order of acquisition.
        flags: Flags about the recording. Those about the counts are added here.
        preset: The settings of the analysis.
    """
    assessment = assess_sample(fields, preset.motility.scheme, preset.chamber, preset.sample)
    count_flags = iter_sample_flags(assessment, fields) if preset.motility.enabled else ()
    return {
        **recording,
        "excluded_area_pct": compute_excluded_area_pct(fields),
        **assessment,
        "flags": [encode_flag(flag) for flag in (*count_flags, *flags)],
        "fields": [encode_field_count(field) for field in fields],
        "preset": preset.model_dump(mode="json"),
        "livetrack": version("livetrack"),
        "notice": RESEARCH_USE_NOTICE,
    }


def pool(summaries: Sequence[Summary], preset: PresetLike, *, complete: bool = True) -> Summary:
    """Combine the summaries of recordings into the summary of their sample.

    Args:
        summaries: One summary per recording, in order of acquisition.
        preset: The settings of the sample, or their name or path.
        complete: False if some of the sample's recordings are missing.
    """
    preset = resolve_preset(preset)
    fields, flags = [], []
    for summary in summaries:
        recording_fields = [decode_field_count(field) for field in summary["fields"]]
        fields += recording_fields
        # Flags about counts are recomputed for the sample. The others keep their recording's name.
        recomputed_codes = {flag.code for flag in iter_sample_flags(summary, recording_fields)}
        recomputed_codes -= {"no_field", "no_cells"}
        flags += [
            QualityFlag(flag["code"], f"{summary['recording']}: {flag['message']}")
            for flag in summary["flags"]
            if flag["code"] not in recomputed_codes
        ]
    if not complete:
        flags.append(
            QualityFlag("incomplete", "Some of the sample's recordings were not analysed.")
        )
    metadata: SummaryMetadata = {
        "recordings": [summary["recording"] for summary in summaries],
        "complete": complete and all(summary["complete"] for summary in summaries),
        "frames": sum(summary["frames"] for summary in summaries),
        "fps": _get_common_value(summary["fps"] for summary in summaries),
        "um_per_px": _get_common_value(summary["um_per_px"] for summary in summaries),
        "cells_per_frame": compute_cells_per_frame(fields),
    }
    if any("candidate_count" in summary for summary in summaries):
        metadata["candidate_count"] = sum(
            summary.get("candidate_count", 0) for summary in summaries
        )
    if all("excluded_s" in summary for summary in summaries):
        excluded_s = metadata.setdefault("excluded_s", {})
        for summary in summaries:
            for cause, time_s in summary["excluded_s"].items():
                excluded_s[cause] = excluded_s.get(cause, 0.0) + time_s
    return build_summary(metadata, fields, flags, preset)


def _get_common_value(values: Iterable[float | None]) -> float | None:
    """Return the value if all are equal, and otherwise None."""
    distinct_values = set(values)
    return distinct_values.pop() if len(distinct_values) == 1 else None
