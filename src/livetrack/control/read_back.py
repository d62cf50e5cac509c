"""Comparison of a device's state with the value that was written to it.

A device may round a value, so each comparison has a tolerance. Frames carry the value read back.
"""

import math
from collections.abc import Iterable

from livetrack.acquire.micromanager.geometry import Region, read_binning, read_roi_px
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.settings import CameraControlSettings

RELATIVE_TOLERANCE = 0.02
FOCUS_TOLERANCE_UM = 1.0
_EXPOSURE_TOLERANCE_MS = 0.03
"""About the line time of a rolling shutter, to which the exposure is rounded."""
_ROI_TOLERANCE_PX = 32
"""A camera rounds each edge, in binned pixels, to a multiple of up to this value."""
_PROPERTY_RESOLUTION = 1e-4
"""Micro-Manager stores a floating-point property with four decimals."""
_RANGE_TOLERANCE = 0.004
"""One step of an 8-bit converter, as a fraction of a property's range."""
_MAX_ROUNDING_FRACTION = 0.25
"""A larger fraction of the written value is a mismatch, however wide the property's range is."""


class ReadBackChecks:
    """Each method reads a device, and returns None or a clause that describes the mismatch."""

    def __init__(self, microscope: Microscope, camera_control: CameraControlSettings) -> None:
        self._microscope = microscope
        self._core = microscope.core
        self._camera_label = self._core.getCameraDevice()
        self._camera_control = camera_control

    def compare_exposure(self, exposure_ms: float, *, is_undo: bool) -> str | None:
        """Compare the exposure. An undo also accepts one that fills the frame interval."""
        actual_ms = self._core.getExposure()
        if _is_close(actual_ms, exposure_ms, _EXPOSURE_TOLERANCE_MS):
            return None
        if is_undo and self._camera_control.rate_property not in (None, "Exposure"):
            interval_ms = 1000 / self._read_fps()
            if 0.8 * interval_ms <= actual_ms <= min(exposure_ms, 1.02 * interval_ms):
                return None
        return (
            f"the camera reports {actual_ms:g} ms instead of {exposure_ms:g} ms; check its range, "
            "and that the exposure fits in the frame interval"
        )

    def compare_frame_rate(self, value: float, *, is_undo: bool) -> str | None:
        """Compare a value of the rate property and, except for an undo, the resulting rate."""
        fps = self._camera_control.convert_rate(value)
        actual_fps = self._read_fps()
        name = self._microscope.adapter.resulting_rate_property
        if name and not is_undo and self._core.hasProperty(self._camera_label, name):
            actual_fps = float(self._core.getProperty(self._camera_label, name))
        if _is_close(actual_fps, fps):
            return None
        return (
            f"the camera reports {actual_fps:g} fps instead of {fps:g} fps; check its range, and "
            "that the exposure and the readout fit in the frame interval"
        )

    def compare_roi(self, roi_px: Region) -> str | None:
        """Compare the region."""
        actual_px = read_roi_px(self._core)
        tolerance_px = _ROI_TOLERANCE_PX * read_binning(self._core)
        if max(abs(a - b) for a, b in zip(actual_px, roi_px, strict=True)) < tolerance_px:
            return None
        return f"the camera reports {list(actual_px)} instead of {list(roi_px)}"

    def compare_binning(self, binning: int) -> str | None:
        """Compare the binning factor."""
        actual = read_binning(self._core)
        return None if actual == binning else f"the camera reports {actual} instead of {binning}"

    def compare_shutter(self) -> str | None:
        """Compare the shutter with its last command, which a dose or a pause may have overruled."""
        label = self._core.getShutterDevice()
        if (
            not label
            or (is_open := self._core.getShutterOpen(label)) == self._microscope.shutter.is_open
        ):
            return None
        return f"{label} reports that it is {'open' if is_open else 'closed'}"

    def compare_focus(self, z_um: float) -> str | None:
        """Compare the position of the focus drive."""
        actual_um = self._core.getPosition(self._core.getFocusDevice())
        if abs(actual_um - z_um) <= FOCUS_TOLERANCE_UM:
            return None
        return f"the drive reports {actual_um:.1f} µm instead of {z_um:.1f} µm"

    def compare_channel(
        self, name: str | None, properties: Iterable[tuple[str, str, str]]
    ) -> str | None:
        """Compare the given properties, or else those of the preset `name`."""
        core = self._core
        if not properties and name is not None:
            properties = core.getConfigData(core.getChannelGroup(), name)
        # The shutter's state is that which `ShutterController` has set since.
        shutter_label = core.getShutterDevice()
        return self.compare_properties(
            (device, property_name, value)
            for device, property_name, value in properties
            if not (device == shutter_label and property_name in ("State", "OnOff"))
        )

    def compare_properties(self, properties: Iterable[tuple[str, str, str]]) -> str | None:
        """Compare triples of device, property and value, and describe the first mismatch."""
        return next(filter(None, (self.compare_property(*triple) for triple in properties)), None)

    def compare_property(self, device: str, name: str, value: str | float) -> str | None:
        """Compare a property, as a number unless it is text or has a list of allowed values."""
        core = self._core
        actual = core.getProperty(device, name)
        try:
            actual_number, number = float(actual), float(value)
        except ValueError:
            is_equal = str(actual) == str(value)
        else:
            if core.getAllowedPropertyValues(device, name):
                is_equal = abs(actual_number - number) <= _PROPERTY_RESOLUTION
            else:
                tolerance = self._get_tolerance(device, name, number)
                is_equal = _is_close(actual_number, number, tolerance)
        return None if is_equal else f"{device}'s {name} reads {actual} instead of {value}"

    def _get_tolerance(self, device: str, name: str, value: float) -> float:
        core = self._core
        if not core.hasPropertyLimits(device, name):
            return _PROPERTY_RESOLUTION
        span = core.getPropertyUpperLimit(device, name) - core.getPropertyLowerLimit(device, name)
        step = min(_RANGE_TOLERANCE * span, _MAX_ROUNDING_FRACTION * abs(value))
        return max(step, _PROPERTY_RESOLUTION)

    def _read_fps(self) -> float:
        rate_property = str(self._camera_control.rate_property)
        value = float(self._core.getProperty(self._camera_label, rate_property))
        return self._camera_control.convert_rate(value)


def _is_close(actual: float, expected: float, absolute_tolerance: float = 0.0) -> bool:
    return math.isclose(actual, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=absolute_tolerance)
