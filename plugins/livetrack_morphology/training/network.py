"""Fine-tuning the first three stages of ConvNeXt Atto (Liu et al. 2022; timm's weights)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from livetrack.errors import ConfigurationError
from livetrack.plugin.training import enable_mixed_precision, export_onnx, fit_network, torch
from livetrack_morphology.examples import LabelledCrop
from livetrack_morphology.heads import CUTOUT_SHAPE, CUTOUT_WHITE
from livetrack_morphology.labels import ABNORMAL, CLASS_NAMES, SHAPES, get_label
from livetrack_morphology.metadata import Method
from livetrack_morphology.network import NETWORK_FILE_NAME
from livetrack_morphology.patches import INPUT_SHAPE, INPUT_TAILWARD_SHIFT_PX, INPUT_ZOOM

BACKBONE = "convnext_atto.d2_in1k"
_BATCH_SIZE = 32
_LEARNING_RATE = 5e-4
_LABEL_SMOOTHING = 0.08
_FROZEN_LAYERS = ("stem", "stages_0", "conv_dw")
"""Their gradients would take most of the training time."""
_GREY_PROBABILITY, _INVERSION_PROBABILITY = 0.15, 0.06


class MorphologyNet(torch.nn.Module):
    """Maps head images to class probabilities."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.backbone = _load_backbone()
        features = 3 * self.backbone.feature_info.channels()[0]
        self.head = torch.nn.Sequential(
            torch.nn.BatchNorm1d(features),
            torch.nn.Dropout(0.3),
            torch.nn.Linear(features, classes),
        )

    def compute_logits(self, absorption: torch.Tensor) -> torch.Tensor:
        """Return logits from features pooled in three bands: acrosome, nucleus and midpiece."""
        maps = self.backbone((0.4 - 0.85 * absorption) / 0.226)[0]  # ImageNet's levels.
        bands = torch.nn.functional.avg_pool2d(maps, (INPUT_SHAPE[0] // 48, INPUT_SHAPE[1] // 16))
        return self.head(bands.flatten(1).float()).float()

    def forward(self, absorption: torch.Tensor) -> torch.Tensor:
        """Return probabilities, as the exported ONNX model does."""
        return self.compute_logits(absorption).softmax(1)


@dataclass
class NetworkTrainer:
    """Trains one network for label and shape. An abnormal head without a shape matches any."""

    steps: int
    seed: int = 0
    method: Method = "network"
    files: tuple[str, ...] = (NETWORK_FILE_NAME,)

    def fit_model(
        self, examples: Sequence[LabelledCrop], output_directory: Path
    ) -> tuple[str, ...]:
        """Train and export the network, and return its classes."""
        torch.manual_seed(self.seed)
        class_names = [example.class_name for example in examples]
        present = {*class_names} - ({ABNORMAL} if {*SHAPES} <= {*class_names} else set())
        classes = tuple(class_name for class_name in CLASS_NAMES if class_name in present)
        allowed = torch.tensor(
            [[class_name in (c, get_label(c)) for c in classes] for class_name in class_names]
        )
        cutouts = torch.from_numpy(
            np.array([example.head.cutout for example in examples if example.head])
        )
        net = MorphologyNet(len(classes)).to(memory_format=torch.channels_last)
        batches = _iter_batches(class_names, np.random.default_rng(self.seed))

        def compute_loss() -> torch.Tensor:
            views = _augment_cutouts(cutouts[batch := next(batches)])
            with enable_mixed_precision():
                logits = net.compute_logits(views)
            log_probabilities = logits.log_softmax(1)
            log_likelihood = log_probabilities.masked_fill(~allowed[batch], -1e4).logsumexp(1)
            return (
                -(1 - _LABEL_SMOOTHING) * log_likelihood.mean()
                - _LABEL_SMOOTHING * log_probabilities.mean()
            )

        fit_network(net, compute_loss, self.steps, _LEARNING_RATE)
        net = net.to(memory_format=torch.contiguous_format)
        export_onnx(
            net,
            torch.zeros(2, 3, *INPUT_SHAPE),
            output_directory / NETWORK_FILE_NAME,
            {0: torch.export.Dim("heads")},
            {},
        )
        return classes


def _load_backbone() -> Any:
    try:
        import timm

        backbone = timm.create_model(
            BACKBONE, pretrained=True, features_only=True, out_indices=[2], drop_path_rate=0.1
        )
    except Exception as error:  # The hub's client raises library-specific exceptions.
        raise ConfigurationError(
            f"Cannot load {BACKBONE} ({' '.join(str(error).split())[:80]}); it needs the package "
            "timm, and internet access for the first download. The method grlvq needs neither."
        ) from error
    for name, weights in backbone.named_parameters():
        weights.requires_grad = not any(part in name for part in _FROZEN_LAYERS)
    return backbone


def _iter_batches(class_names: Sequence[str], rng: np.random.Generator) -> Iterator[Any]:
    """Yield batches of indices indefinitely, oversampling rare classes up to four times."""
    _, class_name, counts = np.unique(class_names, return_inverse=True, return_counts=True)
    pool = np.repeat(
        np.arange(len(class_names)),
        np.sqrt(counts.max() / counts).round().clip(1, 4).astype(int)[class_name],
    )
    queued = pool[:0]
    while True:
        while len(queued) < _BATCH_SIZE:
            queued = np.concatenate([queued, rng.permutation(pool)])
        batch, queued = queued[:_BATCH_SIZE], queued[_BATCH_SIZE:]
        yield batch


def _augment_cutouts(cutouts: torch.Tensor) -> torch.Tensor:
    """Apply `build_network_input` with random errors of alignment, stain and colour."""
    count = len(cutouts)

    def sample_uniform(limit: float, *shape: int) -> torch.Tensor:
        return (2 * torch.rand(count, *shape) - 1) * limit

    def sample_sign(negative_probability: float) -> torch.Tensor:
        return torch.where(torch.rand(count) < negative_probability, -1.0, 1.0)

    angle, step = sample_uniform(0.14), sample_uniform(0.08, 1, 1).exp() / INPUT_ZOOM
    x, down = sample_sign(0.5) * INPUT_SHAPE[1] / 2, sample_sign(_INVERSION_PROBABILITY)
    y, shift = down * INPUT_SHAPE[0] / 2, down * (INPUT_TAILWARD_SHIFT_PX + sample_uniform(3))
    rows = (
        x * angle.cos(),
        -y * angle.sin(),
        sample_uniform(2),
        x * angle.sin(),
        y * angle.cos(),
        shift,
    )
    matrix = (
        torch.stack(rows, 1).view(count, 2, 3)
        * step
        * 2
        / torch.tensor(CUTOUT_SHAPE[::-1])[:, None]
    )
    grid = torch.nn.functional.affine_grid(matrix, (count, 3, *INPUT_SHAPE), align_corners=False)
    absorption = 1 - cutouts.permute(0, 3, 1, 2) / CUTOUT_WHITE
    absorption = torch.nn.functional.grid_sample(absorption, grid, align_corners=False)
    absorption = absorption * (
        sample_uniform(0.2, 1, 1, 1) + sample_uniform(0.08, 3, 1, 1)
    ).exp() + sample_uniform(0.03, 3, 1, 1)
    grey = (absorption * torch.tensor([0.3, 0.59, 0.11])[:, None, None]).sum(1, keepdim=True)
    absorption = torch.where(torch.rand(count, 1, 1, 1) < _GREY_PROBABILITY, grey, absorption)
    return absorption.contiguous(memory_format=torch.channels_last)
