"""The device thread, which executes actions so that analysis never waits for a device."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.history import SettingChange
from livetrack.control.instrument import Instrument
from livetrack.control.limits import ActionConstraints
from livetrack.control.parameters import ParameterWrite
from livetrack.control.reverts import RevertScheduler, iter_batches
from livetrack.control.transaction import SettingsTransaction
from livetrack.core.frame import Frame
from livetrack.core.threads import create_completed_future
from livetrack.errors import DeviceError, InputError, StateError
from livetrack.rules.actions import AnyAction, get_traits
from livetrack.rules.decisions import ActionOutcome, Decision

CLOSE_TIMEOUT_S = 10.0
"""Time for the devices to finish the current action and restore their settings."""
_MAX_WAIT_S = 3600.0


class DeviceContext(NamedTuple):
    """The objects that an action uses on the device thread."""

    instrument: Instrument
    transaction: SettingsTransaction
    decision: Decision
    cancel_event: threading.Event
    """Set by a pause, a halt or the end of the run."""
    save_image: Callable[[Frame, str], Future[Path]]
    """Starts to save a frame under a name."""
    reverts: RevertScheduler

    def on_poll(self) -> None:
        """Revert the timed settings that are due. Call it regularly during a move."""
        self.reverts.revert_expired_settings()


@dataclass(frozen=True, kw_only=True)
class DeviceHandler[A]:
    """The functions that check and execute one type of action on the devices."""

    check_limits: Callable[[A, ActionConstraints], None] = lambda action, constraints: None
    """Raises `InputError` if the action could never run. It calls no device."""
    resolve_write: Callable[[A, DeviceContext], ParameterWrite] | None = None
    """For an action that sets one parameter. The executor applies and reverts the write."""
    drive_devices: Callable[[A, DeviceContext], SettingChange] | None = None
    """For any other action on the devices."""


class _DeviceCall(NamedTuple):
    function: Callable[[], None]
    completion: Future[None]


class DeviceExecutor:
    """Executes actions in order of submission, and reverts those that have `for_s`.

    Args:
        instrument: The devices. A failed revert is emitted to the events of its source.
        handlers: The handler for each type of action.
        record_outcome: Receives the outcome of every submitted action, on the device thread.
        save_image: Starts to save a frame under a name.
    """

    def __init__(
        self,
        instrument: Instrument,
        handlers: Mapping[type, DeviceHandler[Any]],
        record_outcome: Callable[[ActionOutcome], object],
        save_image: Callable[[Frame, str], Future[Path]],
    ) -> None:
        self._instrument = instrument
        self._handlers = handlers
        self._record_outcome = record_outcome
        self._save_image = save_image
        self._transaction = SettingsTransaction(instrument)
        self._job_queue: SimpleQueue[_DeviceCall | None] = SimpleQueue()
        self._reverts = RevertScheduler(self._transaction, instrument.source.events, record_outcome)
        self._cancel_event = threading.Event()
        self._thread = threading.Thread(
            target=self._process_jobs, name="livetrack-devices", daemon=True
        )
        self._thread.start()

    def submit_job(self, function: Callable[[], None]) -> Future[None]:
        """Queue a call for the device thread."""
        job = _DeviceCall(function, Future())
        self._job_queue.put(job)
        return job.completion

    def submit_actions(self, decision: Decision, actions: Sequence[AnyAction]) -> Future[None]:
        """Queue some of a decision's actions. If one is refused, so are those after it."""
        context = DeviceContext(
            instrument=self._instrument,
            transaction=self._transaction,
            decision=decision,
            cancel_event=self._cancel_event,
            save_image=self._save_image,
            reverts=self._reverts,
        )
        return self.submit_job(partial(self._execute_actions, actions, context))

    def cancel_pending_actions(self) -> None:
        """Cancel the queued actions, a running sequence and the reverts of timed moves."""
        previous_event = self._cancel_event
        self._cancel_event = threading.Event()
        previous_event.set()

    def revert_timed_settings(self) -> Future[None]:
        """Queue the early revert of every timed setting. After `close`, none remains."""
        if not self._thread.is_alive():
            return create_completed_future()
        return self.submit_job(self._reverts.revert_all_settings)

    def restore_settings(self) -> Future[None]:
        """Queue the restoration of every setting that an action has changed, except positions."""
        return self.submit_job(self._transaction.restore_original_values)

    def close(self) -> None:
        """Restore the original settings and end the thread."""
        self.cancel_pending_actions()
        restored = self.restore_settings()
        self._job_queue.put(None)
        self._thread.join(CLOSE_TIMEOUT_S)
        if not restored.done():
            raise DeviceError(
                f"A device did not respond within {CLOSE_TIMEOUT_S:g} s, so its settings were not "
                "restored; check them."
            )
        restored.result()

    def _process_jobs(self) -> None:
        """Run queued device calls, and revert expired writes, until None is queued."""
        while True:
            self._reverts.revert_expired_writes()
            timeout_s = min(
                max(self._reverts.next_deadline_s - time.perf_counter(), 0), _MAX_WAIT_S
            )
            try:
                job = self._job_queue.get(timeout=timeout_s)
            except Empty:
                continue
            if job is None:
                return
            try:
                with wrap_device_errors("drive the microscope", "check its devices"):
                    job.function()
                job.completion.set_result(None)
            except InputError as error:
                job.completion.set_exception(error)

    def _execute_actions(self, actions: Sequence[AnyAction], context: DeviceContext) -> None:
        executed_count = 0
        try:
            for batch in iter_batches(actions, lambda action: get_traits(action).is_batchable):
                context.on_poll()
                if context.cancel_event.is_set() or self._instrument.interlock.is_engaged:
                    raise StateError("The run was paused or stopped before this action.")
                with wrap_device_errors("drive the microscope", "check its devices"):
                    self._execute_batch(batch, context)
                executed_count += len(batch)
        except InputError as error:
            for action in actions[executed_count:]:
                self._record_outcome(ActionOutcome(context.decision, action, "refused", str(error)))
            raise

    def _execute_batch(self, batch: list[AnyAction], context: DeviceContext) -> None:
        writes = []
        for action in batch:
            handler = self._handlers[type(action)]
            handler.check_limits(action, self._instrument.constraints)
            if handler.resolve_write is not None:
                writes.append(handler.resolve_write(action, context))
            else:
                assert handler.drive_devices is not None
                assert len(batch) == 1  # Only parameter writes can share a camera stop.
                change = handler.drive_devices(action, context)
                self._record_outcome(
                    ActionOutcome(context.decision, action, "applied", timing=change)
                )
                return
        for action, applied in zip(batch, self._transaction.apply_writes(writes), strict=True):
            self._reverts.schedule_revert(
                action, applied.undo_write, context.decision, context.cancel_event
            )
            self._record_outcome(
                ActionOutcome(context.decision, action, "applied", timing=applied.change)
            )
