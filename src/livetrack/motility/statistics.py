"""Sampling error of counts: effective counts, 95% intervals and agreement of replicates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

from livetrack.motility.aggregation import FieldCount
from livetrack.motility.grades import GRADE_GROUPS, GRADES

Z95 = NormalDist().inv_cdf(0.975)
MOTILITY_CLASSES = ("progressive", "non_progressive", "immotile")
"""The three `GRADE_GROUPS` that partition the graded cells."""


class CellCount(NamedTuple):
    """A mean number of cells per frame, summed over fields, with its sampling variance."""

    mean: float
    variance: float


class Disagreement(NamedTuple):
    """The absolute difference of two proportions, and the largest that chance explains."""

    difference: float
    limit: float


@dataclass(frozen=True, slots=True)
class Proportion:
    """A proportion, with the number of independent cells that would give the same variance."""

    value: float
    effective_cell_count: float

    def compute_wilson_interval(self) -> tuple[float, float]:
        """Return the 95% Wilson score interval."""
        weight = Z95**2 / self.effective_cell_count
        centre = self.value + weight / 2
        half_width = math.sqrt(weight * self.value * (1 - self.value) + weight**2 / 4)
        return (
            max((centre - half_width) / (1 + weight), 0.0),
            min((centre + half_width) / (1 + weight), 1.0),
        )


def compute_group_count(fields: Sequence[FieldCount], group: str) -> CellCount:
    """Return the pooled count of the cells in one of `GRADE_GROUPS`.

    Cells that stay in view are one Poisson sample, regardless of the duration. Progressive cells
    enter and leave, which reduces their variance by the factor `FieldCount.persistence`.
    """
    mean = variance = 0.0
    for field in fields:
        for grade, cell_count in field.by_grade.items():
            code = GRADES.index(grade)
            if GRADE_GROUPS[group][code]:
                is_progressive = GRADE_GROUPS["progressive"][code]
                mean += cell_count
                variance += cell_count * (field.persistence if is_progressive else 1)
    return CellCount(mean, variance)


def compute_total_count(fields: Sequence[FieldCount]) -> CellCount:
    """Return the pooled count of all cells in the fields that have grades."""
    counts = [compute_group_count(fields, group) for group in MOTILITY_CLASSES]
    return CellCount(
        mean=sum(count.mean for count in counts), variance=sum(count.variance for count in counts)
    )


def compute_proportion(fields: Sequence[FieldCount], group: str) -> Proportion | None:
    """Return the proportion of cells in one of `GRADE_GROUPS`, or None if no cell is graded.

    The effective count reproduces the variance from the delta method.
    """
    total = compute_total_count(fields)
    if not total.mean:
        return None
    count = compute_group_count(fields, group)
    value = min(count.mean / total.mean, 1.0)
    if value in (0, 1):  # The absent class may be one that stays in view.
        return Proportion(value, total.mean)
    complement_variance = max(total.variance - count.variance, 0.0)
    scaled_variance = (1 - value) ** 2 * count.variance + value**2 * complement_variance
    return Proportion(value, value * (1 - value) * total.mean**2 / scaled_variance)


def compute_poisson_interval(count: float, variance: float) -> tuple[float, float]:
    """Return the 95% score interval of a mean count.

    Args:
        count: The mean count.
        variance: Its variance, which equals `count` for one frame and is lower for an average.
    """
    weight = Z95**2 * (variance / count if count else 1)
    half_width = math.sqrt(weight * count + weight**2 / 4)
    return max(count + weight / 2 - half_width, 0.0), count + weight / 2 + half_width


def compute_worst_disagreement(proportions: Sequence[Proportion]) -> Disagreement:
    """Return the pair of proportions whose difference is largest relative to its binomial limit.

    Pairs are ranked by difference minus limit. With more than two proportions, the limits have a
    Bonferroni correction, so that the confidence level of all pairs together is 95%.
    """
    pairs = list(combinations(proportions, 2))
    z = NormalDist().inv_cdf(1 - 0.025 / len(pairs))
    disagreements = []
    for first, second in pairs:
        m, n = first.effective_cell_count, second.effective_cell_count
        pooled = (first.value * m + second.value * n) / (m + n)
        limit = z * math.sqrt(max(pooled * (1 - pooled), 0.0) * (1 / m + 1 / n))
        disagreements.append(Disagreement(abs(first.value - second.value), limit))
    return max(disagreements, key=lambda pair: pair.difference - pair.limit)
