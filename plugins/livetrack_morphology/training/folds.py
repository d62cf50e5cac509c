"""Training of a model on all images, with error rates from cross-validation."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from msgspec.structs import replace
from sklearn.model_selection import StratifiedKFold

from livetrack.errors import ConfigurationError
from livetrack.plugin import ModelOptions, check_outputs_absent, wrap_write_errors
from livetrack_morphology.classifier import HeadClassifier
from livetrack_morphology.examples import LabelledCrop, read_examples
from livetrack_morphology.input_domain import InputDomain
from livetrack_morphology.labels import ABNORMAL, NORMAL, NOT_SPERM, get_label
from livetrack_morphology.metadata import METADATA_FILE_NAME, Method, ModelMetadata
from livetrack_morphology.scoring import Outcome, count_predictions, predict_examples


class Trainer(Protocol):
    """A training method."""

    method: Method
    files: tuple[str, ...]

    def fit_model(
        self, examples: Sequence[LabelledCrop], output_directory: Path
    ) -> tuple[str, ...]:
        """Write `files` to `output_directory`, and return the classes. Every example has a head."""


def train_with_cross_validation(
    trainer: Trainer,
    directories: Sequence[Path],
    output_directory: Path,
    *,
    fold_count: int = 5,
    head_um: tuple[float, float] | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Callable[[str], object] = lambda _: None,
) -> ModelMetadata:
    """Train once per fold to measure the error rates, and then on all images.

    Args:
        trainer: The training method.
        directories: Labelled crops.
        output_directory: Receives the model.
        fold_count: Number of stratified folds.
        head_um: Range of the median head diameter that the model accepts, or None.
        seed: Seed of the split.
        overwrite: Whether an existing model may be replaced.
        progress: Receives a line before each training.
    """
    if not overwrite:
        check_outputs_absent(output_directory, [METADATA_FILE_NAME, *trainer.files])
    if head_um and not 0 < head_um[0] < head_um[1] < 1000:
        raise ConfigurationError("`head_um` takes the smaller diameter and then the larger, in µm.")
    examples = read_examples(directories)
    _check_class_counts(examples, fold_count)
    with wrap_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        outcomes: list[Outcome] = []
        strata = [example.class_name for example in examples]
        splits = StratifiedKFold(fold_count, shuffle=True, random_state=seed).split(strata, strata)
        for fold, (training_indices, test_indices) in enumerate(splits, 1):
            progress(f"Training fold {fold} of {fold_count}.")
            with TemporaryDirectory() as fold_directory:
                _train_model(
                    trainer, [examples[i] for i in training_indices], Path(fold_directory), head_um
                )
                classifier = HeadClassifier(ModelOptions(model=Path(fold_directory)))
                outcomes += predict_examples(classifier, (examples[i] for i in test_indices))
        progress(f"Training on all {len(examples):,} images.")
        metadata = replace(
            _train_model(trainer, examples, output_directory, head_um),
            test=count_predictions(outcomes),
        )
        metadata.save_to_directory(output_directory)
    return metadata


def _check_class_counts(examples: Sequence[LabelledCrop], fold_count: int) -> None:
    counts = Counter(example.class_name for example in examples if example.head)
    labels = {get_label(class_name) for class_name in counts}
    for class_name in {example.class_name for example in examples} | {NORMAL, ABNORMAL} - labels:
        if counts[class_name] < fold_count:
            raise ConfigurationError(
                f"Only {counts[class_name]} different images of {class_name} show an object; "
                f"provide at least "
                f"{fold_count}, and a hundred or more for a useful model."
            )


def _train_model(
    trainer: Trainer,
    examples: Sequence[LabelledCrop],
    output_directory: Path,
    head_um: tuple[float, float] | None,
) -> ModelMetadata:
    classes = trainer.fit_model([example for example in examples if example.head], output_directory)
    sperm = [
        h
        for example in examples
        if example.class_name != NOT_SPERM
        for h in example.heads.values()
        if h
    ]
    debris = [
        example.head for example in examples if example.class_name == NOT_SPERM and example.head
    ]
    metadata = ModelMetadata(
        trainer.method, classes, InputDomain.from_training_heads(sperm, debris, head_um)
    )
    metadata.save_to_directory(output_directory)
    return metadata
