"""Frame counts, latency and overload of a live run, which make up its `Status`."""

import time
from collections import deque
from dataclasses import replace

import numpy as np

from livetrack.acquire.acquisition import Acquisition
from livetrack.daemon.run_sink import RunSink
from livetrack.daemon.state import RunStateMachine, Status
from livetrack.motility.records import FieldStats

LATENCY_HISTORY_S = 10.0
"""Age of the oldest frame in the latency percentiles."""
MAX_LATENCY_SAMPLES = 1000
_MIN_PACE_HISTORY_S = 2.0
_MAX_PACE_HISTORY_S = 5.0
_MIN_REAL_TIME_PACE = 0.8
"""Frame time per second of real time below which a source is behind, and not just jittering."""
_STALL_INTERVAL_COUNT = 5


class HealthMonitor:
    """Measures a run on the analysis thread. Any thread may read `status`."""

    def __init__(self, state: RunStateMachine, run_sink: RunSink) -> None:
        self.frame_count = 0
        self.dropped_count = 0
        self.frame_index: int | None = None
        self.t_s: float | None = None
        self.is_overloaded = False
        """True from when the ring buffer is half full until it is empty."""
        self._state = state
        self._run_sink = run_sink
        self._status = Status()
        self._latency_samples: deque[tuple[float, float]] = deque(maxlen=MAX_LATENCY_SAMPLES)
        """Pairs of `time.perf_counter` and latency in ms."""
        self._pace_samples: deque[tuple[float, float]] = deque()
        """Pairs of `time.perf_counter` and frame time."""

    @property
    def status(self) -> Status:
        """The latest measurements, with the current state."""
        return replace(self._status, state=self._state.run_state)

    def count_frame(self, frame_index: int, t_s: float) -> int:
        """Count an analysed frame. Return the number of frames lost directly before it."""
        lost_count = frame_index - self.frame_count - self.dropped_count
        self.frame_count += 1
        self.dropped_count += lost_count
        self.frame_index = frame_index
        self.t_s = t_s
        return lost_count

    def add_latency(self, arrived_s: float, published_s: float) -> None:
        """Record the times of a frame's arrival and of the publication of its tracks."""
        self._latency_samples.append((published_s, 1000 * (published_s - arrived_s)))

    def record_fault(self, message: str) -> None:
        """Set the latest fault."""
        self._status = replace(self._status, fault=message)

    def record_startup_progress(self, progress: float | None) -> None:
        """Set `Status.startup_progress`."""
        self._status = replace(self._status, startup_progress=progress)

    def record_heartbeat(self) -> None:
        """Record that the analysis thread is running and the source is healthy."""
        self._status = replace(self._status, heartbeat_count=self._status.heartbeat_count + 1)

    def update_overload(self, acquisition: Acquisition) -> bool:
        """Update `is_overloaded`. Return True if an overload has just begun."""
        was_overloaded = self.is_overloaded
        threshold = 0 if was_overloaded else acquisition.ring_buffer.capacity // 2
        self.is_overloaded = len(acquisition.ring_buffer) > threshold
        return self.is_overloaded and not was_overloaded

    def update_statistics(self, stats: FieldStats) -> float | None:
        """Update the counts and statistics. Return the frame rate since the previous update.

        That rate is per second of frame time. The status has the rate per second of real time,
        which is lower for a simulation or a replay that cannot keep pace.
        """
        previous = self._status
        fps = None
        if previous.t_s is not None and self.t_s is not None:
            fps = (self.frame_count - previous.frames) / (self.t_s - previous.t_s)
        pace = self._measure_pace(time.perf_counter())
        self._update_counts(stats, fps and fps * pace)
        return fps

    def count_remaining_drops(self, acquisition: Acquisition, stats: FieldStats) -> None:
        """Make the final update, counting every frame acquired but not analysed as dropped."""
        self.dropped_count = acquisition.acquired_count - self.frame_count
        self._update_counts(stats, self._status.fps)

    def update_status(self, acquisition: Acquisition, now_s: float) -> Status:
        """Measure the queue, the storage and the latency up to `now_s`, and return the status."""
        samples = self._latency_samples
        while samples and samples[0][0] < now_s - LATENCY_HISTORY_S:
            samples.popleft()
        p50_ms = p95_ms = p99_ms = None
        if samples:
            latencies_ms = [latency_ms for _, latency_ms in samples]
            quantiles_ms = np.quantile(latencies_ms, (0.5, 0.95, 0.99), method="inverted_cdf")
            p50_ms, p95_ms, p99_ms = quantiles_ms.tolist()
        run_state = self._state.run_state
        stall_s = max(_MIN_PACE_HISTORY_S, _STALL_INTERVAL_COUNT / (self._status.fps or 1))
        is_delivering = samples and run_state == "running" and now_s - samples[-1][0] < stall_s
        has_frame_rate = is_delivering or (samples and run_state == "stopped")
        writer = self._run_sink.writer
        self._status = replace(
            self._status,
            fps=self._status.fps if has_frame_rate else None,
            queue_frames=len(acquisition.ring_buffer),
            queue_capacity=acquisition.ring_buffer.capacity,
            latency_p50_ms=p50_ms,
            latency_p95_ms=p95_ms,
            latency_p99_ms=p99_ms,
            overloaded=self.is_overloaded,
            unsaved=writer.unsaved_count if writer else 0,
            recording=self._run_sink.is_recording,
            reopened=acquisition.reconnect_count,
        )
        return self.status

    def _measure_pace(self, now_s: float) -> float:
        """Return the recent frame time per second of real time, or 1 unless it is clearly lower."""
        samples = self._pace_samples
        samples.append((now_s, self.t_s or 0.0))
        while len(samples) > 2 and samples[0][0] < now_s - _MAX_PACE_HISTORY_S:
            samples.popleft()
        (first_s, first_t_s), (_, last_t_s) = samples[0], samples[-1]
        if now_s - first_s < _MIN_PACE_HISTORY_S:
            return 1.0
        pace = (last_t_s - first_t_s) / (now_s - first_s)
        return pace if pace < _MIN_REAL_TIME_PACE else 1.0

    def _update_counts(self, stats: FieldStats, fps: float | None) -> None:
        self._status = replace(
            self._status,
            frames=self.frame_count,
            dropped=self.dropped_count,
            t_s=self.t_s,
            fps=fps,
            stats=stats,
        )
