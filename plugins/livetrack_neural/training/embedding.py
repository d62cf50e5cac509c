"""The embedding: a very small OSNet (Zhou et al. 2019), trained to re-identify heads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from livetrack.analysis.labels import LabelledFrame
from livetrack.plugin import Float32Array
from livetrack.plugin.training import export_onnx, fit_network
from livetrack_neural import HEAD_PX
from livetrack_neural.patches import PATCH_SIDE_HEADS, extract_patches
from livetrack_neural.training.videos import Video

_INPUT_SIDE_PX = 16
_EMBEDDING_LENGTH = 32
_FRAME_PAIRS_PER_BATCH = 3
_MAX_FRAME_OFFSET = 6
_TEMPERATURE = 0.1


class OmniScaleBlock(nn.Module):
    """Streams of one, two and three separable convolutions, combined by a shared gate."""

    def __init__(self, channel_count: int, inner_channel_count: int = 16) -> None:
        super().__init__()
        self.narrow = _build_conv_block(channel_count, inner_channel_count, 1)
        self.widen = nn.Conv2d(inner_channel_count, channel_count, 1)
        self.streams = nn.ModuleList(
            nn.Sequential(*(_build_separable_block(inner_channel_count) for _ in range(depth)))
            for depth in (1, 2, 3)
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(inner_channel_count, inner_channel_count, 1),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return features of the same shape."""
        bottleneck = self.narrow(features)
        outputs = [stream(bottleneck) for stream in self.streams]
        return (features + self.widen(sum(output * self.gate(output) for output in outputs))).relu()


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Module:
    padding = (kernel_size - 1) // 2
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _build_separable_block(channel_count: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channel_count, channel_count, 1, bias=False),
        nn.Conv2d(channel_count, channel_count, 3, padding=1, groups=channel_count, bias=False),
        nn.BatchNorm2d(channel_count),
        nn.ReLU(),
    )


class EmbeddingNet(nn.Module):
    """A map from patches to vectors whose cosine similarity is high for the same head."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _build_conv_block(1, 16, 4, 2),
            _build_conv_block(16, 32, 3, 2),
            OmniScaleBlock(32),
            nn.Flatten(),
            nn.Linear(32 * (_INPUT_SIDE_PX // 4) ** 2, _EMBEDDING_LENGTH),
        )

    def forward(self, patches: Tensor) -> Tensor:
        """Return (n, 32) embeddings of (n, 1, 16, 16) patches, invariant to their brightness."""
        return self.layers(patches / patches.mean((2, 3), keepdim=True).clamp(min=1e-4) - 1)

    def save_onnx(self, path: Path) -> None:
        """Write an ONNX file that accepts any batch size."""
        example = torch.ones(2, 1, _INPUT_SIDE_PX, _INPUT_SIDE_PX)
        export_onnx(self, example, path, dynamic_axes={0: torch.export.Dim("heads")}, metadata={})


def train_embedding(videos: Sequence[Video], step_count: int, seed: int) -> EmbeddingNet:
    """Train a network to match each head among those of a later frame (InfoNCE loss)."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = EmbeddingNet()

    def compute_batch_loss() -> Tensor:
        pairs = [_sample_patch_pairs(videos, rng) for _ in range(_FRAME_PAIRS_PER_BATCH)]
        patches = torch.from_numpy(np.concatenate(pairs, axis=1)).flatten(0, 1)[:, None]
        earlier, later = functional.normalize(network(patches)).chunk(2)
        logits = earlier @ later.T / _TEMPERATURE
        return functional.cross_entropy(logits, torch.arange(len(earlier)))

    fit_network(network, compute_batch_loss, step_count, learning_rate=5e-3)
    return network


def _sample_patch_pairs(videos: Sequence[Video], rng: np.random.Generator) -> Float32Array:
    """Return (2, n, side, side) patches of the heads that are common to two nearby frames.

    If there are fewer than two such heads, both sets of patches come from the earlier frame.
    """
    video = videos[int(rng.integers(len(videos)))]
    index = int(rng.integers(len(video)))
    earlier = video[index]
    later = video[min(index + int(rng.integers(_MAX_FRAME_OFFSET)) + 1, len(video) - 1)]
    _, earlier_rows, later_rows = np.intersect1d(earlier.id, later.id, return_indices=True)
    if len(earlier_rows) < 2:
        later = earlier
        earlier_rows = later_rows = np.arange(len(earlier.id))
    patches = np.stack(
        [
            _extract_jittered_patches(earlier, earlier_rows, rng),
            _extract_jittered_patches(later, later_rows, rng),
        ]
    )
    patches = np.rot90(patches, int(rng.integers(4)), axes=(2, 3)) ** rng.uniform(0.7, 1.4)
    return patches[..., ::-1] if rng.random() < 0.5 else patches


def _extract_jittered_patches(
    frame: LabelledFrame, rows: np.ndarray, rng: np.random.Generator
) -> Float32Array:
    return extract_patches(
        frame.pixels.astype(np.float32),
        xy_px=frame.xy_px[rows] + rng.normal(0, 0.5, (len(rows), 2)),
        side_px=PATCH_SIDE_HEADS * HEAD_PX,
        shape=(_INPUT_SIDE_PX, _INPUT_SIDE_PX),
    )
