"""Exposure times from timestamps that may only record when the driver delivered each frame.

A steady camera exposes frame k at t0 + k T, and its timestamp is that time or later. The clock is
therefore the closest line below the timestamps: the middle edge of their lower convex hull.
"""

import math
from collections import deque
from itertools import pairwise
from statistics import median
from typing import NamedTuple

_FIT_HISTORY_FRAMES = 256
_REFIT_INTERVAL_FRAMES = 16
_MIN_FIT_TIMESTAMPS = 8
_INITIAL_FIT_FRAMES = 48
_INITIAL_FIT_DURATION_S = 0.5
_LATE_THRESHOLD_PERIODS = 0.85
"""Delay from which a frame is either part of a burst or follows a missing frame."""
_EARLY_THRESHOLD_PERIODS = -0.5
_LATE_DELIVERY_COUNT = 4
"""Number of deliveries without a decrease in delay after which the driver will not catch up."""
_MAX_SLEW_PERIODS = 0.02
_MIN_STEP_S = 1e-4


class Timestamp(NamedTuple):
    """The index and time of a frame."""

    tick: int
    t_s: float


class ClockFit(NamedTuple):
    """A line that maps frame index to time."""

    origin: Timestamp
    period_s: float
    jitter_periods: float
    """Median absolute difference between a frame interval and the period."""
    has_bursts: bool
    max_delay_periods: float = 0.0
    """Largest delay among the fitted timestamps."""

    def predict_time_s(self, tick: int) -> float:
        """Return the exposure time of a frame."""
        return self.origin.t_s + (tick - self.origin.tick) * self.period_s

    def compute_delay_periods(self, timestamp: Timestamp) -> float:
        """Return the delay of a timestamp after its predicted time, in periods."""
        return (timestamp.t_s - self.predict_time_s(timestamp.tick)) / self.period_s


def fit_clock(timestamps: list[Timestamp]) -> ClockFit | None:
    """Fit a line to timestamps in order of tick, or return None if the rate is not steady."""
    hull: list[Timestamp] = []
    for timestamp in timestamps:
        while len(hull) > 1 and (
            _compute_period_s(hull[-2], hull[-1]) >= _compute_period_s(hull[-1], timestamp)
        ):
            hull.pop()
        hull.append(timestamp)
    middle_tick = (timestamps[0].tick + timestamps[-1].tick) / 2
    edge_start, edge_end = next(edge for edge in pairwise(hull) if edge[1].tick >= middle_tick)
    period_s = _compute_period_s(edge_start, edge_end)
    if period_s <= 0:
        return None
    intervals = [_compute_period_s(*pair) / period_s for pair in pairwise(timestamps)]
    fit = ClockFit(
        origin=edge_start,
        period_s=period_s,
        jitter_periods=median(abs(interval - 1) for interval in intervals),
        has_bursts=min(intervals) < 0.5,
    )
    # A driver pauses when its queue is empty, so the frame before a pause must have a short delay.
    is_prompt = [
        fit.compute_delay_periods(timestamp) < 1.25
        for timestamp, interval in zip(timestamps, intervals, strict=False)
        if interval > 0.9
    ]
    if len(is_prompt) < 2 or sum(is_prompt) < 0.9 * len(is_prompt):
        return None
    return fit._replace(max_delay_periods=max(map(fit.compute_delay_periods, timestamps)))


def _compute_period_s(first: Timestamp, second: Timestamp) -> float:
    return (second.t_s - first.t_s) / (second.tick - first.tick)


class SteadyClock[Item]:
    """Assigns frame times, and detects frames that a steady camera exposed but did not deliver.

    A late frame is held until its successors show the cause, which in a burst is immediate. The
    first frames are held until the rate is known.

    Args:
        max_held_frames: Maximum number of held frames. With 1, no clock is fitted.
    """

    def __init__(self, max_held_frames: int) -> None:
        self._max_held_frames = max_held_frames
        self._held_frames: list[tuple[Timestamp, Item]] = []
        self._recent_timestamps: deque[Timestamp] = deque(maxlen=_FIT_HISTORY_FRAMES)
        self._unfitted_count = 0
        self._clock_fit: ClockFit | None = None
        self._is_initializing = True
        self._missed_count = 0
        self._first_reliable_tick = 0
        self._last_timestamp: Timestamp | None = None

    @property
    def is_fitted(self) -> bool:
        """Whether the fitted times currently replace the camera's timestamps."""
        return self._clock_fit is not None and self._clock_fit.has_bursts

    def add_frame(self, tick: int, t_s: float, item: Item) -> list[tuple[Timestamp, Item]]:
        """Add a frame, and return the frames whose index and time are now final.

        Args:
            tick: The camera's frame index.
            t_s: The camera's timestamp.
            item: Payload, which is returned with the final timestamp.
        """
        self._held_frames.append((Timestamp(tick + self._missed_count, t_s), item))
        if len(self._held_frames) < self._max_held_frames:
            if self._clock_fit is not None and self._can_catch_up(self._clock_fit):
                return []
            self._validate_fit()
            if (
                self._is_initializing
                and len(self._held_frames) < _INITIAL_FIT_FRAMES
                and t_s - self._held_frames[0][0].t_s < _INITIAL_FIT_DURATION_S
            ):
                return []
        return self.flush_frames()

    def flush_frames(self) -> list[tuple[Timestamp, Item]]:
        """Finalize and return the held frames, without waiting for their successors."""
        if not self._held_frames:
            return []
        fit = self._clock_fit
        last_timestamp = self._held_frames[-1][0]
        # A truncated burst ends with a delay, although no frame is missing.
        is_truncated_burst = (
            fit is not None
            and fit.has_bursts
            and 0 < fit.compute_delay_periods(last_timestamp) < fit.max_delay_periods + 0.5
        )
        if not is_truncated_burst:
            self._validate_fit()
        frames, self._held_frames = self._held_frames, []
        self._recent_timestamps.extend(timestamp for timestamp, _ in frames)
        self._unfitted_count += len(frames)
        needs_fit = (
            self._is_initializing
            or len(frames) > 1
            or self._unfitted_count >= _REFIT_INTERVAL_FRAMES
        )
        can_fit = self._max_held_frames > 1 and len(self._recent_timestamps) >= _MIN_FIT_TIMESTAMPS
        if needs_fit and can_fit:
            self._clock_fit = fit_clock(list(self._recent_timestamps))
            self._unfitted_count = 0
        self._is_initializing = False
        return [(self._finalize_timestamp(timestamp), item) for timestamp, item in frames]

    def reset_fit(self) -> None:
        """Discard the fit, so that a new rate is not counted as lost frames."""
        self._is_initializing = self.is_fitted
        self._clock_fit = None
        self._recent_timestamps.clear()

    def _compute_held_delays(self, fit: ClockFit) -> list[float]:
        return [fit.compute_delay_periods(timestamp) for timestamp, _ in self._held_frames]

    def _can_catch_up(self, fit: ClockFit) -> bool:
        """Return True if the last frame is late, but may be part of an unfinished burst."""
        if fit.compute_delay_periods(self._held_frames[-1][0]) < _LATE_THRESHOLD_PERIODS:
            return False
        delays = self._compute_held_delays(fit)
        delivery_count = sum(after > before - 0.1 for before, after in pairwise(delays))
        return delivery_count < _LATE_DELIVERY_COUNT

    def _validate_fit(self) -> None:
        """If the held frames are off the line, count missing frames or else reset the fit."""
        if (fit := self._clock_fit) is None:
            return
        delays = self._compute_held_delays(fit)
        if min(delays) < _EARLY_THRESHOLD_PERIODS:
            self.reset_fit()
        elif min(delays) >= _LATE_THRESHOLD_PERIODS:
            tick = self._held_frames[0][0].tick
            is_reliable = tick >= self._first_reliable_tick
            missing_counts = self._count_missing_frames(fit, delays) if is_reliable else None
            if missing_counts is None:
                # A software-timed camera pauses for any duration, by chance also a whole period.
                self._first_reliable_tick = tick + 4 * _FIT_HISTORY_FRAMES
                self.reset_fit()
                return
            if fit.has_bursts:
                # A slightly lower rate would otherwise count as a series of missing frames.
                self._first_reliable_tick = tick + missing_counts[-1] + _FIT_HISTORY_FRAMES // 2
            self._missed_count += missing_counts[-1]
            self._held_frames = [
                (Timestamp(timestamp.tick + count, timestamp.t_s), item)
                for (timestamp, item), count in zip(self._held_frames, missing_counts, strict=True)
            ]

    def _count_missing_frames(self, fit: ClockFit, delays: list[float]) -> list[int] | None:
        """Return the missing count before each held frame, or None if none explains the delays."""
        if fit.has_bursts:
            burst_end_delays = [
                before for before, after in pairwise(delays) if after > before - 0.1
            ]
            if max(burst_end_delays, default=0.0) - min(delays) > 1.25:
                return None
            return [int(min(delays) + 1 - _LATE_THRESHOLD_PERIODS)] * len(delays)
        baseline_delay = fit.compute_delay_periods(self._recent_timestamps[-1])
        counts = [round(delay - baseline_delay) for delay in delays]
        max_residual = max(
            abs(delay - baseline_delay - count) for delay, count in zip(delays, counts, strict=True)
        )
        is_integral = max_residual < 0.05 + 4 * fit.jitter_periods and counts[0] > 0
        is_consistent = counts == sorted(counts) and len(set(counts)) <= 2
        return counts if is_integral and is_consistent else None

    def _finalize_timestamp(self, timestamp: Timestamp) -> Timestamp:
        fit = self._clock_fit
        previous = self._last_timestamp
        t_s = timestamp.t_s
        if fit is not None and fit.has_bursts:
            t_s = fit.predict_time_s(timestamp.tick)
            if previous is not None and abs(offset := fit.compute_delay_periods(previous)) < 1:
                # Slew to a new fit, because a step in time would appear as a jump in speed.
                t_s += math.copysign(max(abs(offset) - _MAX_SLEW_PERIODS, 0), offset) * fit.period_s
        if previous is not None and t_s <= previous.t_s:
            t_s = previous.t_s + (_MIN_STEP_S if fit is None else fit.period_s / 2)
        self._last_timestamp = Timestamp(timestamp.tick, t_s)
        return self._last_timestamp
