"""The record of decisions in a live run: an event for each step, and a row for each action."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from livetrack.core.events import EventKind, EventQueue
from livetrack.rules.decisions import ActionOutcome, Decision, OutcomeState, append_decision_row
from livetrack.store.result_files import DECISIONS_FILE_NAME

_MAX_PENDING_OUTCOMES = 1000
_OUTCOME_EVENT_KINDS: dict[OutcomeState, EventKind] = {
    "applied": "action_applied",
    "reverted": "action_reverted",
    "refused": "action_refused",
    "cancelled": "action_cancelled",
    "skipped": "action_skipped",
}


class DecisionLog:
    """Emits each outcome at once, and writes its row when its first frame has been analysed."""

    def __init__(self, events: EventQueue) -> None:
        self._events = events
        self._new_outcomes: SimpleQueue[ActionOutcome] = SimpleQueue()
        self._pending_outcomes: list[ActionOutcome] = []
        self._write_executor = ThreadPoolExecutor(1, "livetrack-decisions")
        self._has_reported_error = False

    def record_firing(self, decision: Decision) -> None:
        """Emit the event of a rule's decision."""
        has_ended = decision.values.get("holds") is False
        self._events.emit_event(
            "rule_ended" if has_ended else "rule_fired",
            f"Rule {decision.rule_name!r} {'ended' if has_ended else 'fired'}.",
            decision.build_details(),
        )

    def record_outcome(self, outcome: ActionOutcome) -> None:
        """Emit the event of an outcome and queue its row, from any thread."""
        kind = _OUTCOME_EVENT_KINDS[outcome.state]
        self._events.emit_event(kind, str(outcome), outcome.build_details())
        self._new_outcomes.put(outcome)

    def flush_rows(
        self, frame_index: int | None, directory: Path | None, *, is_final: bool = False
    ) -> list[ActionOutcome]:
        """Write the rows that are complete, on another thread, and emit `action_shown`.

        Args:
            frame_index: The latest analysed frame, if any.
            directory: The run directory, or None to write nothing.
            is_final: Also write the outcomes that still await their first frame.

        Returns:
            The outcomes whose first frame has been analysed since the previous call.
        """
        effective_outcomes = []
        outcomes = self._pending_outcomes
        while not self._new_outcomes.empty():
            outcomes.append(self._new_outcomes.get())
        self._pending_outcomes = []
        can_wait = not is_final and len(outcomes) < _MAX_PENDING_OUTCOMES
        for outcome in outcomes:
            first_index = outcome.timing.first_frame_index if outcome.timing else None
            if first_index is not None and frame_index is not None and first_index <= frame_index:
                message = f"From frame {first_index:,}: {outcome}"
                self._events.emit_event("action_shown", message, outcome.build_details())
                effective_outcomes.append(outcome)
            elif outcome.timing is not None and can_wait:
                self._pending_outcomes.append(outcome)
                continue
            if directory is not None:
                self._write_executor.submit(self._write_row, directory, outcome)
        return effective_outcomes

    def close(self) -> None:
        """Wait until the flushed rows are written."""
        self._write_executor.shutdown()

    def _write_row(self, directory: Path, outcome: ActionOutcome) -> None:
        try:
            append_decision_row(directory, outcome)
        except OSError as error:
            if not self._has_reported_error:
                self._has_reported_error = True
                self._events.emit_event(
                    "fault",
                    f"Cannot write {directory / DECISIONS_FILE_NAME}: {error.strerror}; close it "
                    "in any other program.",
                )
