"""Learning vector quantisation, as scikit-learn classifiers.

A class is a few prototypes, and a sample takes the class of the nearest. The distance is
Σ λ (x − w)² over the features, with relevances λ that sum to 1.
"""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from livetrack.plugin import FloatArray, IntArray, fastmath_kernel
from livetrack_morphology.prototypes import compute_class_distances

_COUNT = Interval(Integral, 1, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")


class LVQ1(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Kohonen's rule: the nearest prototype moves towards a sample of its class, or else away.

    `prototypes` is a number for each class, or a mapping from class to number. `rate` falls to
    zero over the `epochs`. With `balanced`, every class is drawn equally often.

    Once fitted it has `prototypes_`, their `prototype_labels_`, and `relevances_`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "prototypes": [_COUNT, Mapping],
        "epochs": [_COUNT],
        "rate": [Interval(Real, 0, 1, closed="right")],
        "balanced": ["boolean"],
        "random_state": ["random_state"],
        "steepness": [_POSITIVE],
        "relevance_rate": [_POSITIVE],
        "keep_features": [_COUNT, None],
    }

    def __init__(
        self,
        prototypes: int | Mapping[Any, int] = 1,
        *,
        epochs: int = 30,
        rate: float = 0.02,
        balanced: bool = True,
        random_state: Any = None,
    ) -> None:
        self.prototypes, self.epochs, self.rate = prototypes, epochs, rate
        self.balanced, self.random_state = balanced, random_state

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        """Train on samples `X` of shape (samples, features) with classes `y`."""
        self._validate_params()
        samples, y = validate_data(self, X, y, dtype=np.float64, order="C", force_writeable=True)
        check_classification_targets(y)
        self.classes_, classes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("The samples are of only 1 class; at least two are required.")
        rng = check_random_state(self.random_state)
        self._initialize_prototypes(samples, classes, rng)
        self._train_prototypes(samples, classes, rng)
        return self

    def decision_function(self, X: Any) -> FloatArray:  # noqa: N803
        """Return minus the distance to each class, or for two classes a margin from −1 to 1."""
        distances = self._compute_distances(X)
        if len(self.classes_) > 2:
            return -distances
        return np.asarray((distances @ (1, -1)) / distances.sum(axis=1).clip(1e-300))

    def predict(self, X: Any) -> Any:  # noqa: N803
        """Return the class of the nearest prototype."""
        nearest = self._compute_distances(X).argmin(axis=1)
        return self.classes_[nearest]

    def _compute_distances(self, samples: Any) -> FloatArray:
        check_is_fitted(self)
        samples = validate_data(self, samples, dtype=np.float64, reset=False)
        return compute_class_distances(samples, self.prototypes_, self._owners, self.relevances_)

    def _initialize_prototypes(self, samples: FloatArray, classes: IntArray, rng: Any) -> None:
        """Initialise each prototype between its class's mean and a random sample of the class."""
        requested = self.prototypes
        counts = [
            requested.get(c, 0) if isinstance(requested, Mapping) else requested
            for c in self.classes_
        ]
        if min(counts) < 1:
            raise ValueError(f"prototypes must give each of {self.classes_} at least one.")
        starts = []
        for index, count in enumerate(counts):
            same = samples[classes == index]
            chosen = same[rng.choice(len(same), count, replace=count > len(same))]
            starts.append(0.7 * same.mean(axis=0) + 0.3 * chosen)
        self.prototypes_ = np.concatenate(starts)
        self._owners = np.repeat(np.arange(len(counts)), counts)
        self.prototype_labels_ = self.classes_[self._owners]
        self.relevances_ = np.full(samples.shape[1], 1 / samples.shape[1])

    def _train_prototypes(self, samples: FloatArray, classes: IntArray, rng: Any) -> None:
        self._run_descent(samples, classes, rng, steepness=0.0, relevance_rate=0.0)

    def _run_descent(
        self,
        samples: FloatArray,
        classes: IntArray,
        rng: Any,
        steepness: float,
        relevance_rate: float,
    ) -> None:
        sampling_weights = (
            1 / np.bincount(classes)[classes] if self.balanced else np.ones(len(classes))
        )
        order = rng.choice(
            len(classes), self.epochs * len(classes), p=sampling_weights / sampling_weights.sum()
        )
        model = self.prototypes_, self._owners, self.relevances_
        rates = float(self.rate), float(relevance_rate)
        run_gradient_epoch(samples, classes, order, *model, float(steepness), *rates)


class GLVQ(LVQ1):
    """Sato and Yamada's generalised LVQ, which minimises the cost of `run_gradient_epoch`."""

    def __init__(
        self,
        prototypes: int | Mapping[Any, int] = 1,
        *,
        epochs: int = 30,
        rate: float = 0.05,
        steepness: float = 8.0,
        balanced: bool = True,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            prototypes, epochs=epochs, rate=rate, balanced=balanced, random_state=random_state
        )
        self.steepness = steepness

    def _train_prototypes(self, samples: FloatArray, classes: IntArray, rng: Any) -> None:
        self._run_descent(samples, classes, rng, self.steepness, relevance_rate=0.0)


class GRLVQ(GLVQ):
    """Hammer and Villmann's generalised relevance LVQ, which also learns the relevances.

    With `keep_features`, it prunes the less relevant half and retrains until that many remain.
    """

    def __init__(
        self,
        prototypes: int | Mapping[Any, int] = 1,
        *,
        epochs: int = 30,
        rate: float = 0.05,
        steepness: float = 8.0,
        relevance_rate: float = 0.002,
        keep_features: int | None = None,
        balanced: bool = True,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            prototypes,
            epochs=epochs,
            rate=rate,
            steepness=steepness,
            balanced=balanced,
            random_state=random_state,
        )
        self.relevance_rate, self.keep_features = relevance_rate, keep_features

    def _train_prototypes(self, samples: FloatArray, classes: IntArray, rng: Any) -> None:
        feature_count = samples.shape[1]
        self._run_descent(samples, classes, rng, self.steepness, self.relevance_rate)
        while self.keep_features and feature_count > self.keep_features:
            feature_count = max(feature_count // 2, self.keep_features)
            self.relevances_[self.relevances_.argsort()[:-feature_count]] = 0
            self.relevances_ /= self.relevances_.sum()
            self._run_descent(samples, classes, rng, self.steepness, self.relevance_rate)


@fastmath_kernel
def run_gradient_epoch(
    samples: FloatArray,
    classes: IntArray,
    order: IntArray,
    prototypes: FloatArray,
    owners: IntArray,
    relevances: FloatArray,
    steepness: float,
    rate: float,
    relevance_rate: float,
) -> None:
    """Take a step for each sample in `order`, changing `prototypes` and `relevances` in place.

    A sample's cost is 4/β · sigmoid(β (a − b) / (a + b)), where a is its distance to the nearest
    prototype of its class, b to the nearest of another, and β the `steepness`. Prototypes follow
    the gradient times (a + b) / 2λ, and relevances the gradient times λ, so that the rates do not
    depend on the features' units or number. A steepness of 0 selects Kohonen's rule.

    Args:
        samples: Shape (samples, features).
        classes: Class index of each sample.
        order: Sample index of each step.
        prototypes: Shape (prototypes, features).
        owners: Class index of each prototype.
        relevances: Weight λ of each feature, summing to 1.
        steepness: β.
        rate: Initial learning rate of the prototypes, which decays linearly to 0.
        relevance_rate: The same for the relevances.
    """
    for step in range(len(order)):
        sample, decay = samples[order[step]], 1 - step / len(order)
        same = other = -1
        a = b = 0.0
        for index in range(len(prototypes)):
            distance = 0.0
            for j in range(len(sample)):
                distance += relevances[j] * (sample[j] - prototypes[index, j]) ** 2
            if owners[index] == classes[order[step]]:
                if same < 0 or distance < a:
                    same, a = index, distance
            elif other < 0 or distance < b:
                other, b = index, distance
        if a + b == 0:
            continue
        if steepness:
            slope = 1 - math.tanh(steepness * (a - b) / (a + b) / 2) ** 2
            pull, push = 2 * slope * b / (a + b), 2 * slope * a / (a + b)
        else:
            pull, push = (1.0, 0.0) if a <= b else (0.0, 1.0)
        attractor, repeller, total = prototypes[same], prototypes[other], 0.0
        prototype_step, relevance_step = decay * rate, decay * relevance_rate / (a + b)
        for j in range(len(sample)):
            near, far = sample[j] - attractor[j], sample[j] - repeller[j]
            attractor[j] += prototype_step * pull * near
            repeller[j] -= prototype_step * push * far
            relevances[j] *= max(1 - relevance_step * (pull * near**2 - push * far**2), 0.5)
            total += relevances[j]
        for j in range(len(sample)):
            relevances[j] *= 1 / total
