"""The settings and the stage position during each exposure, which Micro-Manager does not record.

All times are values of `time.perf_counter`.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from livetrack.core.frame import Capture

MAX_INTERPOLATION_DISTANCE_UM = 3.0
"""Distance between two stage readings above which an interpolated position is uncertain."""

_MAX_CHANGES = 1000
_MAX_POSITION_SAMPLES = 20_000
_POSITION_TIMEOUT_S = 0.25
"""Time since the last reading of a moving stage after which no frame waits for the next one."""


class AcquisitionSettings(NamedTuple):
    """The settings that are attached to a frame."""

    capture: Capture
    channel: str | None
    is_calibrated: bool = True
    """False if the objective has no pixel size, so that `capture` has that of the previous one."""


@dataclass(slots=True, eq=False)
class SettingChange:
    """One call to a device, from its start until the device is ready."""

    start_s: float
    invalidates_frames: bool
    """Whether it has an unknown effect on the frames that it overlaps."""
    end_s: float = math.inf
    new_settings: AcquisitionSettings | None = None
    is_between_frames: bool = False
    """Whether the camera was stopped during the change."""
    needs_uncertain_frame: bool = False
    """Whether one frame must be marked uncertain, as no capture shows the change (a lamp's)."""
    first_frame_index: int | None = None
    """Index of the first frame exposed entirely after the change."""


class SettingsHistory:
    """The changes that no frame follows yet. One thread records them, and another resolves them."""

    def __init__(self, settings: AcquisitionSettings) -> None:
        self._settings = settings
        self._changes: deque[SettingChange] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def record_change(self, *, invalidates_frames: bool) -> Iterator[SettingChange]:
        """Record a change that lasts for the block, which sets `new_settings` if they differ."""
        change = SettingChange(time.perf_counter(), invalidates_frames)
        with self._lock:
            if len(self._changes) == _MAX_CHANGES:  # No frames are arriving.
                self._settings = self._changes.popleft().new_settings or self._settings
            self._changes.append(change)
        try:
            yield change
        finally:
            change.end_s = time.perf_counter()

    def reset_settings(self, settings: AcquisitionSettings) -> None:
        """Set the settings of a new sequence, whose frames follow every completed change."""
        with self._lock:
            for change in self._changes:
                if change.end_s < math.inf:
                    change.is_between_frames = True
                    change.new_settings = None
            self._settings = settings

    def resolve_settings(
        self, frame_index: int, end_s: float, tolerance_s: float
    ) -> tuple[AcquisitionSettings, bool]:
        """Return the settings of a frame, and whether they are uncertain.

        Args:
            frame_index: Becomes the `first_frame_index` of the changes that precede the frame.
            end_s: Latest possible end of the exposure.
            tolerance_s: How much earlier the exposure may have ended.
        """
        with self._lock:
            for change in [*self._changes]:
                new_settings = change.new_settings or self._settings
                max_exposure_ms = max(
                    new_settings.capture.exposure_ms or 0, self._settings.capture.exposure_ms or 0
                )
                precedes_frame = change.end_s <= end_s - tolerance_s - max_exposure_ms / 1000
                if change.is_between_frames or (
                    precedes_frame and not change.needs_uncertain_frame
                ):
                    self._settings = new_settings
                    change.first_frame_index = frame_index
                    self._changes.remove(change)
                elif change.invalidates_frames and change.start_s < end_s:
                    change.needs_uncertain_frame = False
                    return self._settings, True
            return self._settings, False


class StagePositionLog:
    """Readings of the stage position along the image's axes, as x + iy in µm."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, complex]] = deque(
            [(-math.inf, 0j)], maxlen=_MAX_POSITION_SAMPLES
        )
        self._is_moving = False
        self._sample_condition = threading.Condition()

    def add_position(self, t_s: float, position_um: complex, *, is_moving: bool) -> None:
        """Add a reading.

        Args:
            t_s: Time of the reading.
            position_um: Position as x + iy.
            is_moving: If True, `interpolate_position` waits for a reading after its time.
        """
        with self._sample_condition:
            self._samples.append((t_s, position_um))
            self._is_moving = is_moving
            self._sample_condition.notify_all()

    def interpolate_position(self, t_s: float) -> tuple[tuple[float, float], bool]:
        """Return the (x, y) in µm at a non-decreasing `t_s`, and whether it is uncertain."""
        with self._sample_condition:
            samples = self._samples
            timeout_s = max(samples[-1][0] + _POSITION_TIMEOUT_S - time.perf_counter(), 0.0)
            is_bracketed = self._sample_condition.wait_for(
                lambda: not self._is_moving or samples[-1][0] > t_s, timeout_s
            )
            while len(samples) > 1 and samples[1][0] <= t_s:
                samples.popleft()
            before_s, position_um = samples[0]
            after_s, next_position_um = samples[1 if len(samples) > 1 else 0]
        step_um = next_position_um - position_um
        if step_um and -math.inf < before_s <= t_s:
            position_um += step_um * (t_s - before_s) / (after_s - before_s)
        is_uncertain = not is_bracketed or abs(step_um) > MAX_INTERPOLATION_DISTANCE_UM
        return (position_um.real, position_um.imag), is_uncertain
