"""The kinds of camera behind a Micro-Manager core.

To add one, subclass `CameraBackend`, select it in `daemon/sources.py`, and add it to
tests/acquire/test_backends.py.
"""

import math
import time
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol, override

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager import adapters, configuration
from livetrack.acquire.micromanager.cameras import PacedCamera
from livetrack.acquire.micromanager.core_events import CoreEventListener, SettingsListener
from livetrack.acquire.micromanager.driver_state import DriverState
from livetrack.acquire.micromanager.geometry import CameraGeometry, read_binning, read_roi_px
from livetrack.acquire.micromanager.image_format import ChannelList, ImageFormat
from livetrack.acquire.micromanager.mmcore import CameraDevice, CMMCorePlus, UniMMCore, create_core
from livetrack.acquire.micromanager.pixel_size import PixelSizeReader
from livetrack.acquire.micromanager.usb_camera import UsbCamera
from livetrack.acquire.settings import AttachSettings, CameraSettings, UsbSettings
from livetrack.core.frame import Capture, Frame
from livetrack.errors import ConfigurationError

_PYTHON_CAMERA_LABEL = "Camera"


@dataclass(frozen=True, slots=True, kw_only=True)
class CameraTraits:
    """How a camera's frames are timed, and how its failure is detected and handled."""

    can_reconnect: bool = True
    """Whether a stall is a failure, from which `CameraBackend.reload_driver` can recover."""
    can_fit_clock: bool = False
    """Whether a fitted steady clock may replace the timestamps."""
    delivery_delay_s: float | None = None
    """Time from the end of an exposure to its arrival in the core, if it is known."""
    stall_timeout_s: float | None = None
    """Time without a frame that counts as a stall; None to derive it from the frame interval."""


class CameraBackend(Protocol):
    """The operations that differ between kinds of camera.

    `Microscope` calls `load_core`, `configure_core`, `list_channels`, `read_is_triggered`,
    `read_capture` and `save_driver_state` in that order as it opens. It converts a driver's
    exceptions to `DeviceError`, except in the first two.
    """

    traits: CameraTraits
    is_calibrated: bool = True
    """False if `read_capture` last found no pixel size, and so repeated the previous one."""

    @abstractmethod
    def load_core(self) -> CMMCorePlus:
        """Return a core with the devices loaded. The caller passes it to `release_core`."""

    def configure_core(self, core: CMMCorePlus, geometry: CameraGeometry) -> None:
        """Apply the initial settings."""
        return

    def create_listener(self, core: CMMCorePlus) -> SettingsListener:
        """Return a listener for changes of the settings. The caller closes it."""
        return CoreEventListener(core)

    def release_core(self, core: CMMCorePlus) -> None:
        """Release the core from `load_core`, whose camera is stopped if livetrack started it."""
        configuration.release_core(core)

    def list_channels(self, core: CMMCorePlus) -> ChannelList:
        """Return the camera's channels."""
        return ChannelList((core.getCameraDevice(),))

    @abstractmethod
    def read_capture(self, core: CMMCorePlus) -> Capture:
        """Return the settings with which frames are now acquired."""

    def read_is_triggered(self, core: CMMCorePlus, image_format: ImageFormat) -> bool:
        """Return True if the camera waits for an external trigger, so that it cannot stall."""
        return False

    def save_driver_state(self, core: CMMCorePlus, image_format: ImageFormat) -> None:
        """Save what `reload_driver` must restore."""
        return

    def reload_driver(self, core: CMMCorePlus, capture: Capture, image_format: ImageFormat) -> None:
        """Reload the stopped camera after a failure, if `traits.can_reconnect`.

        Args:
            core: The core from `load_core`.
            capture: Settings to restore.
            image_format: Format to restore.
        """
        return

    def prepare_stop(self) -> None:
        """Unblock the camera's thread, before the core stops the sequence."""
        return

    def check_sequence_end(self) -> bool:
        """Return True if the sequence, which ended unasked, is complete and has not failed.

        If an exception that the core does not report ended the sequence, raise it.
        """
        return False

    def is_frame_due(self) -> bool:
        """Return False if the streaming camera is known to be waiting for its next frame's time."""
        return True

    def reset_time_origin(self) -> None:
        """Make the first frame of the next sequence the origin of `get_time_origin_s`."""
        return

    def get_time_origin_s(self) -> float | None:
        """Return the `time.perf_counter` of frame time 0, if indices and times are exact.

        With None, they are unwrapped and checked for lost and duplicate frames.
        """
        return None

    def restore_frame(self, frame: Frame) -> Frame:
        """Return an exactly timed frame with the data that the core cannot transport."""
        return frame


class ConfiguredBackend(CameraBackend):
    """A camera whose settings and pixel size a Micro-Manager configuration provides.

    Args:
        settings: The profile's section.
        origin: Names the configuration in an error message.
        section: The name of that section.
    """

    def __init__(
        self, settings: CameraSettings | AttachSettings, origin: str, section: str
    ) -> None:
        self.traits = CameraTraits(
            can_fit_clock=settings.clock == "auto",
            delivery_delay_s=None if settings.delay_ms is None else settings.delay_ms / 1000,
        )
        self._settings = settings
        self._origin = origin
        self._section = section
        self._um_per_px: float | None = None

    @override
    def configure_core(self, core: CMMCorePlus, geometry: CameraGeometry) -> None:
        with wrap_device_errors("read the pixel size", "check the nosepiece in Micro-Manager"):
            self._pixel_size_reader = PixelSizeReader(core, self._settings.um_per_px)

    @override
    def list_channels(self, core: CMMCorePlus) -> ChannelList:
        return self._select_channel(core, self._settings.channel)

    def _select_channel(self, core: CMMCorePlus, requested: str | None) -> ChannelList:
        label = core.getCameraDevice()
        count = core.getNumberOfCameraChannels()
        names = tuple(map(core.getCameraChannelName, range(count))) if count > 1 else (label,)
        if requested is not None and requested not in names:
            raise ConfigurationError(
                f"{label} has no channel {requested!r}; set {self._section}.channel to one of: "
                f"{', '.join(names)}."
            )
        return ChannelList(names, names.index(requested or names[0]))

    @override
    def read_capture(self, core: CMMCorePlus) -> Capture:
        # The values are read back, because a camera rounds the requested ones.
        um_per_px = self._pixel_size_reader.read_um_per_px()
        self.is_calibrated = um_per_px is not None
        self._um_per_px = um_per_px or self._um_per_px
        if self._um_per_px is None:
            raise ConfigurationError(
                f"{self._origin} has no pixel size for the objective in use; specify "
                f"`um_per_px`, or set {self._section}.um_per_px in the profile."
            )
        return Capture(
            um_per_px=self._um_per_px,
            roi_px=read_roi_px(core)[:2],
            binning=read_binning(core),
            exposure_ms=core.getExposure() or None,
            line_time_s=self._settings.line_time_s,
            bit_depth=core.getImageBitDepth() or None,
        )

    @override
    def read_is_triggered(self, core: CMMCorePlus, image_format: ImageFormat) -> bool:
        if self._settings.triggered is not None:
            return self._settings.triggered
        labels = _list_physical_cameras(core, image_format)
        return any(adapters.read_is_triggered(core, label) for label in labels)


class AdapterBackend(ConfiguredBackend):
    """A camera that livetrack loads from a Micro-Manager configuration file."""

    _settings: CameraSettings

    def __init__(self, settings: CameraSettings) -> None:
        super().__init__(settings, str(settings.config), "camera")
        self.traits = replace(self.traits, stall_timeout_s=settings.stall_s)
        self._driver_states: list[DriverState] = []

    @override
    def load_core(self) -> CMMCorePlus:
        return configuration.load_core(self._settings)

    @override
    def configure_core(self, core: CMMCorePlus, geometry: CameraGeometry) -> None:
        configuration.apply_camera_settings(core, geometry, self._settings)
        self._geometry = geometry
        super().configure_core(core, geometry)

    @override
    def save_driver_state(self, core: CMMCorePlus, image_format: ImageFormat) -> None:
        labels = _list_physical_cameras(core, image_format)
        self._driver_states = [DriverState(core, label) for label in labels]

    @override
    def reload_driver(self, core: CMMCorePlus, capture: Capture, image_format: ImageFormat) -> None:
        for driver_state in self._driver_states:
            driver_state.reload_driver()
        core.setCameraDevice(image_format.camera_label)
        if capture.exposure_ms is not None and capture.exposure_ms != core.getExposure():
            core.setExposure(capture.exposure_ms)
        height, width = image_format.shape
        roi_px = (*capture.roi_px, width * capture.binning, height * capture.binning)
        if (read_binning(core), read_roi_px(core)) != (capture.binning, roi_px):
            self._geometry.set_geometry(capture.binning, roi_px)


class UsbBackend(CameraBackend):
    """A USB (UVC) camera, read through OpenCV."""

    def __init__(self, settings: UsbSettings) -> None:
        self.traits = CameraTraits(
            can_fit_clock=settings.clock == "auto", stall_timeout_s=settings.stall_s
        )
        self._settings = settings

    @override
    def load_core(self) -> CMMCorePlus:
        camera = UsbCamera(self._settings)
        core = create_core(UniMMCore)
        _load_python_camera(core, camera)
        return core

    @override
    def read_capture(self, core: CMMCorePlus) -> Capture:
        settings = self._settings
        return Capture(settings.um_per_px, line_time_s=settings.line_time_s, bit_depth=8)

    @override
    def reload_driver(self, core: CMMCorePlus, capture: Capture, image_format: ImageFormat) -> None:
        assert isinstance(core, UniMMCore)
        core.unloadAllDevices()
        # Require the previous size, because another would change the pixel size.
        settings = self._settings.model_copy(update={"size_px": image_format.shape[::-1]})
        _load_python_camera(core, UsbCamera(settings))


class PacedBackend(CameraBackend):
    """A `PacedCamera`: frames from Python, a replayed recording or the simulation."""

    def __init__(self, camera: PacedCamera) -> None:
        self.traits = CameraTraits(can_reconnect=False)
        self.camera = camera

    @override
    def load_core(self) -> CMMCorePlus:
        core = create_core(UniMMCore)
        _load_python_camera(core, self.camera)
        self.camera.install_devices(core)
        return core

    @override
    def list_channels(self, core: CMMCorePlus) -> ChannelList:
        frame = self.camera.first_frame
        default_names = (f"channel_{index}" for index in range(len(frame.planes)))
        return ChannelList(tuple(frame.channels or default_names), frame.tracked)

    @override
    def read_capture(self, core: CMMCorePlus) -> Capture:
        return self.camera.get_capture()

    @override
    def prepare_stop(self) -> None:
        self.camera.halt_sequence()

    @override
    def check_sequence_end(self) -> bool:
        if self.camera.error is not None:
            raise self.camera.error
        return True

    @override
    def is_frame_due(self) -> bool:
        return time.perf_counter() >= self.camera.next_frame_due_s

    @override
    def reset_time_origin(self) -> None:
        self.camera.origin_s = math.inf

    @override
    def get_time_origin_s(self) -> float:
        return self.camera.origin_s

    @override
    def restore_frame(self, frame: Frame) -> Frame:
        return self.camera.restore_frame(frame)


def _list_physical_cameras(core: CMMCorePlus, image_format: ImageFormat) -> list[str]:
    """Return the labels of the cameras with hardware, which for Multi Camera are its channels."""
    loaded_labels = core.getLoadedDevices()
    labels = [name for name in image_format.channels if name in loaded_labels]
    return labels or [image_format.camera_label]


def _load_python_camera(core: UniMMCore, camera: CameraDevice) -> None:
    core.loadPyDevice(_PYTHON_CAMERA_LABEL, camera)
    core.initializeDevice(_PYTHON_CAMERA_LABEL)
    core.setCameraDevice(_PYTHON_CAMERA_LABEL)
