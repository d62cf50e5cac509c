"""The frame rate of a recording, and the time that its statistics exclude, by cause."""

import math
from collections import defaultdict
from typing import NamedTuple

from livetrack.core.summary import ExclusionCause
from livetrack.core.view import View, ViewChange
from livetrack.motility.parameters import GAPS

_CAUSE_BY_CHANGE: dict[ViewChange, ExclusionCause] = {
    "jump": "motion",
    "focus": "focus",
    "light": "light",
}


class _Interval(NamedTuple):
    """The time before an analysed frame."""

    duration_s: float
    exposure_count: int
    """Number of frames that the camera exposed, including lost ones."""
    has_repeats: bool
    view: View

    @property
    def period_s(self) -> float:
        return self.duration_s / self.exposure_count


def count_exposures(index_step: int, repeat_count: int) -> int:
    """Return the number of exposures from one analysed frame to the next, including lost ones.

    A file's indices include its repeated images, and those of a live source do not.
    """
    return max(index_step - repeat_count, 1)


class Timeline:
    """Assigns each frame interval to the analysed time or to one cause of exclusion.

    An interval that is much longer than both of its neighbours is a gap: a pause, or a frozen
    camera. A gap does not enter the frame rate, whereas a lasting change of rate does.
    """

    def __init__(self) -> None:
        self.repeat_count = 0
        self.gap_count = 0
        self.excluded_s: defaultdict[ExclusionCause, float] = defaultdict(float)
        self._exposure_count = 0
        self._exposure_s = 0.0
        self._previous_frame: tuple[int, float] | None = None
        self._previous_period_s = 0.0
        self._pending_interval: _Interval | None = None
        self._settling_cause: ExclusionCause = "motion"

    @property
    def fps(self) -> float | None:
        """The mean rate of exposures outside the gaps."""
        return self._exposure_count / self._exposure_s if self._exposure_s else None

    def add_frame(self, index: int, t_s: float, repeat_count: int, view: View) -> None:
        """Add the next analysed frame, and the number of repeated images directly before it."""
        self.repeat_count += repeat_count
        if self._previous_frame is not None and t_s > self._previous_frame[1]:
            previous_index, previous_t_s = self._previous_frame
            exposure_count = count_exposures(index - previous_index, repeat_count)
            interval = _Interval(t_s - previous_t_s, exposure_count, repeat_count > 0, view)
            self._assign_pending_interval(interval.period_s)
            self._pending_interval = interval
        self._previous_frame = index, t_s

    def finish_intervals(self, trailing_repeat_count: int, repeat_fps: float | None) -> None:
        """Assign the last interval, and the repeats after it, which have the rate `repeat_fps`."""
        self._assign_pending_interval(0.0)
        self.repeat_count += trailing_repeat_count
        if (frozen_s := trailing_repeat_count / (repeat_fps or math.inf)) > GAPS.min_gap_s:
            self.excluded_s["frozen"] += frozen_s

    def _assign_pending_interval(self, next_period_s: float) -> None:
        if (interval := self._pending_interval) is None:
            return
        self._pending_interval = None
        period_s = max(self._previous_period_s, next_period_s)
        self._previous_period_s = interval.period_s
        duration_s, view = interval.duration_s, interval.view
        if period_s and interval.period_s > max(GAPS.min_period_factor * period_s, GAPS.min_gap_s):
            self.gap_count += 1
            self._settling_cause = "frozen" if interval.has_repeats else "gap"
            self.excluded_s[self._settling_cause] += duration_s
            return
        self._exposure_count += interval.exposure_count
        self._exposure_s += duration_s
        if view.change is not None:
            self._settling_cause = _CAUSE_BY_CHANGE[view.change]
        if view.settled:
            self._settling_cause = "motion"
            if view.is_selected:
                self.excluded_s["selected"] += duration_s
        else:
            self._settling_cause = view.fault or self._settling_cause
            self.excluded_s[self._settling_cause] += duration_s
