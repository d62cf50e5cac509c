"""Round lengths for scale bars and axis ticks."""

import math
from typing import NamedTuple


class ScaleBar(NamedTuple):
    """The geometry and the text of a scale bar, independent of the drawing library."""

    length_px: float
    label: str


def fit_scale_bar(max_length_um: float, um_per_px: float) -> ScaleBar:
    """Return the longest scale bar that has a round length.

    Args:
        max_length_um: Available length on the sample.
        um_per_px: Pixel size of the image that the bar is drawn on.
    """
    length_um = floor_to_125_series(max_length_um)
    return ScaleBar(length_um / um_per_px, f"{length_um:g} µm")


def floor_to_125_series(value: float) -> float:
    """Round a positive value down to the series ..., 0.5, 1, 2, 5, 10, 20, and so on."""
    power = 10.0 ** math.floor(math.log10(value))
    return max((factor * power for factor in (2, 5) if factor * power <= value), default=power)
