"""A narrow U-Net, and four bottlenecks that widen its receptive field."""

from collections.abc import Callable

import torch
from torch import nn

_FINE_CHANNELS, _MIDDLE_CHANNELS, _COARSE_CHANNELS = 16, 32, 48
_BRANCH_CHANNELS = 16


def _build_convolution(
    input_channel_count: int,
    output_channel_count: int,
    kernel: tuple[int, int] = (3, 3),
    dilation: int = 1,
) -> nn.Sequential:
    padding = tuple(dilation * (side // 2) for side in kernel)
    convolution = nn.Conv2d(
        input_channel_count,
        output_channel_count,
        kernel,
        padding=padding,
        dilation=dilation,
        bias=False,
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channel_count), nn.ReLU(inplace=True))


class _ParallelBranches(nn.Module):
    """Parallel branches, concatenated with their input and mixed by a 1×1 convolution."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.mix = _build_convolution(
            _COARSE_CHANNELS + _BRANCH_CHANNELS * len(branches), _COARSE_CHANNELS, (1, 1)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.mix(torch.cat([features, *(branch(features) for branch in self.branches)], 1))


class _PooledConvolution(nn.Module):
    """A convolution at a coarser scale."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.coarse = nn.Sequential(
            nn.AvgPool2d(factor, ceil_mode=True),
            _build_convolution(_COARSE_CHANNELS, _BRANCH_CHANNELS),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return nn.functional.interpolate(self.coarse(features), features.shape[2:])


BOTTLENECKS: dict[str, Callable[[], nn.Module]] = {
    "plain": lambda: _build_convolution(_COARSE_CHANNELS, _COARSE_CHANNELS),
    "dilated": lambda: nn.Sequential(
        *(_build_convolution(_COARSE_CHANNELS, _COARSE_CHANNELS, dilation=d) for d in (2, 4))
    ),
    "pooled": lambda: _ParallelBranches(*map(_PooledConvolution, (1, 2, 3, 6))),
    "strips": lambda: nn.Sequential(
        *(_build_convolution(_COARSE_CHANNELS, _COARSE_CHANNELS, k) for k in ((1, 11), (11, 1)))
    ),
    "inceptioned": lambda: _ParallelBranches(
        *(
            _build_convolution(_COARSE_CHANNELS, _BRANCH_CHANNELS, dilation=d)
            for d in (1, 2, 4, 8, 16)
        )
    ),
}


class UNet(nn.Module):
    """Maps (n, 1, s, s) images to (n, 2, s, s) logits of trophectoderm and of embryo.

    It works at half resolution and below, at a quarter of the cost: the first layer is strided, and
    the last predicts four pixels at once. Attribute names are the keys of stored weights.
    """

    def __init__(self, variant: str) -> None:
        super().__init__()
        stem = nn.Conv2d(1, _FINE_CHANNELS, 6, stride=2, padding=2, bias=False)
        self.fine = nn.Sequential(
            stem,
            nn.BatchNorm2d(_FINE_CHANNELS),
            nn.ReLU(),
            _build_convolution(_FINE_CHANNELS, _FINE_CHANNELS),
        )
        self.middle = nn.Sequential(
            nn.MaxPool2d(2),
            _build_convolution(_FINE_CHANNELS, _MIDDLE_CHANNELS),
            _build_convolution(_MIDDLE_CHANNELS, _MIDDLE_CHANNELS),
        )
        self.coarse = nn.Sequential(
            nn.MaxPool2d(2),
            _build_convolution(_MIDDLE_CHANNELS, _COARSE_CHANNELS),
            BOTTLENECKS[variant](),
        )
        self.to_middle = nn.ConvTranspose2d(_COARSE_CHANNELS, _MIDDLE_CHANNELS, 2, stride=2)
        self.middle_again = nn.Sequential(
            _build_convolution(_MIDDLE_CHANNELS, _MIDDLE_CHANNELS),
            _build_convolution(_MIDDLE_CHANNELS, _MIDDLE_CHANNELS),
        )
        self.to_fine = nn.ConvTranspose2d(_MIDDLE_CHANNELS, _FINE_CHANNELS, 2, stride=2)
        self.answer = nn.Sequential(
            _build_convolution(_FINE_CHANNELS, _FINE_CHANNELS),
            nn.Conv2d(_FINE_CHANNELS, 2 * 4, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the logits."""
        fine = self.fine(images)
        middle = self.middle(fine)
        middle = self.middle_again(middle + self.to_middle(self.coarse(middle)))
        return self.answer(fine + self.to_fine(middle))
