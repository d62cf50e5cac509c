"""The devices of a microscope, under the limits of its profile."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import nullcontext, suppress

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.adapters import resolve_camera_control
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.acquire.settings import CameraControlSettings
from livetrack.control.interlock import Interlock
from livetrack.control.lights import LightController
from livetrack.control.limits import ActionConstraints, Limits, StagePosition, StageSettings
from livetrack.control.parameters import DeviceParameters
from livetrack.control.stage import StageController
from livetrack.control.validation import check_configuration
from livetrack.core.threads import run_in_daemon_thread
from livetrack.errors import DeviceError, InputError, LimitError

_HALT_TIMEOUT_S = 2.0


class Instrument:
    """The lights, stage and settings that livetrack may drive. It must be closed.

    Args:
        source: The open microscope. Device faults are emitted to its `events`.
        limits: The profile's `[limits]` section.
        stage_settings: The profile's `[stage]` section. Without a matrix, `stage` is None.
        camera_control: How the camera's rate and exposure are set.
        is_simulated: Skip `check_configuration`, as a simulation uses a real profile's limits.
        on_dose_exhausted: Called on a timer thread after a channel's light is cut off.
    """

    def __init__(
        self,
        source: MicroManagerSource,
        limits: Limits,
        stage_settings: StageSettings,
        camera_control: CameraControlSettings,
        *,
        is_simulated: bool,
        on_dose_exhausted: Callable[[], object] = lambda: None,
    ) -> None:
        self.source = source
        self.microscope = microscope = source.microscope
        self.limits = limits
        if limits.fps is not None:  # Otherwise limits.properties may list the rate property.
            camera_control = resolve_camera_control(microscope.core, camera_control)
        if not is_simulated:
            check_configuration(microscope.core, limits, camera_control)
        self.interlock = Interlock()
        self.lights = LightController(
            microscope, limits, self.interlock, source.events, on_dose_exhausted
        )
        self.stage: StageController | None = None
        if limits.stage is not None and stage_settings.matrix is not None:
            self.stage = StageController(
                microscope.core, limits, stage_settings, self.interlock, source.events
            )
            microscope.stage_position_log = self.stage.position_log
        try:
            with (
                # The sensor's size is read by clearing the ROI, and a shared camera may be running.
                source.interrupt_stream() if limits.roi else nullcontext(),
                wrap_device_errors("read the camera's settings", "check it in Micro-Manager"),
            ):
                self.parameters = DeviceParameters(microscope, limits, camera_control)
        except InputError:
            self.close()
            raise
        self.constraints = ActionConstraints(
            limits, stage_settings, camera_control, self.parameters.sensor_size_px
        )
        self._field_size_um = self._get_field_size_um()
        self._field_positions: Iterator[StagePosition] | None = None
        self._last_field_position: StagePosition = (math.inf, math.inf)

    def select_next_field(self) -> StagePosition:
        """Return the position of the next field. After any other move, a new spiral starts."""
        assert self.stage is not None
        distance_um = math.dist(self.stage.position, self._last_field_position)
        if self._field_positions is None or distance_um > min(self._field_size_um):
            self._field_size_um = max(self._field_size_um, self._get_field_size_um())
            self._field_positions = self.stage.iter_spiral_positions(self._field_size_um)
        if (position := next(self._field_positions, None)) is None:
            raise LimitError("Every field within limits.stage has been visited; widen the limits.")
        self._last_field_position = position
        return position

    def halt_devices(self, *, is_run_end: bool = False) -> None:
        """Engage the interlock, then turn off every light and stop the motors in parallel.

        Args:
            is_run_end: On a shared microscope, end only the pulses and moves of livetrack.

        Raises:
            DeviceError: A device failed or timed out. The others have still been halted.
        """
        self.interlock.engage_halt()
        should_halt_all = not (is_run_end and self.microscope.is_shared)
        callbacks = self.lights.get_pulse_cancel_callbacks()
        if should_halt_all:
            callbacks += [self._halt_imaging, self._halt_focus]
        if self.stage is not None and (should_halt_all or self.stage.is_moving):
            callbacks.append(self.stage.halt_motion)
        futures = wait([run_in_daemon_thread(callback) for callback in callbacks], _HALT_TIMEOUT_S)
        faults = [str(error) for future in futures.done if (error := future.exception())]
        if futures.not_done:
            faults.append("A device does not respond; SWITCH THE LIGHT AND THE STAGE OFF BY HAND.")
        if faults:
            raise DeviceError(" ".join(faults))

    def close(self) -> None:
        """End the stage's thread."""
        if self.stage is not None:
            self.stage.close()

    def _get_field_size_um(self) -> tuple[float, float]:
        _, _, width_px, height_px = self.microscope.roi_px
        um_per_px = self.microscope.capture.um_per_px
        return width_px * um_per_px, height_px * um_per_px

    def _halt_imaging(self) -> None:
        try:
            self.microscope.shutter.set_open(False)
        finally:
            self.microscope.cancel_other_acquisitions()

    def _halt_focus(self) -> None:
        core = self.microscope.core
        # Most focus drives do not support a stop. Their target is always within limits.z_um.
        with suppress(RuntimeError):
            if self.limits.z_um and core.deviceBusy(core.getFocusDevice()):
                core.stop(core.getFocusDevice())
