import itertools
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.stats import multivariate_normal

from livetrack.track.association import BUILTIN_ASSOCIATORS, compute_pair_probabilities
from livetrack.track.association.candidates import CandidatePairs
from livetrack.track.parameters import ASSOCIATION

SEEDS = st.integers(0, 10_000)


def associate_matrix(name, odds):
    """Return a matrix of probabilities for a matrix of odds, in which 0 is outside the gate."""
    track, detection = np.ascontiguousarray(odds.nonzero())
    start = np.searchsorted(track, np.arange(len(odds) + 1))
    pairs = CandidatePairs(start, detection, odds[track, detection], odds.shape[1])
    associator_index = BUILTIN_ASSOCIATORS.index(name)
    probability = np.zeros_like(odds)
    probability[track, detection] = compute_pair_probabilities(associator_index, pairs)
    return probability


def generate_odds(seed, track_count, detection_count, gated_fraction=0.6):
    rng = np.random.default_rng(seed)
    shape = track_count, detection_count
    return np.exp(rng.normal(2, 2.5, shape)) * (rng.random(shape) < gated_fraction)


def enumerate_marginals(odds):
    marginals = np.zeros_like(odds)
    total_weight = 0.0
    for assignment in itertools.product(*([-1, *row.nonzero()[0]] for row in odds)):
        pairs = [(i, j) for i, j in enumerate(assignment) if j >= 0]
        if len({j for _, j in pairs}) == len(pairs):
            weight = np.prod([odds[pair] for pair in pairs])
            total_weight += weight
            for pair in pairs:
                marginals[pair] += weight
    return marginals / total_weight


@pytest.mark.parametrize("name", BUILTIN_ASSOCIATORS)
@given(SEEDS, st.integers(0, 25), st.integers(0, 25))
def test_associator_returns_valid_probabilities(name, seed, track_count, detection_count):
    probability = associate_matrix(name, generate_odds(seed, track_count, detection_count, 0.2))
    assert np.all(probability >= 0)
    assert np.all(probability.sum(axis=1) < 1 + 1e-9)
    if name != "pdaf":
        assert np.all(probability.sum(axis=0) < 1.05)


@pytest.mark.parametrize("name", BUILTIN_ASSOCIATORS)
def test_associator_selects_unambiguous_pairs(name):
    odds = np.array([[2, 1e5, 0], [1e5, 2, 0], [0, 0, 1e-3]])
    expected = [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(associate_matrix(name, odds), expected, atol=0.01)


@given(SEEDS, st.integers(1, 5), st.integers(1, ASSOCIATION.max_exact_detections))
def test_jpdaf_matches_enumeration_in_small_clusters(seed, track_count, detection_count):
    odds = generate_odds(seed, track_count, detection_count)
    expected = enumerate_marginals(odds)
    np.testing.assert_allclose(associate_matrix("jpdaf", odds), expected, atol=1e-12)


def test_belief_propagation_matches_enumeration_on_chain():
    odds = generate_odds(0, 9, 10, 1) * (np.eye(9, 10) + np.eye(9, 10, 1))
    expected = enumerate_marginals(odds)
    np.testing.assert_allclose(associate_matrix("jpdaf", odds), expected, atol=5e-3)


def test_belief_propagation_approximates_enumeration_with_cycles():
    errors = [
        abs(associate_matrix("jpdaf", odds) - enumerate_marginals(odds))[odds > 0]
        for odds in (generate_odds(seed, 5, 9, 0.7) for seed in range(5))
    ]
    assert 0 < np.concatenate(errors).mean() < 0.02


@given(SEEDS, st.integers(1, 40), st.integers(1, 40), st.sampled_from([0.05, 0.2, 1.0]))
def test_gnn_matches_scipy(seed, track_count, detection_count, gated_fraction):
    odds = generate_odds(seed, track_count, detection_count, gated_fraction)
    log_odds = np.log(odds.clip(1))
    expected = log_odds[linear_sum_assignment(log_odds, maximize=True)].sum()
    assert np.log(odds[associate_matrix("gnn", odds) == 1]).sum() == pytest.approx(expected)


@given(SEEDS, st.integers(1, 12), st.integers(1, 12))
def test_greedy_associators_match_sorted_selection(seed, track_count, detection_count):
    odds = generate_odds(seed, track_count, detection_count)
    fitzgerald_scores = odds / (odds.sum(axis=1, keepdims=True) + odds.sum(axis=0) - odds + 1)
    for name, scores in (("nn", odds), ("enn-jpdaf", fitzgerald_scores)):
        remaining = scores * (odds > 1)
        expected = np.zeros_like(odds)
        while remaining.any():
            i, j = np.unravel_index(remaining.argmax(), remaining.shape)
            expected[i, j] = 1
            remaining[i] = remaining[:, j] = 0
        assert np.array_equal(associate_matrix(name, odds), expected)


@pytest.mark.parametrize("seed", range(3))
def test_pdaf_jpdaf_and_gnn_match_stone_soup(seed):
    from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
    from stonesoup.dataassociator.probability import JPDA, PDA
    from stonesoup.hypothesiser.distance import DistanceHypothesiser
    from stonesoup.hypothesiser.probability import PDAHypothesiser
    from stonesoup.measures import SquaredMahalanobis
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, RandomWalk
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.types.detection import Detection
    from stonesoup.types.state import GaussianState
    from stonesoup.types.track import Track
    from stonesoup.updater.kalman import KalmanUpdater

    rng = np.random.default_rng(seed)
    predicted_xy = rng.uniform(0, 6, (3, 2))
    detected_xy = rng.uniform(0, 6, (4, 2))
    start_time = datetime(2020, 1, 1)
    time = start_time + timedelta(seconds=1)
    tracks = [Track([GaussianState(xy, np.eye(2), start_time)]) for xy in predicted_xy]
    detections = [Detection(xy, time) for xy in detected_xy]
    predictor = KalmanPredictor(CombinedLinearGaussianTransitionModel([RandomWalk(1)] * 2))
    updater = KalmanUpdater(LinearGaussian(2, (0, 1), np.eye(2)))
    detection_probability = 0.9
    clutter_density = 0.02
    variance = 3
    prior = detection_probability / (1 - detection_probability) / clutter_density
    density = np.array([multivariate_normal(xy, variance).pdf(detected_xy) for xy in predicted_xy])
    odds = prior * density

    hypothesiser = PDAHypothesiser(
        predictor, updater, clutter_density, detection_probability, prob_gate=1 - 1e-12
    )
    for name, associator in (("pdaf", PDA), ("jpdaf", JPDA)):
        hypotheses = associator(hypothesiser).associate(set(tracks), set(detections), time)
        expected = [[float(hypotheses[t][d].probability) for d in detections] for t in tracks]
        np.testing.assert_allclose(associate_matrix(name, odds), expected, atol=1e-6)

    miss_distance = 2 * np.log(prior / (2 * np.pi * variance))
    hypothesiser = DistanceHypothesiser(predictor, updater, SquaredMahalanobis(), miss_distance)
    hypotheses = GNNWith2DAssignment(hypothesiser).associate(set(tracks), set(detections), time)
    expected = [[hypotheses[t].measurement is d for d in detections] for t in tracks]
    assert np.array_equal(associate_matrix("gnn", odds), expected)
