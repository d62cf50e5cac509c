"""The hardware profile, which describes one instrument."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from livetrack.acquire.settings import (
    DEMO_CONFIG,
    AttachSettings,
    CameraControlSettings,
    CameraSettings,
    PushSettings,
    UsbSettings,
    WatchSettings,
)
from livetrack.control.limits import Limits, StageSettings
from livetrack.core.settings import Settings, read_toml, validate_settings
from livetrack.errors import ConfigurationError
from livetrack.simulate.scene import RATE_PROPERTY, Scene
from livetrack.store.run.settings import StoreSettings
from livetrack.stream.settings import StreamSettings

INSTRUMENT_SECTIONS = ("camera", "attach", "usb", "watch", "push")
IDENTITY_STAGE = StageSettings(matrix=((1, 0), (0, 1)), retargets=True)
"""The settings of the simulated stage, unless its scene rotates or mirrors it."""
_PATH_KEYS = (
    ("camera", "config"),
    ("camera", "adapters"),
    ("watch", "folder"),
    ("store", "folder"),
    ("stream", "key"),
    ("stream", "allowed_keys"),
)


class Profile(Settings):
    """An instrument, the simulation that can replace it, and the destinations of results."""

    camera: CameraSettings | None = None
    """A camera that Micro-Manager drives."""
    attach: AttachSettings | None = None
    """A running Micro-Manager application, or a script's core, in place of `[camera]`."""
    usb: UsbSettings | None = None
    """A USB camera, in place of `[camera]`."""
    watch: WatchSettings | None = None
    """A directory in which another program saves images, in place of `[camera]`."""
    push: PushSettings | None = None
    """A socket to which another program sends frames, in place of `[camera]`."""
    simulation: Scene | None = None
    """A simulated scene. It runs if the profile has no instrument, or replaces it on request."""
    buffer_frames: int | None = Field(None, ge=8, le=100_000)
    """Number of frames that may wait for analysis, in the core and again in the ring buffer. By
    default 128, or as many as fit in 256 MB; 32 for `[push]`."""
    stage: StageSettings = StageSettings()
    """How the stage is mounted."""
    limits: Limits = Limits()
    """What rules and commands may do."""
    stream: StreamSettings = StreamSettings()
    """Where the stream is served, and who may connect and send commands."""
    store: StoreSettings = StoreSettings()
    """Where runs are stored, and whether their frames are recorded."""

    @property
    def source_section(self) -> str:
        """Name of the section that specifies the source of frames."""
        return next((name for name in INSTRUMENT_SECTIONS if getattr(self, name)), "simulation")

    @property
    def can_perform_actions(self) -> bool:
        """Whether livetrack controls the instrument, and does not only read its frames."""
        return self.source_section in ("camera", "attach", "simulation")

    @property
    def camera_control(self) -> CameraControlSettings:
        """The properties of the physical or simulated camera that actions depend on."""
        has_adapter = self.simulation is not None and self.simulation.adapter is not None
        rate_property = None if has_adapter else RATE_PROPERTY
        return self.camera or self.attach or CameraControlSettings(rate_property=rate_property)

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        instrument_count = sum(getattr(self, name) is not None for name in INSTRUMENT_SECTIONS)
        if instrument_count > 1 or not (instrument_count or self.simulation):
            raise ValueError(
                "give one of [camera], [attach], [usb], [watch] and [push], or a [simulation]"
            )
        if self.limits != Limits() and not self.can_perform_actions:
            raise ValueError(
                f"livetrack only takes frames from [{self.source_section}]; remove [limits]"
            )
        return self


def create_simulated_profile(scene: Scene | None = None) -> Profile:
    """Return a profile of the simulated microscope, with limits that permit every action."""
    travel_um = (-20_000, 20_000)
    limits = {
        "exposure_ms": (0.1, 100),
        "fps": (1, 500),
        "roi": True,
        "binning": (1, 2, 4),
        "shutter": True,
        "z_um": (-100, 100),
        "stage": {"x_um": travel_um, "y_um": travel_um, "speed_um_s": 2000},
        "channels": {"Transmitted": {"dose_s": 1e7}, "Fluorescence": {"dose_s": 60}},
        "lights": {"TTL": {"device": "TTL", "property": "State", "pulse_ms": 1000, "dose_s": 60}},
        "properties": {"Lamp": {"Intensity": {"min": 0, "max": 4}}},
    }
    return Profile(
        simulation=scene or Scene(), stage=IDENTITY_STAGE, limits=Limits.model_validate(limits)
    )


def load_profile(
    path: Path | str | None,
    *,
    fps: float | None = None,
    um_per_px: float | None = None,
    channel: str | None = None,
    watch: Path | None = None,
    simulate: bool = False,
) -> Profile:
    """Read a hardware profile, and apply overrides to it.

    Args:
        path: A `.toml` profile or a Micro-Manager `.cfg`. It may be None if `watch` is given.
        fps: Frame rate of a USB camera, a watched directory or the simulation.
        um_per_px: Size of an unbinned pixel on the sample.
        channel: The channel to track.
        watch: A directory in which another program saves images.
        simulate: Whether the profile's `[simulation]` replaces its instrument.

    Raises:
        InputError: The file is unreadable or invalid, or an override does not apply to its source.
    """
    values: dict[str, Any] = {}
    if path is not None:
        path = Path(path)
        is_config = path.suffix.lower() == ".cfg"
        values = {"camera": {"config": path.name}} if is_config else read_toml(path)
        _resolve_relative_paths(values, path.parent)
    if watch is not None and isinstance(values.setdefault("watch", {}), dict):
        values["watch"]["folder"] = watch.absolute()
    if simulate:
        if "simulation" not in values:
            raise ConfigurationError(
                f"{path or watch} has no [simulation] section; add one to simulate."
            )
        if any(name in values for name in INSTRUMENT_SECTIONS):
            values["stage"] = IDENTITY_STAGE  # The profile's matrix is that of the physical stage.
        values = {key: value for key, value in values.items() if key not in INSTRUMENT_SECTIONS}
    section = next((name for name in INSTRUMENT_SECTIONS if name in values), "simulation")
    if fps is not None and section in ("camera", "attach", "push"):
        raise ConfigurationError(
            "This source timestamps its frames, so `fps` does not apply; omit it, and set the rate "
            "with exposure_ms or the camera's properties in the profile."
        )
    if channel is not None and section in ("usb", "simulation"):
        raise ConfigurationError("This source has no channels to choose from; omit `channel`.")
    if isinstance(table := values.get(section), dict):
        overrides = {"fps": fps, "um_per_px": um_per_px, "channel": channel}
        table |= {key: value for key, value in overrides.items() if value is not None}
        if section in ("usb", "push") and "um_per_px" not in table:
            raise ConfigurationError(
                f"{path} has no pixel size; specify `um_per_px`, or set {section}.um_per_px in it."
            )
    return validate_settings(Profile, values, path or "`watch`")


def _resolve_relative_paths(values: dict[str, Any], directory: Path) -> None:
    """Make the paths in `values` absolute, in place, taking them as relative to `directory`."""

    def resolve_path(value: object) -> object:
        if isinstance(value, str):
            return (directory / Path(value).expanduser()).absolute()
        return value

    for section, key in _PATH_KEYS:
        table = values.get(section)
        if not isinstance(table, dict) or key not in table:
            continue
        if isinstance(table[key], list):
            table[key] = [resolve_path(item) for item in table[key]]
        elif not (key == "config" and table[key] == str(DEMO_CONFIG)):
            table[key] = resolve_path(table[key])
