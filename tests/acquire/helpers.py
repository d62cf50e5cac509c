"""Helpers that run an acquisition thread and read its frames."""

import time
from contextlib import closing, contextmanager
from dataclasses import replace

from livetrack.acquire.acquisition import Acquisition


@contextmanager
def run_acquisition(source, duration_s=None):
    """Acquire from `source` during the block, then close it."""
    with closing(source):
        acquisition = Acquisition(source, duration_s)
        acquisition.start_thread()
        try:
            yield acquisition
        finally:
            acquisition.ring_buffer.close_reader()
            acquisition.stop_thread()


def copy_frame(frame):
    """Return a frame whose pixels outlive its slot in the ring buffer."""
    return replace(frame, planes=tuple(plane.copy() for plane in frame.planes))


def read_frames(acquisition, count, timeout_s=20):
    """Return the next `count` frames, or fewer if acquisition ends or the timeout expires."""
    frames = []
    ring_buffer = acquisition.ring_buffer
    deadline_s = time.monotonic() + timeout_s
    while len(frames) < count and not ring_buffer.is_finished and time.monotonic() < deadline_s:
        if timed_frame := ring_buffer.get_frame(0.02):
            frames.append(copy_frame(timed_frame.frame))
    return frames
