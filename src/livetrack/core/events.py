"""Events of a live run, and the queue that carries them from any thread to the stream."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

type EventKind = Literal[
    "gap",
    "fault",
    "recovered",
    "overload",
    "notice",
    "recording_started",
    "recording_stopped",
    "snapshot",
    "rule_fired",
    "rule_ended",
    "action_applied",
    "action_reverted",
    "action_refused",
    "action_cancelled",
    "action_skipped",
    "action_shown",
    "rules_changed",
    "follow_started",
    "follow_ended",
    "survey_started",
    "survey_ended",
    "mark",
    "phase_started",
    "phase_ended",
    "experiment_progress",
    "paused",
    "halted",
    "resumed",
    "sample_started",
    "results_written",
    "stopped",
]
"""Values of the `kind` key of the stream's `event` topic."""

type EventCallback = Callable[[EventKind, str], object]
"""`EventQueue.emit_event`, for components that only emit. It never blocks."""

_MAX_QUEUED_EVENTS = 10_000


@dataclass(frozen=True, slots=True)
class RunEvent:
    """One occurrence that subscribers and the run's log receive."""

    kind: EventKind
    message: str
    details: dict[str, Any] | None = None
    """Further values, as the protocol defines for `kind`."""
    lost_count: int | None = None
    """Number of lost frames, for `gap` and `stopped`."""


class EventQueue:
    """Events that await publication. If nothing drains it, it discards the oldest."""

    def __init__(self) -> None:
        self._events: deque[RunEvent] = deque(maxlen=_MAX_QUEUED_EVENTS)

    def emit_event(
        self,
        kind: EventKind,
        message: str,
        details: dict[str, Any] | None = None,
        *,
        lost_count: int | None = None,
    ) -> None:
        """Queue an event, from any thread and without blocking. See `RunEvent` for the values."""
        self._events.append(RunEvent(kind, message, details, lost_count))

    def drain_events(self) -> Iterator[RunEvent]:
        """Remove and yield the queued events, oldest first. Only one thread may call this."""
        while self._events:
            yield self._events.popleft()
