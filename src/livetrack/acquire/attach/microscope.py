"""A microscope whose camera and shutter also obey the program that owns its core."""

import math
import time
from typing import override

from livetrack.acquire.attach.backend import AttachedBackend
from livetrack.acquire.attach.buffer import SharedBuffer
from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.microscope import Microscope

_OWNERSHIP_TIMEOUT_S = 1.0
"""A stream that stops for a shorter time, as for a new setting, still counts as the same one."""


class AttachedMicroscope(Microscope):
    """Follows the state of the camera, and leaves the auto-shutter and the buffer as they are.

    `is_started` is true while the camera streams outside a multi-dimensional acquisition,
    whichever program started it.
    """

    is_shared = True
    backend: AttachedBackend
    buffer: SharedBuffer
    _buffer_type = SharedBuffer

    def __init__(self, backend: AttachedBackend, buffer_frames: int | None = None) -> None:
        self.owns_stream = False
        """Whether livetrack started the stream on an idle camera, and so must stop it."""
        self._was_shutter_open = False
        self._stream_ended_s = -math.inf
        self._is_own_sequence = False
        super().__init__(backend, buffer_frames)

    def is_owner_acquiring(self) -> bool:
        """Return True while a stop of the camera would destroy an acquisition of the owner."""
        backend = self.backend
        with wrap_device_errors("read the camera", "check it in Micro-Manager"):
            return backend.is_owner_acquiring() or (
                backend.has_finite_sequence()
                and not self._is_own_sequence
                and self.core.isSequenceRunning()
            )

    def claim_idle_camera(self) -> None:
        """Record that livetrack is about to start a stream of its own."""
        self._was_shutter_open = self.shutter.read_is_open()
        self.shutter.read_request()
        self.owns_stream = True

    def adopt_stream(self) -> None:
        """Start to read a stream that the owner has started or restarted."""
        if (
            not self.is_started
            and time.perf_counter() > self._stream_ended_s + _OWNERSHIP_TIMEOUT_S
        ):
            self.owns_stream = False
        self._is_own_sequence = False
        self._prepare_reading()
        self.shutter.is_requested = self.shutter.read_is_open()
        self.shutter.record_state(self.shutter.is_requested)
        self.is_started = True

    def abandon_stream(self) -> None:
        """Stop reading the stream, without a call to a device."""
        self.is_started = False
        self._stream_ended_s = time.perf_counter()
        self.shutter.record_state(False)

    def release_camera(self) -> None:
        """Stop a stream that livetrack started, and restore the shutter's state before it."""
        if self.owns_stream and self.is_started and not self.backend.is_owner_acquiring():
            self.stop_camera()
            if self._was_shutter_open:
                self.shutter.set_open(True)
        self.owns_stream = False

    @override
    def start_camera(self) -> None:
        self._prepare_reading()
        super().start_camera()
        self._is_own_sequence = True
        # The auto-shutter has opened the shutter, regardless of the request and the dose.
        self.shutter.set_open(self.shutter.is_requested)

    @override
    def restart_dose_meter(self) -> None:
        if self.is_started:
            self.shutter.record_state(self.shutter.is_open)

    @override
    def cancel_other_acquisitions(self) -> None:
        with wrap_device_errors("cancel the acquisition", "cancel it in its own program"):
            self.backend.cancel_owner_acquisition()

    @override
    def _prepare_shutter(self) -> None:
        self.shutter.read_request()

    @override
    def _release_devices(self) -> None:
        try:
            self.release_camera()
            self._wait_for_adapter_thread()
        finally:
            self.abandon_stream()
            self._release_core()

    def _prepare_reading(self) -> None:
        """Read the settings, which the owner may have changed since the last stream."""
        previous_capture = self.capture
        with wrap_device_errors("read the camera's settings", "check it in Micro-Manager"):
            self.refresh_settings(include_format=True)
            self.refresh_channel()
            self.buffer.prepare_sequence()
        self.history.reset_settings(self.acquisition_settings)
        if self.capture != previous_capture:
            self.on_external_change(previous_capture)
