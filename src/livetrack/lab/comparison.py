"""Samples side by side: one subject over time, or before and after a preparation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from livetrack.core.summary import Summary
from livetrack.errors import ConfigurationError, StateError
from livetrack.lab.quality_control import Repeatability, compute_repeatability
from livetrack.lab.sample import Sample, load_sample
from livetrack.report.documents import save_document
from livetrack.report.method import describe_scheme
from livetrack.report.number_format import format_significant
from livetrack.report.results import MISSING_TEXT, build_result_rows, collect_result_values

MAX_COMPARED_SAMPLES = 50

_TITLES = {
    "series": "Samples over time",
    "preparation": "Before and after preparation",
    "repeats": "Repeated counts",
}
_STATISTIC_LABELS = ("Mean", "SD", "CV", "Expected CV")
_RECOVERY_LABELS = {
    "total_million": "Recovery of all spermatozoa",
    "total_motile_million": "Recovery of motile spermatozoa",
    "total_progressive_million": "Recovery of progressive spermatozoa",
}


class ComparisonRow(NamedTuple):
    """One result, as text for each sample."""

    label: str
    values: list[str]


class Comparison(NamedTuple):
    """A table with one column for each sample."""

    title: str
    columns: list[str]
    """The names of the samples, and then those of any statistics."""
    rows: list[ComparisonRow]
    notes: list[str]
    recovery_pct: dict[str, float | None]
    """After a preparation, each total as a percentage of that before it, by summary key."""
    directories: list[Path]
    """In the order of the columns."""


def compare_samples(
    directories: Sequence[Path], mode: Literal["series", "preparation", "repeats"] = "series"
) -> Comparison:
    """Compare the results of samples.

    Args:
        directories: The samples. For a preparation, those before and after it, in that order.
        mode: `series` sorts the samples by time. `preparation` adds the recovery. `repeats`
            is a series of counts of the same material, and adds a column for each statistic.
    """
    max_count = 2 if mode == "preparation" else MAX_COMPARED_SAMPLES
    if not 2 <= len(directories) <= max_count:
        expected = "two samples" if max_count == 2 else f"2 to {max_count} samples"
        raise ConfigurationError(f"This comparison needs {expected}, not {len(directories)}.")
    samples = list(map(load_sample, directories))
    if mode != "preparation":
        samples.sort(key=lambda sample: sample.record.collected_at or sample.created_at)
    summaries = list(map(_get_summary, samples))
    times = [sample.record.collected_at or sample.created_at for sample in samples]
    subjects = [sample.record.subject_id or MISSING_TEXT for sample in samples]
    rows = [
        ComparisonRow("Subject", subjects),
        ComparisonRow("Date", [f"{time:%Y-%m-%d %H:%M}" for time in times]),
        *_build_result_rows(summaries),
        ComparisonRow("Cells counted", [f"{int(each['cells_counted']):,}" for each in summaries]),
    ]
    notes = []
    if any(each["below"] for summary in summaries for each in summary["reference"].values()):
        notes.append("↓ Below the WHO lower reference limit.")
    if len({*subjects} - {MISSING_TEXT}) > 1:
        notes.append("The samples are from different subjects.")
    if len(set(map(describe_scheme, summaries))) > 1:
        notes.append("The samples were graded with different thresholds.")
    if unfinished := [sample.record.name for sample in samples if not sample.is_finished]:
        notes.append(f"Not finished: {', '.join(unfinished)}.")
    recovery_pct = _compute_recovery(*summaries) if mode == "preparation" else {}
    for key, pct in recovery_pct.items():
        text = MISSING_TEXT if pct is None else f"{pct:.1f}%"
        rows.append(ComparisonRow(_RECOVERY_LABELS[key], ["", text]))
    if None in recovery_pct.values():
        notes.append("Recovery needs the volume and the concentration of both samples.")
    if any(pct and pct > 100 for pct in recovery_pct.values()):
        notes.append("Recovery is over 100%. Check the order, the volumes and the dilutions.")
    columns = [sample.record.name for sample in samples]
    if mode == "repeats":
        columns += _STATISTIC_LABELS
        statistics = {row.label: _format_statistics(row) for row in compute_repeatability(samples)}
        for row in rows:
            row.values.extend(statistics.get(row.label, [""] * len(_STATISTIC_LABELS)))
        notes.append("The expected CV is that of the counting error alone.")
    return Comparison(
        title=_TITLES[mode],
        columns=columns,
        rows=rows,
        notes=notes,
        recovery_pct=recovery_pct,
        directories=[sample.directory for sample in samples],
    )


def save_comparison(comparison: Comparison, path: Path) -> Path:
    """Write a comparison as .pdf or .html, with the laboratory's letterhead, and return `path`."""
    return save_document(
        "comparison.html", {"comparison": comparison}, comparison.directories[0], path
    )


def _get_summary(sample: Sample) -> Summary:
    if sample.summary is None:
        raise StateError(f"{sample.record.name} has no results to compare. Capture a field first.")
    return sample.summary


def _build_result_rows(summaries: Sequence[Summary]) -> list[ComparisonRow]:
    """Return the rows for which any sample has a value."""
    tables = [{row.key: row for row in build_result_rows(summary)} for summary in summaries]
    labels = {key: row.label for table in tables for key, row in table.items()}
    rows = []
    for key, label in labels.items():
        values = [
            table[key].text + " ↓" * (table[key].is_below and key in summary["reference"])
            if key in table
            else MISSING_TEXT
            for table, summary in zip(tables, summaries, strict=True)
        ]
        if set(values) != {MISSING_TEXT}:
            rows.append(ComparisonRow(label, values))
    return rows


def _format_statistics(row: Repeatability) -> list[str]:
    percentages = row.cv_pct, row.expected_cv_pct
    return [
        format_significant(row.mean, 3),
        format_significant(row.sd, 2),
        *(MISSING_TEXT if pct is None else f"{pct:.1f}%" for pct in percentages),
    ]


def _compute_recovery(before: Summary, after: Summary) -> dict[str, float | None]:
    before_values, after_values = collect_result_values(before), collect_result_values(after)
    recovery_pct: dict[str, float | None] = {}
    for key in _RECOVERY_LABELS:
        initial, final = before_values[key], after_values[key]
        if after_values["total_million"] == 0:  # Without cells, there are no percentages.
            final = 0
        recovery_pct[key] = 100 * final / initial if initial and final is not None else None
    return recovery_pct
