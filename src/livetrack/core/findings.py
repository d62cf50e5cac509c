"""The output of an analyser plugin."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

FindingValue = int | float | str | None
"""A measured value, or None if it is unknown."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """An analyser's measurements of one frame.

    An analyser may use NumPy arrays, NumPy scalars and NaN. livetrack converts them to lists,
    built-in types and None.
    """

    values: dict[str, FindingValue] = dataclasses.field(default_factory=dict)
    """Values of the whole image, keyed by names from `Analyser.values`."""
    id: Sequence[int] = ()
    """Track IDs of the measured cells."""
    cells: dict[str, Sequence[FindingValue]] = dataclasses.field(default_factory=dict)
    """Columns parallel to `id`, keyed by names from `Analyser.columns`."""
    outlines_px: Sequence[Sequence[tuple[float, float]]] = ()
    """Polygons for the viewer to draw, in sensor pixels."""

    # livetrack sets the remaining fields.
    analyser: str = ""
    frame: int = 0
    t_s: float = 0.0
    field: int = 0
    fault: str | None = None
    """Reason why the analyser was disabled. Set only in its last finding."""
