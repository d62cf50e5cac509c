"""The output type of the track table readers. A spot is one position of one track."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from livetrack.core.arrays import FloatArray
from livetrack.errors import LimitError

MAX_SPOTS = 10_000_000


class FieldInterval(NamedTuple):
    """The time during which a field of view was stationary, and the field's size."""

    start_s: float = -math.inf
    end_s: float = math.inf
    size: tuple[float, float] = (0, 0)
    """Width and height in the unit of x, or 0 if unknown."""


@dataclass(frozen=True, slots=True)
class RawTrackTable:
    """A table's columns and units before validation. A value that it does not state is None."""

    columns: dict[str, FloatArray]
    """`track`, `frame`, `x` and `y`, and optionally `z`, `t` and `measured`. With `x_px` and
    `y_px`, the positions on the sensor, `x` and `y` are sample coordinates."""
    space_unit: str | None = None
    time_unit: str | None = None
    pixel_size: float | None = None
    """Size of a pixel in `space_unit`, or in micrometres if that unit is the pixel."""
    fields: Sequence[FieldInterval] = (FieldInterval(),)


def check_spot_count(spot_count: int) -> None:
    """Raise `LimitError` if `spot_count` exceeds `MAX_SPOTS`."""
    if spot_count > MAX_SPOTS:
        raise LimitError(f"its tracks cover more than {MAX_SPOTS:,} positions; split it by time.")
