"""Polling with a timeout that is long enough for a loaded machine."""

import time

TIMEOUT_S = 60


def wait_until(predicate):
    """Return the first true value of `predicate()`, or fail after `TIMEOUT_S`."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (value := predicate()):
        assert time.monotonic() < deadline_s, f"The condition was not met in {TIMEOUT_S} s."
        time.sleep(0.005)
    return value
