"""The one-line conclusion about a sample."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from livetrack.core.sample_summary import LowCount
from livetrack.core.summary import Summary
from livetrack.report.number_format import format_significant
from livetrack.report.results import (
    RESULT_LABELS,
    build_result_rows,
    do_replicates_agree,
    get_applied_limits,
    is_bead_count,
)

_RESERVATIONS = {
    "incomplete": "incomplete analysis",
    "too_few_cells": "too few cells counted",
    "too_crowded": "too crowded",
    "analysed_late": "analysed after 60 min",
}
"""The quality flags that qualify a verdict."""
_LIMIT_NAMES = {"ph": "pH", "progressive_pct": "progressive motility"}


class Verdict(NamedTuple):
    """A conclusion, and how it should be highlighted."""

    text: str
    level: Literal["pass", "warning", "fail", "none"]


NO_RESULT = Verdict("No field has been counted.", "none")


def build_verdict(summary: Summary) -> Verdict:
    """Return the most important statement about a sample. It is not a diagnosis."""
    if not summary["fields"]:
        return NO_RESULT
    if low_count := summary.get("low_count"):
        return _classify_low_count(low_count)
    if do_replicates_agree(summary) is False:
        return Verdict("The replicates disagree. Mix the sample and load it again.", "warning")
    if is_bead_count(summary) or "bead_check" in summary:
        verdict = _classify_beads(summary)
    elif not summary["cells_counted"]:
        text = f"No spermatozoa seen{_format_volume(summary.get('examined_volume_nl'))}."
        if candidate_count := summary.get("candidate_count"):
            text += f" Objects that await review: {candidate_count:,}."
        return Verdict(text, "warning")
    else:
        verdict = (
            _classify_breeding(summary) if "breeding" in summary else _classify_limits(summary)
        )
    codes = {flag["code"] for flag in summary["flags"]}
    if reservations := [text for code, text in _RESERVATIONS.items() if code in codes]:
        text = f"{verdict.text} Caution: {', '.join(reservations)}."
        return Verdict(text, "fail" if verdict.level == "fail" else "warning")
    return verdict


def _classify_low_count(low_count: LowCount) -> Verdict:
    if pending_count := low_count["pending_count"]:
        return Verdict(f"Objects that await review: {pending_count:,}.", "warning")
    volume = _format_volume(low_count["volume_nl"])
    if not (count := low_count["sperm_count"]):
        return Verdict(f"No spermatozoa seen{volume}.", "none")
    noun = "spermatozoon" if count == 1 else "spermatozoa"
    motile_count, ungraded_count = low_count["motile_count"], low_count["ungraded_count"]
    parts = [f"{count:,} {noun} seen{volume}"]
    if motile_count or not ungraded_count:
        parts.append(f"{motile_count or 'none'} motile")
    if ungraded_count:
        parts.append(f"{ungraded_count:,} too briefly to grade")
    return Verdict(f"{', '.join(parts)}.", "none")


def _classify_beads(summary: Summary) -> Verdict:
    if (check := summary.get("bead_check")) is None:
        return Verdict("Enter the lot and its target to check this count.", "none")
    if check["deviation_pct"] is None:
        return Verdict("Enter the chamber to check this count.", "warning")
    text = f"{check['deviation_pct']:+z.1f}% from the target; limit ±{check['tolerance_pct']:g}%."
    return (
        Verdict(f"Passed: {text}", "pass")
        if check["passed"]
        else Verdict(f"Failed: {text}", "fail")
    )


def _classify_breeding(summary: Summary) -> Verdict:
    breeding = summary["breeding"]
    dose_count, extender_ml = breeding["dose_count"], breeding["extender_ml"]
    if breeding["passed"] is False:
        return Verdict(f"Below the pass limit: {_join_names(breeding['failed_limits'])}.", "fail")
    if breeding["passed"] is None:
        return Verdict("A result that has a pass limit is missing.", "warning")
    if dose_count is None:
        has_chamber = summary.get("concentration_million_ml") is not None
        entries = "the volume" if has_chamber else "the volume and the chamber"
        return Verdict(f"Enter {entries} to calculate the doses.", "warning")
    if not dose_count:
        return Verdict("Too few spermatozoa for one dose.", "fail")
    doses = f"{dose_count:,} dose{'s' * (dose_count > 1)}"
    if extender_ml is None:
        return Verdict(f"Enough for {doses}, but too dilute for the dose volume.", "warning")
    prefix = "Passed: " if breeding["limits"] else ""
    return Verdict(f"{prefix}{doses}. Add {extender_ml:,.1f} mL of extender.", "pass")


def _classify_limits(summary: Summary) -> Verdict:
    limits = get_applied_limits(summary)
    rows = [row for row in build_result_rows(summary) if row.key in limits]
    edition = f"WHO {summary['preset']['sample']['reference'].removeprefix('who')}"
    if below_keys := [row.key for row in rows if row.is_below]:
        return Verdict(f"Below the {edition} limit: {_join_names(below_keys)}.", "fail")
    if assessed_count := sum(row.verdict.startswith("At or above") for row in rows):
        scope = f" ({assessed_count} of {len(limits)} assessed)" * (assessed_count < len(limits))
        return Verdict(f"At or above the {edition} limits{scope}.", "pass")
    return Verdict("No reference limits apply.", "none")


def _join_names(keys: Iterable[str]) -> str:
    return ", ".join(_LIMIT_NAMES.get(key, RESULT_LABELS[key].text.lower()) for key in keys)


def _format_volume(volume_nl: float | None) -> str:
    return f" in {format_significant(volume_nl, 3)} nL" if volume_nl else ""
