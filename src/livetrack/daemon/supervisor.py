"""The effect on the devices of a pause, an emergency stop, a resume and the end of a run."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from pathlib import Path

from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.acquire.source import FrameSource
from livetrack.control.executor import DeviceExecutor
from livetrack.control.instrument import Instrument
from livetrack.core.frame import Frame
from livetrack.core.threads import create_completed_future
from livetrack.daemon.handlers import ACTION_HANDLERS
from livetrack.daemon.state import Hold, RunPhase, RunStateMachine
from livetrack.errors import DeviceError, InputError, StateError
from livetrack.profile import Profile
from livetrack.rules.decisions import ActionOutcome

_SUSPEND_TIMEOUT_S = 10.0


class DeviceSupervisor:
    """Owns the instrument and its thread, and keeps them consistent with the run's state.

    It must be closed.

    Args:
        source: An open source that has not started. Faults are emitted to its `events`.
        profile: The limits. None for a replay, which has no instrument.
        state: The run's state.
        record_outcome: As for `DeviceExecutor`.
        save_image: As for `DeviceExecutor`.
    """

    def __init__(
        self,
        source: FrameSource,
        profile: Profile | None,
        state: RunStateMachine,
        record_outcome: Callable[[ActionOutcome], object],
        save_image: Callable[[Frame, str], Future[Path]],
    ) -> None:
        self._source = source
        self._state = state
        self.instrument: Instrument | None = None
        self.executor: DeviceExecutor | None = None
        if profile and profile.can_perform_actions and isinstance(source, MicroManagerSource):
            self.instrument = Instrument(
                source,
                profile.limits,
                profile.stage,
                profile.camera_control,
                is_simulated=profile.source_section == "simulation",
                on_dose_exhausted=self.pause_run,
            )
            self.executor = DeviceExecutor(
                self.instrument, ACTION_HANDLERS, record_outcome, save_image
            )

    def pause_run(self) -> Future[None]:
        """Stop the camera, the lights and any move, from any thread.

        Returns:
            A future that completes when the camera has stopped.
        """
        if not isinstance(self._source, MicroManagerSource):
            raise StateError("Another program acquires these frames; pause it there.")
        return self._enter_hold("paused", self._pause_devices)

    def halt_run(self) -> None:
        """Turn off the lights and stop the motors ahead of all queued work, from any thread."""
        self._enter_hold("halted", self._halt_devices)

    def suspend_devices(self) -> Callable[[], object]:
        """Halt, revert the timed settings early and stop the camera, from any thread.

        No timer then needs to fire, so the process may be stopped.

        Returns:
            A function that resumes the run, unless it was on hold already or is put on hold again.

        Raises:
            DeviceError: A device failed or timed out.
        """
        if not isinstance(self._source, MicroManagerSource):
            return lambda: None
        events = self._source.events
        was_held = self._state.hold is not None
        generation = self._state.generation + 1
        futures = []
        try:
            futures.append(self._enter_hold("halted", self._halt_devices))
        finally:
            events.emit_event("halted", "The run is halted while its process is suspended.")
            if self.executor is not None:
                futures.append(self.executor.revert_timed_settings())
        if wait(futures, _SUSPEND_TIMEOUT_S).not_done:
            raise DeviceError(
                f"A device did not respond within {_SUSPEND_TIMEOUT_S:g} s; check the lights."
            )
        for future in futures:
            future.result()

        def resume_run() -> None:
            if not was_held:
                self.resume_run(generation)
                events.emit_event("resumed", "The process is no longer suspended.")

        return resume_run

    def resume_run(self, expected_generation: int) -> Future[None]:
        """End a pause or halt, unless another has begun since `expected_generation`.

        Returns:
            A future that completes when the camera has started.
        """
        with self._state.release_hold(expected_generation) as hold:
            if hold is None:
                return create_completed_future()
            if (instrument := self.instrument) is not None:
                instrument.lights.check_dose(f"channels.{instrument.microscope.channel}", 0)
                instrument.interlock.release_halt()
            return self._set_camera_paused(False)

    def start_shutdown(self) -> None:
        """Halt the devices permanently. A second call does nothing."""
        if self._state.advance_phase(RunPhase.DRAINING):
            try:
                self._halt_devices(is_run_end=True)
            except InputError as error:
                self._source.events.emit_event("fault", str(error))

    def close(self) -> None:
        """Halt the devices, restore their settings and end their threads."""
        self.start_shutdown()
        if self.instrument is not None and self.executor is not None:
            with closing(self.instrument):
                self.executor.close()

    def _enter_hold(self, hold: Hold, stop_devices: Callable[[], None]) -> Future[None]:
        if not self._state.enter_hold(hold):
            return create_completed_future()
        try:
            stop_devices()
        finally:
            camera_stopped = self._set_camera_paused(True)
        return camera_stopped

    def _pause_devices(self) -> None:
        if self.instrument is not None and self.executor is not None:
            self.executor.cancel_pending_actions()
            self.executor.submit_job(self.instrument.lights.cancel_pulses)
            if self.instrument.stage is not None:
                self.instrument.stage.cancel_move()

    def _halt_devices(self, *, is_run_end: bool = False) -> None:
        if self.instrument is not None and self.executor is not None:
            self.executor.cancel_pending_actions()
            self.instrument.halt_devices(is_run_end=is_run_end)

    def _set_camera_paused(self, is_paused: bool) -> Future[None]:
        if isinstance(self._source, MicroManagerSource):
            return self._source.set_paused(is_paused)
        return create_completed_future()
