"""Estimates whose sampling unit is the track, since the frames of one track are correlated."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.motility.statistics import Proportion

MIN_TRACK_COUNT = 5
"""With fewer tracks, nothing is estimated."""
_NOISE_FACTOR = 3.0
"""A signal must exceed this number of standard errors."""


class TrackSums(NamedTuple):
    """Sums of some values by track."""

    id: IntArray
    """Sorted and unique."""
    sums: FloatArray
    """Shape (tracks, values)."""

    @classmethod
    def sum_rows(cls, ids: IntArray, values: FloatArray) -> Self:
        """Add up the rows of `values`, shape (rows, values), that have the same id."""
        unique_ids, indices = np.unique(ids, return_inverse=True)
        sums = np.zeros((len(unique_ids), values.shape[1]))
        np.add.at(sums, indices, values)
        return cls(unique_ids, sums)

    @classmethod
    def sum_intensities(cls, ids: IntArray, intensities: FloatArray) -> Self:
        """Return each track's count of readings, their sum, and the sum of their squares."""
        return cls.sum_rows(ids, intensities.astype(float)[:, None] ** np.arange(3))

    @classmethod
    def merge_blocks(cls, blocks: Sequence[Self]) -> Self:
        """Add up one or more blocks."""
        ids, sums = zip(*blocks, strict=True)
        return cls.sum_rows(np.concatenate(ids), np.concatenate(sums))

    def pair_rows(self, other: Self) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return the ids that both have, with their rows here and in `other`."""
        ids, rows, other_rows = np.intersect1d(self.id, other.id, return_indices=True)
        return ids, self.sums[rows], other.sums[other_rows]


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float
    residuals: TrackSums
    """Each track's contribution to the sampling error."""


class CellResponses(NamedTuple):
    """The change in intensity of the cells that were measured both before and after a mark."""

    id: IntArray
    baseline: FloatArray
    """F₀, each cell's mean intensity before."""
    intensity: FloatArray
    """F, each cell's mean intensity after."""
    dff: FloatArray
    """ΔF/F₀, or NaN if F₀ is not above the noise."""
    is_responding: BoolArray

    def estimate_mean_dff(self) -> Estimate | None:
        """Return the mean ΔF/F₀, weighted by F₀ so that dim cells add little noise."""
        return estimate_ratio(self.id, self.intensity - self.baseline, self.baseline)

    def estimate_responding_pct(self) -> Estimate | None:
        """Return the percentage of responding cells among those that have a ΔF/F₀."""
        has_dff = ~np.isnan(self.dff)
        return estimate_percentage(self.id, self.is_responding.astype(float), has_dff.astype(float))


def compute_t_quantile(sample_count: float) -> float:
    """Return the half-width, in standard errors, of Student's 95% interval for a mean."""
    from scipy.special import stdtrit  # Slow to import.

    return float(stdtrit(max(sample_count - 1, 1), 0.975))


def estimate_ratio(ids: IntArray, numerators: FloatArray, weights: FloatArray) -> Estimate | None:
    """Return Σ numerators / Σ weights, with Student's interval from the residuals of the tracks."""
    is_used = (weights != 0) | (numerators != 0)
    ids, numerators, weights = ids[is_used], numerators[is_used], weights[is_used]
    if len(ids) < MIN_TRACK_COUNT or not (total := float(weights.sum())) > 0:
        return None
    value = float(numerators.sum()) / total
    effective_count = max(total**2 / float(weights @ weights), 2)
    scale = math.sqrt(effective_count / (effective_count - 1)) / total
    residuals = scale * (numerators - value * weights)
    half_width = compute_t_quantile(effective_count) * math.sqrt(residuals @ residuals)
    return Estimate(
        value, value - half_width, value + half_width, TrackSums(ids, residuals[:, None])
    )


def estimate_percentage(ids: IntArray, counts: FloatArray, totals: FloatArray) -> Estimate | None:
    """Return 100 Σ counts / Σ totals, with Wilson's interval for the effective number of tracks."""
    if (estimate := estimate_ratio(ids, counts, totals)) is None:
        return None
    fraction = min(max(estimate.value, 0.0), 1.0)
    effective_count = float(totals.sum() ** 2 / (totals @ totals))
    if (variance := float((estimate.residuals.sums**2).sum())) > 1e-12:
        effective_count = min(fraction * (1 - fraction) / variance, len(estimate.residuals.id))
    low, high = Proportion(fraction, effective_count).compute_wilson_interval()
    return Estimate(100 * fraction, 100 * low, 100 * high, estimate.residuals)


def estimate_difference(before: Estimate, after: Estimate) -> tuple[float, float, float]:
    """Return `after` minus `before` and its limits, by Newcombe's method for paired estimates."""
    _, shared_before, shared_after = before.residuals.pair_rows(after.residuals)
    norm = float(np.linalg.norm(before.residuals.sums) * np.linalg.norm(after.residuals.sums))
    correlation = float((shared_before * shared_after).sum()) / norm if norm > 1e-12 else 0.0

    def combine_margins(first: float, second: float) -> float:
        return math.sqrt(max(first**2 + second**2 - 2 * correlation * first * second, 0))

    change = after.value - before.value
    return (
        change,
        change - combine_margins(after.value - after.low, before.high - before.value),
        change + combine_margins(after.high - after.value, before.value - before.low),
    )


def estimate_channel_ratio(numerator: TrackSums, denominator: TrackSums) -> Estimate | None:
    """Return the ratio of two channels' `sum_intensities`, over the tracks that have both."""
    ids, first, second = numerator.pair_rows(denominator)
    weights = np.minimum(first[:, 0], second[:, 0])
    first_means, second_means = (sums[:, 1] / sums[:, 0] for sums in (first, second))
    return estimate_ratio(ids, weights * first_means, weights * second_means)


def compare_cells(before: TrackSums, after: TrackSums, min_dff: float) -> CellResponses:
    """Pair the `sum_intensities` of two periods.

    A cell responds if its ΔF/F₀ reaches `min_dff` and its ΔF exceeds the noise, which is estimated
    from the variation within the tracks of the first period.
    """
    counts, sums, square_sums = before.sums.T
    square_error = max(float((square_sums - sums**2 / counts).sum()), 0)
    noise = _NOISE_FACTOR * math.sqrt(square_error / max(float((counts - 1).sum()), 1))
    ids, first, second = before.pair_rows(after)
    baseline, intensity = first[:, 1] / first[:, 0], second[:, 1] / second[:, 0]
    has_signal = baseline > noise / np.sqrt(first[:, 0])
    dff = (intensity - baseline) / np.where(has_signal, baseline, np.nan)
    is_significant = intensity - baseline > noise * np.sqrt(1 / first[:, 0] + 1 / second[:, 0])
    return CellResponses(ids, baseline, intensity, dff, is_significant & (dff >= min_dff))
