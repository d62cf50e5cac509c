"""The whole-cell network in PyTorch, its checkpoints and its export."""

import copy
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from livetrack.detect.cells.network import (
    MODEL_METADATA,
    SHIPPED_MODEL_PATH,
    SIDE_MULTIPLE_PX,
    OutputMap,
)
from livetrack.errors import FileFormatError
from livetrack.plugin.training import export_onnx, torch

nn = torch.nn

CHECKPOINT_SUFFIX = ".npz"
_INITIAL_HEAD_LOG_ODDS = -6.0
_INITIAL_TAIL_LOG_ODDS = -3.5


class CellModel(torch.nn.Module):
    """A U-Net with levels at strides 4, 8 and 16.

    Channel counts are multiples of 16, for ONNX Runtime's blocked kernels. Most weights are at the
    coarse levels, where they cost least.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder_4 = nn.Sequential(_create_layer(1, 16, 5, 2), _create_layer(16, 32, 3, 2))
        self.encoder_8 = nn.Sequential(_create_layer(32, 32, 3, 2), _create_layer(32, 32, 3))
        self.encoder_16 = nn.Sequential(
            _create_layer(32, 48, 3, 2), _create_layer(48, 48, 3), _create_layer(48, 32, 3)
        )
        self.decoder_8 = _create_layer(32, 32, 3)
        self.decoder_4 = nn.Sequential(
            _create_layer(32, 32, 1), _create_layer(32, 32, 3, groups=32), _create_layer(32, 32, 1)
        )
        self.output = nn.Conv2d(32, 4 * len(OutputMap), 1)
        with torch.no_grad():
            self.output.weight *= 0.1
            bias = self.output.bias.zero_().view(len(OutputMap), 4)
            bias[OutputMap.HEAD] = _INITIAL_HEAD_LOG_ODDS
            bias[OutputMap.TAIL] = _INITIAL_TAIL_LOG_ODDS

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Map (n, 1, height, width) images to (n, 4 × maps, height / 4, width / 4) channels."""
        features_4 = self.encoder_4(images)
        features_8 = self.encoder_8(features_4)
        features_8 = self.decoder_8(features_8 + _upsample(self.encoder_16(features_8)))
        return self.output(self.decoder_4(features_4 + _upsample(features_8)))


def export_model(model: CellModel, path: Path) -> None:
    """Write a model as an ONNX file for `CellNetwork`."""
    height, width = (SIDE_MULTIPLE_PX * torch.export.Dim(name) for name in ("rows", "columns"))
    example = torch.zeros(1, 1, 4 * SIDE_MULTIPLE_PX, 6 * SIDE_MULTIPLE_PX)
    cpu_model = copy.deepcopy(model).to("cpu", memory_format=torch.contiguous_format)
    export_onnx(cpu_model, example, path, {2: height, 3: width}, MODEL_METADATA)


def save_checkpoint(model: CellModel, path: Path) -> None:
    """Write a model's state as NumPy arrays, from which training can continue."""
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{name: value.cpu().numpy() for name, value in model.state_dict().items()})


def load_checkpoint(path: Path | None = None) -> CellModel:
    """Return the model that `save_checkpoint` wrote to `path`; by default the shipped model."""
    path = path or SHIPPED_MODEL_PATH.with_suffix(CHECKPOINT_SUFFIX)
    model = CellModel()
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            model.load_state_dict({name: torch.from_numpy(arrays[name]) for name in arrays})
    except (OSError, EOFError, ValueError, TypeError, RuntimeError, BadZipFile) as error:
        raise FileFormatError(
            f"{path} is not a checkpoint of the whole-cell network; specify the "
            f"{CHECKPOINT_SUFFIX} file that training wrote."
        ) from error
    model.eval()
    return model


def _create_layer(
    input_count: int, output_count: int, size: int, stride: int = 1, groups: int = 1
) -> torch.nn.Module:
    """Return a convolution with batch normalization and a ReLU, which the export fuses."""
    return nn.Sequential(
        nn.Conv2d(input_count, output_count, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(output_count),
        nn.ReLU(inplace=True),
    )


def _upsample(features: torch.Tensor) -> torch.Tensor:
    return nn.functional.interpolate(features, scale_factor=2.0)
