"""The `[motility]`, `[chamber]` and `[sample]` sections of a preset."""

from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from livetrack.core.settings import Settings

GradingScheme = Literal["who2021", "three_class", "elia", "two_interval"]
WHO2021, THREE_CLASS, ELIA, TWO_INTERVAL = range(4)
PositiveFraction = Annotated[float, Field(gt=0, le=1)]

CHAMBER_DEPTHS_UM = {
    "makler": 10.0,
    "leja10": 10.0,
    "leja12": 12.0,
    "leja20": 20.0,
    "leja100": 100.0,
    "microcell20": 20.0,
    "cellvu20": 20.0,
    "neubauer": 100.0,
}


class MotilityThresholds(NamedTuple):
    """`MotilitySettings` in a form that kernels accept."""

    scheme: int
    """Index into `GradingScheme`."""
    require_beat: bool
    window_s: float
    min_track_s: float
    smoothing_s: float
    max_beat_hz: float
    immotile_range_um: float
    progressive_um_s: float
    rapid_um_s: float
    max_drift_um_s: float
    elia_progressive_um_s: float
    elia_rapid_um_s: float
    elia_lin_at_20_fps: float
    two_interval_moving: float
    two_interval_progressive: float
    hyperactive_vcl_um_s: float
    hyperactive_lin: float
    hyperactive_alh_um: float


class MotilitySettings(Settings):
    """The `[motility]` section of a preset."""

    enabled: bool = True
    """Set to `false` for a smear or an embryo: nothing is graded or counted, and the report omits
    motility."""
    scheme: GradingScheme = "who2021"
    """The grading scheme, from which the percentages are derived."""
    require_beat: bool = True
    """Whether a cell is motile only if its flagellum beats. With `false`, grades depend only on
    the displacement of the head, as in most CASA systems."""
    window_s: float = Field(1.0, ge=0.2, le=5)
    """Approximate length of the windows into which tracks are divided. Each window is graded."""
    min_track_s: float = Field(0.4, ge=0.1)
    """Minimum duration of a track that is graded. At most half of `window_s`."""
    smoothing_s: float = Field(1 / 6, ge=0.02, le=0.4)
    """The average path is a running mean over the whole number of beats nearest to this time."""
    max_beat_hz: PositiveFloat = 25.0
    """Highest expected beat frequency. It determines the frame rate that each measure needs."""
    immotile_range_um: PositiveFloat = 2.0
    """A cell whose range of movement in a window is smaller is immotile (grade d)."""
    progressive_um_s: PositiveFloat = 5.0
    """Minimum forward speed of a progressive cell (grade b)."""
    rapid_um_s: PositiveFloat = 25.0
    """Minimum forward speed of a rapidly progressive cell (grade a)."""
    max_drift_um_s: NonNegativeFloat = 40.0
    """Maximum mean speed of a flow or stage creep that is subtracted. With 0, none is."""
    elia_progressive_um_s: PositiveFloat = 10.0
    """In the `elia` scheme, the VSL above which a cell is progressive."""
    elia_rapid_um_s: PositiveFloat = 23.0
    """In the `elia` scheme, the minimum VSL at which a straight swimmer is SLP instead of SSP."""
    elia_lin_at_20_fps: PositiveFraction = 0.58
    """In the `elia` scheme, the minimum LIN of a straight swimmer. It is scaled to the frame
    rate."""
    two_interval_moving: PositiveFraction = 0.003
    """In the `two_interval` scheme, the minimum speed of a motile cell over 0.1 s, as a fraction
    of the fastest step."""
    two_interval_progressive: PositiveFraction = 0.01
    """In the `two_interval` scheme, the minimum speed of a progressive cell over 0.4 s, as a
    fraction of the fastest step."""
    hyperactive_vcl_um_s: PositiveFloat = 150.0
    """Minimum VCL of a hyperactivated cell."""
    hyperactive_lin: PositiveFraction = 0.5
    """Maximum LIN of a hyperactivated cell."""
    hyperactive_alh_um: PositiveFloat = 7.0
    """Minimum value of the maximum ALH of a hyperactivated cell."""

    @model_validator(mode="after")
    def _check_threshold_order(self) -> Self:
        if self.progressive_um_s > self.rapid_um_s:
            raise ValueError(
                "progressive_um_s is above rapid_um_s "
                f"({self.progressive_um_s:g} > {self.rapid_um_s:g}); change one of them"
            )
        if self.min_track_s > self.window_s / 2:
            raise ValueError(
                "min_track_s exceeds half of window_s "
                f"({self.min_track_s:g} > {self.window_s / 2:g}); change one of them"
            )
        return self

    def build_thresholds(self) -> MotilityThresholds:
        """Convert these settings for use in kernels."""
        values = (float(getattr(self, name)) for name in MotilityThresholds._fields[2:])
        return MotilityThresholds(
            get_args(GradingScheme).index(self.scheme), self.require_beat, *values
        )


class ChamberSettings(Settings):
    """The `[chamber]` section of a preset."""

    name: str | None = None
    """`makler` or `leja10` (10 µm deep); `leja12` (12 µm); `leja20`, `microcell20` or `cellvu20`
    (20 µm); `leja100` or `neubauer` (100 µm). Any other name requires `depth_um`."""
    depth_um: float | None = Field(None, ge=0.1)
    """Depth of the chamber, which overrides that of a named one. Without a depth, no
    concentration is reported."""
    correction: float = Field(1.0, gt=0, le=1000)
    """Factor on the concentration. Set it if the manufacturer of a capillary-filled chamber
    prescribes one."""

    @model_validator(mode="after")
    def _check_depth_defined(self) -> Self:
        if self.name is not None and self.effective_depth_um is None:
            raise ValueError(
                f"the depth of {self.name!r} is unknown; set chamber.depth_um, "
                f"or use one of: {', '.join(CHAMBER_DEPTHS_UM)}"
            )
        return self

    @property
    def effective_depth_um(self) -> float | None:
        """`depth_um` if it is set, otherwise the depth of the named chamber."""
        return self.depth_um or CHAMBER_DEPTHS_UM.get((self.name or "").lower())


class SampleSettings(Settings):
    """The `[sample]` section of a preset."""

    name: str | None = None
    """Name of the sample, stored with the results."""
    operator: str | None = None
    """Name of the operator, stored with the results."""
    dilution: float = Field(1.0, ge=1, le=1_000_000)
    """Total volume divided by semen volume: 5 for one part of semen and four of medium."""
    volume_ml: float | None = Field(None, gt=0, le=1_000_000)
    """Volume of the whole undiluted sample, from which total cell numbers are computed."""
    temperature_c: float | None = None
    """Temperature of the sample, stored with the results."""
    minutes_since_collection: NonNegativeFloat | None = None
    """Age of the sample, stored with the results."""
    replicates: Annotated[int, Field(ge=1, le=100)] | tuple[PositiveInt, ...] = 1
    """`2` divides the fields, in order, into two replicates. `[3, 4]` specifies the number of
    fields in each."""
    reference: Literal["who2021", "who2010", "none"] = "who2021"
    """Edition of the WHO manual whose lower reference limits for
    human semen apply: `who2021`, `who2010` or `none`."""
    seen: Literal["all", "stained", "stained_in_section"] = "all"
    """Which cells the image shows. With `stained`, percentages refer to stained cells and the
    reference limits are omitted; `stained_in_section` also omits the concentration."""
