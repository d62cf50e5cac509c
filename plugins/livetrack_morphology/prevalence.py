"""The percentage of normal heads, corrected for a classifier's errors."""

from typing import NamedTuple

import numpy as np

from livetrack.plugin import FloatArray, IntArray, Proportion

_DRAW_COUNT = 4000
_MIN_DETERMINANT = 0.2
"""Of the matrix of error rates; for two classes, sensitivity + specificity − 1."""


class CorrectedPrevalence(NamedTuple):
    """Percentage of the sperm, with its 95% interval."""

    pct: float
    low_pct: float
    high_pct: float


def estimate_prevalence(counts: IntArray, confusion: IntArray) -> CorrectedPrevalence | None:
    """Estimate the true percentage of normal heads.

    The true counts t solve t · rates = counts, which for two classes is Rogan and Gladen's
    estimator (1978). For the interval, the counts and each row of `confusion` are sampled from
    their Dirichlet posteriors under Jeffreys's prior.

    Args:
        counts: Predicted counts of normal, abnormal and not_sperm.
        confusion: Test counts, with a row per true label and a column per predicted label.

    Returns:
        None if there is no sperm, or if the classifier is little better than chance.
    """
    class_count = 3 if confusion[2].any() else 2
    counts, confusion = counts[:class_count], confusion[:class_count, :class_count]
    rates = confusion / confusion.sum(axis=1, keepdims=True).clip(1)
    if not counts[:2].any() or np.linalg.det(rates) < _MIN_DETERMINANT:
        return None
    rng = np.random.default_rng(0)
    drawn_rates = np.stack([rng.dirichlet(row + 0.5, _DRAW_COUNT) for row in confusion], axis=1)
    drawn = _solve_normal_fraction(rng.dirichlet(counts + 0.5, _DRAW_COUNT), drawn_rates)
    fraction = float(_solve_normal_fraction(counts / counts.sum(), rates))
    # Near 0 or 1 most draws are clipped, so also cover the interval of an error-free count.
    bounds = (
        *np.quantile(drawn, [0.025, 0.975]),
        *Proportion(fraction, int(counts[:2].sum())).compute_wilson_interval(),
    )
    return CorrectedPrevalence(100 * fraction, 100 * float(min(bounds)), 100 * float(max(bounds)))


def _solve_normal_fraction(observed: FloatArray, rates: FloatArray) -> FloatArray:
    true_counts = np.linalg.solve(rates.swapaxes(-1, -2), observed[..., None])[..., 0].clip(0)
    return np.asarray(true_counts[..., 0] / true_counts[..., :2].sum(axis=-1).clip(1e-12))
