"""Training and cross-validation of the support vector machine."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GroupKFold

from livetrack.errors import LimitError
from livetrack.plugin import Float32Array, check_outputs_absent, wrap_write_errors
from livetrack_classes import WEIGHTS
from livetrack_classes.model import (
    ENCODER,
    MACHINE,
    MAX_CLASS_COUNT,
    MAX_EXAMPLE_COUNT,
    LabelArray,
    SegmentEncoder,
    SvmClassifier,
)
from livetrack_classes.training.examples import LabelledSegment, get_labels, simulate_examples

_FOLD_COUNT = 5
_ENCODER_EXAMPLE_COUNT = 6000


def train_classifier(
    examples: Sequence[LabelledSegment],
    output_directory: Path,
    *,
    simulated_count: int = 0,
    new_encoder: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> SvmClassifier:
    """Train and cross-validate a classifier, and write a model directory.

    Args:
        examples: Labelled segments.
        output_directory: Destination of the encoder and the SVM.
        simulated_count: Number of simulated examples to add for training, but not for validation.
        new_encoder: If True, train an encoder, which requires PyTorch; else copy the shipped one.
        seed: Seed of the simulation and of the encoder's training.
        overwrite: Whether to replace an existing model.
    """
    _check_examples(examples, simulated_count)
    if not overwrite:
        check_outputs_absent(output_directory, (ENCODER, MACHINE))
    encoder_path = output_directory / ENCODER
    with wrap_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        if new_encoder:
            from livetrack_classes.training.autoencoder import train_encoder

            # Use simulated segments only, so that no real track leaks into the cross-validation.
            encoder_examples = simulate_examples(_ENCODER_EXAMPLE_COUNT, seed + 1)
            train_encoder([example.segment for example in encoder_examples], encoder_path, seed)
        elif output_directory.resolve() != WEIGHTS.resolve():
            shutil.copyfile(WEIGHTS / ENCODER, encoder_path)
        encoder = SegmentEncoder(encoder_path)
        simulated_examples = simulate_examples(simulated_count, seed)
        all_examples = [*examples, *simulated_examples]
        classifier = SvmClassifier.from_examples(
            _embed_examples(encoder, all_examples), get_labels(all_examples)
        )
        predictions = predict_held_out(encoder, examples, simulated_examples)
        classifier = classifier._replace(
            confusion=confusion_matrix(
                get_labels(examples), predictions, labels=classifier.class_names
            )
        )
        classifier.save(output_directory / MACHINE)
    return classifier


def predict_held_out(
    encoder: SegmentEncoder,
    examples: Sequence[LabelledSegment],
    training_only_examples: Sequence[LabelledSegment] = (),
) -> LabelArray:
    """Return the cross-validated prediction for each example.

    Args:
        encoder: Source of the embeddings.
        examples: Split into folds by file, or by track if they all come from one file.
        training_only_examples: Added to the training set of every fold.
    """
    all_examples = [*examples, *training_only_examples]
    embeddings = _embed_examples(encoder, all_examples)
    labels = get_labels(all_examples)
    is_single_file = len({example.source for example in examples}) == 1
    groups = [example.track_id if is_single_file else example.source for example in examples]
    predictions = np.empty_like(labels[: len(examples)])
    for _, test_rows in GroupKFold(min(_FOLD_COUNT, len(set(groups)))).split(groups, groups=groups):
        training_rows = np.delete(np.arange(len(all_examples)), test_rows)
        if len(set(labels[training_rows])) < 2:
            raise LimitError(
                "A cross-validation fold has only one class to train on; label tracks of each "
                "class in more files."
            )
        classifier = SvmClassifier.from_examples(embeddings[training_rows], labels[training_rows])
        predictions[test_rows] = classifier.build_estimator().predict(embeddings[test_rows])
    return predictions


def _embed_examples(encoder: SegmentEncoder, examples: Sequence[LabelledSegment]) -> Float32Array:
    return encoder.embed_segments([example.segment for example in examples])


def _check_examples(examples: Sequence[LabelledSegment], simulated_count: int) -> None:
    labels = sorted({example.label for example in examples})
    if not 2 <= len(labels) <= MAX_CLASS_COUNT:
        raise LimitError(
            f"The motile tracks of at least one second have {len(labels)} labels "
            f"({', '.join(labels):.100}); training requires 2 to {MAX_CLASS_COUNT}."
        )
    for label in labels:
        tracks = {
            (example.source, example.track_id) for example in examples if example.label == label
        }
        if len(tracks) < _FOLD_COUNT:
            raise LimitError(
                f"Training requires {_FOLD_COUNT} motile tracks per label, but {label!r:.60} has "
                f"{len(tracks)}. Label more tracks, or check the spelling."
            )
    if (example_count := len(examples) + simulated_count) > MAX_EXAMPLE_COUNT:
        raise LimitError(
            f"There are {example_count:,} one-second segments, which exceeds the limit of "
            f"{MAX_EXAMPLE_COUNT:,}; use fewer files."
        )
