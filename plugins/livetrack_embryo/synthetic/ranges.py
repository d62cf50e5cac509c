"""Parameter ranges of synthetic embryos. Lengths are in embryo radii."""

from dataclasses import dataclass

Range = tuple[float, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class ParameterRanges:
    """Ranges from which each image samples its parameters. The defaults are for training."""

    size_px: int = 256
    radius: Range = (0.29, 0.36)
    """As a fraction of the image's side."""
    ring_cells: Range = (8, 22)
    """Number of trophectoderm cells around the equator."""
    elongation: Range = (1.0, 1.16)
    zona: Range = (0.01, 0.24)
    relief: Range = (0.12, 0.45)
    """The strength of Hoffman's shadows."""
    light_slope: Range = (0.0, 0.12)
    noise: Range = (0.0, 0.025)
    """As a fraction of the background level."""
    jpeg_quality: Range = (60, 100)


TRAINING = ParameterRanges()
UNSEEN = ParameterRanges(
    size_px=400,
    radius=(0.22, 0.28),
    ring_cells=(22, 26),
    elongation=(1.16, 1.24),
    zona=(0.24, 0.3),
    relief=(0.45, 0.55),
    light_slope=(0.12, 0.2),
    noise=(0.025, 0.04),
    jpeg_quality=(40, 60),
)
"""Every range lies outside the training range."""
