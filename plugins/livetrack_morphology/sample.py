"""Summary of a sample from the judged rows of its cells."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from livetrack.plugin import ImageRow, IntArray
from livetrack_morphology.counts import (
    build_measurement,
    compare_replicates,
    estimate_percentage,
    list_count_warnings,
)
from livetrack_morphology.criteria import PARTS
from livetrack_morphology.labels import ABNORMAL, LABELS, NORMAL, SHAPES
from livetrack_morphology.observation import BY_CRITERIA, NO_TAIL_REASON, TRUNCATED_REASON
from livetrack_morphology.prevalence import estimate_prevalence
from livetrack_morphology.verdicts import get_defective_parts, get_defects

PERCENTAGE_KEYS = ("normal_pct", "normal_low_pct", "normal_high_pct", "counted_normal_pct")
MEDIAN_COLUMNS = (
    *("length_um", "width_um", "area_um2", "ellipticity", "acrosome_pct"),
    *("midpiece_length_um", "midpiece_width_um", "tail_length_um"),
)
PART_TITLES = {
    "head": "Head defects",
    "midpiece": "Neck and midpiece defects",
    "tail": "Tail defects",
    "cytoplasm": "Excess residual cytoplasm",
}

_MAX_CREDIBLE_NORMAL_PCT = 45
_MIN_CREDIBILITY_CELL_COUNT = 30
_MAX_TAILLESS_FRACTION = 0.2
_CROPS_REASON = (
    "a percentage needs whole fields with their pixel size, or a model that was tested on your "
    "slides"
)


def summarise_sample(rows: Sequence[ImageRow], confusion: IntArray | None) -> dict[str, Any]:
    """Return the counts, percentages and median sizes of a sample. They are morphology.json.

    Args:
        rows: Judged rows.
        confusion: Confusion matrix of the user's classifier on their own slides, if there is one.
    """
    animals = [row for row in rows if row.get("species") == "other"]
    sperm = [row for row in rows if row.get("label") in (NORMAL, ABNORMAL)]
    # A crop shows no tail, so crops do not count if the sample has fields.
    measured = [row for row in sperm if row.get("method") == BY_CRITERIA]
    cells = measured or sperm or animals
    labels = Counter(
        row.get("label") for row in rows if row.get("method") == BY_CRITERIA or not measured
    )
    shapes = Counter(row.get("shape") for row in cells)
    defects = Counter(name for row in cells for name in get_defects(row))
    reasons = Counter(row["reason"] for row in rows if row.get("reason"))
    sizes = {
        key: [float(v) for row in cells if (v := row.get(key)) not in (None, "")]
        for key in MEDIAN_COLUMNS
    }
    sample: dict[str, Any] = {
        "heads": len(cells),
        **dict.fromkeys((*PERCENTAGE_KEYS, "tzi", "tzi_low", "tzi_high", "replicates", "reason")),
        "parts": {},
        "defects": {
            name: estimate_percentage(count, len(cells)) for name, count in defects.most_common()
        }
        if measured or not sperm
        else {},
        "labels": {label: labels[label] for label in LABELS},
        "shapes": {shape: shapes[shape] for shape in SHAPES if shapes[shape]},
        "medians": {key: round(float(np.median(v)), 2) if v else None for key, v in sizes.items()},
        "tails_seen_whole": len(sizes["tail_length_um"]),
        "overrides": sum(bool(row.get("operator_label")) for row in rows),
        "reasons": dict(reasons.most_common()),
        "warnings": [],
    }
    if measured:
        sample |= _summarise_criteria(measured, reasons[NO_TAIL_REASON])
    elif sperm and confusion is not None:
        corrected = estimate_prevalence(np.array([labels[label] for label in LABELS]), confusion)
        percentages = *(corrected or [None] * 3), 100 * labels[NORMAL] / len(sperm)
        sample |= zip(PERCENTAGE_KEYS, (pct and round(pct, 1) for pct in percentages), strict=True)
        sample["reason"] = None if corrected else "the model's error rates are unknown or too high"
    elif sperm:
        sample["reason"] = _CROPS_REASON
    else:
        ranked = sorted(
            sample["reasons"], key=lambda reason: reason in (TRUNCATED_REASON, NO_TAIL_REASON)
        )
        sample["reason"] = (
            animals[0]["reason"] if animals else next(iter(ranked), "no sperm was found")
        )
    return sample


def _summarise_criteria(cells: Sequence[ImageRow], tailless_count: int) -> dict[str, Any]:
    parts = [get_defective_parts(row) for row in cells]
    normal = estimate_percentage(parts.count(set()), len(cells))
    replicates = compare_replicates(cells, lambda row: row["label"] == NORMAL)
    warnings = list_count_warnings(len(cells), replicates)
    if normal["pct"] > _MAX_CREDIBLE_NORMAL_PCT and len(cells) >= _MIN_CREDIBILITY_CELL_COUNT:
        warnings.append(
            f"Over {_MAX_CREDIBLE_NORMAL_PCT}% normal forms is not credible under strict criteria. "
            "Check the outlines and the limits."
        )
    if tailless_count > _MAX_TAILLESS_FRACTION * (len(cells) + tailless_count):
        warnings.append(
            f"{tailless_count:,} heads have no visible tail, and are not counted. Check the stain."
        )
    percentages = normal["pct"], normal["low_pct"], normal["high_pct"], normal["pct"]
    return {
        **dict(zip(PERCENTAGE_KEYS, percentages, strict=True)),
        **_estimate_tzi([len(cell_parts) for cell_parts in parts if cell_parts]),
        "parts": {
            part: estimate_percentage(sum(part in cell_parts for cell_parts in parts), len(cells))
            for part in PARTS
        },
        "replicates": replicates,
        "warnings": warnings,
    }


def _estimate_tzi(part_counts: Sequence[int]) -> dict[str, float]:
    """Return the mean number of defective parts per abnormal cell, with its 95% t interval."""
    if not part_counts:
        return {}
    mean = float(np.mean(part_counts))
    if len(set(part_counts)) == 1:  # The sample gives no estimate of the variance.
        return {"tzi": mean}
    low, high = stats.t.interval(0.95, len(part_counts) - 1, mean, stats.sem(part_counts))
    values = np.clip([mean, low, high], 1, len(PARTS)).round(2).tolist()
    return dict(zip(("tzi", "tzi_low", "tzi_high"), values, strict=True))


def list_record_measurements(sample: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the entries of a summary for the sample's record."""
    count, normal = sample["heads"], [sample[key] for key in PERCENTAGE_KEYS[:3]]
    if sample["parts"]:
        tzi = sample["tzi"], sample["tzi_low"], sample["tzi_high"]
        entries = [
            build_measurement("normal_forms_pct", "Normal forms", normal, count),
            build_measurement("tzi", "Teratozoospermia index", tzi, sample["labels"][ABNORMAL], ""),
        ]
        estimates = {
            (f"{part}_defects_pct", PART_TITLES[part]): sample["parts"][part] for part in PARTS
        }
    else:
        entries = [build_measurement("normal_heads_pct", "Normal heads", normal, count)] * bool(
            normal[2]
        )
        estimates = {
            (f"{name}_pct", name.replace("_", " ").capitalize()): estimate
            for name, estimate in sample["defects"].items()
        }
    return entries + [
        build_measurement(*names, [estimate[key] for key in ("pct", "low_pct", "high_pct")], count)
        for names, estimate in estimates.items()
    ]


def format_sample_summary(sample: Mapping[str, Any]) -> str:
    """Format a summary for the terminal and the window."""
    interval = "{normal_pct:.1f}% (95% interval {normal_low_pct:.1f} to {normal_high_pct:.1f})."
    if sample["parts"]:
        text = "Normal forms: {labels[normal]:,} of {heads:,} cells, " + interval
        text += " Teratozoospermia index: {tzi:.2f}." if sample["tzi"] else ""
    elif sample["normal_pct"] is not None:
        text = "{labels[normal]:,} of {heads:,} heads are labelled normal. "
        text += "Corrected for the model's errors, that is " + interval
    elif sample["heads"]:
        text = "Cells examined: {heads:,}. No percentage of normal forms: {reason}."
    else:
        text = "No sperm was assessed: {reason}."
    return "\n".join([text.format_map(sample).replace("..", "."), *sample["warnings"]])
