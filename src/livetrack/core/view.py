"""State of the field of view."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

ViewChange = Literal["jump", "focus", "light"]
ViewFault = Literal["dark", "overexposed", "focus", "slow"]
AreaCause = Literal["mask", "unlit", "obstructed", "focus"]
"""A reason for which a part of the image is not observed."""
type ExcludedArea = Mapping[AreaCause, float]


@dataclass(frozen=True, slots=True)
class View:
    """State of the image as a whole, in one frame."""

    field: int
    """Index of the field. It increments when the view moves to another part of the sample."""
    settled: bool
    """Whether the frame can be measured. False while the stage moves or the focus changes."""
    change: ViewChange | None
    """Disturbance that began in this frame, if any."""
    size_um: tuple[float, float]
    """Width and height of the image on the sample."""
    fault: ViewFault | None = None
    """Property of the image or its frame rate that keeps the view unsettled, if any."""
    excluded_um2: ExcludedArea = dataclasses.field(default_factory=dict)
    """Area of the image in which cells are not observed, by cause."""
    is_selected: bool = False
    """Whether the acquisition is adapted to one cell. Its tracks are measured, but the frame does
    not represent the sample."""

    @property
    def observed_um2(self) -> float:
        """Area of the image in which cells are counted."""
        return math.prod(self.size_um) - sum(self.excluded_um2.values())
