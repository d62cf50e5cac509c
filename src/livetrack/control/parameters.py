"""The microscope's settings as parameters that can be read, written and restored."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from livetrack.acquire.micromanager.adapters import list_rate_switches
from livetrack.acquire.micromanager.geometry import Region, read_binning
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.settings import CameraControlSettings
from livetrack.control.limits import Limits
from livetrack.control.read_back import FOCUS_TOLERANCE_UM, ReadBackChecks
from livetrack.core.frame import Capture
from livetrack.errors import LimitError, StateError
from livetrack.rules.actions import PropertyValue


class DeviceParameter(NamedTuple):
    """One setting of a device."""

    name: str
    read_value: Callable[[], Any]
    write_value: Callable[[Any], None]
    """Returns once the device is ready."""
    stops_camera: bool = False
    invalidates_frames: bool = True
    """A frame that is exposed during a write cannot be measured."""
    is_unannounced: bool = False
    """A write changes the image but not the frame's `Capture`."""
    is_position: bool = False
    """It is never restored at the end of a run or after a halt."""
    find_mismatch: Callable[[ParameterWrite], str | None] = lambda write: None
    """Reads the device after a write, and describes any difference from the written value."""
    may_be_deferred: bool = False
    """After a mismatch, the write is repeated with the camera stopped."""


class ParameterWrite(NamedTuple):
    """A parameter and a value for it."""

    parameter: DeviceParameter
    value: Any
    is_undo: bool = False
    """It restores an earlier value, which the camera's other settings may limit."""


class FrameRateState(NamedTuple):
    """A value of the frame rate parameter that restores the rate's switches too."""

    value: float
    switches: dict[str, str]


class ChannelState(NamedTuple):
    """The value of the channel parameter."""

    name: str | None
    properties: tuple[tuple[str, str, str], ...] = ()
    """Device, property and value. They restore an initial state that matches no preset."""


class DeviceParameters:
    """The parameters of one microscope, except the stage position.

    Args:
        microscope: An open microscope whose camera is stopped.
        limits: The profile's `[limits]` section.
        camera_control: How the camera's rate and exposure are set.
    """

    def __init__(
        self, microscope: Microscope, limits: Limits, camera_control: CameraControlSettings
    ) -> None:
        self._microscope = microscope
        self._core = microscope.core
        self._limits = limits
        self._camera_control = camera_control
        self._camera_label = self._core.getCameraDevice()
        # A camera reduces these to fit its rate and binning, so retain the requested values.
        self._exposure_ms = self._core.getExposure()
        self._roi_px = microscope.roi_px
        self.sensor_size_px = microscope.geometry.read_sensor_size_px() if limits.roi else (0, 0)
        microscope.on_external_change = self._adopt_external_change
        self._checks = checks = ReadBackChecks(microscope, camera_control)
        self._rate_property = str(camera_control.rate_property)
        self._rate_switches = list_rate_switches(
            self._core, self._camera_label, self._rate_property
        )

        self.exposure = DeviceParameter(
            "exposure",
            lambda: self._exposure_ms,
            self._set_exposure,
            stops_camera=camera_control.restart_for_exposure or microscope.adapter.defers_exposure,
            find_mismatch=lambda write: checks.compare_exposure(write.value, is_undo=write.is_undo),
            may_be_deferred=True,
        )
        self.frame_rate = DeviceParameter(
            "frame rate",
            self._read_frame_rate,
            self._set_frame_rate,
            stops_camera=True,
            find_mismatch=self._find_rate_mismatch,
        )
        """Its value is a number in the unit of the rate property, or a `FrameRateState`."""
        self.roi = DeviceParameter(
            "ROI",
            lambda: self._roi_px,
            self._set_roi,
            stops_camera=True,
            find_mismatch=lambda write: checks.compare_roi(write.value),
        )
        self.binning = DeviceParameter(
            "binning",
            lambda: microscope.capture.binning,
            lambda binning: microscope.geometry.set_geometry(binning, self._roi_px),
            stops_camera=True,
            find_mismatch=lambda write: checks.compare_binning(write.value),
        )
        self.shutter = DeviceParameter(
            "shutter",
            lambda: microscope.shutter.is_requested,
            microscope.request_light,
            is_unannounced=True,
            find_mismatch=lambda _: checks.compare_shutter(),
        )
        self.focus = DeviceParameter(
            "focus",
            self._read_z_um,
            self._set_z_um,
            is_unannounced=True,
            is_position=True,
            find_mismatch=lambda write: checks.compare_focus(write.value),
        )

    def create_channel_parameter(self) -> DeviceParameter:
        """Return the channel parameter. It stops the camera if any preset sets the camera."""
        group = self._core.getChannelGroup()
        stops_camera = any(
            device == self._camera_label
            for preset in self._core.getAvailableConfigs(group)
            for device, _, _ in self._core.getConfigData(group, preset)
        )
        return DeviceParameter(
            "channel",
            self._read_channel_state,
            self._set_channel,
            stops_camera=stops_camera,
            find_mismatch=lambda write: self._checks.compare_channel(*write.value),
        )

    def create_property_parameter(self, device: str, name: str) -> DeviceParameter:
        """Return the parameter for a device's property."""
        return DeviceParameter(
            f"{device}'s {name}",
            partial(self._core.getProperty, device, name),
            partial(self._set_property, device, name),
            stops_camera=device == self._camera_label,
            is_unannounced=True,
            find_mismatch=lambda write: self._checks.compare_property(device, name, write.value),
        )

    def _adopt_external_change(self, previous: Capture) -> None:
        """Replace the retained values by those that were set outside livetrack."""
        capture = self._microscope.capture
        if capture.exposure_ms != previous.exposure_ms:
            self._exposure_ms = capture.exposure_ms or 0.0
        self._roi_px = self._microscope.roi_px

    def _set_exposure(self, exposure_ms: float) -> None:
        with self._microscope.record_rate_change():
            self._core.setExposure(self._camera_label, exposure_ms)
            self._core.waitForDevice(self._camera_label)
        self._exposure_ms = exposure_ms

    def _read_frame_rate(self) -> FrameRateState:
        read_property = partial(self._core.getProperty, self._camera_label)
        switches = {name: str(read_property(name)) for name in self._rate_switches}
        return FrameRateState(float(read_property(self._rate_property)), switches)

    def _get_rate_state(self, value: float | FrameRateState) -> FrameRateState:
        if isinstance(value, FrameRateState):
            return value
        return FrameRateState(value, self._rate_switches)

    def _set_frame_rate(self, rate: float | FrameRateState) -> None:
        value, switches = self._get_rate_state(rate)
        if self._microscope.is_triggered and not isinstance(rate, FrameRateState):
            raise StateError("The camera waits for a trigger, which sets its frame rate.")
        if switches != self._rate_switches == self._read_frame_rate().switches:
            # Restore the value while it is writable. It may be out of range, as it had no effect.
            with suppress(RuntimeError):
                self._set_property(self._camera_label, self._rate_property, value)
        for name, switch_value in switches.items():
            self._set_property(self._camera_label, name, switch_value)
        if switches == self._rate_switches:  # Otherwise the rate has no effect, or is read-only.
            # Spinnaker updates the property's read-only flag only when it is read.
            self._core.getProperty(self._camera_label, self._rate_property)
            self._set_property(self._camera_label, self._rate_property, value)
        exposure_fits = self._exposure_ms * self._camera_control.convert_rate(value) <= 1000
        if exposure_fits and self._core.getExposure() != self._exposure_ms:
            self._set_exposure(self._exposure_ms)

    def _find_rate_mismatch(self, write: ParameterWrite) -> str | None:
        value, switches = self._get_rate_state(write.value)
        mismatch = self._checks.compare_properties(
            (self._camera_label, name, switch_value) for name, switch_value in switches.items()
        )
        if mismatch or switches != self._rate_switches:
            return mismatch
        return self._checks.compare_frame_rate(value, is_undo=write.is_undo)

    def _set_roi(self, roi_px: Region) -> None:
        self._microscope.geometry.set_geometry(read_binning(self._core), roi_px)
        self._roi_px = roi_px

    def _read_channel_state(self) -> ChannelState:
        state = self._core.getConfigGroupState(self._core.getChannelGroup())
        properties = tuple((device, name, value) for device, name, value in state)
        return ChannelState(self._microscope.channel, properties)

    def _set_channel(self, channel: ChannelState) -> None:
        core = self._core
        microscope = self._microscope
        # A filter wheel may pass other filters as it turns, so close the shutter first.
        microscope.shutter.set_open(False)
        with microscope.record_rate_change():
            if channel.name is not None:
                core.setConfig(core.getChannelGroup(), channel.name)
                core.waitForConfig(core.getChannelGroup(), channel.name)
            for device, name, value in channel.properties:
                if str(core.getProperty(device, name)) != value:
                    self._set_property(device, name, value)
        microscope.refresh_channel()
        microscope.request_light(microscope.shutter.is_requested)

    def _set_property(self, device: str, name: str, value: PropertyValue) -> None:
        if isinstance(value, float) and value.is_integer():  # An integer property rejects "5.0".
            value = int(value)
        self._core.setProperty(device, name, value)
        self._core.waitForDevice(device)

    def _read_z_um(self) -> float:
        """Read and check the position. Every move does, as the user may have removed the slide."""
        z_um = self._core.getPosition(self._core.getFocusDevice())
        min_um, max_um = self._limits.z_um or (0, 0)
        if not min_um - FOCUS_TOLERANCE_UM <= z_um <= max_um + FOCUS_TOLERANCE_UM:
            raise LimitError(
                f"The focus is at {z_um:.1f} µm, outside limits.z_um, so its origin may be "
                "wrong; focus by hand first."
            )
        return z_um

    def _set_z_um(self, z_um: float) -> None:
        self._limits.check_range("z_um", z_um)
        self._core.setPosition(self._core.getFocusDevice(), z_um)
        self._core.waitForDevice(self._core.getFocusDevice())
