"""The model: the encoder of a sequence autoencoder, followed by a support vector machine."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC

from livetrack.plugin import Device, Float32Array, FloatArray, IntArray, Model, load_arrays
from livetrack_classes.segments import FEATURE_COUNT, WINDOW_COUNT, TrackSegment

ENCODER = "encoder.onnx"
"""File name of the encoder in a model directory."""
MACHINE = "machine.npz"
"""File name of the support vector machine in a model directory."""
EMBEDDING_LENGTH = 10
EMBEDDING_COLUMNS = tuple(f"z{index}" for index in range(1, EMBEDDING_LENGTH + 1))
"""Columns of the embedding in the findings tables."""
MAX_CLASS_COUNT = 12
MAX_EXAMPLE_COUNT = 20_000

_SVM_PENALTY = 300.0
_RBF_GAMMA = 0.05

LabelArray = NDArray[np.str_]


class SegmentEncoder:
    """A validated ONNX model that maps track segments to embeddings."""

    def __init__(self, path: Path, device: Device = "cpu", threads: int = 1) -> None:
        self.model = Model(path, device, threads)
        self.model.check_shapes(
            input_shape=(2, FEATURE_COUNT, WINDOW_COUNT),
            output_shape=(2, EMBEDDING_LENGTH),
            expected="a model written by livetrack classes train",
        )

    def embed_segments(self, segments: Sequence[TrackSegment]) -> Float32Array:
        """Return (n, `EMBEDDING_LENGTH`) embeddings."""
        if not segments:
            return np.empty((0, EMBEDDING_LENGTH), np.float32)
        return self.model.run(np.stack([segment.compute_features() for segment in segments]))


class SvmClassifier(NamedTuple):
    """The support vectors of an SVM. Fitting to them reproduces it, so no pickle is stored."""

    embeddings: FloatArray
    labels: LabelArray
    weights: FloatArray
    confusion: IntArray
    """Cross-validation counts, with a row per label and a column per prediction."""

    @classmethod
    def from_examples(cls, embeddings: Float32Array, labels: LabelArray) -> Self:
        """Fit an SVM with balanced class weights. Its `confusion` is zero."""
        names, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
        weights = counts.mean() / counts[class_indices]
        confusion = np.zeros((len(names), len(names)), int)
        training_set = cls(embeddings.astype(float), labels, weights, confusion)
        support = training_set.build_estimator().support_
        return cls(training_set.embeddings[support], labels[support], weights[support], confusion)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Load and validate an .npz file written by `save`."""
        keys = "embeddings", "labels", "weights", "confusion"
        with load_arrays(path, keys, "is not a model of track classes", "classes") as arrays:
            embeddings, labels, weights, confusion = arrays
            classifier = cls(embeddings, labels, weights, confusion)
            vector_count = len(labels)
            class_count = len(classifier.class_names)
            if (
                embeddings.shape != (vector_count, EMBEDDING_LENGTH)
                or labels.shape != (vector_count,)
                or labels.dtype.kind != "U"
                or weights.shape != (vector_count,)
                or confusion.shape != (class_count, class_count)
            ):
                raise ValueError("an array has the wrong shape or type")
            if vector_count > MAX_EXAMPLE_COUNT or not 2 <= class_count <= MAX_CLASS_COUNT:
                raise ValueError("the number of classes or support vectors is out of range")
        return classifier

    def save(self, path: Path) -> None:
        """Write an .npz file. The keyword names are the file format."""
        np.savez_compressed(
            path,
            embeddings=self.embeddings,
            labels=self.labels,
            weights=self.weights,
            confusion=self.confusion,
        )

    @property
    def class_names(self) -> list[str]:
        """Names of the classes, in the order of `confusion`."""
        return [str(name) for name in np.unique(self.labels)]

    def build_estimator(self) -> Any:
        """Return the fitted `sklearn.svm.SVC`."""
        return SVC(C=_SVM_PENALTY, gamma=_RBF_GAMMA).fit(self.embeddings, self.labels, self.weights)
