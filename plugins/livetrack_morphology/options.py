"""The options of the morphology analyser."""

from typing import Literal, Self

from pydantic import Field, model_validator

from livetrack.errors import ConfigurationError
from livetrack.plugin import AnalyserOptions, ModelOptions, validate_settings
from livetrack_morphology.criteria import STAIN_LIMITS, Limits, Stain
from livetrack_morphology.head_detection import Layout


class MorphologyOptions(AnalyserOptions, ModelOptions):
    """The `[plugins.morphology]` section of a preset. `model` is a classifier's directory."""

    every_s: float = Field(0.5, ge=0, le=86_400)
    """Interval between measurements of the cells in view; at 0, only on request."""
    layout: Layout = "auto"
    """`crop` for images of one head, or `field`. With `auto`, an image of up to 320 pixels or
    seven head lengths is a crop."""
    species: Literal["human", "other"] = "human"
    """`other` gives measurements, bends and droplets, and no label."""
    stain: Stain = "unspecified"
    """Selects the limits: `papanicolaou`, `diff-quik` or `unspecified`."""
    limits: dict[Stain, dict[str, float]] = Field({})
    """For each stain, a table of the limits that differ from its defaults."""

    def build_limits(self, stain: Stain) -> Limits:
        """Return the limits of a stain, with the user's changes."""
        values = STAIN_LIMITS[stain].model_dump() | self.limits.get(stain, {})
        return validate_settings(Limits, values, f"The limits for {stain}")

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        try:
            for stain in self.limits:
                self.build_limits(stain)
        except ConfigurationError as error:
            raise ValueError(str(error).rstrip(".")) from error
        return self
