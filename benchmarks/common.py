"""Helpers shared by the benchmarks.

This module imports nothing from livetrack, so that subscriber processes can load it cheaply.
"""

import itertools
import os
import sys
import time
from pathlib import Path

LOOPBACK_ENDPOINT = "tcp://127.0.0.1:0"
"""Port 0 selects an unused port."""


def get_data_path(*components):
    """Return a path in LIVETRACK_DATA, the directory of the public data sets."""
    return Path(os.environ["LIVETRACK_DATA"], *components)


def run_parts(functions_by_name, *arguments):
    """Call the functions named on the command line, or all of them, with `arguments`."""
    for name in sys.argv[1:] or functions_by_name:
        functions_by_name[name](*arguments)


def cycle_ping_pong(images):
    """Repeat `images` forwards and backwards, so that no object jumps between two frames."""
    return itertools.cycle(images + images[-2:0:-1])


def wrap_with_timer(function, totals_s, key, clock=time.perf_counter):
    """Return a wrapper that adds the duration of each call of `function` to `totals_s[key]`."""

    def call_timed(*args, **kwargs):
        start_s = clock()
        result = function(*args, **kwargs)
        totals_s[key] += clock() - start_s
        return result

    return call_timed


def time_method(owner, method_name, totals_s, key, clock=time.perf_counter):
    """Replace a method of `owner` by its `wrap_with_timer` wrapper."""
    setattr(owner, method_name, wrap_with_timer(getattr(owner, method_name), totals_s, key, clock))
