"""Tasks that run on a background thread and deliver their results on the GUI thread."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from PySide6.QtCore import QObject, QTimer

from livetrack.errors import InputError
from livetrack.viewer.labels import format_message

type ErrorCallback = Callable[[str], object]
"""Receives an error message that is ready to display."""

_POLL_INTERVAL_MS = 10
_logger = logging.getLogger("livetrack")


class _PendingTask(NamedTuple):
    future: Future[Any]
    on_success: Callable[[Any], object] | None
    on_error: ErrorCallback


class BackgroundTasks(QObject):
    """One thread that runs tasks in order. No callback runs after `close`."""

    def __init__(self, parent: QObject, on_error: ErrorCallback) -> None:
        super().__init__(parent)
        self._on_error = on_error
        self._executor = ThreadPoolExecutor(1, "livetrack-viewer")
        self._pending_tasks: deque[_PendingTask] = deque()
        self._is_closed = False
        self._timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._deliver_results)

    @property
    def is_busy(self) -> bool:
        """True while the result of any task is undelivered."""
        return bool(self._pending_tasks)

    def submit_task[Value](
        self,
        task: Callable[[], Value],
        on_success: Callable[[Value], object] | None = None,
        on_error: ErrorCallback | None = None,
    ) -> None:
        """Queue a task.

        Args:
            task: Runs on the background thread.
            on_success: Receives its return value on the GUI thread.
            on_error: Replaces the constructor's error callback for this task.
        """
        if not self._is_closed:
            future = self._executor.submit(task)
            self._pending_tasks.append(_PendingTask(future, on_success, on_error or self._on_error))
            self._timer.start()

    def submit_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` on the GUI thread after the tasks queued so far are delivered."""
        self.submit_task(lambda: None, lambda _: callback())

    def close(self, cleanup: Callable[[], object] = lambda: None) -> None:
        """Cancel the queued tasks, and end the thread after it has run `cleanup`."""
        if not self._is_closed:
            self._is_closed = True
            for task in self._pending_tasks:
                task.future.cancel()
            self._pending_tasks.clear()
            self._executor.submit(cleanup)
            self._executor.shutdown(wait=False)

    def _deliver_results(self) -> None:
        while self._pending_tasks and self._pending_tasks[0].future.done():
            task = self._pending_tasks.popleft()
            error = task.future.exception()
            if isinstance(error, InputError):
                task.on_error(format_message(str(error)))
            elif error is not None:
                _logger.error("A background task of the viewer failed.", exc_info=error)
                task.on_error(f"Internal error in livetrack: {error!r}")
            elif task.on_success is not None:
                task.on_success(task.future.result())
        if not self._pending_tasks:
            self._timer.stop()
