"""Execution of the tracer: synchronous for recordings, and on another thread in live runs."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from livetrack.flagellum.monitor import WaveformMonitor
from livetrack.flagellum.records import FlagellumTraces, Heads, TracingInput, Waveform
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.flagellum.tracer import FlagellumTracer

MAX_PENDING_FRAMES = 64
_MAX_PENDING_BYTES = 128_000_000
_MIN_PENDING_FRAMES = 4
_DECREASE_FACTOR = 0.7
_INCREASE_FACTOR = 1.15
_INCREASE_INTERVAL_S = 0.5
"""Time for which the queue must be short before more cells are traced."""


class FrameOutput(NamedTuple):
    """The traces of one frame, and the waveforms of all cells up to it."""

    traces: FlagellumTraces
    waveforms: dict[int, Waveform]


class InlineRunner:
    """Traces every cell in every frame before it returns, so its output is reproducible."""

    def __init__(self, settings: FlagellumSettings) -> None:
        self._tracer = FlagellumTracer(settings)
        self._monitor = WaveformMonitor(settings)

    def process_frame(self, tracing_input: TracingInput) -> list[FrameOutput]:
        """Return the output for this frame."""
        traces = self._tracer.trace_frame(tracing_input)
        return [FrameOutput(traces, self._monitor.update_waveforms(traces))]

    def close(self) -> None:
        """Do nothing, as there is no thread."""


class BackgroundRunner:
    """Queues frames for an `InlineRunner` on another thread. It must be closed.

    A waveform needs consecutive frames, so a growing queue reduces the number of cells, and the
    last rows of `Heads` are omitted. Frames are skipped only if the queue is full.
    """

    def __init__(self, runner: InlineRunner) -> None:
        self._runner = runner
        self._executor = ThreadPoolExecutor(1, "livetrack-flagellum")
        self._pending: deque[tuple[Future[list[FrameOutput]], int]] = deque()
        """The queued frames, each with its `skipped_count`."""
        self._max_cell_count: int | None = None
        self._skipped_count = 0
        self._frames_since_decrease = 0
        self._next_increase_s = 0.0

    def process_frame(self, tracing_input: TracingInput) -> list[FrameOutput]:
        """Queue a copy of a frame, and return the outputs of the earlier ones that are complete."""
        outputs = []
        while self._pending and self._pending[0][0].done():
            future, skipped_count = self._pending.popleft()
            for traces, waveforms in future.result():
                outputs.append(FrameOutput(replace(traces, skipped_count=skipped_count), waveforms))
        pixels, heads = tracing_input.pixels, tracing_input.heads
        capacity = min(
            max(_MAX_PENDING_BYTES // pixels.nbytes, _MIN_PENDING_FRAMES), MAX_PENDING_FRAMES
        )
        self._update_cell_limit(len(heads.id), capacity, tracing_input.t_s)
        self._skipped_count += len(heads.id)
        if len(self._pending) < capacity:
            heads = Heads._make(column[: self._max_cell_count] for column in heads)
            # The ring buffer reuses the memory of the pixels.
            queued_input = tracing_input._replace(pixels=pixels.copy(), heads=heads)
            future = self._executor.submit(self._runner.process_frame, queued_input)
            self._pending.append((future, self._skipped_count - len(heads.id)))
            self._skipped_count = 0
        return outputs

    def close(self) -> None:
        """Discard the queued frames, and let the thread end."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        self._pending.clear()

    def _update_cell_limit(self, cell_count: int, capacity: int, t_s: float) -> None:
        self._frames_since_decrease += 1
        limit = min(self._max_cell_count or cell_count, cell_count)
        if len(self._pending) > capacity // 4:
            self._next_increase_s = t_s + _INCREASE_INTERVAL_S
        # A new limit has an effect only after the frames that are already queued.
        if len(self._pending) > capacity // 2 and self._frames_since_decrease > capacity // 2:
            self._max_cell_count = max(int(_DECREASE_FACTOR * limit), 1)
            self._frames_since_decrease = 0
        elif self._max_cell_count is not None and t_s >= self._next_increase_s:
            increased_limit = int(_INCREASE_FACTOR * limit) + 1
            self._max_cell_count = None if limit == cell_count else increased_limit
            self._next_increase_s = t_s + _INCREASE_INTERVAL_S
