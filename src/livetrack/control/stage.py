"""Speed-limited control of the XY stage, and the order in which fields are visited."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.history import StagePositionLog
from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.control.interlock import Interlock
from livetrack.control.limits import Limits, StagePosition, StageSettings
from livetrack.core.events import EventQueue
from livetrack.errors import InputError, LimitError, StateError

STEP_INTERVAL_S = 0.01
"""Interval between the intermediate targets of a move. Micro-Manager cannot set a speed."""
FIELD_SPACING_FACTOR = 1.1
"""Distance between the centres of fields, in field widths or heights, so that none overlap."""

_MAX_STEP_INTERVAL_S = 0.05
_MOVING_POLL_INTERVAL_S = 0.002
_IDLE_POLL_INTERVAL_S = 0.02
_IDLE_DELAY_S = 0.25
"""Time without a command or a change of position after which the stage is at rest."""
_POSITION_NOISE_UM = 0.5
"""At rest, a smaller change of the position reading is ignored."""
_ARRIVAL_TOLERANCE_UM = 2.0
_MAX_ARRIVAL_ERROR_UM = 20.0
_READ_DURATION_COUNT = 16


class StageController:
    """A thread that steps the stage to its target within the speed limit, and logs its position.

    A *position* is along the stage's own axes. A *view* is the location of the camera's first
    pixel on the sample, along the image's axes and relative to the start, as x + iy in µm.

    Args:
        core: A core whose XY stage is controlled.
        limits: Must set limits.stage.
        settings: The profile's `[stage]` section.
        interlock: No target is sent while it is engaged.
        events: Receives a fault when the stage starts to fail.
    """

    def __init__(
        self,
        core: CMMCorePlus,
        limits: Limits,
        settings: StageSettings,
        interlock: Interlock,
        events: EventQueue,
    ) -> None:
        assert limits.stage is not None
        self._core = core
        self._limits = limits
        self._stage_limits = limits.stage
        self._can_retarget = settings.retargets
        self._interlock = interlock
        self._events = events
        self._matrix = np.array(settings.matrix or np.eye(2))
        self._inverse_matrix = np.linalg.inv(self._matrix)
        self._read_durations_s: deque[float] = deque(maxlen=_READ_DURATION_COUNT)
        self.read_duration_s = 0.0
        """The shortest recent time to read the position, which measures the speed of the link."""
        with wrap_device_errors(
            "find the stage", "make it the core's XY stage, or remove limits.stage"
        ):
            if not (label := core.getXYStageDevice()):
                raise LookupError("the configuration has none")
            self._device_label = label
            self.position = self.start_position = self._commanded_position = self._read_position()
        self.position_log = StagePositionLog()
        self._target: StagePosition | None = None
        self._move_error: InputError | None = None
        self._last_command_s = self._last_motion_s = -math.inf
        self._is_at_rest = True
        """Whether the last two readings agree with each other and with the last command."""
        self._is_closing = False
        self._state_changed = threading.Condition()
        self._command_lock = threading.Lock()
        self._thread = threading.Thread(
            target=self._run_control_loop, name="livetrack-stage", daemon=True
        )
        self._thread.start()

    @property
    def is_moving(self) -> bool:
        """Whether a move that this controller started is in progress."""
        return self._target is not None

    def stage_to_view(self, position: StagePosition) -> complex:
        """Convert a position to a view."""
        return complex(*self._matrix @ np.subtract(position, self.start_position))

    def view_to_stage(self, view_um: complex) -> StagePosition:
        """Convert a view to a position."""
        x, y = (self._inverse_matrix @ (view_um.real, view_um.imag) + self.start_position).tolist()
        return x, y

    def set_target(self, target: StagePosition) -> None:
        """Start a move that replaces any current one. Do not wait for it."""
        self._limits.check_stage_position(target)
        with self._state_changed:
            self._interlock.check_released()
            if self._is_closing:
                raise StateError("The stage cannot move, as the run has ended.")
            if self._target is None:
                self._start_move()
            self._target = target
            self._move_error = None
            self._state_changed.notify_all()

    def move_to(self, target: StagePosition, on_poll: Callable[[], None] = lambda: None) -> None:
        """Move to a position and wait for the arrival.

        Args:
            target: The position.
            on_poll: Called every `STEP_INTERVAL_S` during the wait.
        """
        self.set_target(target)
        while True:
            with self._state_changed:
                if self._state_changed.wait_for(
                    lambda: self._target is not target, STEP_INTERVAL_S
                ):
                    if self._move_error is not None:
                        raise self._move_error
                    if self._target is not None:
                        raise StateError("Another move replaced this one; request one at a time.")
                    return
            on_poll()

    def cancel_move(self) -> bool:
        """Send no further target. Return True if a move was in progress."""
        with self._state_changed:
            if was_moving := self._target is not None:
                self._finish_move(StateError("The move was cancelled."))
            return was_moving

    def halt_motion(self) -> None:
        """Stop the motors. The caller engages the interlock first, so that they stay stopped."""
        was_moving = self.cancel_move()
        with self._command_lock, wrap_device_errors("stop the stage", "switch it off"):
            if was_moving or self._core.deviceBusy(self._device_label):
                self._core.stop(self._device_label)

    def iter_spiral_positions(self, field_size_um: tuple[float, float]) -> Iterator[StagePosition]:
        """Yield the fields within the travel, in a square spiral around the current position.

        Args:
            field_size_um: Width and height of a field.
        """
        centre_um = self.stage_to_view(self.position)
        x_spacing_um, y_spacing_um = (FIELD_SPACING_FACTOR * side for side in field_size_um)
        for radius in count(1):
            side = [complex(radius, offset) for offset in range(1 - radius, radius + 1)]
            ring = [point * rotation for rotation in (1, 1j, -1, -1j) for point in side]
            positions = [
                self.view_to_stage(
                    centre_um + complex(point.real * x_spacing_um, point.imag * y_spacing_um)
                )
                for point in ring
            ]
            if not (reachable := list(filter(self._stage_limits.contains_position, positions))):
                return
            yield from reachable

    def close(self) -> None:
        """Cancel any move and end the thread."""
        with self._state_changed:
            self._is_closing = True
            self._finish_move(StateError("The run ended before the move was complete."))
        self._thread.join(2)

    def _start_move(self) -> None:
        x, y = self.position
        limits = self._stage_limits
        clamped_position = float(np.clip(x, *limits.x_um)), float(np.clip(y, *limits.y_um))
        if math.dist(clamped_position, self.position) > _ARRIVAL_TOLERANCE_UM:
            raise LimitError(
                f"The stage is at {x:.0f}, {y:.0f} µm, outside limits.stage, so its origin may be "
                "wrong; home it, or move it within the limits by hand."
            )
        now_s = time.perf_counter()
        if now_s - self._last_motion_s >= _IDLE_DELAY_S:
            self._log_position(now_s, is_moving=True)
        self._commanded_position = clamped_position
        self._last_motion_s = now_s
        # A slow link sends fewer steps, so each may be longer at the same speed.
        step_interval_s = max(STEP_INTERVAL_S, self.read_duration_s)
        self._last_command_s = max(self._last_command_s, now_s - step_interval_s)

    def _finish_move(self, error: InputError | None) -> None:
        self._target = None
        self._move_error = error
        self._state_changed.notify_all()

    def _run_control_loop(self) -> None:
        is_failing = False
        while not self._is_closing:
            was_moving = time.perf_counter() - self._last_motion_s < _IDLE_DELAY_S
            try:
                with wrap_device_errors("drive the stage", "check its cable and its controller"):
                    self._advance_move()
                    self._update_position(was_moving)
                is_failing = False
            except InputError as error:
                with self._state_changed:
                    self._finish_move(error)
                    self._log_position(time.perf_counter(), is_moving=False)
                if not is_failing:
                    self._events.emit_event("fault", str(error))
                is_failing = True
            with self._state_changed:
                is_idle = time.perf_counter() - self._last_motion_s >= _IDLE_DELAY_S
                self._state_changed.wait(
                    _IDLE_POLL_INTERVAL_S if is_idle or is_failing else _MOVING_POLL_INTERVAL_S
                )

    def _advance_move(self) -> None:
        """Send the next step towards the target, or finish the move if the stage has arrived."""
        target = self._target
        now_s = time.perf_counter()
        elapsed_s = now_s - self._last_command_s
        if target is None or elapsed_s < STEP_INTERVAL_S:
            return
        self._last_motion_s = now_s
        is_target_sent = target == self._commanded_position
        if (is_target_sent or not self._can_retarget) and self._core.deviceBusy(self._device_label):
            if elapsed_s > self._core.getTimeoutMs() / 1000:
                raise TimeoutError(f"it is still busy after {elapsed_s:.1f} s")
        elif not is_target_sent:
            self._send_step(target, min(elapsed_s, _MAX_STEP_INTERVAL_S))
        else:
            # Some stages never report that they are busy, so check the position as well.
            error_um = math.dist(self.position, target)
            if error_um > _ARRIVAL_TOLERANCE_UM and elapsed_s <= _IDLE_DELAY_S:
                return
            if error_um > _MAX_ARRIVAL_ERROR_UM:
                raise RuntimeError(f"it stopped {error_um:.0f} µm from its target")
            with self._state_changed:
                if self._target is target:
                    self._finish_move(None)

    def _send_step(self, target: StagePosition, elapsed_s: float) -> None:
        x, y = self._commanded_position
        fraction = self._stage_limits.speed_um_s * elapsed_s / math.dist(target, (x, y))
        step = target
        if fraction < 1:
            step = x + fraction * (target[0] - x), y + fraction * (target[1] - y)
        with self._command_lock:
            if self._target is not None and not self._interlock.is_engaged:
                if self._is_at_rest:  # The last reading holds until now, however old it is.
                    self._log_position(time.perf_counter(), is_moving=True)
                    self._is_at_rest = False
                self._commanded_position = step
                self._last_command_s = time.perf_counter()
                self._core.setXYPosition(self._device_label, *step)

    def _update_position(self, was_moving: bool) -> None:
        request_s = time.perf_counter()
        position = self._read_position()
        now_s = time.perf_counter()
        with self._state_changed:
            has_moved = math.dist(position, self.position) > _POSITION_NOISE_UM
            error_um = math.dist(position, self._commanded_position)
            self._is_at_rest = not has_moved and error_um <= _POSITION_NOISE_UM
            if has_moved or was_moving:
                self.position = position
            if has_moved:
                self._last_motion_s = now_s
            is_moving = now_s - self._last_motion_s < _IDLE_DELAY_S
            self._log_position((request_s + now_s) / 2, is_moving=is_moving)

    def _log_position(self, t_s: float, *, is_moving: bool) -> None:
        self.position_log.add_position(t_s, self.stage_to_view(self.position), is_moving=is_moving)

    def _read_position(self) -> StagePosition:
        request_s = time.perf_counter()
        x, y = self._core.getXYPosition(self._device_label)
        self._read_durations_s.append(time.perf_counter() - request_s)
        self.read_duration_s = min(self._read_durations_s)
        return x, y
