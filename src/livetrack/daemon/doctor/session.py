"""A streaming microscope without analysis, on which actions run as they do in a live run."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from livetrack.acquire.acquisition import Acquisition
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.control.executor import DeviceExecutor
from livetrack.control.instrument import Instrument
from livetrack.core.frame import Capture, Frame
from livetrack.core.runtime import tune_interpreter
from livetrack.daemon.state import RunStateMachine
from livetrack.daemon.supervisor import DeviceSupervisor
from livetrack.errors import DeviceError
from livetrack.profile import Profile
from livetrack.rules.actions import AnyAction
from livetrack.rules.decisions import ActionOutcome, Decision

_POLL_INTERVAL_S = 0.005
_DEVICE_TIMEOUT_S = 120.0
_FRAME_TIMEOUT_S = 10.0
_TRIGGER_TIMEOUT_S = 1.0


class FrameRecord(NamedTuple):
    """A frame without its pixels."""

    frame_index: int
    t_s: float
    arrived_s: float
    """The `time.perf_counter` of its arrival in the core."""
    received_s: float
    """The `time.perf_counter` at which analysis could have started."""
    capture: Capture
    shape: tuple[int, ...]


class DeviceSession:
    """Streams with the shutter closed, and executes actions within the profile's limits.

    Only the thread that creates it uses it. It must be closed, which halts the devices and restores
    their settings.

    Args:
        source: An open source that has not started. The caller closes it.
        profile: The limits.
    """

    def __init__(self, source: MicroManagerSource, profile: Profile) -> None:
        self.source = source
        self.profile = profile
        self.microscope = source.microscope
        self.core = source.microscope.core
        self.frames: list[FrameRecord] = []
        self.image_shapes: list[tuple[int, ...]] = []
        """The shape of each single image that an action has acquired."""
        self._outcomes: list[ActionOutcome] = []
        self.microscope.request_light(False)
        self._acquisition = Acquisition(source)
        with ExitStack() as resources:
            resources.enter_context(tune_interpreter())
            self._supervisor = DeviceSupervisor(
                source, profile, RunStateMachine(), self._outcomes.append, self._record_image
            )
            # These run in reverse order, which is that of a live run.
            resources.callback(self._supervisor.close)
            resources.callback(self._acquisition.stop_thread)
            resources.callback(self._supervisor.start_shutdown)
            self._acquisition.start_thread()
            self._resources = resources.pop_all()

    @property
    def instrument(self) -> Instrument:
        """The devices of a profile that can perform actions."""
        assert self._supervisor.instrument is not None
        return self._supervisor.instrument

    def close(self) -> None:
        """Turn off the lights, stop the motors and the camera, and restore the settings."""
        self._resources.close()

    def perform_action(self, action: AnyAction) -> ActionOutcome:
        """Execute an action and return its outcome, or raise the `InputError` of its refusal."""
        decision = Decision((action,))
        self._wait_for_devices(self._executor.submit_actions(decision, decision.actions))
        return next(outcome for outcome in self._outcomes if outcome.decision is decision)

    def restore_settings(self) -> None:
        """Restore every setting that an action has changed, except the positions."""
        self._wait_for_devices(self._executor.restore_settings())

    def call_devices[T](self, function: Callable[[], T]) -> T:
        """Return the value of a function, which is called on the device thread."""
        values: list[T] = []
        self._wait_for_devices(self._executor.submit_job(lambda: values.append(function())))
        return values[0]

    def wait_for_effect(self, outcome: ActionOutcome) -> FrameRecord | None:
        """Return the first frame exposed entirely after an action, or None on timeout."""

        def find_frame() -> FrameRecord | None:
            if outcome.timing is None or (index := outcome.timing.first_frame_index) is None:
                return None
            return next((frame for frame in self.frames if frame.frame_index >= index), None)

        self._receive_frames(lambda: find_frame() is not None, self._frame_timeout_s)
        return find_frame()

    def collect_frames(self, duration_s: float, min_count: int) -> list[FrameRecord]:
        """Return the frames that arrive from now until both minimums are met, or until timeout."""
        start_s = time.perf_counter()
        start_row = len(self.frames)

        def list_frames() -> list[FrameRecord]:
            return [frame for frame in self.frames[start_row:] if frame.arrived_s >= start_s]

        self._receive_frames(lambda: False, duration_s)
        self._receive_frames(lambda: len(list_frames()) >= min_count, self._frame_timeout_s)
        return list_frames()

    def drain_faults(self) -> list[str]:
        """Return the messages of the fault events since the previous call."""
        events = self.source.events.drain_events()
        return [event.message for event in events if event.kind == "fault"]

    @property
    def _executor(self) -> DeviceExecutor:
        assert self._supervisor.executor is not None
        return self._supervisor.executor

    @property
    def _frame_timeout_s(self) -> float:
        if self.microscope.is_triggered:
            return _TRIGGER_TIMEOUT_S
        return _FRAME_TIMEOUT_S + 2 * self.microscope.get_state().exposure_s

    def _wait_for_devices(self, future: Future[None]) -> None:
        self._receive_frames(future.done, _DEVICE_TIMEOUT_S)
        if wait([future], 0).not_done:
            self._supervisor.halt_run()
            raise DeviceError(f"A device did not respond within {_DEVICE_TIMEOUT_S:g} s; check it.")
        future.result()

    def _receive_frames(self, is_done: Callable[[], bool], timeout_s: float) -> None:
        deadline_s = time.perf_counter() + timeout_s
        ring_buffer = self._acquisition.ring_buffer
        while not is_done() and time.perf_counter() < deadline_s:
            if (timed_frame := ring_buffer.get_frame(_POLL_INTERVAL_S)) is not None:
                frame = timed_frame.frame
                self.frames.append(
                    FrameRecord(
                        frame_index=frame.index,
                        t_s=frame.t_s,
                        arrived_s=timed_frame.arrived_s,
                        received_s=time.perf_counter(),
                        capture=frame.capture,
                        shape=frame.pixels.shape,
                    )
                )
            elif ring_buffer.is_finished:
                raise self._acquisition.error or DeviceError("The camera stopped; check it.")

    def _record_image(self, frame: Frame, name: str) -> Future[Path]:
        """Record an image's shape instead of saving it."""
        self.image_shapes.append(frame.pixels.shape)
        return Future()
