"""The `[detect]` section of a preset."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from livetrack.core.settings import Settings

BUILTIN_DETECTORS = ("joint", "dog", "region", "otsu", "motion")
BackgroundName = Literal["gmm", "single-gaussian", "kernel-density", "wren", "moving-average"]


class DetectSettings(Settings):
    """Settings of the detector and the classification of its objects."""

    head_um: float = Field(4.5, ge=1, le=300)
    """Length of the head, of the stained part in fluorescence, or of a whole organism."""
    heads: Literal["auto", "bright", "dark"] = "auto"
    """Whether heads are `bright` or `dark` against the background. `auto` estimates it."""
    detector: str = "joint"
    """`joint` uses appearance and motion together, and `dog` appearance alone. `region` finds
    whole organisms of any shape. `otsu` and `motion` are published baselines. Any other name refers
    to a plugin."""
    background: BackgroundName = "gmm"
    """Background model of the `joint` and `motion` detectors."""
    reject_debris: bool = True
    """Classify objects as cells or debris. If false, or with `region`, every object is a cell."""
    cell_confidence: float = Field(0.5, ge=0, le=1)
    """With a plugin's detector, the mean confidence from which a stationary object is a cell."""
    second_opinion: bool = False
    """With a plugin's detector, add the built-in detector's objects and classification."""
    cell_model: Path | None = None
    """ONNX file of a whole-cell network to use in place of the shipped one."""
    debris_model: Path | None = None
    """File of debris model weights to use in place of the shipped ones."""

    @property
    def core_um(self) -> float:
        """Distance within which two objects touch: a head's length, or half an organism's."""
        return self.head_um / 2 if self.detector == "region" else self.head_um
