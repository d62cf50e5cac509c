"""Evaluation of a model on labelled images."""

import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from livetrack.errors import ConfigurationError
from livetrack.plugin import ModelOptions, check_outputs_absent, wrap_write_errors
from livetrack_morphology import WEIGHTS
from livetrack_morphology.classifier import HeadClassifier
from livetrack_morphology.examples import LabelledCrop, read_examples
from livetrack_morphology.labels import ABNORMAL, CLASS_NAMES, NORMAL, REFUSED, get_label
from livetrack_morphology.metadata import METADATA_FILE_NAME, ConfusionCount, ModelMetadata
from livetrack_morphology.network import NETWORK_FILE_NAME
from livetrack_morphology.prototypes import PROTOTYPES_FILE_NAME

Outcome = tuple[str, bool, str, str]
"""The fields of a `ConfusionCount`, without the count."""


def evaluate_model(
    directories: Sequence[Path],
    model: Path | None,
    output_directory: Path | None,
    *,
    overwrite: bool,
) -> ModelMetadata:
    """Test a model, and return its metadata with the new results.

    Args:
        directories: Labelled crops.
        model: A model directory, or None for the shipped model.
        output_directory: If not None, receives a copy of the model with that metadata.
        overwrite: Whether an existing model there may be replaced.
    """
    classifier = HeadClassifier(ModelOptions(model=model))
    weights = NETWORK_FILE_NAME if classifier.metadata.method == "network" else PROTOTYPES_FILE_NAME
    if output_directory and not overwrite:
        check_outputs_absent(output_directory, [METADATA_FILE_NAME, weights])
    examples = read_examples(directories)
    if output_directory and not {NORMAL, ABNORMAL} <= {
        get_label(example.class_name) for example in examples
    }:
        raise ConfigurationError(
            "Error rates need both normal and abnormal heads; add the missing class."
        )
    metadata = replace(
        classifier.metadata, test=count_predictions(predict_examples(classifier, examples))
    )
    if output_directory:
        with wrap_write_errors(output_directory):
            output_directory.mkdir(parents=True, exist_ok=True)
            if not output_directory.samefile(directory := model or WEIGHTS):
                shutil.copyfile(directory / weights, output_directory / weights)
            metadata.save_to_directory(output_directory)
    return metadata


def predict_examples(
    classifier: HeadClassifier, examples: Iterable[LabelledCrop]
) -> Iterable[Outcome]:
    """Yield the outcome of each example. One outside the input domain is `REFUSED`."""
    for example in examples:
        for in_colour, head in example.heads.items():
            answer = REFUSED
            if head and not (prediction := classifier.classify_heads([head])[0]).reason:
                answer = prediction.shape or prediction.label
            yield example.images, in_colour, example.class_name, answer


def count_predictions(outcomes: Iterable[Outcome]) -> tuple[ConfusionCount, ...]:
    """Count equal outcomes."""
    return tuple(ConfusionCount(*key, count) for key, count in sorted(Counter(outcomes).items()))


def is_correct(entry: ConfusionCount, classes: Sequence[str]) -> bool:
    """Return True if the label is correct, and also the shape if it is among `classes`."""
    by_shape = entry.truth in classes and entry.truth != ABNORMAL
    return (
        entry.truth == entry.answer
        if by_shape
        else get_label(entry.truth) == get_label(entry.answer)
    )


def format_test_results(test: Sequence[ConfusionCount], classes: Sequence[str]) -> str:
    """Format test results for the terminal. A rejection counts as an error."""
    lines = []
    for images, in_colour in sorted({(t.images, t.in_colour) for t in test}, reverse=True):
        entries = [
            entry for entry in test if (entry.images, entry.in_colour) == (images, in_colour)
        ]
        correct_count = sum(entry.count for entry in entries if is_correct(entry, classes))
        total = sum(entry.count for entry in entries)
        colour_mode = "colour" if in_colour else "grey"
        lines.append(
            f"{images}, in {colour_mode}: {correct_count / total:.1%} of {total:,} are correct."
        )
        for class_name in CLASS_NAMES:
            if row := sorted((t for t in entries if t.truth == class_name), key=lambda t: -t.count):
                lines.append(
                    f"  {class_name}: " + ", ".join(f"{t.count:,} {t.answer}" for t in row)
                )
    return "\n".join(lines)
