import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.metrics import recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from livetrack_morphology.lvq import GLVQ, GRLVQ, LVQ1, run_gradient_epoch

OWNERS = np.array([0, 0, 1, 2])


@parametrize_with_checks([LVQ1(), GLVQ(), GRLVQ()])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def run_single_step(sample, prototypes, relevances, steepness, rate):
    prototypes, relevances, first = prototypes.copy(), relevances.copy(), np.zeros(1, int)
    run_gradient_epoch(
        sample[None], first, first, prototypes, OWNERS, relevances, steepness, rate, rate
    )
    return prototypes, relevances


@pytest.mark.parametrize("seed", range(5))
def test_descent_step_matches_numerical_gradient(seed):
    rng, steepness, rate = np.random.default_rng(seed), 3.0, 1e-6
    sample, prototypes = rng.normal(size=6), rng.normal(size=(4, 6))
    relevances = rng.dirichlet(np.full(6, 5))

    def compute_nearest_distances(prototypes, relevances):
        distances = (sample - prototypes.reshape(4, 6)) ** 2 @ relevances
        return distances[:2].min(), distances[2:].min()

    def compute_cost(*model):
        a, b = compute_nearest_distances(*model)
        return 4 / steepness * expit(steepness * (a - b) / (a + b))

    by_prototype = approx_fprime(prototypes.ravel(), compute_cost, 1e-7, relevances).reshape(4, 6)
    by_relevance = approx_fprime(relevances, lambda each: compute_cost(prototypes, each), 1e-7)
    moved, weighed = run_single_step(sample, prototypes, relevances, steepness, rate)
    scale = sum(compute_nearest_distances(prototypes, relevances)) / (2 * relevances)
    assert (prototypes - moved) / rate == pytest.approx(scale * by_prototype, abs=1e-4)
    assert (relevances - weighed) / rate == pytest.approx(relevances * by_relevance, abs=1e-4)


@pytest.mark.parametrize(("at", "winner", "to"), [(0.9, 1, 0.95), (2.2, 2, 1.9)])
def test_kohonen_rule_moves_only_nearest_prototype(at, winner, to):
    prototypes = np.arange(4.0)[:, None]
    moved, _ = run_single_step(np.array([at]), prototypes, np.ones(1), 0.0, 0.5)
    prototypes[winner] = to
    assert moved == pytest.approx(prototypes)


def test_grlvq_pruning_retains_informative_features():
    samples = np.random.default_rng(0).normal(size=(900, 40))
    labels = samples[:, 3] + samples[:, 17] > 0
    pruned = GRLVQ(keep_features=2, random_state=0).fit(samples[:600], labels[:600])
    assert np.flatnonzero(pruned.relevances_).tolist() == [3, 17]
    assert pruned.relevances_.sum() == pytest.approx(1)
    assert pruned.score(samples[600:], labels[600:]) > 0.95


@pytest.mark.parametrize("estimator_class", [LVQ1, GLVQ, GRLVQ])
def test_lvq_separates_rare_class_at_any_scale(estimator_class):
    samples = np.random.default_rng(0).normal(size=(1500, 2))
    labels = np.where(np.hypot(*samples.T) < 0.6, "normal", "other")
    models = [
        estimator_class({"normal": 1, "other": 7}, random_state=0).fit(
            unit * samples[:1000], labels[:1000]
        )
        for unit in (1, 1024)
    ]
    assert models[0].prototype_labels_.tolist() == ["normal"] + 7 * ["other"]
    assert recall_score(labels[1000:], models[0].predict(samples[1000:]), average="macro") > 0.9
    assert models[1].prototypes_ == pytest.approx(1024 * models[0].prototypes_)
