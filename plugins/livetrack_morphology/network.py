"""The convolutional model, on ONNX Runtime."""

from collections.abc import Sequence

import numpy as np

from livetrack.plugin import BoolArray, Float32Array, FloatArray, Model
from livetrack_morphology.heads import SegmentedHead
from livetrack_morphology.patches import INPUT_SHAPE, build_network_input

NETWORK_FILE_NAME = "network.onnx"
_MIN_SINGLE_VIEW_SCORE = 0.85
"""Below this label score, the mirrored and the inverted cutout are scored too."""


class NetworkScorer:
    """Scores heads with a network. `labels` is a (classes, labels) indicator matrix."""

    def __init__(self, model: Model, labels: BoolArray) -> None:
        expected = "a directory that livetrack morphology train wrote"
        model.check_shapes((1, 3, *INPUT_SHAPE), (1, len(labels)), expected)
        self._model, self._labels = model, labels

    def __str__(self) -> str:
        return str(self._model)

    def score_heads(self, heads: Sequence[SegmentedHead]) -> FloatArray:
        """Return probabilities of shape (heads, classes)."""
        return np.array([self._score_head(head) for head in heads], float)

    def _score_head(self, head: SegmentedHead) -> Float32Array:
        upright = build_network_input(head.cutout)
        scores = self._model.run(upright[None])
        if (scores @ self._labels).max() < _MIN_SINGLE_VIEW_SCORE:
            augmented = np.array([upright[..., ::-1], build_network_input(head.cutout[::-1, ::-1])])
            scores = np.concatenate([scores, self._model.run(augmented)])
        return np.asarray(scores.mean(axis=0))
