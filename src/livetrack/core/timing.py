"""Rate limiting of periodic work."""

import math


class IntervalTimer:
    """Expires at most once per interval, on a clock that the caller reads. It starts expired."""

    def __init__(self) -> None:
        self._deadline_s = -math.inf

    def restart_if_expired(self, now_s: float, interval_s: float) -> bool:
        """Start a new interval if the previous one has elapsed.

        Args:
            now_s: Current time.
            interval_s: Length of the new interval.

        Returns:
            True if the timer had expired, so that the periodic work is to run now.
        """
        if now_s < self._deadline_s:
            return False
        self._deadline_s = now_s + interval_s
        return True

    def expire_now(self) -> None:
        """End the current interval."""
        self._deadline_s = -math.inf
