"""The stage, focus drive, lamp, filter wheel and TTL output of the simulated microscope.

Times are values of `time.perf_counter`. Method names and parameters are pymmcore-plus's.
"""

import cmath
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from livetrack.acquire.micromanager.mmcore import (
    GenericDevice,
    ShutterDevice,
    StageDevice,
    StateDevice,
    XYStageDevice,
)
from livetrack.simulate.scene import Scene

CHANNELS = ("Transmitted", "Fluorescence")
FILTER_SWITCH_S = 0.01
"""Duration of a filter change, during which no light passes."""
TIME_CONSTANT_S = 0.008
"""Time constant of a motor's exponential approach to its target."""
_POSITION_TOLERANCE_UM = 0.02
_MAX_TIMELINE_LENGTH = 20_000
_BITS_PER_CHARACTER = 10
_CONTROLLER_LATENCY_S = 0.005
"""Time that a serial stage's controller and its USB converter add to each command."""


class ValueTimeline[Item]:
    """A piecewise constant function of time."""

    def __init__(self, initial_value: Item) -> None:
        self._changes: deque[tuple[float, Item]] = deque(
            [(-math.inf, initial_value)], maxlen=_MAX_TIMELINE_LENGTH
        )
        self._lock = threading.Lock()

    @property
    def latest_value(self) -> Item:
        """The value that was set last, even if it starts in the future."""
        return self._changes[-1][1]

    def set_value(self, value: Item, from_s: float | None = None) -> None:
        """Set the value from `from_s`, by default now, and discard any later changes."""
        from_s = time.perf_counter() if from_s is None else from_s
        with self._lock:
            while len(self._changes) > 1 and self._changes[-1][0] > from_s:
                self._changes.pop()
            self._changes.append((from_s, value))

    def get_value(self, t_s: float) -> Item:
        """Return the value at a time."""
        with self._lock:
            past_values = (value for from_s, value in reversed(self._changes) if from_s <= t_s)
            return next(past_values, self._changes[0][1])


class _MoveSegment(NamedTuple):
    start_s: float
    start_um: complex
    target_um: complex


class SimulatedMotor:
    """A motor that starts each move `lag_s` after the command. Positions are x + iy, in µm."""

    def __init__(self, lag_s: float) -> None:
        self._lag_s = lag_s
        self._segments = ValueTimeline(_MoveSegment(0.0, 0j, 0j))

    def get_position_um(self, t_s: float) -> complex:
        """Return the position at a time."""
        start_s, start_um, target_um = self._segments.get_value(t_s)
        error_um = (start_um - target_um) * math.exp(min(start_s - t_s, 0) / TIME_CONSTANT_S)
        return target_um + (error_um if abs(error_um) > _POSITION_TOLERANCE_UM else 0)

    def start_move(self, target_um: complex) -> None:
        """Start a move to a target, after the lag."""
        start_s = time.perf_counter() + self._lag_s
        segment = _MoveSegment(start_s, self.get_position_um(start_s), target_um)
        self._segments.set_value(segment, start_s)

    def stop_move(self) -> None:
        """Stop at the current position."""
        now_s = time.perf_counter()
        position_um = self.get_position_um(now_s)
        self._segments.set_value(_MoveSegment(now_s, position_um, position_um), now_s)

    def is_moving(self) -> bool:
        """Return True until the motor has reached its latest target."""
        return self.get_position_um(time.perf_counter()) != self._segments.latest_value.target_um


class _MotorizedDevice:
    """The methods common to the stage and the focus drive."""

    drive: SimulatedMotor

    def busy(self) -> bool:
        return self.drive.is_moving()

    def stop(self) -> None:
        self.drive.stop_move()

    def home(self) -> None:
        raise NotImplementedError("the simulated drives have no home or movable origin")

    set_origin = set_origin_x = set_origin_y = home


class SimulatedXYStage(_MotorizedDevice, XYStageDevice):
    """A stage with lag, whose axes may be rotated or mirrored relative to the camera's.

    With `Scene.stage_baud`, each call blocks while a text command and its reply are transmitted.
    """

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.drive = SimulatedMotor(scene.stage_lag_ms / 1000)
        self._rotation = cmath.rect(1, math.radians(scene.stage_angle_deg))
        self._is_mirrored = scene.stage_mirrored
        self._baud = scene.stage_baud

    def get_view_origin_um(self, t_s: float) -> tuple[float, float]:
        """Return the position of pixel (0, 0) on the sample at a time."""
        position_um = self.drive.get_position_um(t_s)
        origin_um = self._rotation * (position_um.conjugate() if self._is_mirrored else position_um)
        return origin_um.real, origin_um.imag

    def set_position_um(self, x: float, y: float) -> None:
        """Start a move."""
        self._transmit_text(f"M X={x:.3f} Y={y:.3f}\r", _CONTROLLER_LATENCY_S)
        self.drive.start_move(complex(x, y))
        self._transmit_text(":A\r\n")

    def get_position_um(self) -> tuple[float, float]:
        """Return the current position, not the target."""
        self._transmit_text("W X Y\r", _CONTROLLER_LATENCY_S)
        position_um = self.drive.get_position_um(time.perf_counter())
        self._transmit_text(f":A {position_um.real:.3f} {position_um.imag:.3f}\r\n")
        return position_um.real, position_um.imag

    def busy(self) -> bool:
        """Return True until the stage has reached its target."""
        self._transmit_text("/\r", _CONTROLLER_LATENCY_S)
        is_moving = self.drive.is_moving()
        self._transmit_text("N\r\n")
        return is_moving

    def _transmit_text(self, text: str, latency_s: float = 0.0) -> None:
        if self._baud is not None:
            time.sleep(latency_s + len(text) * _BITS_PER_CHARACTER / self._baud)


class SimulatedFocusDrive(_MotorizedDevice, StageDevice):
    """A focus drive, with the sample in focus at 0."""

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.drive = SimulatedMotor(scene.stage_lag_ms / 1000)

    def set_position_um(self, val: float) -> None:
        """Start a move."""
        self.drive.start_move(val)

    def get_position_um(self) -> float:
        """Return the current position, not the target."""
        return self.drive.get_position_um(time.perf_counter()).real


class SimulatedLamp(ShutterDevice):
    """A lamp with a shutter, and an `Intensity` property whose nominal value is 1."""

    def __init__(self) -> None:
        super().__init__()
        self.open_state = ValueTimeline(False)
        self.intensity = ValueTimeline(1.0)
        self.register_property(
            "Intensity",
            default_value=1.0,
            limits=(0, 4),
            getter=lambda _: self.intensity.latest_value,
            setter=lambda _, value: self.intensity.set_value(float(value)),
        )

    def get_open(self) -> bool:
        """Return True if the shutter is open."""
        return self.open_state.latest_value

    def set_open(self, open: bool) -> None:
        """Open or close the shutter."""
        self.open_state.set_value(bool(open))


class SimulatedFilterWheel(StateDevice):
    """Selects one of `CHANNELS`. Its position is None while it turns."""

    def __init__(self) -> None:
        super().__init__(enumerate(CHANNELS))
        self.position: ValueTimeline[int | None] = ValueTimeline(0)

    def get_state(self) -> int:
        """Return the target position."""
        return self.position.latest_value or 0

    def set_state(self, position: int) -> None:
        """Start to turn to a position."""
        if position != self.position.latest_value:
            self.position.set_value(None)
            self.position.set_value(int(position), time.perf_counter() + FILTER_SWITCH_S)

    def busy(self) -> bool:
        """Return True while the wheel turns."""
        return self.position.get_value(time.perf_counter()) is None


class SimulatedTtlOutput(GenericDevice):
    """A TTL line whose `State` is 0 or 1. `on_high` is called whenever it is set to 1."""

    def __init__(self, on_high: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._on_high = on_high
        self.level = ValueTimeline(0)
        self.register_property(
            "State",
            default_value=0,
            limits=(0, 1),
            getter=lambda _: self.level.latest_value,
            setter=lambda _, value: self._set_level(int(value)),
        )

    def _set_level(self, level: int) -> None:
        self.level.set_value(level)
        if level:
            self._on_high()
