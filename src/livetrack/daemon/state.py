"""The state of a live run, and the status snapshot that reports it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Literal

from livetrack.errors import StateError
from livetrack.motility.records import FieldStats

RunState = Literal["starting", "waiting", "running", "paused", "halted", "reopening", "stopped"]
"""The state that the stream reports."""
type Hold = Literal["paused", "halted"]


class RunPhase(IntEnum):
    """The stages of a run, in order. A run may skip one, and never returns to one."""

    STARTING = auto()
    """Compiling. Only a status request and an emergency stop are accepted."""
    WAITING = auto()
    """Waiting for a subscriber, with the camera stopped."""
    RUNNING = auto()
    DRAINING = auto()
    """The devices are halted for good, and the buffered frames are being analysed."""
    FINISHING = auto()
    """Commands are refused, and the results are being written."""
    STOPPED = auto()


class RunStateMachine:
    """The state of a run: its phase, and the pause or halt that is in effect. It is thread-safe.

    A hold can be raised from "paused" to "halted" but not lowered, and only `release_hold` ends it.
    Each hold increments `generation`, which invalidates the commands received before it. The lock
    is never held during a device call, so a halt does not wait for a driver.
    """

    def __init__(self) -> None:
        self._phase = RunPhase.STARTING
        self._hold: Hold | None = None
        self._generation = 0
        self._is_stop_requested = False
        self._has_camera_fault = False
        self._lock = threading.Lock()

    @property
    def phase(self) -> RunPhase:
        """The current phase."""
        return self._phase

    @property
    def hold(self) -> Hold | None:
        """The pause or halt in effect. From `RunPhase.DRAINING` on, it is always "halted"."""
        return "halted" if self._phase >= RunPhase.DRAINING else self._hold

    @property
    def generation(self) -> int:
        """The number of holds so far."""
        return self._generation

    @property
    def is_stop_requested(self) -> bool:
        """Whether `request_stop` has been called."""
        return self._is_stop_requested

    @property
    def has_camera_fault(self) -> bool:
        """Whether the camera has failed or its driver has hung."""
        return self._has_camera_fault

    @property
    def is_accepting_commands(self) -> bool:
        """Whether the analysis thread is executing commands."""
        return RunPhase.STARTING < self._phase < RunPhase.FINISHING

    @property
    def run_state(self) -> RunState:
        """The state to report."""
        match self._phase:
            case RunPhase.STARTING:
                return "starting"
            case RunPhase.WAITING:
                return "waiting"
            case RunPhase.STOPPED:
                return "stopped"
        if self._has_camera_fault:
            return "reopening"
        return "running" if self._is_stop_requested else self._hold or "running"

    def advance_phase(self, phase: RunPhase) -> bool:
        """Enter a phase. Return False, with no change, if the run has already reached it."""
        with self._lock:
            if self._phase >= phase:
                return False
            self._phase = phase
            return True

    def request_stop(self) -> None:
        """Ask the frame loop to end the run. It takes no lock, so a signal handler may call it."""
        self._is_stop_requested = True

    def set_camera_fault(self, has_fault: bool) -> None:
        """Record whether the camera has failed."""
        self._has_camera_fault = has_fault

    def enter_hold(self, hold: Hold) -> bool:
        """Pause or halt. Return False, with no change, if the run is already ending."""
        with self._lock:
            if self._phase >= RunPhase.DRAINING:
                return False
            if self._hold != "halted":
                self._hold = hold
            self._generation += 1
            return True

    @contextmanager
    def release_hold(self, expected_generation: int) -> Iterator[Hold | None]:
        """Yield the hold in effect, and end it unless the block raises.

        No other hold can begin during the block, which therefore must not call a device.

        Raises:
            StateError: See `check_generation`.
        """
        with self._lock:
            self.check_generation(expected_generation)
            yield self._hold
            self._hold = None

    def is_generation_current(self, expected_generation: int) -> bool:
        """Return False if a hold or the shutdown has begun since `generation` was read."""
        return expected_generation == self._generation and self._phase < RunPhase.DRAINING

    def check_generation(self, expected_generation: int) -> None:
        """Raise `StateError` unless `is_generation_current`."""
        if not self.is_generation_current(expected_generation):
            raise StateError(
                "The run was paused or stopped after this command was sent; send it again."
            )


@dataclass(frozen=True, slots=True)
class Status:
    """A snapshot of a run. It is renewed several times a second."""

    state: RunState = "starting"
    frames: int = 0
    """Number of frames analysed."""
    dropped: int = 0
    """Number of frames acquired but not analysed."""
    unsaved: int = 0
    """Number of frames analysed whose results could not be written."""
    recording: bool = False
    """Whether frames are being recorded."""
    t_s: float | None = None
    fps: float | None = None
    """Recent rate of analysed frames."""
    queue_frames: int = 0
    """Number of frames waiting for analysis."""
    queue_capacity: int | None = None
    latency_p50_ms: float | None = None
    latency_p95_ms: float | None = None
    latency_p99_ms: float | None = None
    overloaded: bool = False
    """Whether optional work is being skipped."""
    reopened: int = 0
    """Number of times that the camera was reopened."""
    fault: str | None = None
    """The latest fault, even if it has been resolved."""
    heartbeat_count: int = 0
    """Increases while frames are analysed, or are awaited from a healthy source."""
    stats: FieldStats = field(default_factory=FieldStats)
    startup_progress: float | None = None
    """Estimated fraction of the kernels that are compiled; None unless the run is compiling."""
