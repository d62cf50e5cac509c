"""Training of the part network, a U-Net, on rendered smears with real objects pasted in."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from livetrack.plugin.training import export_onnx, torch
from livetrack_morphology.channels import CHANNEL_COUNT, ORIENTATION_COUNT, Channel
from livetrack_morphology.synthetic.canvas import UNLABELLED
from livetrack_morphology.synthetic.smear import RealCutout, generate_training_field

nn = torch.nn

_WIDTHS = 24, 32, 48, 64
"""Number of feature maps at each level."""
_BATCH_SIZE = 8
_CROP_PX = 96
_POOL_SIZE = 600
"""Each step renders one field, and samples its batch from this many recent fields."""
_CROP_WEIGHTS = {
    Channel.HEAD: 0.25,
    Channel.CYTOPLASM: 1.5,
    Channel.NECK: 4,
    Channel.KINK: 8,
    Channel.END: 7,
}
"""How much a pixel of each part attracts the crops."""
_FIELD_PX = 256
_LEARNING_RATE = 4e-3
_LOG_INTERVAL_STEPS = 500


def _build_layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> Any:
    # An even kernel keeps the downsampled grid centred.
    size = 4 if stride == 2 else 3
    convolution = nn.Conv2d(inputs, outputs, size, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class _ResidualBlock(torch.nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _build_layer(width, width, dilation=dilation), _build_layer(width, width)[:2]
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features + self.layers(features)).relu()


class PartNet(torch.nn.Module):
    """Maps the absorbed fraction of red, green and blue to the probability of each `Channel`."""

    def __init__(self) -> None:
        super().__init__()
        first, second, third, fourth = _WIDTHS
        self.encoders = nn.ModuleList(
            [
                nn.Sequential(_build_layer(6, first, 2), _build_layer(first, first)),
                nn.Sequential(_build_layer(first, second, 2), _ResidualBlock(second)),
                nn.Sequential(_build_layer(second, third, 2), _ResidualBlock(third)),
                nn.Sequential(
                    _build_layer(third, fourth, 2),
                    _ResidualBlock(fourth),
                    _ResidualBlock(fourth, 2),
                ),
            ]
        )
        self.projections = nn.ModuleList(
            nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(_WIDTHS)
        )
        self.decoders = nn.ModuleList(_ResidualBlock(width) for width in _WIDTHS[:-1])
        self.output = nn.Conv2d(first, 4 * CHANNEL_COUNT, 1)
        nn.init.constant_(self.output.bias, -4)
        # Equal weights for the four subpixels avoid a checkerboard early in training.
        self.output.weight.data = self.output.weight.data[::4].repeat_interleave(4, 0)

    def compute_logits(self, absorption: torch.Tensor) -> torch.Tensor:
        """Return logits at the input's resolution. Its sides must be multiples of 16."""
        # A tail absorbs a tenth as much as a head, so it gets an amplified copy of the input.
        features, skips = torch.cat([absorption, (6 * absorption).tanh()], 1), []
        for encoder in self.encoders:
            skips.append(features := encoder(features))
        for level in reversed(range(len(self.decoders))):
            coarse = nn.functional.interpolate(self.projections[level](features), scale_factor=2)
            features = self.decoders[level](skips[level] + coarse)
        return nn.functional.pixel_shuffle(self.output(features), 2)

    def forward(self, absorption: torch.Tensor) -> torch.Tensor:
        """Return probabilities, as the exported ONNX model does."""
        return self.compute_logits(absorption).sigmoid()


class _RenderedFields(torch.utils.data.IterableDataset):
    def __init__(self, cutouts: Sequence[RealCutout], seed: int) -> None:
        self._cutouts, self._seed = cutouts, seed

    def __iter__(self) -> Iterator[Any]:
        cv2.setNumThreads(1)
        rng = np.random.default_rng([self._seed, 0])
        while True:
            image, labels = generate_training_field(rng, _FIELD_PX, self._cutouts)
            yield image, labels, np.median(image[::4, ::4], axis=(0, 1)).astype(np.float32)


def train_part_network(
    cutouts: Sequence[RealCutout],
    path: Path,
    *,
    step_count: int,
    seed: int,
    log: Callable[[str], object],
) -> None:
    """Train a network from scratch on the CPU, and export it.

    Args:
        cutouts: Real heads and debris to paste into the rendered fields.
        path: The ONNX file to write.
        step_count: Number of batches, over which the learning rate rises and falls once.
        seed: Seed of the weights and the fields.
        log: Receives a line of progress at intervals.
    """
    torch.manual_seed(seed)
    network = PartNet().to(memory_format=torch.channels_last)
    filters = [w for w in network.parameters() if w.ndim == 4 and w is not network.output.weight]
    others = [w for w in network.parameters() if not any(w is other for other in filters)]
    momenta = [torch.zeros_like(weights) for weights in filters]
    optimiser = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True)
    losses = []
    batches = _iter_batches(cutouts, seed)
    for step, (absorption, labels) in zip(range(step_count), batches, strict=False):
        rate = _LEARNING_RATE * float(
            np.interp(step / step_count, [0, 0.02, 0.3, 1], [0.1, 1, 1, 0])
        )
        optimiser.param_groups[0]["lr"] = 2 * rate
        loss = _compute_loss(network.compute_logits(absorption), labels)
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        with torch.no_grad():
            _apply_muon_step(filters, momenta, rate)
        losses.append(loss.detach())
        if step % _LOG_INTERVAL_STEPS == 0:
            log(f"Step {step:,} of {step_count:,}: mean loss {torch.stack(losses).mean():.2f}")
            losses.clear()
    network = network.to(memory_format=torch.contiguous_format)
    axes = {axis: 16 * torch.export.Dim(name) for axis, name in ((2, "rows"), (3, "columns"))}
    export_onnx(network, torch.zeros(1, 3, 64, 96), path, axes, {})


def _apply_muon_step(filters: Sequence[Any], momenta: Sequence[Any], rate: float) -> None:
    """Update each filter bank along its orthogonalised momentum (Muon; Jordan et al. 2024).

    `torch.optim.Muon` accepts only matrices, and computes in bfloat16, which is slow on most CPUs.
    """
    for weights, momentum in zip(filters, momenta, strict=True):
        direction = weights.grad.lerp(momentum.lerp_(weights.grad, 0.08), 0.92).flatten(1)
        values, vectors = torch.linalg.eigh(direction @ direction.T)
        scales = (values.clamp(0) + 1e-5 * values[-1] + 1e-20).rsqrt()
        update = (vectors * scales) @ (vectors.T @ direction) * (0.2 * direction.shape[1] ** 0.5)
        weights.mul_(1 - 0.05 * rate).sub_(rate * update.view(weights.shape))


def _iter_batches(cutouts: Sequence[RealCutout], seed: int) -> Iterator[Any]:
    """Yield the network's input and the bit masks of its labels, indefinitely."""
    pool: list[Any] = []
    for step, field in enumerate(torch.utils.data.DataLoader(_RenderedFields(cutouts, seed))):
        pool = pool or [
            torch.empty(_POOL_SIZE, *array.shape[1:], dtype=array.dtype) for array in field
        ]
        for stored, array in zip(pool, field, strict=True):
            stored[step % _POOL_SIZE] = array[0]
        indices = torch.randint(min(step + 1, _POOL_SIZE), (_BATCH_SIZE,))
        images, labels, slides = (stored[indices] for stored in pool)
        images, labels = _sample_crops(images, labels, _CROP_PX)
        absorption = (1 - images / slides[:, None, None].clamp(1)).permute(0, 3, 1, 2)
        absorption = absorption * (1 + 0.06 * torch.randn(len(labels), 1, 1, 1))
        if step % 2:  # Orientation labels are invariant to a half turn.
            absorption, labels = absorption.flip(2, 3), labels.flip(1, 2)
        yield absorption.contiguous(memory_format=torch.channels_last), labels


def _sample_crops(images: torch.Tensor, labels: torch.Tensor, side_px: int) -> tuple[Any, Any]:
    """Crop each field, preferably near dark objects and rare parts, since most of it is empty."""
    levels = images[:, ::8, ::8].float().mean(3).flatten(1)
    weights = 0.015 + (1 - levels / levels.median(1, keepdim=True).values.clamp(1)).clamp(0, 0.4)
    for channel, weight in _CROP_WEIGHTS.items():
        weights += weight * ((labels[:, ::8, ::8] >> channel) & 1).flatten(1)
    indices = torch.multinomial(weights, 1)[:, 0]
    centres = 8 * torch.stack([indices // (_FIELD_PX // 8), indices % (_FIELD_PX // 8)], 1)
    corners = centres - torch.randint(side_px // 6, side_px * 5 // 6, centres.shape)
    crops = [
        (index, slice(top, top + side_px), slice(left, left + side_px))
        for index, (top, left) in enumerate(corners.clamp(0, _FIELD_PX - side_px).tolist())
    ]
    return torch.stack([images[i] for i in crops]), torch.stack([labels[i] for i in crops])


def _compute_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return cross-entropy relative to each channel's area, plus the soft Dice loss."""
    bits = 1 << torch.arange(CHANNEL_COUNT, dtype=labels.dtype)
    targets = ((labels[..., None] & bits) != 0).permute(0, 3, 1, 2)
    head = targets[:, Channel.HEAD, None]
    known = ((labels[:, None] >> UNLABELLED) == 0).expand_as(targets).clone()
    known[:, Channel.HEAD : Channel.CORE + 1] |= targets[:, Channel.CORE, None]
    known[:, Channel.ACROSOME : Channel.VACUOLE + 1] &= head
    targets = (targets & known).float()
    logits = logits.masked_fill(~known, -30)
    axes = 0, 2, 3
    entropy = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    probabilities, areas = logits.sigmoid(), targets.sum(axes)
    dice = (2 * (probabilities * targets).sum(axes) + 1) / (probabilities.sum(axes) + areas + 1)
    losses = 1 - dice + 0.5 * entropy.sum(axes) / (areas + 0.002 * labels.numel())
    return (
        3 * losses[: Channel.ACROSOME + 1].sum()
        + losses[Channel.VACUOLE : Channel.ORIENTATION].sum()
        + 3 * losses[Channel.ORIENTATION :].sum() / ORIENTATION_COUNT
    )
