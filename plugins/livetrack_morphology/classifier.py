"""Classification of heads by a network or by prototypes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from livetrack.plugin import FloatArray, ModelOptions
from livetrack_morphology import WEIGHTS
from livetrack_morphology.heads import SegmentedHead
from livetrack_morphology.labels import LABELS, NOT_SPERM, SHAPES, get_label
from livetrack_morphology.metadata import ModelMetadata
from livetrack_morphology.network import NETWORK_FILE_NAME, NetworkScorer
from livetrack_morphology.prototypes import PROTOTYPES_FILE_NAME, PrototypeScorer


class HeadPrediction(NamedTuple):
    """The classifier's opinion of one head."""

    label: str
    shape: str | None
    score: float
    """The model's score for the label, from 0 to 1."""
    reason: str | None
    """Why the head is outside the model's input domain, if it is."""


class HeadClassifier:
    """The model that `options` names, by default the shipped one."""

    def __init__(self, options: ModelOptions) -> None:
        directory = options.model or WEIGHTS
        self.metadata = metadata = ModelMetadata.from_directory(directory)
        self._labels = np.equal.outer(
            [get_label(class_name) for class_name in metadata.classes], LABELS
        )
        self.scorer = (
            NetworkScorer(options.load(WEIGHTS, NETWORK_FILE_NAME), self._labels)
            if metadata.method == "network"
            else PrototypeScorer.from_file(directory / PROTOTYPES_FILE_NAME, len(metadata.classes))
        )

    def classify_heads(self, heads: Sequence[SegmentedHead]) -> list[HeadPrediction]:
        """Return the prediction for each head."""
        scores = self.scorer.score_heads(heads) if heads else ()
        return [self._classify_scores(*item) for item in zip(heads, scores, strict=True)]

    def _classify_scores(self, head: SegmentedHead, scores: FloatArray) -> HeadPrediction:
        label_scores = scores @ self._labels
        index = label_scores.argmax()
        class_name = self.metadata.classes[(scores * self._labels[:, index]).argmax()]
        return HeadPrediction(
            label=LABELS[index],
            shape=class_name if class_name in SHAPES else None,
            score=round(float(label_scores[index]), 3),
            reason=self.metadata.scope.find_rejection_reason(
                head, is_debris=LABELS[index] == NOT_SPERM
            ),
        )
