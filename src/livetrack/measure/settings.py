"""The `[quality]`, `[mask]`, `[fluorescence]` and `[response]` sections of a preset."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from livetrack.core.settings import Settings

MAX_MASK_VERTICES = 20_000
_MAX_COORDINATE_PX = 1_000_000
_Coordinate = Annotated[float, Field(ge=-_MAX_COORDINATE_PX, le=_MAX_COORDINATE_PX)]
type Region = tuple[_Coordinate, ...] | tuple[tuple[_Coordinate, _Coordinate], ...]
"""A rectangle as left, top, width and height, or the x and y of a polygon's vertices."""


class QualitySettings(Settings):
    """The `[quality]` section of a preset."""

    max_size: float = Field(2.2, ge=1.5)
    """A view is out of focus, and is not measured, if objects appear more than this many times
    the size of a head."""
    check_size: bool = True
    """Compare the apparent size of objects with a head's, to detect defocus and a wrong scale."""


class MaskSettings(Settings):
    """The `[mask]` section of a preset."""

    exclude: tuple[Region, ...] = ()
    """Regions in which nothing is detected or counted, in sensor pixels. Each is a rectangle,
    `[left, top, width, height]`, or a polygon, `[[x, y], [x, y], [x, y]]`."""
    include: tuple[Region, ...] = ()
    """If not empty, only these regions are analysed. Where regions of the two keys overlap, the
    smallest applies."""
    size_px: tuple[PositiveInt, PositiveInt] | None = None
    """Width and height of the images for which the mask was made. Others are refused."""

    @field_validator("exclude", "include")
    @classmethod
    def _check_regions(cls, regions: tuple[Region, ...]) -> tuple[Region, ...]:
        for number, region in enumerate(regions, 1):
            is_polygon = len(region) >= 3 and isinstance(region[0], tuple)
            is_rectangle = len(region) == 4 and all(
                isinstance(side, float) and side >= 1 for side in region[2:]
            )
            if not (is_polygon or is_rectangle):
                raise ValueError(
                    f"region {number} must be [left, top, width, height] with sides of at least 1, "
                    "or at least three [x, y] vertices"
                )
        return regions

    @model_validator(mode="after")
    def _check_vertex_count(self) -> Self:
        if (vertex_count := sum(map(len, self.exclude + self.include))) > MAX_MASK_VERTICES:
            raise ValueError(f"{vertex_count:,} vertices exceed the limit of {MAX_MASK_VERTICES:,}")
        return self

    @property
    def is_empty(self) -> bool:
        """Whether the whole image is analysed."""
        return not (self.exclude or self.include)


class FluorescenceSettings(Settings):
    """The `[fluorescence]` section of a preset."""

    channels: tuple[str, ...] | None = None
    """Names of the channels to measure, or `[]` for none; omit transmitted light. The default is
    every plane of a multi-channel frame, and a single plane if `sample.seen` specifies stained
    cells or if its channel is not that of the first frame."""
    ratio: tuple[str, str] | None = None
    """The numerator and the denominator of a ratio of two channels, as for Fura-2."""
    radius_um: float | None = Field(None, ge=0.5, le=50)
    """Radius within which a cell's light is summed. The default is `detect.head_um`; increase it
    for a stain along the tail."""

    @field_validator("channels", mode="before")
    @classmethod
    def _wrap_single_channel(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


class MarkSettings(Settings):
    """A mark at a fixed time."""

    t_s: float = Field(ge=0)
    """Time from the first frame."""
    text: str = Field(min_length=1, max_length=2000)
    """The note."""


class ResponseSettings(Settings):
    """The `[response]` section of a preset."""

    marks: tuple[MarkSettings, ...] = Field((), max_length=100)
    """Marks to add to those of a run, such as the time at which a recording's drug was added."""
    before_s: float = Field(30.0, gt=0)
    """Maximum length of the period before a mark. It starts no earlier than the previous mark."""
    delay_s: float = Field(0.0, ge=0)
    """Time after a mark that is omitted, as for mixing."""
    after_s: float = Field(30.0, gt=0)
    """Maximum length of the period after that delay. It ends at the next mark."""
    min_dff: float = Field(0.2, gt=0)
    """Minimum ΔF/F₀ of a responding cell."""
    axis_deg: float | None = Field(None, ge=-360, le=360)
    """Direction of a gradient, from the image's x axis towards its y axis."""
