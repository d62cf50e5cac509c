"""The sections of a hardware profile that specify the source of frames."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from livetrack.core.settings import Settings, create_pattern_validator
from livetrack.stream.settings import LoopbackEndpoint

DEMO_CONFIG = Path("demo")

_FourCC = Annotated[str, create_pattern_validator("[ -~]{4}", "a code of four letters, as MJPG")]


class CameraControlSettings(Settings):
    """The properties of a camera that actions depend on."""

    rate_property: str | None = None
    """The camera property that `set_frame_rate` sets; by default that of a known adapter. With
    `"Exposure"`, the exposure is set to the frame interval."""
    rate_unit: Literal["fps", "interval_ms"] = "fps"
    """Whether `rate_property` is a frame rate or a frame interval in milliseconds."""
    restart_for_exposure: bool = False
    """True for a camera that must be stopped to change its exposure, but reports the new value
    at once. One that reports the old value is restarted in any case."""

    def convert_rate(self, value: float) -> float:
        """Convert a frame rate to a value of `rate_property`, or the reverse."""
        return value if self.rate_unit == "fps" else 1000 / value


class CameraSettings(CameraControlSettings):
    """A camera that Micro-Manager drives. An omitted key keeps the configuration's value."""

    config: Path
    """The Micro-Manager `.cfg`, relative to the profile, or `"demo"` for its demonstration
    microscope. A `.cfg` loads drivers and may run Python, so use only one that you trust."""
    adapters: Path | None = None
    """The Micro-Manager directory with the device adapters, built for device interface 75. By
    default, an installed Micro-Manager that has the configuration's adapters."""
    um_per_px: PositiveFloat | None = None
    """Size of an unbinned pixel on the sample, in place of the configuration's calibration.
    Required if the `.cfg` has none for the objective in use."""
    groups: dict[str, str] = Field(default_factory=dict)
    """The preset to select in each configuration group."""
    properties: dict[str, dict[str, str | int | float]] = Field(default_factory=dict)
    """Values by device and property, set after the groups. Most cameras have their frame rate
    here."""
    exposure_ms: PositiveFloat | None = None
    """Exposure time. If omitted, it is not changed."""
    binning: PositiveInt | None = None
    """Binning factor. If omitted, it is not changed."""
    roi_px: tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt] | None = None
    """Left, top, width and height, in unbinned sensor pixels."""
    channel: str | None = None
    """For a multi-channel camera, the name of the channel to track; by default the first."""
    line_time_s: float = Field(0.0, ge=0)
    """For a scanned image, the time from one row to the next."""
    clock: Literal["auto", "camera"] = "auto"
    """With `"auto"`, a fitted steady clock replaces timestamps that arrive in bursts. With
    `"camera"`, the timestamps are always used."""
    triggered: bool | None = None
    """Whether the camera waits for an external trigger, so that a pause is not a fault. By default,
    it is read from the camera's trigger mode."""
    stall_s: PositiveFloat | None = None
    """Time without a frame after which the camera is reopened; by default five frame intervals,
    and at least 2 s. Set it for frames more than 10 s apart."""
    delay_ms: float | None = Field(None, ge=0, le=10_000)
    """Time from the end of an exposure until Micro-Manager has the frame: the data sheet's readout
    time. It orders frames among setting changes and stage moves; by default, up to one frame."""


class AttachSettings(CameraControlSettings):
    """A Micro-Manager core that another program has loaded: the application, or a script."""

    port: int = Field(4827, ge=1, le=65_535)
    """Port of the application's pycro-manager server, on this computer."""
    start_camera: bool = True
    """Start the camera if it is idle when the run starts. If false, wait for its owner to."""
    um_per_px: PositiveFloat | None = None
    """As `camera.um_per_px`."""
    channel: str | None = None
    """The camera channel to track, or in a sequence the channel preset; by default the first."""
    line_time_s: float = Field(0.0, ge=0)
    """As `camera.line_time_s`."""
    clock: Literal["auto", "camera"] = "auto"
    """As `camera.clock`."""
    triggered: bool | None = None
    """As `camera.triggered`."""
    delay_ms: float | None = Field(None, ge=0, le=10_000)
    """As `camera.delay_ms`."""


class UsbSettings(Settings):
    """A USB (UVC) camera. An omitted key keeps the camera's value."""

    device: NonNegativeInt | Path = 0
    """The camera's index. On Linux, a path in `/dev/v4l/by-id` stays valid after reconnection."""
    um_per_px: PositiveFloat
    """Size of a pixel on the sample. It is valid for one `size_px`."""
    size_px: tuple[PositiveInt, PositiveInt] | None = None
    """Width and height. A camera that delivers another size is rejected."""
    fps: PositiveFloat | None = None
    """The frame rate to request. Frames are timed by their arrival."""
    format: _FourCC | None = None
    """The FourCC to request. Many cameras reach their full rate only with `MJPG`."""
    line_time_s: float = Field(0.0, ge=0)
    """For a rolling shutter, the time from one row to the next."""
    clock: Literal["auto", "camera"] = "auto"
    """As `camera.clock`."""
    stall_s: PositiveFloat | None = None
    """As `camera.stall_s`."""


class WatchSettings(Settings):
    """A directory in which another program saves one image per time point."""

    folder: Path
    """The directory to watch. It may be on a network share."""
    um_per_px: float | None = Field(None, ge=0.001, le=100)
    """Size of a pixel on the sample. Required if the files do not state it."""
    fps: float | None = Field(None, ge=0.001, le=100_000)
    """The scan rate; an image's time is then the number in its name divided by this. Without it,
    each file must state its acquisition time in OME or Micro-Manager tags."""
    channel: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """The channel to track: the number after `c` or `ch` in the file names, or a channel within
    each file. Required if there are several."""
    line_time_s: float = Field(0.0, ge=0)
    """For a scanned image, the time from one row to the next."""
    clock: Literal["file", "saved"] = "file"
    """With `"saved"`, an image's time is its file's modification time. Speeds are then accurate
    only if the files are saved at regular intervals."""
    settle_s: float = Field(0.5, ge=0.05, le=5)
    """Time for which a file must be unchanged before it is read. Raise it for a program that
    fills a file out of order, with pauses."""


class PushSettings(Settings):
    """A local socket to which another program sends frames."""

    endpoint: LoopbackEndpoint = "tcp://127.0.0.1:5557"
    """The loopback address at which frames are received."""
    um_per_px: float = Field(ge=0.001, le=100)
    """Size of a pixel on the sample."""
    channel: int = Field(0, ge=0, le=7)
    """Index of the plane to track, from 0."""
    line_time_s: float = Field(0.0, ge=0)
    """For a scanned image, the time from one row to the next."""
