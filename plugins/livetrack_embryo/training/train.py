"""Training of one network per resolution, each initialised from the previous one."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from livetrack.plugin import check_outputs_absent, wrap_write_errors
from livetrack.plugin.training import enable_mixed_precision, export_onnx, fit_network, torch
from livetrack_embryo import WEIGHTS
from livetrack_embryo.ensemble import (
    JACCARD_METADATA_KEY,
    compute_jaccard_index,
    get_member_file_name,
    list_member_paths,
)
from livetrack_embryo.labelled import LabelledImage
from livetrack_embryo.training.batches import BatchSampler
from livetrack_embryo.training.unet import UNet

INITIAL_WEIGHTS_FILE_NAME = "start.npz"
"""Weights of the coarsest network, from which training can continue."""

_BATCH_SIZE = 8
_VALIDATION_BATCH_COUNT = 24
_INITIAL_LEARNING_RATE = 1e-2
_FINE_TUNING_LEARNING_RATE = 4e-3


def train_ensemble(
    images: Iterable[LabelledImage],
    output_directory: Path,
    *,
    variant: str,
    sizes: Sequence[int],
    step_count: int,
    from_scratch: bool,
    seed: int,
    overwrite: bool,
    log: Callable[[str], object],
) -> None:
    """Train and export a network for each input size.

    Args:
        images: Training images.
        output_directory: Receives the model.
        variant: A key of `BOTTLENECKS`.
        sizes: Input sizes, in pixels.
        step_count: Steps of the first network. The others take 40% of it.
        from_scratch: If false, start from the shipped weights.
        seed: Random seed.
        overwrite: Whether an existing model may be replaced.
        log: Receives a line for each network.
    """
    if not overwrite:
        check_outputs_absent(
            output_directory,
            [
                INITIAL_WEIGHTS_FILE_NAME,
                *(path.name for path in list_member_paths(output_directory)),
            ],
        )
    with wrap_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
    # One thread, since the order of sums would otherwise depend on the computer.
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    torch.manual_seed(seed)
    batches = BatchSampler(images, seed)
    network = UNet(variant).to(memory_format=torch.channels_last)
    if not from_scratch:
        with np.load(WEIGHTS / INITIAL_WEIGHTS_FILE_NAME) as start:
            network.load_state_dict({key: torch.from_numpy(start[key]) for key in start})
    stale = set(list_member_paths(output_directory))
    for size in sorted(set(sizes)):
        # The coarsest network also searches whole images, so it also trains on loose crops.
        if size == min(sizes):
            _fit_at_size(
                network,
                batches,
                size,
                0.35,
                step_count,
                _INITIAL_LEARNING_RATE if from_scratch else _FINE_TUNING_LEARNING_RATE,
            )
            with wrap_write_errors(output_directory):
                np.savez(
                    output_directory / INITIAL_WEIGHTS_FILE_NAME,
                    **{k: v.numpy() for k, v in network.state_dict().items()},
                )
        else:
            _fit_at_size(
                network, batches, size, 0.0, 1 + step_count * 2 // 5, _FINE_TUNING_LEARNING_RATE
            )
        score, path = (
            _compute_training_jaccard(network, batches, size),
            output_directory / get_member_file_name(size),
        )
        with wrap_write_errors(output_directory):
            example, dynamic_axes = torch.zeros(2, 1, size, size), {0: torch.export.Dim.DYNAMIC}
            export_onnx(
                network, example, path, dynamic_axes, {JACCARD_METADATA_KEY: f"{score:.4f}"}
            )
        stale.discard(path)
        log(f"{path}: Jaccard {100 * score:.1f} on the training images.")
    for path in stale:  # They would otherwise join the new ensemble.
        path.unlink()


def _fit_at_size(
    network: UNet,
    batches: BatchSampler,
    size: int,
    loose_fraction: float,
    step_count: int,
    learning_rate: float,
) -> None:
    def compute_loss() -> torch.Tensor:
        images, truth = map(
            torch.from_numpy, batches.sample_batch(_BATCH_SIZE, size, loose_fraction)
        )
        with enable_mixed_precision():
            logits = network(images.contiguous(memory_format=torch.channels_last)).float()
        ring, true_ring = logits[:, 0].sigmoid(), truth[:, 0]
        intersection = (ring * true_ring).sum()
        overlap = (intersection + 1) / (ring.sum() + true_ring.sum() - intersection + 1)
        return 3 * torch.nn.functional.binary_cross_entropy_with_logits(logits, truth) - overlap

    fit_network(network, compute_loss, step_count, learning_rate)


def _compute_training_jaccard(network: UNet, batches: BatchSampler, size: int) -> float:
    samples = [batches.sample_batch(_BATCH_SIZE, size, 0.0) for _ in range(_VALIDATION_BATCH_COUNT)]
    with torch.no_grad():
        predictions = [network(torch.from_numpy(images))[:, 0].numpy() > 0 for images, _ in samples]
    return compute_jaccard_index(
        np.array(predictions), np.array([truth[:, 0] > 0.5 for _, truth in samples])
    )
