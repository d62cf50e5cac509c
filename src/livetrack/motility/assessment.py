"""Assessment of a sample from its fields: percentages, concentration and replicate agreement."""

from collections.abc import Sequence

from livetrack.core.summary import (
    ESTIMATE_KEYS,
    PERCENTAGE_KEYS,
    Assessment,
    Concentration,
    EstimateKey,
    PercentageKey,
    Percentages,
    ReferenceComparison,
    ReplicateAgreement,
)
from livetrack.motility.aggregation import FieldCount
from livetrack.motility.grades import GRADES, SCHEME_GRADES
from livetrack.motility.parameters import AGGREGATION
from livetrack.motility.records import KINEMATIC_COLUMNS
from livetrack.motility.reference import (
    MAX_MINUTES_SINCE_COLLECTION,
    REFERENCE_LIMITS,
    compare_with_limit,
)
from livetrack.motility.replicates import check_count_agreement, split_replicates
from livetrack.motility.settings import (
    ChamberSettings,
    GradingScheme,
    SampleSettings,
)
from livetrack.motility.statistics import (
    MOTILITY_CLASSES,
    compute_group_count,
    compute_poisson_interval,
    compute_proportion,
    compute_total_count,
    compute_worst_disagreement,
)


def assess_sample(
    fields: Sequence[FieldCount],
    scheme: GradingScheme,
    chamber: ChamberSettings,
    sample: SampleSettings,
) -> Assessment:
    """Pool fields into the sample-level entries of a summary.

    Args:
        fields: The fields in order of acquisition.
        scheme: The grading scheme with which the fields were graded.
        chamber: Provides the depth. Without one, the concentration is None.
        sample: Provides the dilution, volume, replicates and reference limits.
    """
    fields = [field.apply_weight() for field in fields]
    motile_counts = [compute_group_count([field], "motile").mean for field in fields]
    percentages = _summarise_percentages(fields)
    intervals: dict[EstimateKey, list[float] | None] = {}
    effective_counts: dict[PercentageKey, float | None] = {}
    for group, key in PERCENTAGE_KEYS.items():
        proportion = compute_proportion(fields, group)
        intervals[key] = (
            [100 * bound for bound in proportion.compute_wilson_interval()] if proportion else None
        )
        effective_counts[key] = proportion.effective_cell_count if proportion else None
    concentration, intervals["concentration_million_ml"] = _estimate_concentration(
        fields, chamber, sample
    )
    replicates = split_replicates(fields, sample.replicates)
    assessment: Assessment = {
        **percentages,
        "percentages_of": "all cells" if sample.seen == "all" else "stained cells",
        "scheme": scheme,
        "grade_pct": _compute_grade_percentages(fields, scheme),
        "hyperactivated_pct": _compute_weighted_mean(
            [field.hyperactivated_pct for field in fields], [field.cells for field in fields]
        ),
        "kinematics": {
            name: _compute_weighted_mean(
                [field.kinematics[name] for field in fields], motile_counts
            )
            for name in KINEMATIC_COLUMNS
        },
        "ci95": intervals,
        "effective_cells": effective_counts,
        **_summarise_concentration(concentration, percentages, sample.volume_ml),
        "replicates": [
            {
                "fields": len(replicate),
                **_summarise_percentages(replicate),
                "concentration_million_ml": _estimate_concentration(replicate, chamber, sample)[0],
            }
            for replicate in replicates
        ],
        "agreement": _check_replicate_agreement(fields, replicates),
        "count_agreement": check_count_agreement(replicates),
        "reference": {},
        "examined_volume_nl": _compute_examined_volume_nl(fields, chamber, sample),
        "analysed_late": sample.reference != "none"
        and (sample.minutes_since_collection or 0) > MAX_MINUTES_SINCE_COLLECTION,
    }
    assessment["reference"] = _compare_with_reference_limits(assessment, sample)
    return assessment


def _summarise_percentages(fields: Sequence[FieldCount]) -> Percentages:
    def compute_percentage(group: str) -> float | None:
        proportion = compute_proportion(fields, group)
        return 100 * proportion.value if proportion else None

    return {
        "cells_counted": sum(field.cells for field in fields),
        "motile_pct": compute_percentage("motile"),
        "progressive_pct": compute_percentage("progressive"),
        "non_progressive_pct": compute_percentage("non_progressive"),
        "immotile_pct": compute_percentage("immotile"),
    }


def _compute_grade_percentages(
    fields: Sequence[FieldCount], scheme: GradingScheme
) -> dict[str, float | None]:
    names = [str(GRADES[code]) for code in SCHEME_GRADES[scheme]]
    if not (total := compute_total_count(fields).mean):
        return dict.fromkeys(names)
    return {
        name: 100 * sum(field.by_grade.get(name, 0) for field in fields) / total for name in names
    }


def _compute_examined_volume_nl(
    fields: Sequence[FieldCount], chamber: ChamberSettings, sample: SampleSettings
) -> float | None:
    """Return the volume of undiluted semen that the fields show, or None if it is unknown."""
    areas_um2 = [field.area_um2 for field in fields if field.area_um2]
    has_all_areas = fields and len(areas_um2) == len(fields)
    if not (has_all_areas and sample.seen != "stained_in_section" and chamber.effective_depth_um):
        return None
    return sum(areas_um2) * chamber.effective_depth_um / sample.dilution / 1e6


def _estimate_concentration(
    fields: Sequence[FieldCount], chamber: ChamberSettings, sample: SampleSettings
) -> tuple[float | None, list[float] | None]:
    """Return the concentration in million/mL and its 95% interval, or None for both."""
    concentration = interval = None
    if volume_nl := _compute_examined_volume_nl(fields, chamber, sample):
        million_ml_per_cell = chamber.correction / volume_nl
        cell_count = sum(field.cells for field in fields)
        graded = compute_total_count(fields)
        # The cells of fields without grades have the full Poisson variance.
        variance = graded.variance + cell_count - graded.mean
        concentration = cell_count * million_ml_per_cell
        interval = [
            bound * million_ml_per_cell for bound in compute_poisson_interval(cell_count, variance)
        ]
    return concentration, interval


def _summarise_concentration(
    concentration: float | None, percentages: Percentages, volume_ml: float | None
) -> Concentration:
    total_million = concentration * volume_ml if concentration is not None and volume_ml else None

    def compute_subtotal(pct: float | None) -> float | None:
        return None if total_million is None or pct is None else total_million * pct / 100

    return {
        "concentration_million_ml": concentration,
        "total_million": total_million,
        "total_motile_million": compute_subtotal(percentages["motile_pct"]),
        "total_progressive_million": compute_subtotal(percentages["progressive_pct"]),
    }


def _check_replicate_agreement(
    fields: Sequence[FieldCount], replicates: list[Sequence[FieldCount]]
) -> ReplicateAgreement | None:
    """Compare the replicates with a binomial test on the most frequent motility class."""
    group = max(MOTILITY_CLASSES, key=lambda group: compute_group_count(fields, group).mean)
    proportions = [
        proportion
        for replicate in replicates
        if (proportion := compute_proportion(replicate, group))
    ]
    if len(proportions) < 2:
        return None
    difference, limit = compute_worst_disagreement(proportions)
    return {
        "on": PERCENTAGE_KEYS[group],
        "difference": 100 * difference,
        "limit": 100 * limit,
        "agree": difference <= limit,
    }


def _compare_with_reference_limits(
    assessment: Assessment, sample: SampleSettings
) -> dict[str, ReferenceComparison]:
    limits = REFERENCE_LIMITS[sample.reference] if sample.seen == "all" else {}
    values: dict[str, float | None] = {key: assessment[key] for key in ESTIMATE_KEYS}
    values |= {"volume_ml": sample.volume_ml, "total_million": assessment["total_million"]}
    intervals: dict[str, list[float] | None] = {
        key: assessment["ci95"][key] for key in ESTIMATE_KEYS
    }
    if sample.volume_ml and (interval := intervals["concentration_million_ml"]):
        intervals["total_million"] = [bound * sample.volume_ml for bound in interval]
    return {
        key: compare_with_limit(value, intervals.get(key), limit)
        for key, limit in limits.items()
        if (value := values.get(key)) is not None
    }


def _compute_weighted_mean(
    values: Sequence[float | None], weights: Sequence[float]
) -> float | None:
    pairs = [
        (value, weight)
        for value, weight in zip(values, weights, strict=True)
        if value is not None and weight
    ]
    # The fields that have a value may differ from the others, for example by a slower beat.
    min_weight = (1 - AGGREGATION.max_unmeasured_fraction) * sum(weights)
    if not pairs or sum(weight for _, weight in pairs) < min_weight:
        return None
    return sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
