"""Train the debris model on VISEM-Tracking and on simulated images.

uv run --group train python -m training.debris VISEM_DIRECTORY [--folds DIRECTORY]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn

from livetrack.detect.debris import network
from livetrack.detect.debris.network import TAP_COUNT
from livetrack.detect.debris.polar_sampling import ANGLE_COUNT, RING_COUNT
from training.examples import (
    VISEM_VIDEOS,
    Examples,
    concatenate_examples,
    generate_simulated_examples,
    generate_visem_examples,
)

STEP_COUNT = 8000
BATCH_SIZE = 256


class TrainableNetwork(nn.Module):
    """PyTorch equivalent of `network.compute_log_odds`."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(RING_COUNT * TAP_COUNT, network.CONV1_CHANNEL_COUNT)
        self.second = nn.Linear(
            network.CONV1_CHANNEL_COUNT * TAP_COUNT, network.CONV2_CHANNEL_COUNT
        )
        self.hidden = nn.Linear(
            network.CONV2_CHANNEL_COUNT * 2 + network.CONTEXT_FEATURE_COUNT,
            network.HIDDEN_UNIT_COUNT,
        )
        self.last = nn.Linear(network.HIDDEN_UNIT_COUNT, 1)

    def forward(self, rings: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        """Return the log odds for `rings` of shape (n, angles, rings) and `context` of (n, 2)."""
        first = self.first(_stack_taps(rings, network.CONV1_DILATION)).relu()
        second = self.second(_stack_taps(first, network.CONV2_DILATION)).relu()
        pooled = torch.cat([second.mean(1), second.max(1).values, context], 1)
        return self.last(self.hidden(pooled).relu())[:, 0]

    def save_weights(self, path: Path) -> None:
        """Write the arrays that `DebrisNetwork.load_weights` reads."""
        arrays = {}
        for name, layer in self.named_children():
            weight = layer.weight
            if name in ("first", "second"):
                weight = weight.unflatten(1, (TAP_COUNT, -1)).mT.flatten(1)
            arrays[name] = torch.cat([weight, layer.bias[:, None]], 1).detach().numpy()
        np.savez(path, **arrays)


def _stack_taps(values: torch.Tensor, dilation: int) -> torch.Tensor:
    """Concatenate circular shifts, so that a linear layer computes a convolution over angles."""
    return torch.cat([values.roll(-tap * dilation, 1) for tap in range(TAP_COUNT)], 2)


def train_network(examples: Examples, seed: int) -> TrainableNetwork:
    """Train a network on batches with equal numbers of cells and debris."""
    torch.manual_seed(seed)
    rings = torch.from_numpy(examples.rings).view(-1, RING_COUNT, ANGLE_COUNT).mT.contiguous()
    context = torch.from_numpy(examples.context)
    rows_by_class = [
        torch.from_numpy(np.flatnonzero(examples.is_cell == label)) for label in (False, True)
    ]
    # Label smoothing, because the annotations omit some cells.
    targets = torch.tensor([0.01, 0.99]).repeat_interleave(BATCH_SIZE // 2)
    model = TrainableNetwork()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=STEP_COUNT)
    for step in range(STEP_COUNT):
        batch_rows = torch.cat(
            [rows[torch.randint(len(rows), (BATCH_SIZE // 2,))] for rows in rows_by_class]
        )
        batch = rings[batch_rows].float()
        log_odds = model(batch.flip(1) if step % 2 else batch, context[batch_rows])
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(log_odds, targets).backward()
        optimiser.step()
        scheduler.step()
    return model


def main() -> None:
    """Train the shipped model and, with --folds, one model without each video."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("visem", type=Path, help="directory with clips/, stills/ and labels/")
    parser.add_argument("--out", type=Path, default=network.DEFAULT_WEIGHTS_PATH)
    parser.add_argument("--folds", type=Path, help="directory for each without-VIDEO.npz")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    real = {video: generate_visem_examples(args.visem, video, args.seed) for video in VISEM_VIDEOS}
    simulated = generate_simulated_examples(args.seed)
    output_paths = {None: args.out}
    if args.folds:
        output_paths |= {video: args.folds / f"without-{video}.npz" for video in VISEM_VIDEOS}
    for held_out_video, path in output_paths.items():
        included = [examples for video, examples in real.items() if video != held_out_video]
        path.parent.mkdir(parents=True, exist_ok=True)
        train_network(concatenate_examples([simulated, *included]), args.seed).save_weights(path)
        print(path)


if __name__ == "__main__":
    main()
