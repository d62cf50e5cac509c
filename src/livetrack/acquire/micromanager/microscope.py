"""A Micro-Manager core with one continuously streaming camera and its shutter."""

import ctypes
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.adapters import find_adapter
from livetrack.acquire.micromanager.assembler import FrameAssembler
from livetrack.acquire.micromanager.backends import CameraBackend
from livetrack.acquire.micromanager.buffer import CoreBuffer, RawImage
from livetrack.acquire.micromanager.core_events import SettingsListener
from livetrack.acquire.micromanager.geometry import CameraGeometry
from livetrack.acquire.micromanager.history import (
    AcquisitionSettings,
    SettingsHistory,
    StagePositionLog,
)
from livetrack.acquire.micromanager.image_format import read_image_format
from livetrack.acquire.micromanager.shutter import ShutterController
from livetrack.acquire.micromanager.state import CameraState
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import Capture
from livetrack.core.threads import run_in_daemon_thread

_POST_STOP_DELAY_S = 0.1
"""An adapter's thread outlives the stop, and can abort the interpreter if that exits at once."""
_LIGHT_OFF_TIMEOUT_S = 0.5
"""Maximum time that the shutter stays open while the camera stops."""
_DRIVER_TIMEOUT_S = 4.0
_READ_REMEDY = "check its cable and power"
_UNLIMITED_IMAGE_COUNT = 2 ** (8 * ctypes.sizeof(ctypes.c_long) - 1) - 1
"""C's `LONG_MAX`, which adapters take as a sequence without an end."""


class Microscope:
    """A physical camera, the simulation or a replayed recording, behind one core. Close it.

    Args:
        backend: The camera to open.
        buffer_frames: Capacity of the core's buffer; None to derive it from the frame size.
    """

    is_shared = False
    """Whether another program uses the devices too, and continues to after the run."""
    _buffer_type = CoreBuffer

    def __init__(self, backend: CameraBackend, buffer_frames: int | None = None) -> None:
        self.backend = backend
        self.is_started = False
        self.stage_position_log: StagePositionLog | None = None
        """Readings of the stage, if a stage controller polls it."""
        self.settings_lock = threading.RLock()
        """Held from a write to its read-back, so that the write is not taken as external."""
        self.on_external_change: Callable[[Capture], object] = lambda previous_capture: None
        """Called after a change that livetrack did not make has been read."""
        self._rate_changed_s = -math.inf
        self._stopped_s = -math.inf
        self._pending_stop: Future[None] | None = None
        self.core_events = SettingsListener()
        self.core = backend.load_core()
        self.buffer = self._buffer_type(self.core, buffer_frames)
        self.shutter = ShutterController(self.core)
        self.geometry = CameraGeometry(self.core)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            backend.configure_core(self.core, self.geometry)
            self._prepare_shutter()
            with wrap_device_errors("prepare the camera", "check it in Micro-Manager"):
                self.adapter = find_adapter(self.core)
                self.core_events = backend.create_listener(self.core)
                self.refresh_settings(include_format=True)
                self.refresh_channel()
                backend.save_driver_state(self.core, self.image_format)
            self.history = SettingsHistory(self.acquisition_settings)
            on_failure.pop_all()

    @property
    def acquisition_settings(self) -> AcquisitionSettings:
        """The settings as last read from the devices."""
        return AcquisitionSettings(self.capture, self.channel, self.backend.is_calibrated)

    @property
    def shape(self) -> tuple[int, int]:
        """The image's height and width."""
        return self.image_format.shape

    @property
    def roi_px(self) -> tuple[int, int, int, int]:
        """Left, top, width and height, in unbinned pixels."""
        height, width = self.shape
        left, top = self.capture.roi_px
        return left, top, width * self.capture.binning, height * self.capture.binning

    def get_state(self) -> CameraState:
        """Return a snapshot of the camera's state, without a call to a device."""
        return CameraState(
            traits=self.backend.traits,
            image_format=self.image_format,
            capture=self.capture,
            buffer_frames=self.buffer.capacity_frames,
            is_started=self.is_started,
            is_triggered=self.is_triggered,
            rate_changed_s=self._rate_changed_s,
            stage_position_log=self.stage_position_log,
        )

    def create_assembler(self) -> FrameAssembler:
        """Return an assembler for the images from `pop_image`."""
        return FrameAssembler(
            self.backend, self.history, get_state=self.get_state, on_restart=self._handle_restart
        )

    @contextmanager
    def record_rate_change(self) -> Iterator[None]:
        """Mark a block that may change the frame rate, so that no frames are counted as lost."""
        self._rate_changed_s = math.inf
        try:
            yield
        finally:
            self._rate_changed_s = time.perf_counter()

    def request_light(self, is_requested: bool) -> None:
        """Set whether the shutter is open while the camera streams, now and after a restart."""
        self.shutter.is_requested = is_requested
        if self.is_started:
            self.shutter.set_open(is_requested)
        if not self.is_started:  # Not `else`: another thread may have just stopped the camera.
            self.shutter.set_open(False)

    def restart_dose_meter(self) -> None:
        """Meter the light under the dose of the current channel, after that has changed."""
        self.shutter.set_open(False)
        self.request_light(self.shutter.is_requested)

    def cancel_other_acquisitions(self) -> None:
        """Cancel the acquisitions of other programs, for an emergency stop."""

    def refresh_settings(self, *, include_format: bool = False) -> None:
        """Read `capture`; with `include_format`, also the stopped camera's format and trigger."""
        if include_format:
            self.image_format = read_image_format(self.core, self.backend.list_channels(self.core))
            self.buffer.resize_buffer(self.image_format)
            self.is_triggered = self.backend.read_is_triggered(self.core, self.image_format)
        self.capture = self.backend.read_capture(self.core)

    def refresh_channel(self) -> None:
        """Read `channel`, the current preset of the channel group, or None if there is none."""
        group = self.core.getChannelGroup()
        self.channel: str | None = (group and self.core.getCurrentConfig(group)) or None

    def start_camera(self) -> None:
        """Open the shutter if the light is requested, and start streaming."""
        self.history.reset_settings(self.acquisition_settings)
        remedy = "check that it is on and that no other program uses it"
        with wrap_device_errors("start the camera", remedy):
            self.shutter.set_open(self.shutter.is_requested)
            self.is_started = True
            self.buffer.prepare_sequence()
            if self.is_triggered and self.adapter.disables_trigger_in_live_mode:
                self.core.startSequenceAcquisition(_UNLIMITED_IMAGE_COUNT, 0, False)
            else:
                self.core.startContinuousSequenceAcquisition()

    def pop_image(self) -> RawImage | None:
        """Remove and return the oldest image of the core's buffer, if there is one."""
        try:
            return self.buffer.pop_image()
        except Exception:
            # The context manager is entered only on failure, as this method is polled at 5 kHz.
            with wrap_device_errors("read the camera", _READ_REMEDY):
                raise

    def snap_image(self, *, use_light: bool, keep_light: bool = False) -> tuple[GreyImage, float]:
        """Acquire one image with the stopped camera.

        Args:
            use_light: Open the shutter for the exposure.
            keep_light: Leave the shutter as it is afterwards, until `end_preview`.

        Returns:
            The tracked channel's image, and the `time.perf_counter` of the middle of its exposure.
        """
        try:
            self.shutter.set_open(use_light)
            start_s = time.perf_counter()
            self.core.snapImage()
        finally:
            if not keep_light:
                self.shutter.set_open(False)
        if self.core.getNumberOfCameraChannels() > 1:
            image = self.core.getImage(self.image_format.tracked_channel, fix=False)
        else:
            image = self.core.getImage(fix=False)
        return self.image_format.convert_to_grey(image), start_s + self.core.getExposure() / 2000

    def end_preview(self) -> None:
        """Close the shutter after images that precede the run, which still starts at time 0."""
        self.backend.reset_time_origin()
        self.shutter.set_open(False)

    def is_sequence_running(self) -> bool:
        """Return False after a stop, the end of a recording, a camera failure or a new ROI."""
        with wrap_device_errors("read the camera", _READ_REMEDY):
            return self.core.isSequenceRunning()

    def check_sequence_end(self) -> bool:
        """Return True if the ended sequence is complete; see `CameraBackend.check_sequence_end`."""
        return self.backend.check_sequence_end()

    def stop_camera(self) -> None:
        """Stop the camera and close the shutter. Each is done even if the other fails or hangs."""
        if not self.is_started:
            self.shutter.set_open(False)
            return
        self.is_started = False
        self.backend.prepare_stop()
        stop_future = run_in_daemon_thread(
            lambda: self.core.stopSequenceAcquisition(self.image_format.camera_label)
        )
        wait([stop_future], _LIGHT_OFF_TIMEOUT_S)
        try:
            self.shutter.set_open(False)
        finally:
            exposure_s = (self.capture.exposure_ms or 0) / 1000
            timeout_s = min(_DRIVER_TIMEOUT_S + exposure_s, 1.5 * _DRIVER_TIMEOUT_S)
            if wait([stop_future], timeout_s).not_done:
                self._pending_stop = stop_future
            self._stopped_s = time.perf_counter()
        with wrap_device_errors("stop the camera", "switch it off and on"):
            self._check_not_hung()
            stop_future.result()

    def reconnect_camera(self) -> None:
        """Reload the driver of the stopped camera, and restore its settings."""
        with wrap_device_errors("reopen the camera", _READ_REMEDY):
            self._check_not_hung()
            self._wait_for_adapter_thread()
            self.backend.reload_driver(self.core, self.capture, self.image_format)

    def close(self) -> None:
        """Stop the camera and release the devices, unless a driver has hung."""
        if self._pending_stop is None or self._pending_stop.done():
            with wrap_device_errors("release the devices", "switch them off and on"):
                run_in_daemon_thread(self._release_devices).result(3 * _DRIVER_TIMEOUT_S)

    def _release_devices(self) -> None:
        try:
            self.stop_camera()
        finally:
            self._wait_for_adapter_thread()
            self._release_core()

    def _release_core(self) -> None:
        self.core_events.close()
        self.backend.release_core(self.core)

    def _prepare_shutter(self) -> None:
        self.shutter.disable_auto_shutter()

    def _handle_restart(self) -> None:
        """Re-read the camera's settings after a restart, and reset their history."""
        with wrap_device_errors("read the camera's settings", _READ_REMEDY):
            self.refresh_settings()
        self.history.reset_settings(self.acquisition_settings)

    def _wait_for_adapter_thread(self) -> None:
        time.sleep(max(0.0, self._stopped_s + _POST_STOP_DELAY_S - time.perf_counter()))

    def _check_not_hung(self) -> None:
        if self._pending_stop is not None and not self._pending_stop.done():
            raise TimeoutError("its driver does not respond")
