"""The loss, the augmentation and the training loop of the whole-cell network."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from livetrack.detect.cells.network import OUTPUT_STRIDE, OutputMap
from livetrack.plugin.training import torch
from livetrack.training.examples import EXAMPLE_SIDE_PX, Examples, TargetMap
from livetrack.training.model import CellModel
from livetrack.training.optimizer import Optimizer

functional = torch.nn.functional

_CROP_SIDE_PX = 128
_TYPICAL_HEAD_COUNT = 6
"""Heads per crop, by which the loss is divided."""
_TAIL_LOSS_WEIGHT = 0.03
_FALSE_TAIL_LOSS_WEIGHT = 0.6
_ATTACHED_TAIL_LOSS_WEIGHT = 0.5
_REGRESSION_LOSS_WEIGHTS = {
    "LOG_LENGTH": 0.8,
    "DIRECTION_X": 0.15,
    "DIRECTION_Y": 0.15,
    "OFFSET_X": 0.25,
    "OFFSET_Y": 0.25,
}
_WARMUP_STEP_COUNT = 30
_DECAY_FRACTION = 0.5
_X_TARGETS = slice(TargetMap.DIRECTION_X, None, 2)
_Y_TARGETS = slice(TargetMap.DIRECTION_Y, None, 2)


class ExampleTensors(NamedTuple):
    """`Examples` on a PyTorch device."""

    images: torch.Tensor
    targets: torch.Tensor


def move_examples(examples: Examples | ExampleTensors, device: object) -> ExampleTensors:
    """Return examples on a device, without a copy if they are already there."""
    return ExampleTensors(*(torch.as_tensor(array, device=device) for array in examples))


def fit_model(
    model: CellModel,
    rendered: Examples | ExampleTensors,
    labelled: Examples | ExampleTensors | None,
    step_count: int,
    learning_rate: float = 0.002,
    seed: int = 0,
    *,
    batch_size: int = 16,
    labelled_fraction: float = 0.25,
    on_progress: Callable[[int, float], None] | None = None,
) -> None:
    """Train a model on its device, and leave it in evaluation mode.

    Args:
        model: The model, which is modified in place.
        rendered: Output of `render_examples`, which trains every output.
        labelled: Output of `crop_labelled_images`, which trains the head and tail scores.
        step_count: Number of batches.
        learning_rate: Peak of a schedule that decreases to 0 at the end. The default suits
            fine-tuning.
        seed: Seed of the batches and their augmentation.
        batch_size: Number of crops per batch.
        labelled_fraction: Fraction of each batch that is from `labelled`, below 1.
        on_progress: Called every 50 steps and after the last, with the number of completed steps
            and their mean loss since the previous call.
    """
    rng = np.random.default_rng(seed)
    device = model.output.weight.device
    labelled_count = 0 if labelled is None else round(batch_size * labelled_fraction)
    rendered_count = batch_size - labelled_count
    sources = [(move_examples(rendered, device), rendered_count)]
    if labelled is not None:
        sources.append((move_examples(labelled, device), labelled_count))
    model.to(memory_format=torch.channels_last).train()
    optimizer = Optimizer(model)
    losses = []
    for step in range(step_count):
        images, targets = _sample_batch(sources, rng)
        loss = compute_loss(model(images), targets, rendered_count)
        model.zero_grad()
        loss.backward()
        optimizer.update_weights(learning_rate * _compute_rate_factor(step, step_count))
        losses.append(loss.detach())
        if len(losses) == 50 or step + 1 == step_count:
            if on_progress:
                on_progress(step + 1, float(torch.stack(losses).mean()))
            losses.clear()
    model.eval()


def compute_loss(output: torch.Tensor, targets: torch.Tensor, rendered_count: int) -> torch.Tensor:
    """Return the loss of a batch.

    Args:
        output: The model's output.
        targets: (n, `TargetMap`, height, width).
        rendered_count: Number of leading examples that are rendered. The others have only head
            labels, which the best score within one map pixel satisfies.
    """
    maps = functional.pixel_shuffle(output.contiguous(), 2).unbind(1)
    head = maps[OutputMap.HEAD]
    best_head = head
    if rendered_count < len(head):
        pooled = functional.max_pool2d(head[rendered_count:], 3, 1, 1)
        best_head = torch.cat([head[:rendered_count], pooled])
    loss = (targets[:, TargetMap.HEAD] * functional.softplus(-best_head)).sum()
    loss += (targets[:, TargetMap.BACKGROUND_WEIGHT] * functional.softplus(head)).sum()

    # Where debris scores as a head, it must at least have no tail. A labelled head has one.
    head_score, attached_tail = head.detach().sigmoid(), maps[OutputMap.ATTACHED_TAIL]
    tail_errors = targets[:, TargetMap.BACKGROUND_WEIGHT] ** 4 * functional.softplus(attached_tail)
    if rendered_count < len(head):
        is_near_label = functional.max_pool2d(targets[rendered_count:, TargetMap.HEAD], 5, 1, 2)
        missing_tails = functional.softplus(-attached_tail[rendered_count:])
        tail_errors[rendered_count:] += is_near_label * missing_tails
    loss += _FALSE_TAIL_LOSS_WEIGHT * (head_score * tail_errors).sum()

    cross_entropy = functional.binary_cross_entropy_with_logits
    tail = maps[OutputMap.TAIL][:rendered_count]
    tail_loss = cross_entropy(tail, targets[:rendered_count, TargetMap.TAIL], reduction="sum")

    attribute_loss = _ATTACHED_TAIL_LOSS_WEIGHT * cross_entropy(
        maps[OutputMap.ATTACHED_TAIL], targets[:, TargetMap.ATTACHED_TAIL], reduction="none"
    )
    for name, weight in _REGRESSION_LOSS_WEIGHTS.items():
        attribute_loss += weight * functional.smooth_l1_loss(
            maps[OutputMap[name]], targets[:, TargetMap[name]], reduction="none", beta=0.1
        )
    loss += (attribute_loss * targets[:, TargetMap.ATTRIBUTE_WEIGHT]).sum()
    return (loss + _TAIL_LOSS_WEIGHT * tail_loss) / (len(head) * _TYPICAL_HEAD_COUNT)


def _compute_rate_factor(step: int, step_count: int) -> float:
    """Return the factor on the learning rate: a linear warm-up, 1, and a linear decay to 0."""
    remaining_fraction = 1 - (step + 0.5) / step_count
    return min((step + 1) / _WARMUP_STEP_COUNT, 1, remaining_fraction / _DECAY_FRACTION)


def _sample_batch(
    sources: Iterable[tuple[ExampleTensors, int]], rng: np.random.Generator
) -> ExampleTensors:
    """Return the given number of random crops of each source, with a random symmetry applied."""
    map_side = _CROP_SIDE_PX // OUTPUT_STRIDE
    top, left = rng.integers((EXAMPLE_SIDE_PX - _CROP_SIDE_PX) // OUTPUT_STRIDE + 1, size=2)
    image_parts, target_parts = [], []
    for (images, targets), count in sources:
        rows = torch.from_numpy(rng.integers(len(images), size=count))
        rows = rows.to(images.device, non_blocking=True)
        images = images[..., OUTPUT_STRIDE * top :, OUTPUT_STRIDE * left :]
        image_parts.append(images[..., :_CROP_SIDE_PX, :_CROP_SIDE_PX][rows])
        target_parts.append(targets[..., top : top + map_side, left : left + map_side][rows])
    images, targets = torch.cat(image_parts), torch.cat(target_parts)
    for axis, channels in ((3, _X_TARGETS), (2, _Y_TARGETS)):
        if rng.random() < 0.5:
            images, targets = images.flip(axis), targets.flip(axis)
            targets[:, channels] *= -1
    if rng.random() < 0.5:
        images, targets = images.mT, targets.mT.contiguous()
        x_targets = targets[:, _X_TARGETS].clone()
        targets[:, _X_TARGETS] = targets[:, _Y_TARGETS]
        targets[:, _Y_TARGETS] = x_targets
    images = images.float() * float(np.exp(rng.normal(0, 0.08)))
    return ExampleTensors(images.contiguous(memory_format=torch.channels_last), targets.float())
