"""The procedure that trains the shipped model, and the folds with which it is scored."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from livetrack.plugin.training import torch
from livetrack.training.examples import LabelledImage, crop_labelled_images, map_in_processes
from livetrack.training.fitting import ExampleTensors, fit_model, move_examples
from livetrack.training.model import CHECKPOINT_SUFFIX, CellModel, export_model, save_checkpoint
from livetrack.training.rendering import render_examples

_PRETRAINING_LEARNING_RATE = 0.004
_MIXED_LEARNING_RATE = 0.0007
_MAX_MIXED_STEP_COUNT = 300
"""Length of each stage with real images. They show few cells, which a long stage would memorize."""
_CROP_FRACTION = 0.2
"""Number of crops of real images, relative to the number of rendered examples."""
_LABELLED_FRACTION = 0.25


class Recipe(NamedTuple):
    """The size of a training run."""

    seed: int
    example_count: int
    step_count: int
    batch_size: int
    device: str
    process_count: int
    """Number of processes that render."""


def train_models(
    recipe: Recipe,
    videos: Mapping[str, Sequence[LabelledImage]],
    output_path: Path,
    folds_directory: Path | None,
    on_progress: Callable[[str, int, float], None],
) -> None:
    """Train on rendered examples, and then on a mixture with real ones.

    Args:
        recipe: Size and seed of the run.
        videos: Labelled frames, by the name of their video.
        output_path: ONNX file of the model that sees every video. Its checkpoint is beside it.
        folds_directory: Receives without-NAME.onnx for each video, if given.
        on_progress: Called with the name of the stage, the step and the loss.
    """
    torch.manual_seed(recipe.seed)
    rendered = move_examples(
        render_examples(recipe.example_count, recipe.seed, recipe.process_count), recipe.device
    )
    fit = partial(fit_model, batch_size=recipe.batch_size)
    pretrained = CellModel().to(recipe.device)
    fit(
        pretrained,
        rendered,
        None,
        recipe.step_count,
        _PRETRAINING_LEARNING_RATE,
        recipe.seed,
        on_progress=partial(on_progress, "rendered"),
    )
    crop_count = math.ceil(_CROP_FRACTION * recipe.example_count / len(videos))
    crop_video = partial(crop_labelled_images, count=crop_count, seed=recipe.seed)
    cropped_videos = map_in_processes(crop_video, list(videos.values()), recipe.process_count)
    crops = {
        name: move_examples(examples, recipe.device)
        for name, examples in zip(videos, cropped_videos, strict=True)
    }
    held_out_by_path: dict[Path, str | None] = {output_path: None}
    if folds_directory and len(videos) > 1:
        held_out_by_path |= {folds_directory / f"without-{name}.onnx": name for name in videos}
    for path, held_out in held_out_by_path.items():
        included = (examples for name, examples in crops.items() if name != held_out)
        model = copy.deepcopy(pretrained)
        fit(
            model,
            rendered,
            ExampleTensors(*map(torch.cat, zip(*included, strict=True))),
            min(recipe.step_count, _MAX_MIXED_STEP_COUNT),
            _MIXED_LEARNING_RATE,
            recipe.seed + 1,
            labelled_fraction=_LABELLED_FRACTION,
            on_progress=partial(on_progress, path.stem),
        )
        export_model(model, path)
        if held_out is None:
            save_checkpoint(model, path.with_suffix(CHECKPOINT_SUFFIX))
