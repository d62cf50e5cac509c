"""The status and the preview images that a run publishes while it compiles its kernels."""

import logging
import math
import threading

from livetrack.acquire.acquisition import DRIVER_HANG_TIMEOUT_S, Acquisition
from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.core.frame import Frame
from livetrack.core.jit.compilation import COMPILATION_MONITOR
from livetrack.daemon.components import RunComponents
from livetrack.errors import InputError

_UPDATE_INTERVAL_S = 0.1
_TYPICAL_KERNEL_COUNT = 40
"""Number of kernels that the default pipeline requests. It only scales the progress."""
_MAX_PROGRESS = 0.99
_MAX_PREVIEW_EXPOSURE_S = 0.5
_MIN_PREVIEW_DOSE_S = 3600.0
"""Remaining dose below which a preview would use a noticeable part of it."""
_logger = logging.getLogger("livetrack")


class StartupReporter:
    """A thread that uses the stream and the camera in place of the compiling analysis thread.

    It does nothing unless a kernel is missing from the cache. The light is on only while the
    `preview` topic has a subscriber. It must be closed before the analysis thread continues.

    Args:
        components: A run in `RunPhase.STARTING`.
        acquisition: The run's acquisition, which has not started.
    """

    def __init__(self, components: RunComponents, acquisition: Acquisition) -> None:
        self._run = components
        self._acquisition = acquisition
        self._initial_request_count = COMPILATION_MONITOR.request_count
        self._initial_miss_count = COMPILATION_MONITOR.miss_count
        self._microscope = _find_preview_microscope(components)
        self._is_previewing = False
        self._stop_event = threading.Event()
        self._thread = threading.Thread(
            target=self._run_thread, name="livetrack-startup", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """End the preview, with the light off. Any thread may call this, repeatedly."""
        self._stop_event.set()
        self._thread.join(DRIVER_HANG_TIMEOUT_S)
        self._run.health.record_startup_progress(None)

    def _run_thread(self) -> None:
        try:
            while not self._stop_event.wait(_UPDATE_INTERVAL_S):
                if COMPILATION_MONITOR.miss_count > self._initial_miss_count:
                    self._publish_progress()
                    self._publish_preview()
        finally:
            self._stop_preview()

    def _publish_progress(self) -> None:
        request_count = COMPILATION_MONITOR.request_count - self._initial_request_count
        progress = min(request_count / _TYPICAL_KERNEL_COUNT, _MAX_PROGRESS)
        self._run.health.record_startup_progress(progress)
        self._run.stream_sink.publish_startup_status(self._acquisition)

    def _publish_preview(self) -> None:
        microscope, state, stream_sink = self._microscope, self._run.state, self._run.stream_sink
        is_held = state.hold is not None or state.is_stop_requested
        if microscope is None or is_held or not stream_sink.has_preview_subscriber():
            self._stop_preview()
            return
        self._is_previewing = True
        try:
            with wrap_device_errors("acquire a preview", "the run continues without it"):
                pixels, _ = microscope.snap_image(
                    use_light=microscope.shutter.is_requested, keep_light=True
                )
        except InputError as error:
            _logger.warning("%s", error)
            self._stop_preview()
            self._microscope = None
            return
        if not self._stop_event.is_set():
            stream_sink.publish_preview(Frame(0, (pixels,), (0.0,), microscope.capture))

    def _stop_preview(self) -> None:
        if self._is_previewing and (microscope := self._microscope) is not None:
            self._is_previewing = False
            try:
                microscope.end_preview()
            except InputError as error:
                self._run.events.emit_event("fault", str(error))


def _find_preview_microscope(components: RunComponents) -> Microscope | None:
    """Return the run's microscope, unless a preview could disturb it or use up its dose."""
    if (instrument := components.supervisor.instrument) is None:
        return None
    microscope = instrument.microscope
    doses_s = instrument.lights.get_remaining_doses_s()
    is_suitable = (
        not (microscope.is_shared or microscope.is_triggered)
        and microscope.get_state().exposure_s <= _MAX_PREVIEW_EXPOSURE_S
        and doses_s.get(f"channels.{microscope.channel}", math.inf) >= _MIN_PREVIEW_DOSE_S
    )
    return microscope if is_suitable else None
