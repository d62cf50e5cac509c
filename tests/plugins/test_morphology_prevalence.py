import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livetrack_morphology.prevalence import estimate_prevalence

RATES = np.array([[0.9, 0.09, 0.01], [0.08, 0.9, 0.02], [0.02, 0.06, 0.92]])


def test_prevalence_matches_rogan_gladen_for_two_classes():
    observed, sensitivity, specificity = 0.4, 0.9, 0.85
    confusion = np.array([[900, 100, 0], [150, 850, 0], [0, 0, 0]])
    fraction = (observed + specificity - 1) / (youden := sensitivity + specificity - 1)
    variance = (
        observed * (1 - observed) / 500
        + fraction**2 * sensitivity * (1 - sensitivity) / 1000
        + (1 - fraction) ** 2 * specificity * (1 - specificity) / 1000
    )
    half = 1.96 * variance**0.5 / youden
    estimate = estimate_prevalence(np.array([200, 300, 0]), confusion)
    assert estimate.pct == pytest.approx(100 * fraction)
    assert estimate[1:] == pytest.approx(
        100 * np.array([fraction - half, fraction + half]), abs=0.4
    )


@pytest.mark.parametrize(("fraction", "debris"), [(0.04, 0), (0.15, 0.5), (0.6, 0.2)])
def test_prevalence_interval_has_nominal_coverage(fraction, debris):
    rng = np.random.default_rng(0)
    truth = np.array([fraction * (1 - debris), (1 - fraction) * (1 - debris), debris])
    trials = (
        estimate_prevalence(rng.multinomial(300, truth @ RATES), rng.multinomial(500, RATES))
        for _ in range(150)
    )
    assert 0.91 < np.mean([low <= 100 * fraction <= high for _, low, high in trials]) < 1


@given(st.lists(st.integers(0, 3000), min_size=3, max_size=3).filter(lambda n: n[0] + n[1]))
def test_prevalence_lies_within_nonempty_interval_for_any_counts(counts):
    fraction, low, high = estimate_prevalence(np.array(counts), (500 * RATES).astype(int))
    assert 0 <= low <= fraction + 1e-9
    assert fraction - 1e-9 <= high <= 100
    assert low < high


def test_prevalence_is_none_without_sperm_or_informative_model():
    assert estimate_prevalence(np.array([0, 0, 9]), (500 * RATES).astype(int)) is None
    assert (
        estimate_prevalence(np.array([9, 9, 0]), np.array([[5, 4, 0], [4, 5, 0], [0, 0, 0]]))
        is None
    )
