"""Internal quality control: the repeatability of counts, and a Levey-Jennings chart of beads."""

import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from livetrack.core.summary import EstimateKey
from livetrack.errors import ConfigurationError
from livetrack.lab.archive import Archive
from livetrack.lab.record import BeadLot
from livetrack.lab.sample import Sample
from livetrack.motility.statistics import Z95
from livetrack.report.documents import save_document
from livetrack.report.results import RESULT_LABELS

BASELINE_CHECK_COUNT = 10
"""Number of a lot's first checks from which its standard deviation is estimated."""

_REPEATED_KEYS: tuple[EstimateKey, ...] = (
    "concentration_million_ml",
    "motile_pct",
    "progressive_pct",
)
_RUN_RULES = (
    (1, 3, "beyond 3 SD"),
    (2, 2, "two in a row beyond 2 SD"),
    (4, 1, "four in a row beyond 1 SD"),
    (10, 0, "ten in a row on one side"),
)
"""Westgard's rules: a number of consecutive checks, the deviation that all exceed, and a text."""


class Repeatability(NamedTuple):
    """The scatter of one result over repeated counts of the same material."""

    key: str
    label: str
    sample_count: int
    mean: float
    sd: float
    cv_pct: float | None
    """None if the mean is 0, as is `expected_cv_pct`."""
    expected_cv_pct: float | None
    """The coefficient of variation that the counting error alone would cause."""


class ControlPoint(NamedTuple):
    """One bead check."""

    time: datetime
    name: str
    directory: Path
    operator: str | None
    value: float
    """The concentration in million/mL."""
    deviation_pct: float
    is_within_tolerance: bool
    violations: tuple[str, ...]
    """The control rules that fail at this check."""

    @property
    def result(self) -> str:
        """The outcome as text, with the reasons for a failure."""
        reasons = ["outside the tolerance"] * (not self.is_within_tolerance) + [*self.violations]
        return f"Failed: {'; '.join(reasons)}" if reasons else "Passed"


class ControlChart(NamedTuple):
    """A Levey-Jennings chart, whose centre line is the lot's target."""

    lot: BeadLot
    sd: float
    """The unit of the control limits, in million/mL."""
    points: list[ControlPoint]
    """Oldest first."""
    notes: list[str]


def compute_repeatability(samples: Sequence[Sample]) -> list[Repeatability]:
    """Return the scatter of each result that at least two of the samples have."""
    summaries = [sample.summary for sample in samples if sample.summary]
    if len(summaries) < 2:
        raise ConfigurationError("A coefficient of variation needs at least two counted samples.")
    rows = []
    for key in _REPEATED_KEYS:
        estimates = [
            (value, _estimate_sd(*interval))
            for summary in summaries
            if (value := summary[key]) is not None and (interval := summary["ci95"][key])
        ]
        if len(estimates) > 1:
            values, counting_sds = zip(*estimates, strict=True)
            mean, sd = fmean(values), stdev(values)
            cv_pct = 100 * sd / mean if mean else None
            expected_cv_pct = 100 * _compute_rms(counting_sds) / mean if mean else None
            label = RESULT_LABELS[key].text
            rows.append(Repeatability(key, label, len(values), mean, sd, cv_pct, expected_cv_pct))
    return rows


def build_control_chart(archive: Archive, lot_name: str) -> ControlChart:
    """Chart the finished checks of a lot against its latest target.

    The standard deviation is that of the first ten checks, but at least their counting error.
    With fewer checks it is the counting error, so that an outlier cannot widen its own limits.
    """
    archive.refresh_index()
    lots = {lot.name: lot for lot in archive.list_bead_lots()}
    checks = [
        (entry, entry.concentration_million_ml)
        for entry in reversed(archive.search_samples(kind="beads"))
        if entry.row["bead_lot_name"] == lot_name
        and entry.is_finished
        and entry.concentration_million_ml is not None
    ]
    if not checks:
        raise ConfigurationError(
            f"Lot {lot_name!r} has no finished check with a concentration. The lots are: "
            f"{', '.join(lots) or 'none'}."
        )
    lot, baseline = lots[lot_name], checks[:BASELINE_CHECK_COUNT]
    sd = _compute_rms(
        [
            _estimate_sd(
                float(entry.row["concentration_million_ml_low"] or 0),
                float(entry.row["concentration_million_ml_high"] or 0),
            )
            for entry, _ in baseline
        ]
    )
    if len(baseline) == BASELINE_CHECK_COUNT:
        sd = max(sd, stdev(value for _, value in baseline))
        notes = [f"The limits are from the first {BASELINE_CHECK_COUNT} checks."]
    else:
        notes = [f"Until {BASELINE_CHECK_COUNT} checks exist, the limits are the counting error."]
    z_scores = [(value - lot.target_million_ml) / sd for _, value in checks]
    points = []
    for index, (entry, value) in enumerate(checks):
        deviation_pct = 100 * (value / lot.target_million_ml - 1)
        points.append(
            ControlPoint(
                time=entry.time,
                name=entry.name,
                directory=entry.directory,
                operator=entry.operator,
                value=value,
                deviation_pct=deviation_pct,
                is_within_tolerance=abs(deviation_pct) <= lot.tolerance_pct,
                violations=find_rule_violations(z_scores[max(index - 9, 0) : index + 1]),
            )
        )
    if len(values := [point.value for point in points]) > 1 and (mean := fmean(values)):
        notes.append(f"Mean {mean:.3g} million/mL; CV {100 * stdev(values) / mean:.1f}%.")
    return ControlChart(lot, sd, points, notes)


def find_rule_violations(z_scores: Sequence[float]) -> tuple[str, ...]:
    """Return the Westgard rules that fail at the last of some deviations, in units of SD."""
    violations = [
        text
        for count, limit, text in _RUN_RULES
        if len(latest := z_scores[-count:]) == count
        and (min(latest) > limit or max(latest) < -limit)
    ]
    if min(z_scores[-2:]) < -2 and max(z_scores[-2:]) > 2:
        violations.append("over 4 SD from the previous check")
    return tuple(violations)


def save_control_chart(chart: ControlChart, path: Path) -> Path:
    """Write a chart and its checks as .pdf or .html, and return `path`."""
    return save_document("control_chart.html", {"chart": chart}, chart.points[0].directory, path)


def _estimate_sd(low: float, high: float) -> float:
    return (high - low) / (2 * Z95)


def _compute_rms(values: Sequence[float]) -> float:
    return math.sqrt(fmean(value**2 for value in values))
