"""Cooperative tasks, by which decisions and commands wait without blocking the analysis thread."""

from collections.abc import Generator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from livetrack.errors import InputError

type Coroutine[T] = Generator[Future[Any] | None, None, T]
"""A generator that yields each future that it waits for, and returns its result. After yielding
None, it resumes in the next `advance_tasks`."""


def await_future[T](future: Future[T]) -> Coroutine[T]:
    """Suspend a coroutine, through `yield from`, until a future has a result or an exception."""
    yield future
    return future.result()


@dataclass(slots=True, eq=False)
class _Task:
    coroutine: Coroutine[Any]
    completion: Future[Any]
    handled_error: type[Exception]
    """Fails only the task. Any other exception propagates from the scheduler."""
    awaited: Future[Any] | None = None

    def cancel(self, error: Exception) -> None:
        self.coroutine.close()
        self.completion.set_exception(error)


class TaskScheduler:
    """Runs coroutines on the analysis thread. Other threads may call only `submit_task`."""

    def __init__(self) -> None:
        self._submitted_tasks: SimpleQueue[_Task] = SimpleQueue()
        self._suspended_tasks: list[_Task] = []
        self._cancellation_error: Exception | None = None

    def start_task[T](self, coroutine: Coroutine[T], completion: Future[T]) -> None:
        """Run a coroutine now, until it first has to wait.

        Args:
            coroutine: The task. An exception other than `InputError` is a bug, and propagates.
            completion: Receives its result or its `InputError`.
        """
        self._start_task(_Task(coroutine, completion, InputError))

    def submit_task[T](self, coroutine: Coroutine[T]) -> Future[T]:
        """Queue a coroutine for `advance_tasks`. Any exception fails only this task."""
        completion: Future[T] = Future()
        self._submitted_tasks.put(_Task(coroutine, completion, Exception))
        if self._cancellation_error is not None:
            self._cancel_submitted_tasks(self._cancellation_error)
        return completion

    def advance_tasks(self) -> None:
        """Resume the tasks whose futures are done, oldest first, then start the submitted ones."""
        for task in list(self._suspended_tasks):
            if self._run_task(task):
                self._suspended_tasks.remove(task)
        while not self._submitted_tasks.empty():
            self._start_task(self._submitted_tasks.get())

    def cancel_tasks(self, error: Exception) -> None:
        """Fail every unfinished task, and every task that is submitted later, with an error."""
        self._cancellation_error = error
        tasks = self._suspended_tasks
        self._suspended_tasks = []
        for task in tasks:
            task.cancel(error)
        self._cancel_submitted_tasks(error)

    def _cancel_submitted_tasks(self, error: Exception) -> None:
        with suppress(Empty):
            while True:
                self._submitted_tasks.get_nowait().cancel(error)

    def _start_task(self, task: _Task) -> None:
        if not self._run_task(task):
            self._suspended_tasks.append(task)

    def _run_task(self, task: _Task) -> bool:
        """Run a task for as long as it need not wait. Return True if it has finished."""
        try:
            while task.awaited is None or task.awaited.done():
                task.awaited = next(task.coroutine)
                if task.awaited is None:
                    break
        except StopIteration as stop:
            task.completion.set_result(stop.value)
        except task.handled_error as error:
            task.completion.set_exception(error)
        return task.completion.done()
