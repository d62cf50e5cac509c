"""The settings of a simulation: the sample, the optics and the camera."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from livetrack.core.frame import MAX_PIXEL_COUNT, MAX_SIDE_PX, MIN_SIDE_PX
from livetrack.core.settings import Settings

AdapterName = Literal[
    "basler", "spinnaker", "ids_peak", "pvcam", "andor_sdk3", "thorlabs_tsi", "hamamatsu"
]
Optics = Literal[
    "phase_contrast",
    "bright_field",
    "confocal",
    "positive_phase",
    "negative_phase",
    "transparent",
    "dark_field",
    "relief",
]
MAX_OBJECTS = 20_000
RATE_PROPERTY = "FrameRate"
"""The property that sets the simulated camera's frame rate."""
_MAX_DRIFT_UM_S = 10_000
_MIN_RULING_UM = 10


class _Weights(Settings):
    @model_validator(mode="after")
    def _check_nonzero_weights(self) -> Self:
        if not any(self.model_dump().values()):
            raise ValueError("every weight is 0; specify a positive weight for at least one class")
        return self


class Mix(_Weights):
    """Relative weights of the kinds of cell. An omitted kind has weight 0."""

    slp: float = Field(default=0, ge=0, le=1e6)
    """Weight of straight-line progressive cells."""
    ssp: float = Field(default=0, ge=0, le=1e6)
    """Weight of straight slow progressive cells."""
    nsp: float = Field(default=0, ge=0, le=1e6)
    """Weight of non-straight progressive cells."""
    np: float = Field(default=0, ge=0, le=1e6)
    """Weight of non-progressive cells, which beat without advancing."""
    stuck: float = Field(default=0, ge=0, le=1e6)
    """Weight of non-progressive cells whose head adheres to the glass while the tail beats."""
    hyperactivated: float = Field(default=0, ge=0, le=1e6)
    """Weight of hyperactivated cells."""
    immotile: float = Field(default=0, ge=0, le=1e6)
    """Weight of immotile cells."""


class DebrisMix(_Weights):
    """Relative weights of the kinds of debris. An omitted kind has weight 0."""

    speck: float = Field(default=0, ge=0, le=1e6)
    """Weight of particles that are smaller than a head."""
    bead: float = Field(default=0, ge=0, le=1e6)
    """Weight of beads and droplets."""
    round_cell: float = Field(default=0, ge=0, le=1e6)
    """Weight of round cells."""
    clump: float = Field(default=0, ge=0, le=1e6)
    """Weight of irregular clumps."""
    loose_tail: float = Field(default=0, ge=0, le=1e6)
    """Weight of tails without a head."""
    oval: float = Field(default=0, ge=0, le=1e6)
    """Weight of ovals that look like a head without a tail."""


_Doses = Annotated[tuple[Annotated[float, Field(ge=0)], ...], Field(min_length=1, max_length=48)]


class PlateScene(Settings):
    """Wells with separate samples. A TTL pulse adds its dose of a drug to the well in view."""

    doses: tuple[_Doses, ...] = Field(min_length=1, max_length=32)
    """A list of doses for each row. A1 is at stage position (0, 0), and rows advance along −y."""
    spacing_um: float = Field(default=9000.0, gt=0)
    """Distance between the centres of wells."""
    ec50: float = Field(default=1.0, gt=0)
    """The dose that has half of each of the following effects."""
    speed_change: float = Field(default=0.0, ge=-1, le=4)
    """Relative change of the speed and the beat frequency."""
    immobilized: float = Field(default=0.0, ge=0, le=1)
    """Fraction of the motile cells that stop."""
    dff: float = Field(default=0.0, ge=0, le=100)
    """ΔF/F₀ of the probe in a responding cell, as for calcium."""
    responding: float = Field(default=1.0, ge=0, le=1)
    """Fraction of the cells whose probe responds, at any dose."""
    well_variation: float = Field(default=0.05, ge=0, le=1)
    """Coefficient of variation of the effects between wells of one dose."""

    def compute_occupancy(self, dose: float) -> float:
        """Return the fraction of the full effect that a dose has on average."""
        return dose / (dose + self.ec50)


class Scene(Settings):
    """A sample under a microscope. Equal scenes give equal trajectories and equal pixels."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seed of the random numbers. Another seed gives another sample."""

    cells: int = Field(default=50, ge=0, le=MAX_OBJECTS)
    """Number of cells in view at all times, up to 20,000."""
    mix: Mix = Mix(slp=30, ssp=12, nsp=10, np=10, hyperactivated=2, immotile=36)
    """Weights of the kinds of cell, met to the nearest cell. If any is set, the others are 0."""
    debris: int = Field(default=40, ge=0, le=MAX_OBJECTS)
    """Number of pieces of debris in view, up to 20,000."""
    debris_mix: DebrisMix = DebrisMix(speck=66, bead=12, round_cell=7, clump=9, loose_tail=6)
    """Weights of the kinds of debris. If any is set, the others are 0."""
    size: float = Field(default=1.0, ge=0.3, le=3)
    """Size of the cells, relative to human sperm."""
    speed: float = Field(default=1.0, ge=0, le=5)
    """Factor on each cell's speed."""
    beat: float = Field(default=1.0, ge=0.1, le=5)
    """Factor on each cell's beat frequency."""
    amplitude: float = Field(default=1.0, ge=0, le=5)
    """Factor on each cell's lateral head displacement."""
    wander: float = Field(default=1.0, ge=0, le=5)
    """Factor on turning and on beat irregularity. At 0, heads trace sines along straight lines."""
    jitter_um: float = Field(default=0.2, ge=0, le=5)
    """Root mean square displacement of immotile cells and debris from their mean positions."""
    drift_um_s: tuple[float, float] = (0.0, 0.0)
    """Flow along x and y, which moves all objects except `stuck` cells."""
    flow_shear: float = Field(default=0.0, ge=0, le=1)
    """Fraction by which the flow is slower at `depth_um` from the focal plane. 1 is a chamber."""

    optics: Optics = "phase_contrast"
    """The imaging mode: `phase_contrast` (bright heads), `bright_field` (dark heads) or
    `confocal`; or, by slower wave optics, `positive_phase`, `negative_phase`, `transparent` (bright
    field in which heads are bright or dark, by their height), `dark_field` or `relief`."""
    blur_um: float = Field(default=0.3, ge=0, le=10)
    """σ of the point spread function at best focus."""
    depth_um: float = Field(default=6.0, ge=0, le=100)
    """Maximum distance of an object from the focal plane. Most objects are much closer."""
    flat_tails: bool = False
    """Every tail lies in the plane of its head, and has the contrast of the clearest one."""
    variation: float = Field(default=1.0, ge=0, le=3)
    """Factor on the variation between cells in size (10%) and brightness (18%)."""
    uneven_light: float = Field(default=0.12, ge=0, le=0.9)
    """Fraction of the light lost in the darkest corner. Dust on the optics scales with it."""
    bleach_per_s: float = Field(default=0.005, ge=0, le=10)
    """Confocal: all fluorescence decays as exp(−rate × time)."""
    photons: float = Field(default=60.0, ge=1, le=10_000)
    """Confocal: approximate peak photon count of a typical midpiece. Counts are Poisson."""
    scan_share: float = Field(default=0.9, ge=0, le=1)
    """Confocal: fraction of the frame interval that the scan takes. A cell is drawn where it is
    when its row is scanned, and `t_s` in the ground truth is that time."""
    probe: bool = False
    """Confocal: add a second channel, in which each cell has 0.1 to 1 times its intensity in the
    first."""

    fibres: int = Field(default=0, ge=0, le=100)
    """Number of fibres. They and the following artefacts are fixed in the image."""
    scratches: int = Field(default=0, ge=0, le=100)
    """Number of straight scratches."""
    bubbles: int = Field(default=0, ge=0, le=100)
    """Number of air bubbles whose edge is in view."""
    ruling_um: float = Field(default=0, ge=0, le=10_000)
    """Spacing of a counting chamber's grid, at least 10 µm; 0 for no grid."""
    field_stop: bool = False
    """Whether the image is dark outside a circle."""
    captions: int = Field(default=0, ge=0, le=100)
    """Number of lines of text, each with a scale bar."""

    vibration_um: float = Field(default=0.0, ge=0, le=100)
    """Amplitude with which the whole sample vibrates along x and y."""
    vibration_hz: float = Field(default=7.0, gt=0, le=1000)
    """Frequency of that vibration along x. Along y it is 0.71 times this."""
    bump_um: float = Field(default=0.0, ge=0, le=10_000)
    """Distance by which the stage jumps along x and back, without reporting it."""
    bump_interval_s: float = Field(default=1.0, ge=0.01, le=1e6)
    """Time between those jumps."""
    lamp_off_s: tuple[float, float] = (0.0, 0.0)
    """Start and end of an interval without light."""
    freeze_s: tuple[float, float] = (0.0, 0.0)
    """Start and end of an interval in which the camera repeats one image."""
    image_copies: int = Field(default=1, ge=1, le=100)
    """Number of frames that show each image, as in a video that is padded to a higher rate."""

    width_px: int = Field(default=640, ge=MIN_SIDE_PX, le=MAX_SIDE_PX)
    """Width of the image."""
    height_px: int = Field(default=480, ge=MIN_SIDE_PX, le=MAX_SIDE_PX)
    """Height of the image."""
    um_per_px: float = Field(default=0.5, ge=0.1, le=5)
    """Size of a pixel on the sample, from 0.1 to 5 µm."""
    bit_depth: int = Field(default=8, ge=8, le=16)
    """Bits per pixel, from 8 to 16."""
    fps: float = Field(default=60.0, ge=0.1, le=10_000)
    """Frame rate."""
    time_jitter: float = Field(default=0.0, ge=0, le=0.45)
    """Frames are early or late by up to this fraction of their interval."""
    exposure_ms: float = Field(default=4.0, ge=0, le=100)
    """Sets the motion blur, but not the brightness. It is limited to the frame interval."""
    noise: float = Field(default=0.02, ge=0, le=1)
    """Except in confocal: σ of the camera noise, as a fraction of the background."""
    jpeg_quality: int = Field(default=0, ge=0, le=100)
    """Quality of the JPEG compression of 8-bit images, from 1 to 100; 0 for no compression."""

    stage_lag_ms: float = Field(default=20.0, ge=0, le=1000)
    """Live runs: time from a command until the stage or the focus drive starts to move."""
    stage_angle_deg: float = Field(default=0.0, ge=-360, le=360)
    """Live runs: angle from the image's x axis to the stage's."""
    stage_mirrored: bool = False
    """Live runs: whether the stage's y axis is reversed."""
    stage_baud: int | None = Field(default=None, ge=1200, le=1_000_000)
    """Live runs: the rate of the stage's serial link. If omitted, commands take no time."""
    adapter: AdapterName | None = None
    """Live runs: the Micro-Manager adapter that the camera imitates: `basler`, `spinnaker`,
    `ids_peak`, `pvcam`, `andor_sdk3`, `thorlabs_tsi` or `hamamatsu`."""
    plate: PlateScene | None = None
    """Live runs: a plate of wells, in place of one sample."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.width_px * self.height_px > MAX_PIXEL_COUNT:
            raise ValueError(
                f"width_px × height_px exceeds the limit of {MAX_PIXEL_COUNT:,} pixels; reduce it"
            )
        if self.plate and any(self.drift_um_s):
            raise ValueError("a plate has no flow; set drift_um_s to [0, 0]")
        if self.probe and self.optics != "confocal":
            raise ValueError("probe needs fluorescence; set optics to confocal")
        if self.adapter and not self.effective_exposure_s:
            raise ValueError(
                "adapter needs an exposure; set exposure_ms, and optics not to confocal"
            )
        if 0 < self.ruling_um < _MIN_RULING_UM:
            raise ValueError(f"ruling_um is below the limit of {_MIN_RULING_UM}; raise it or set 0")
        if self.jpeg_quality and self.bit_depth != 8:
            raise ValueError("jpeg_quality needs 8-bit images; set bit_depth to 8")
        if max(map(abs, self.drift_um_s)) > _MAX_DRIFT_UM_S:
            raise ValueError(f"drift_um_s exceeds the limit of {_MAX_DRIFT_UM_S:,}; lower it")
        for name in ("lamp_off_s", "freeze_s"):
            start_s, end_s = getattr(self, name)
            if start_s > end_s:
                raise ValueError(
                    f"{name} ends before it starts ({start_s:g} > {end_s:g}); swap them"
                )
        return self

    def create_fluorescence_scene(self) -> Self:
        """Return the same cells, each with an individual amount of a fluorescent probe."""
        return self.model_copy(update={"optics": "confocal", "probe": True, "scan_share": 0.0})

    @property
    def size_um(self) -> tuple[float, float]:
        """Width and height of the view."""
        return self.width_px * self.um_per_px, self.height_px * self.um_per_px

    @property
    def line_time_s(self) -> float:
        """Time from one row to the next; 0 unless the image is scanned."""
        return self.scan_share / self.fps / self.height_px if self.optics == "confocal" else 0.0

    @property
    def effective_exposure_s(self) -> float:
        """Integration time of one pixel."""
        return 0.0 if self.optics == "confocal" else min(self.exposure_ms / 1000, 1 / self.fps)
