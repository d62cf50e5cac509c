"""Frame order and times from file names that contain the time of day."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray

_HOUR, _SIXTY, _FRACTION = "([01][0-9]|2[0-3])", "([0-5][0-9])", "([0-9]{1,9})(?![0-9])"
_CLOCK_PATTERNS = tuple(
    re.compile(f"(?=(?<![0-9]){pattern})")  # The lookahead allows overlapping matches.
    for pattern in (
        f"{_HOUR}[^0-9]{_SIXTY}[^0-9]{_SIXTY}[^0-9]{{1,2}}{_FRACTION}",
        f"(?:[0-9]{{8}})?{_HOUR}{_SIXTY}{_SIXTY}(?:[^0-9]|(?=(?:[0-9]{{3}})+(?![0-9]))){_FRACTION}",
        f"()()(1[0-9]{{9}})[^0-9]{_FRACTION}",  # Unix time.
    )
)
_DAY_S = 86_400
_MAX_WRAP_INTERVALS = 3
"""Maximum typical step into a new second, in frame intervals, for a decimal fraction."""
_MAX_RESIDUAL_INTERVALS = 0.25
"""Maximum distance of each step from a whole number of frame intervals in a steady sequence."""


class ClockLabels(NamedTuple):
    """The time axis of some files, with one element per file."""

    frame_indices: list[int]
    """From 0. A steady sequence skips the indices of missing files."""
    times_s: list[float] | None
    """None if the last number counts the frames of each second, as in a timecode."""


def parse_clock_names(names: Sequence[str]) -> ClockLabels | None:
    """Return the time axis of names such as `10-21-07.020.png`, or None if they have no clock.

    The number after the seconds must restart in a later second. Otherwise it is a plain counter.
    """
    for pattern in _CLOCK_PATTERNS:
        # A date can resemble a time, and precedes it.
        matches = [pattern.findall(name)[-1:] for name in names]
        if all(matches) and (labels := _build_labels([match[0] for match in matches])):
            return labels
    return None


def _build_labels(clocks: list[tuple[str, str, str, str]]) -> ClockLabels | None:
    seconds = np.array([3600 * int(h or 0) + 60 * int(m or 0) + int(s) for h, m, s, _ in clocks])
    if _DAY_S / 2 < np.ptp(seconds) < _DAY_S and clocks[0][0]:
        seconds[seconds < _DAY_S / 2] += _DAY_S  # The recording passes midnight.
    seconds -= seconds.min()
    digit_count = max(len(clock[3]) for clock in clocks)
    fractions = np.array([int(clock[3]) for clock in clocks]) / 10**digit_count
    times_s, first_rows, ranks = np.unique(
        seconds + fractions, return_index=True, return_inverse=True
    )
    is_wrap = np.diff(fractions[first_rows]) <= 0
    if not is_wrap.any():
        return None
    steps_s = np.diff(times_s)
    if np.median(steps_s[is_wrap]) <= _MAX_WRAP_INTERVALS * np.median(steps_s):
        return ClockLabels(_infer_indices(steps_s)[ranks].tolist(), times_s[ranks].tolist())
    if np.diff(seconds[first_rows]).max() == 1:
        return ClockLabels(ranks.tolist(), None)
    return None  # Several recordings, each named by its start time and a counter.


def _infer_indices(steps_s: FloatArray) -> IntArray:
    intervals = steps_s / np.quantile(steps_s, 0.5, method="lower")
    counts = intervals.round().clip(1)
    if abs(intervals - counts).max() > _MAX_RESIDUAL_INTERVALS:
        counts = np.ones(len(steps_s))
    return np.concatenate([[0], counts.cumsum()]).astype(int)
