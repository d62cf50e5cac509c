"""The schedule on which actions with `for_s` are reverted."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

from livetrack.control.parameters import ParameterWrite
from livetrack.control.transaction import SettingsTransaction
from livetrack.core.events import EventQueue
from livetrack.errors import InputError
from livetrack.rules.actions import AnyAction, RevertibleAction
from livetrack.rules.decisions import ActionOutcome, Decision


class _ScheduledRevert(NamedTuple):
    deadline_s: float
    undo_write: ParameterWrite
    decision: Decision
    action: AnyAction
    cancel_event: threading.Event


class RevertScheduler:
    """Holds the pending revert of each parameter. Only the device thread uses it.

    Code that waits on that thread must wake by `next_deadline_s` and call `revert_expired_writes`.
    Times are values of `time.perf_counter`.

    Args:
        transaction: Applies the reverts.
        events: Receives a fault if a revert fails.
        record_outcome: Receives the outcome of each revert.
    """

    def __init__(
        self,
        transaction: SettingsTransaction,
        events: EventQueue,
        record_outcome: Callable[[ActionOutcome], object],
    ) -> None:
        self._transaction = transaction
        self._events = events
        self._record_outcome = record_outcome
        self._reverts: dict[str, _ScheduledRevert] = {}
        self._observers: list[Callable[[str], None]] = []

    @property
    def next_deadline_s(self) -> float:
        """The time of the next revert, or infinity if none is pending."""
        return min((revert.deadline_s for revert in self._reverts.values()), default=math.inf)

    def schedule_revert(
        self,
        action: AnyAction,
        undo_write: ParameterWrite,
        decision: Decision,
        cancel_event: threading.Event,
    ) -> None:
        """Replace any pending revert of the parameter by that of `action`, if it has one.

        Args:
            action: An action that has just been applied.
            undo_write: Restores the value before the action.
            decision: The decision that contains the action.
            cancel_event: If it is set by the deadline, a position is not reverted.
        """
        parameter = undo_write.parameter
        previous = self._reverts.pop(parameter.name, None)
        if not isinstance(action, RevertibleAction) or action.for_s is None:
            return
        # Overlapping timed writes revert to the value before the first.
        if previous and not (parameter.is_position and previous.cancel_event.is_set()):
            undo_write = previous.undo_write
        deadline_s = time.perf_counter() + action.for_s
        self._reverts[parameter.name] = _ScheduledRevert(
            deadline_s, undo_write, decision, action, cancel_event
        )

    def revert_expired_writes(self) -> None:
        """Revert the settings that are due, and then the positions."""
        self.revert_expired_settings()
        self._revert_writes(time.perf_counter(), is_position=True)

    def revert_expired_settings(self) -> None:
        """Revert what is due except positions, so that it may be called during a move."""
        self._revert_writes(time.perf_counter(), is_position=False)

    def revert_all_settings(self) -> None:
        """Revert every timed setting now, ahead of its deadline. Positions are not reverted."""
        self._revert_writes(math.inf, is_position=False)

    @contextmanager
    def observe_reverts(self, on_revert: Callable[[str], None]) -> Iterator[None]:
        """Pass the name of each parameter that is reverted during the block to `on_revert`."""
        self._observers.append(on_revert)
        try:
            yield
        finally:
            self._observers.remove(on_revert)

    def _revert_writes(self, until_s: float, *, is_position: bool) -> None:
        """Revert the positions or the settings that are due by `until_s`, latest first."""
        expired = [
            revert
            for revert in reversed(self._reverts.values())
            if revert.deadline_s <= until_s
            and revert.undo_write.parameter.is_position == is_position
        ]
        for revert in expired:
            del self._reverts[revert.undo_write.parameter.name]
        for batch in iter_batches(expired, lambda revert: revert.undo_write.parameter.stops_camera):
            first = batch[0]
            if is_position and first.cancel_event.is_set():  # The user may be handling the slide.
                reason = "The position does not go back, as the run was paused or stopped."
                self._record_outcome(ActionOutcome(first.decision, first.action, "skipped", reason))
            else:
                self._revert_batch(batch)

    def _revert_batch(self, batch: list[_ScheduledRevert]) -> None:
        try:
            applied_writes = self._transaction.apply_writes([revert.undo_write for revert in batch])
        except InputError as error:
            name = batch[0].undo_write.parameter.name
            self._events.emit_event("fault", f"The {name} was not reverted. {error}")
            return
        for revert, applied in zip(batch, applied_writes, strict=True):
            for on_revert in self._observers:
                on_revert(revert.undo_write.parameter.name)
            self._record_outcome(
                ActionOutcome(revert.decision, revert.action, "reverted", timing=applied.change)
            )


def iter_batches[T](items: Sequence[T], is_batched: Callable[[T], bool]) -> Iterator[list[T]]:
    """Yield consecutive items that satisfy `is_batched` together, and each other item alone."""
    for should_batch, group in groupby(items, is_batched):
        if should_batch:
            yield list(group)
        else:
            yield from ([item] for item in group)
