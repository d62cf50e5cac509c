"""The waits of a decision or an experiment: for a time, a mark, a frame or any predicate."""

import time
from collections.abc import Callable

from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.core.events import RunEvent
from livetrack.daemon.state import RunStateMachine
from livetrack.daemon.tasks import Coroutine
from livetrack.errors import StateError

_FRESH_FRAME_COUNT = 2
"""The first frame that arrives after an action may have been exposed before its end."""


class RunWaits:
    """Coroutines for the analysis thread, which raise `StateError` after a new pause or halt.

    Each takes the `generation` of the run's state at which its task started.
    """

    def __init__(self, state: RunStateMachine) -> None:
        self.current_frame: TimedFrame | None = None
        """The frame of this iteration of the frame loop, if it has one."""
        self._state = state
        self._mark_listeners: list[list[str]] = []

    def record_event(self, event: RunEvent) -> None:
        """Pass a mark to the tasks that wait for one."""
        if event.kind == "mark":
            for texts in self._mark_listeners:
                texts.append(event.message)

    def check_not_interrupted(self, generation: int) -> None:
        """Raise `StateError` if a pause, a halt or the shutdown has begun since `generation`."""
        if not self._state.is_generation_current(generation):
            raise StateError("The run was paused or stopped before this action ended.")

    def wait_until(self, predicate: Callable[[], object], generation: int) -> Coroutine[None]:
        """Wait until `predicate` is true. It is called once per iteration of the frame loop."""
        self.check_not_interrupted(generation)
        while not predicate():
            yield None
            self.check_not_interrupted(generation)

    def wait_for_duration(self, duration_s: float, generation: int) -> Coroutine[None]:
        """Wait for a time on the computer's clock."""
        deadline_s = time.perf_counter() + duration_s
        yield from self.wait_until(lambda: time.perf_counter() >= deadline_s, generation)

    def wait_for_mark(self, text: str, generation: int) -> Coroutine[None]:
        """Wait for a mark with this text."""
        texts: list[str] = []
        self._mark_listeners.append(texts)
        try:
            yield from self.wait_until(lambda: text in texts, generation)
        finally:
            self._mark_listeners = [other for other in self._mark_listeners if other is not texts]

    def wait_for_fresh_frame(self, generation: int) -> Coroutine[None]:
        """Wait until the frames that were exposed before now have been analysed."""
        start_s = time.perf_counter()
        fresh_indices = set()

        def has_fresh_frames() -> bool:
            if self.current_frame is not None and self.current_frame.arrived_s > start_s:
                fresh_indices.add(self.current_frame.frame.index)
            return len(fresh_indices) >= _FRESH_FRAME_COUNT

        yield from self.wait_until(has_fresh_frames, generation)
