"""The binning and the ROI of a core's current camera.

A region is (left, top, width, height) in unbinned pixels. Only a stopped camera may be changed.
"""

import re

from livetrack.acquire.micromanager.adapters import find_adapter
from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.errors import ConfigurationError

type Region = tuple[int, int, int, int]


def read_binning(core: CMMCorePlus) -> int:
    """Return the camera's binning factor, which adapters format as "2" or as "2x2"."""
    camera_label = core.getCameraDevice()
    if not core.hasProperty(camera_label, "Binning"):
        return 1
    text = str(core.getProperty(camera_label, "Binning"))
    factors = {int(factor) for factor in re.findall(r"\d+", text)[:2]} or {1}
    if len(factors) > 1:
        raise ConfigurationError(f"Binning {text} gives non-square pixels; bin both axes equally.")
    return factors.pop()


def read_roi_px(core: CMMCorePlus) -> Region:
    """Return the region that the camera reads out."""
    binning = read_binning(core)
    # Andor SDK3 divides its 1-based offset by the binning, and so reports the origin as -1.
    left, top, width, height = (max(value, 0) * binning for value in core.getROI())
    return left, top, width, height


class CameraGeometry:
    """Sets the binning and the ROI in an order that every adapter accepts.

    The ROI is cleared first, because some adapters reject a new binning or size that does not fit
    at the old offset, and others add the new offset to the old one.
    """

    def __init__(self, core: CMMCorePlus) -> None:
        self._core = core
        self._sensor_size_px = (0, 0)

    def read_sensor_size_px(self) -> tuple[int, int]:
        """Return the sensor's unbinned width and height, and restore the binning and the ROI."""
        self.set_geometry(read_binning(self._core), read_roi_px(self._core))
        return self._sensor_size_px

    def set_geometry(self, binning: int, roi_px: Region | None = None) -> None:
        """Set the binning and the ROI. With `roi_px` None, retain the current region.

        Raises:
            ValueError: The region extends past the sensor.
        """
        core = self._core
        previous_binning = read_binning(core)
        previous_roi_px = read_roi_px(core)
        self._clear_roi()
        sensor_width, sensor_height = self._sensor_size_px
        if roi_px is None:
            _, _, width, height = roi_px = previous_roi_px
            if max(sensor_width - width, sensor_height - height) < previous_binning:
                roi_px = (0, 0, sensor_width, sensor_height)
        self._set_binning(binning)
        self._extend_sensor_size()
        sensor_width, sensor_height = self._sensor_size_px
        left, top, width, height = (value // binning for value in roi_px)
        if (left + width) * binning > sensor_width or (top + height) * binning > sensor_height:
            raise ValueError(f"it extends past the sensor's {sensor_width}×{sensor_height} pixels")
        if tuple(value // binning for value in read_roi_px(core)) != (left, top, width, height):
            core.setROI(core.getCameraDevice(), left, top, width, height)

    def _clear_roi(self) -> None:
        # Basler clears to the size that it read at initialization, which is too small if the
        # camera was binned then. The sensor is at least as large as every region seen.
        self._extend_sensor_size()
        if find_adapter(self._core).clears_roi_unbinned:
            self._set_binning(1)
        self._core.clearROI()
        self._extend_sensor_size()

    def _extend_sensor_size(self) -> None:
        left, top, width, height = read_roi_px(self._core)
        sensor_width, sensor_height = self._sensor_size_px
        self._sensor_size_px = max(sensor_width, left + width), max(sensor_height, top + height)

    def _set_binning(self, binning: int) -> None:
        core = self._core
        if read_binning(core) != binning:
            camera_label = core.getCameraDevice()
            allowed_values = core.getAllowedPropertyValues(camera_label, "Binning") or ()
            pair = f"{binning}x{binning}"
            core.setProperty(camera_label, "Binning", pair if pair in allowed_values else binning)
