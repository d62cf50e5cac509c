"""A summary's results as text for a technician. The report and the window share it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from livetrack.core.sample_summary import Measurement
from livetrack.core.summary import ESTIMATE_KEYS, Summary
from livetrack.motility.reference import REFERENCE_LIMITS
from livetrack.report.number_format import (
    format_against_limit,
    format_interval,
    format_percentages,
    format_significant,
)

MISSING_TEXT = "–"


class ResultLabel(NamedTuple):
    """The name of a result, its unit, and the number of decimals that it is shown with."""

    text: str
    unit: str
    decimals: int


RESULT_LABELS = {
    "volume_ml": ResultLabel("Volume", "mL", 1),
    "ph": ResultLabel("pH", "", 1),
    "concentration_million_ml": ResultLabel("Concentration", "million/mL", 1),
    "total_million": ResultLabel("Total sperm number", "million", 1),
    "motile_pct": ResultLabel("Total motility", "%", 0),
    "progressive_pct": ResultLabel("Progressive", "%", 0),
    "non_progressive_pct": ResultLabel("Non-progressive", "%", 0),
    "immotile_pct": ResultLabel("Immotile", "%", 0),
    "total_motile_million": ResultLabel("Total motile number", "million", 1),
    "total_progressive_million": ResultLabel("Total progressive number", "million", 1),
    "vitality_pct": ResultLabel("Vitality", "%", 0),
    "normal_forms_pct": ResultLabel("Normal forms", "%", 0),
    "round_cells_million_ml": ResultLabel("Round cells", "million/mL", 1),
}
"""In the order of the report."""
_ENTERED_KEYS = ("ph", "vitality_pct", "normal_forms_pct", "round_cells_million_ml")
_SCALED_UNITS = {"million/mL": "/mL", "million": ""}
"""The unit in which a value under one million is shown."""
_LOW_COUNT_OMITTED_KEYS = {*ESTIMATE_KEYS, "total_motile_million", "total_progressive_million"}
_LOW_COUNT_OMITTED_KEYS -= {"concentration_million_ml"}


class ResultRow(NamedTuple):
    """One line of the results. Texts that do not apply are empty."""

    key: str
    label: str
    value: str
    unit: str = ""
    interval: str = ""
    """The 95% interval, in the unit of the value."""
    limit: str = ""
    """With its unit."""
    verdict: str = ""
    """An asterisk marks an interval that includes the limit."""
    is_below: bool = False

    @property
    def text(self) -> str:
        """The value with its unit."""
        return self.value if self.value == MISSING_TEXT else _append_unit(self.value, self.unit)


def list_entered_measurements(summary: Summary) -> list[Measurement]:
    """Return the typed and attached results of a sample. An attached value replaces a typed one."""
    record = summary.get("record", {})
    measurements: dict[str, Measurement] = {
        key: {
            "key": key,
            "label": RESULT_LABELS[key].text,
            "value": record[key],
            "unit": RESULT_LABELS[key].unit,
            "ci95": None,
            "cell_count": None,
        }
        for key in _ENTERED_KEYS
        if record.get(key) is not None
    }
    for attachment in summary.get("attachments", ()):
        for entry in attachment["measurements"]:
            if entry["value"] is not None or entry["key"] not in measurements:
                measurements[entry["key"]] = entry
    return list(measurements.values())


def collect_result_values(summary: Summary) -> dict[str, float | None]:
    """Return the value of each of `RESULT_LABELS`, and of any other attached result."""
    measured: dict[str, Any] = {**summary, "volume_ml": summary["preset"]["sample"]["volume_ml"]}
    entered = {entry["key"]: entry["value"] for entry in list_entered_measurements(summary)}
    return {key: measured.get(key, entered.get(key)) for key in [*RESULT_LABELS, *entered]}


def do_replicates_agree(summary: Summary) -> bool | None:
    """Return whether motility and counts both agree, or None if no replicates were compared."""
    checks = [check for check in (summary["agreement"], summary.get("count_agreement")) if check]
    return all(check["agree"] for check in checks) if checks else None


def describe_agreement(summary: Summary) -> list[str]:
    """Return a sentence for each comparison of the replicates."""
    sentences = []
    if motility := summary["agreement"]:
        name = RESULT_LABELS[motility["on"]].text.lower()
        sentences.append(
            f"Motility {'agrees' if motility['agree'] else 'disagrees'}: {name} cells differ by "
            f"{motility['difference']:.1f} points; acceptable up to {motility['limit']:.1f}."
        )
    if counts := summary.get("count_agreement"):
        sentences.append(
            f"Counts {'agree' if counts['agree'] else 'disagree'}: they differ by "
            f"{counts['difference']:.0f} cells in equal volumes; acceptable up to "
            f"{counts['limit']:.0f}."
        )
    return sentences


def is_bead_count(summary: Summary) -> bool:
    """Return True if the counted objects are beads, whose motility has no meaning."""
    return bool(summary.get("record", {}).get("kind") == "beads")


def get_applied_limits(summary: Summary) -> Mapping[str, float]:
    """Return a sample's pass limits or WHO limits, including those of unmeasured results."""
    if breeding := summary.get("breeding"):
        return breeding["limits"]
    sample = summary["preset"]["sample"]
    return REFERENCE_LIMITS[sample["reference"] if sample["seen"] == "all" else "none"]


def build_result_rows(summary: Summary) -> list[ResultRow]:
    """Return the results with their intervals, limits and verdicts, in the order of the report."""
    rows = [*_iter_low_count_rows(summary), *_iter_measured_rows(summary)]
    if check := summary.get("bead_check"):
        deviation_pct = check["deviation_pct"]
        rows += [
            ResultRow(
                "target", "Target of the lot", f"{check['target_million_ml']:g}", "million/mL"
            ),
            ResultRow(
                "deviation_pct",
                "Deviation from the target",
                MISSING_TEXT if deviation_pct is None else f"{deviation_pct:+z.1f}",
                "%",
                limit=f"±{check['tolerance_pct']:g}%",
                verdict={True: "Passed", False: "Failed", None: ""}[check["passed"]],
                is_below=check["passed"] is False,
            ),
        ]
    if breeding := summary.get("breeding"):
        plan = summary["record"]["breeding"]
        basis = "" if plan["basis"] == "total" else f" {plan['basis']}"
        label = (
            f"Doses of {plan['dose_million']:,g} million{basis} in {plan['dose_volume_ml']:g} mL"
        )
        dose_count, extender_ml = breeding["dose_count"], breeding["extender_ml"]
        rows += [
            ResultRow(
                "dose_count", label, MISSING_TEXT if dose_count is None else f"{dose_count:,}"
            ),
            ResultRow(
                "extender_ml",
                "Extender to add",
                MISSING_TEXT if extender_ml is None else f"{extender_ml:,.1f}",
                "mL",
                verdict="Too dilute" if extender_ml is None and dose_count else "",
            ),
        ]
    return rows


def _iter_low_count_rows(summary: Summary) -> Iterator[ResultRow]:
    if low_count := summary.get("low_count"):
        yield ResultRow("sperm_count", "Spermatozoa seen", f"{low_count['sperm_count']:,}")
        yield ResultRow("motile_count", "Motile spermatozoa seen", f"{low_count['motile_count']:,}")
        for key, label, unit, value, digit_count in (
            ("volume_nl", "Semen examined", "nL", low_count["volume_nl"], 3),
            ("upper_limit_per_ml", "Upper 95% limit", "/mL", low_count["upper_limit_per_ml"], 2),
        ):
            text = MISSING_TEXT if value is None else format_significant(value, digit_count)
            yield ResultRow(key, label, text, unit)


def _iter_measured_rows(summary: Summary) -> Iterator[ResultRow]:
    values = collect_result_values(summary)
    entered = {entry["key"]: entry for entry in list_entered_measurements(summary)}
    labels = {key: ResultLabel(each["label"], each["unit"], 2) for key, each in entered.items()}
    intervals = {key: entry["ci95"] for key, entry in entered.items()}
    intervals |= {key: summary["ci95"][key] for key in ESTIMATE_KEYS}
    if (volume_ml := values["volume_ml"]) and (bounds := intervals["concentration_million_ml"]):
        intervals["total_million"] = [volume_ml * bound for bound in bounds]
    limits = get_applied_limits(summary)
    percentages = format_percentages(summary, limits)
    for key, value in values.items():
        is_omitted = "low_count" in summary and key in _LOW_COUNT_OMITTED_KEYS
        if is_omitted or (is_bead_count(summary) and key != "concentration_million_ml"):
            continue
        limit, interval = limits.get(key), intervals.get(key)
        label = RESULT_LABELS.get(key) or labels[key]._replace(
            decimals=0 if labels[key].unit == "%" else 2
        )
        is_expected = key in ESTIMATE_KEYS or (limit is not None and "record" in summary)
        if value is not None or is_expected:
            row = _build_row(key, label, value, interval, limit)
            yield row._replace(value=percentages.get(key, row.value))


def _build_row(
    key: str,
    label: ResultLabel,
    value: float | None,
    interval: Sequence[float] | None,
    limit: float | None,
) -> ResultRow:
    limit_text = "" if limit is None else _append_unit(f"{limit:g}", label.unit)
    if value is None:
        verdict = "Not assessed" if limit_text else ""
        return ResultRow(key, label.text, MISSING_TEXT, label.unit, "", limit_text, verdict)
    unit, decimals = label.unit, label.decimals if value < 1000 else 0
    if key == "volume_ml" and round(value, 1) != value:
        decimals = 3 if value < 0.1 else 2
    if unit in _SCALED_UNITS and value < 1 and key not in _ENTERED_KEYS:
        unit, text = _SCALED_UNITS[unit], format_significant(1e6 * value)
        interval_text = " to ".join(format_significant(1e6 * bound) for bound in interval or ())
    else:
        text = format_against_limit(value, limit, decimals)
        interval_text = format_interval(interval, decimals)
    if limit is None:
        return ResultRow(key, label.text, text, unit, interval_text)
    verdict = "Below" if value < limit else "At or above"
    verdict += "*" if interval and interval[0] <= limit <= interval[1] else ""
    return ResultRow(key, label.text, text, unit, interval_text, limit_text, verdict, value < limit)


def _append_unit(text: str, unit: str) -> str:
    return text + unit if unit[:1] in "%/" else f"{text} {unit}"
