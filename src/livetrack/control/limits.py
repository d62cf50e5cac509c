"""The `[limits]` and `[stage]` sections of a profile. A device with no limit is never driven."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from livetrack.acquire.settings import CameraControlSettings
from livetrack.core.settings import Settings
from livetrack.errors import LimitError
from livetrack.rules.actions import NameString, PropertyValue

StagePosition = tuple[float, float]
"""X and y in µm, along the stage's own axes."""


def _check_ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("specify the lowest value first")
    return bounds


LimitRange = Annotated[tuple[float, float], AfterValidator(_check_ascending)]


class StageSettings(Settings):
    """The `[stage]` section of a hardware profile."""

    matrix: tuple[StagePosition, StagePosition] | None = None
    """Maps a move along the stage's axes to the move of the view along the image's axes.
    `livetrack calibrate --stage` measures it. Without it the stage is not moved."""
    retargets: bool = False
    """Whether the stage accepts a new target while it is moving. If not, each step is sent only
    after the previous one has finished."""

    @model_validator(mode="after")
    def _check_matrix_scale(self) -> Self:
        if self.matrix is not None:
            scales = np.linalg.svd(self.matrix, compute_uv=False)
            if not 0.5 <= scales.min() <= scales.max() <= 2:
                raise ValueError(
                    "the matrix must preserve lengths within a factor of 2; check the pixel size, "
                    "and measure the matrix with livetrack calibrate --stage"
                )
        return self


class StageLimits(Settings):
    """The permitted travel and speed of the stage."""

    x_um: LimitRange
    """Minimum and maximum x, as Micro-Manager reports the position."""
    y_um: LimitRange
    """Minimum and maximum y, as Micro-Manager reports the position."""
    speed_um_s: PositiveFloat
    """Maximum speed."""

    def contains_position(self, xy_um: StagePosition) -> bool:
        """Return True if a position is within the travel."""
        return self.x_um[0] <= xy_um[0] <= self.x_um[1] and self.y_um[0] <= xy_um[1] <= self.y_um[1]


class ChannelLimits(Settings):
    """A channel that actions may select."""

    dose_s: PositiveFloat
    """Maximum total time for which its light is on during a run. The run then pauses."""


class LightLimits(Settings):
    """A light or TTL line that actions may pulse."""

    device: NameString
    """The device's label in the Micro-Manager configuration."""
    property: NameString | None = None
    """The property that switches the light. Without it, the device must be a shutter."""
    on: PropertyValue = 1
    """The value of `property` that turns the light on."""
    off: PropertyValue = 0
    """The value of `property` that turns the light off."""
    pulse_ms: float = Field(gt=0, le=86_400_000)
    """Maximum duration of one pulse."""
    dose_s: PositiveFloat
    """Maximum total time for which it is on during a run."""


class PropertyLimits(Settings):
    """The permitted values of a device property."""

    min: float | None = None
    """Minimum value."""
    max: float | None = None
    """Maximum value."""
    one_of: tuple[PropertyValue, ...] = ()
    """A list of permitted values, instead of `min` and `max`."""

    @model_validator(mode="after")
    def _check_bounded(self) -> Self:
        bounds = [bound for bound in (self.min, self.max) if bound is not None]
        if len(bounds) != (0 if self.one_of else 2) or bounds != sorted(bounds):
            raise ValueError("specify either min and a higher max, or one_of")
        return self


class AutofocusLimits(Settings):
    """The permitted use of the autofocus device."""

    offset: LimitRange | None = None
    """Minimum and maximum offset, in the device's unit. Without it, the offset is not changed."""
    offset_device: NameString | None = None
    """The drive that sets the offset, if the autofocus device does not, as for Nikon's PFS."""


class Limits(Settings):
    """The `[limits]` section of a hardware profile. Each check raises `LimitError`."""

    exposure_ms: LimitRange | None = None
    """Minimum and maximum exposure."""
    fps: LimitRange | None = None
    """Minimum and maximum frame rate."""
    roi: bool = False
    """Whether actions may crop the image."""
    binning: tuple[PositiveInt, ...] = ()
    """The permitted binning factors."""
    shutter: bool = False
    """Whether actions may open the shutter. They may always close it."""
    z_um: LimitRange | None = None
    """Minimum and maximum position of the focus drive."""
    autofocus: AutofocusLimits | None = None
    """Permits the hardware autofocus, even if the table is empty. It needs `z_um`."""
    stage: StageLimits | None = None
    """The travel and speed of the stage."""
    channels: dict[str, ChannelLimits] = Field(default_factory=dict)
    """The presets of Micro-Manager's channel group that actions may select, with their doses."""
    lights: dict[str, LightLimits] = Field(default_factory=dict)
    """The lights and TTL lines that may be pulsed, by name. Each is turned off as a run starts."""
    properties: dict[str, dict[str, PropertyLimits]] = Field(default_factory=dict)
    """The permitted values, by device and property. It cannot list a property that has its own
    action, one of the stage or the focus drive, or the position of a shutter, light or filter."""

    def require_limit(self, key: str) -> None:
        """Check that a limit is set."""
        if not getattr(self, key):
            raise _build_missing_limit_error(key)

    def check_range(self, key: str, value: float) -> None:
        """Check a value against the range that `key` names: exposure_ms, fps or z_um."""
        self.require_limit(key)
        _check_within_range(key, value, getattr(self, key))

    def check_binning(self, binning: int) -> None:
        """Check a binning factor."""
        self.require_limit("binning")
        if binning not in self.binning:
            raise _build_out_of_range_error("binning", binning, str(list(self.binning)))

    def check_stage_position(self, xy_um: StagePosition) -> None:
        """Check a position of the stage."""
        if self.stage is None:
            raise _build_missing_limit_error("stage")
        _check_within_range("stage.x_um", xy_um[0], self.stage.x_um)
        _check_within_range("stage.y_um", xy_um[1], self.stage.y_um)

    def check_autofocus(self, offset: float | None, offset_device: str | None) -> None:
        """Check that the autofocus may run, after setting `offset` through `offset_device`."""
        if (limits := self.autofocus) is None:
            raise _build_missing_limit_error("autofocus")
        self.require_limit("z_um")
        if offset is None:
            return
        if limits.offset is None:
            raise _build_missing_limit_error("autofocus.offset")
        _check_within_range("autofocus.offset", offset, limits.offset)
        if offset_device is not None and offset_device != limits.offset_device:
            permitted = limits.offset_device or "none"
            raise _build_out_of_range_error("autofocus.offset_device", offset_device, permitted)

    def check_channel(self, channel: str, duration_s: float) -> None:
        """Check that a channel may be selected for `duration_s`."""
        if (limits := self.channels.get(channel)) is None:
            raise _build_missing_limit_error(f"channels.{channel}")
        _check_within_range(f"channels.{channel}.dose_s", duration_s, (0, limits.dose_s))

    def check_pulse(self, light: str, duration_ms: float) -> None:
        """Check that a light may be pulsed for `duration_ms`."""
        if (limits := self.lights.get(light)) is None:
            raise _build_missing_limit_error(f"lights.{light}")
        _check_within_range(f"lights.{light}.pulse_ms", duration_ms, (0, limits.pulse_ms))
        _check_within_range(f"lights.{light}.dose_s", duration_ms / 1000, (0, limits.dose_s))

    def check_property(self, device: str, name: str, value: PropertyValue) -> None:
        """Check a value for a device's property."""
        key = f"properties.{device}.{name}"
        if (limits := self.properties.get(device, {}).get(name)) is None:
            raise _build_missing_limit_error(key)
        if limits.min is None or limits.max is None:
            if value not in limits.one_of:
                raise _build_out_of_range_error(key, value, str(list(limits.one_of)))
        elif isinstance(value, str):
            raise _build_out_of_range_error(key, value, "a number")
        else:
            _check_within_range(key, value, (limits.min, limits.max))


class ActionConstraints(NamedTuple):
    """The values against which an action is checked without calling a device."""

    limits: Limits
    stage_settings: StageSettings
    camera_control: CameraControlSettings
    sensor_size_px: tuple[int, int] = (0, 0)
    """Width and height. It is read only if limits.roi is set."""


def _check_within_range(key: str, value: float, bounds: tuple[float, float]) -> None:
    low, high = bounds
    if not low <= value <= high:
        raise _build_out_of_range_error(key, round(value, 6), f"{low:g} to {high:g}")


def _build_out_of_range_error(key: str, value: PropertyValue, permitted: str) -> LimitError:
    return LimitError(f"{value!r} is outside the profile's limits.{key} ({permitted}).")


def _build_missing_limit_error(key: str) -> LimitError:
    return LimitError(f"The profile has no limits.{key}; add it to permit this operation.")
