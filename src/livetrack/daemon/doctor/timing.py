"""Frame rate, jitter and latency of a streaming camera."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from livetrack.daemon.doctor.result import CheckResult
from livetrack.daemon.doctor.session import DeviceSession, FrameRecord

STREAM_DURATION_S = 3.0
MIN_FRAME_COUNT = 5
RATE_TOLERANCE = 0.2
"""Relative error within which a measured rate agrees with a requested one."""
_RATE_DURATION_S = 1.0
_MAX_JITTER_FRACTION = 0.1
"""Of the frame interval. The error in an instantaneous speed is about the same fraction."""


class StreamTiming(NamedTuple):
    """Statistics of consecutive frames. Jitter is the standard deviation of the frame interval."""

    frame_count: int
    lost_count: int
    fps: float
    """The camera's rate, which includes lost frames."""
    timestamp_jitter_ms: float
    arrival_jitter_ms: float
    latency_p50_ms: float
    """From a frame's arrival in the core until analysis could start."""
    latency_p95_ms: float


def measure_timing(frames: Sequence[FrameRecord]) -> StreamTiming | None:
    """Return the statistics, or None for fewer than `MIN_FRAME_COUNT` frames or no duration."""
    if len(frames) < MIN_FRAME_COUNT or frames[-1].t_s <= frames[0].t_s:
        return None
    index_steps = np.diff([frame.frame_index for frame in frames])
    times_s = np.array([frame.t_s for frame in frames])
    arrivals_s = np.array([frame.arrived_s for frame in frames])
    latencies_s = np.array([frame.received_s for frame in frames]) - arrivals_s
    return StreamTiming(
        frame_count=len(frames),
        lost_count=int((index_steps - 1).sum()),
        fps=float(index_steps.sum() / (times_s[-1] - times_s[0])),
        timestamp_jitter_ms=1000 * float(np.std(np.diff(times_s) / index_steps)),
        arrival_jitter_ms=1000 * float(np.std(np.diff(arrivals_s) / index_steps)),
        latency_p50_ms=1000 * float(np.percentile(latencies_s, 50)),
        latency_p95_ms=1000 * float(np.percentile(latencies_s, 95)),
    )


def measure_fps(session: DeviceSession) -> float | None:
    """Return the camera's current rate, or None if too few frames arrive."""
    timing = measure_timing(session.collect_frames(_RATE_DURATION_S, MIN_FRAME_COUNT))
    return None if timing is None else timing.fps


def check_stream(session: DeviceSession) -> Iterator[CheckResult]:
    """Measure the stream at the profile's settings."""
    # The first frames are held while the clock is fitted, which is not the steady latency.
    session.collect_frames(STREAM_DURATION_S / 3, MIN_FRAME_COUNT)
    frames = session.collect_frames(STREAM_DURATION_S, MIN_FRAME_COUNT)
    if (timing := measure_timing(frames)) is None:
        is_triggered = session.microscope.is_triggered
        cause = "the camera waits for a trigger" if is_triggered else "too few frames arrived"
        yield CheckResult(
            "ok" if is_triggered else "warn" if frames else "FAIL",
            "stream",
            f"Not measured: {cause}.",
            dict.fromkeys(StreamTiming._fields) | {"frame_count": len(frames)},
        )
        return
    clock = session.source.get_status().clock
    is_irregular = timing.timestamp_jitter_ms > _MAX_JITTER_FRACTION * 1000 / timing.fps
    yield CheckResult(
        "warn" if timing.lost_count or is_irregular else "ok",
        "stream",
        f"{timing.fps:.1f} fps, {timing.lost_count} of {timing.frame_count + timing.lost_count} "
        f"frames lost; jitter {timing.timestamp_jitter_ms:.2f} ms on the {clock} clock, "
        f"{timing.arrival_jitter_ms:.2f} ms on arrival; latency {timing.latency_p50_ms:.1f} ms "
        f"(95%: {timing.latency_p95_ms:.1f})",
        timing._asdict() | {"clock": clock},
    )
