"""Asynchronous changes to one sample, which every page that displays it shares."""

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal

from livetrack import lab
from livetrack.viewer.background import BackgroundTasks, ErrorCallback
from livetrack.viewer.session import Session


class SampleEditor(QObject):
    """Runs the operations of `livetrack.lab` on one sample, in order, in the worker process."""

    sample_changed = Signal()

    def __init__(self, parent: QObject, session: Session, sample: lab.Sample) -> None:
        super().__init__(parent)
        self.session = session
        self.sample = sample
        self.default_operator = ""
        """Name to log while the session has no operator. If it is empty, one is requested."""
        self._directory = sample.directory
        """The directory after the last completed operation, since one can rename it."""
        self._tasks = BackgroundTasks(self, session.error_raised.emit)

    @property
    def is_busy(self) -> bool:
        """True while an operation is pending."""
        return self._tasks.is_busy

    def submit_change(
        self,
        operation: Callable[..., lab.Sample],
        *args: object,
        on_done: Callable[[], object] = lambda: None,
        on_error: ErrorCallback | None = None,
    ) -> None:
        """Queue `operation(directory, *args, operator)`, once the operator is known.

        Args:
            operation: A function of `livetrack.lab` that returns the changed sample.
            *args: Its arguments between the directory and the operator.
            on_done: Called after `sample_changed`, unless the operation fails.
            on_error: Replaces the session's `error_raised`.
        """

        def run_operation(operator: str) -> lab.Sample:
            sample = self.session.worker.call_function(operation, self._directory, *args, operator)
            self._directory = sample.directory
            return sample

        def handle_sample(sample: lab.Sample) -> None:
            self.sample = sample
            self.sample_changed.emit()
            on_done()

        def submit_operation(operator: str) -> None:
            self._tasks.submit_task(lambda: run_operation(operator), handle_sample, on_error)

        if self.default_operator and not self.session.operator:
            submit_operation(self.default_operator)
        else:
            self.session.request_operator(submit_operation)

    def submit_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` after the operations that are queued so far."""
        self._tasks.submit_callback(callback)

    def close(self) -> None:
        """End the background thread. An operation that has started is completed."""
        self._tasks.close()
