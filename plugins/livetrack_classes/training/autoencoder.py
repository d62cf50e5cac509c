"""A convolutional autoencoder of feature sequences."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from livetrack.plugin.training import export_onnx, fit_network, torch
from livetrack_classes.model import EMBEDDING_LENGTH
from livetrack_classes.segments import FEATURE_COUNT, WINDOW_COUNT, TrackSegment

_CHANNEL_COUNT = 24
_BATCH_SIZE = 96
_STEP_COUNT = 2000
_EMBEDDING_NOISE_SD = 0.03
"""Noise added to the embedding in training, so that nearby embeddings decode similarly."""


def train_encoder(segments: Sequence[TrackSegment], path: Path, seed: int) -> None:
    """Train an autoencoder on the features of `segments`, and write its encoder to `path`."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    nn = torch.nn
    flat_length = _CHANNEL_COUNT * WINDOW_COUNT
    sequences = torch.from_numpy(np.stack([segment.compute_features() for segment in segments]))
    encoder = nn.Sequential(
        nn.Conv1d(FEATURE_COUNT, _CHANNEL_COUNT, 3, padding=1),
        nn.ELU(),
        nn.Flatten(),
        nn.Linear(flat_length, EMBEDDING_LENGTH),
    )
    decoder = nn.Sequential(
        nn.Linear(EMBEDDING_LENGTH, flat_length),
        nn.Unflatten(1, (_CHANNEL_COUNT, WINDOW_COUNT)),
        nn.ELU(),
        nn.Conv1d(_CHANNEL_COUNT, FEATURE_COUNT, 3, padding=1),
    )
    # The last values of the two cumulative speeds describe the whole segment, so they dominate.
    weight = torch.ones(FEATURE_COUNT, WINDOW_COUNT)
    weight[2:4, -1] = 10 * WINDOW_COUNT

    def compute_batch_loss() -> torch.Tensor:
        batch = sequences[torch.randint(len(sequences), (_BATCH_SIZE,))]
        embedding = encoder(batch)
        reconstruction = decoder(embedding + _EMBEDDING_NOISE_SD * torch.randn_like(embedding))
        return (weight * (reconstruction - batch) ** 2).mean() + 1e-3 * (embedding**2).mean()

    fit_network(
        nn.ModuleList([encoder, decoder]), compute_batch_loss, _STEP_COUNT, learning_rate=1e-2
    )
    export_onnx(
        encoder, sequences[:2], path, dynamic_axes={0: torch.export.Dim("segments")}, metadata={}
    )
