"""The types of the `marks`, `responses` and `direction` keys of summary.json."""

from typing import Literal, TypedDict


class MarkEntry(TypedDict):
    """A note, or the start of a phase."""

    t_s: float
    """Time of the last frame before it."""
    kind: Literal["mark", "phase"]
    """Whether it is a note or starts a phase."""
    text: str
    """The note, or the name of the phase."""


class ResponseEntry(TypedDict):
    """One measure before and after one mark. Intervals are 95%, as `[low, high]`."""

    mark: int
    """Index into `marks`."""
    measure: str
    """Name of the measure."""
    before: float | None
    """None for a measure that is itself a change."""
    before_ci95: list[float] | None
    """Interval of `before`."""
    after: float | None
    """None for a measure that is itself a change."""
    after_ci95: list[float] | None
    """Interval of `after`."""
    change: float
    """`after` minus `before`, or the value of a measure that is itself a change."""
    change_ci95: list[float] | None
    """Interval of `change`."""
    tracks: int
    """Number of tracks that enter it."""


class MigrationIndex(TypedDict):
    """A forward migration index: the displacement along an axis, divided by the path length."""

    value: float
    """From −1 to 1."""
    ci95: list[float]
    """95% interval, as `[low, high]`."""


class DirectionSummary(TypedDict):
    """The headings of the progressive tracks, which are weighted by their durations."""

    tracks: int
    """Number of tracks."""
    mean_heading_deg: float
    """Direction of the mean unit vector, from the x axis towards the y axis."""
    resultant_length: float
    """Length of the mean unit vector: 0 for no common direction, 1 for parallel tracks."""
    rayleigh_p: float
    """Probability of such a length if all headings are equally likely."""
    fmi: dict[str, MigrationIndex]
    """Along `x` and `y`; along `axis` if response.axis_deg is set; and `upstream` in a flow."""
    rose_pct: list[float]
    """Percentage of the time in each sector. The first is centred on 0°."""
    flow_um_s: list[float] | None
    """Mean flow along x and y."""
