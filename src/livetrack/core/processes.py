"""Function calls in child processes, which cannot hold the parent's GIL and can be killed.

`multiprocessing` would import the user's script again in each child, and so require a `__main__`
guard in it. Here the child is a new interpreter that exchanges pickles on its standard streams.
"""

import faulthandler
import os
import pickle
import subprocess
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import IO, Any

from livetrack.core.runtime import configure_garbage_collector
from livetrack.errors import InputError

_POLL_INTERVAL_S = 0.1
# A terminal or a service manager also signals children, but the parent decides when they end.
_BOOTSTRAP = f"""\
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from {__name__} import _serve_calls
_serve_calls()
"""


class WorkerDiedError(InputError):
    """A worker process exited or was killed before its call returned."""


class WorkerTimeoutError(WorkerDiedError):
    """A worker process was killed because a call exceeded its timeout."""


class _MessageWriter:
    """Writes pickles to a pipe from any thread."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._lock = Lock()

    def send_message(self, message_type: str, payload: object) -> None:
        """Write one message. The death of the peer is detected by the reader, not here."""
        content = pickle.dumps(payload)
        with self._lock, suppress(OSError, ValueError):
            pickle.dump((message_type, content), self._pipe)
            self._pipe.flush()

    def close(self) -> None:
        """Close the pipe."""
        with self._lock, suppress(OSError):
            self._pipe.close()


def _read_messages(pipe: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """Yield the type and the pickled payload of each message, until the peer exits."""
    with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


class WorkerProcess:
    """A child process that runs calls in order, and exits with its parent.

    Functions must be importable by name. Module state in the child persists between calls.
    """

    def __init__(self) -> None:
        self.progress = (0, 0)
        """Completed and total count from `report_progress` in the current call; 0 if unknown."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdin is not None
        self._writer = _MessageWriter(self._process.stdin)
        self._pending: deque[Future[Any]] = deque()
        self._lock = Lock()
        self._reader = Thread(target=self._receive_replies, name="livetrack-process", daemon=True)
        self._reader.start()

    @property
    def exit_code(self) -> int | None:
        """Exit code of the process, or None while it runs."""
        return self._process.poll()

    def submit_call[T](self, function: Callable[..., T], *args: object) -> Future[T]:
        """Start `function(*args)` in the child. Blocks only while the arguments are sent.

        Returns:
            A future of the return value, the function's exception, or `WorkerDiedError`.
        """
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._pending.append(future)
            try:
                self._writer.send_message("call", (function, args))
            except BaseException:
                self._pending.pop()
                raise
        if self.exit_code is not None:
            self._fail_pending_calls()
        return future

    def call_function[T](
        self, function: Callable[..., T], *args: object, timeout_s: float | None = None
    ) -> T:
        """Run a function in the child, and return its value or raise its exception.

        Args:
            function: Module-level function.
            *args: Picklable arguments.
            timeout_s: Time after which the process is killed; None for no limit.

        Raises:
            WorkerTimeoutError: The call exceeded `timeout_s`.
            WorkerDiedError: The process exited or was closed during the call.
        """
        future = self.submit_call(function, *args)
        if not wait([future], timeout_s).done:
            self.close()
            raise WorkerTimeoutError(f"The call exceeded its timeout of {timeout_s:g} s.")
        return future.result()

    def request_stop(self) -> None:
        """Set the event that `get_stop_event` returns in the current call."""
        self._writer.send_message("stop", None)

    def kill(self) -> None:
        """Kill the process without waiting. Unlike `close`, a future's callback may call this."""
        self._process.kill()

    def close(self) -> None:
        """Kill the process and fail its pending calls. Any thread may call this, repeatedly."""
        self.kill()
        self._process.wait()
        self._writer.close()
        self._fail_pending_calls()

    def _receive_replies(self) -> None:
        assert self._process.stdout is not None
        try:
            for message_type, content in _read_messages(self._process.stdout):
                if message_type == "progress":
                    self.progress = pickle.loads(content)
                    continue
                self.progress = (0, 0)
                future = self._pending.popleft()
                try:
                    payload = pickle.loads(content)
                except Exception as error:
                    message_type, payload = "error", error
                (future.set_exception if message_type == "error" else future.set_result)(payload)
        except IndexError:
            pass  # `close` has already failed the call that this reply belongs to.
        finally:
            self.close()

    def _fail_pending_calls(self) -> None:
        with self._lock, suppress(IndexError):
            while True:
                self._pending.popleft().set_exception(
                    WorkerDiedError(f"The worker process ended with exit code {self.exit_code}.")
                )


def map_in_processes[T](
    tasks: Sequence[Callable[[Event], T]], process_count: int, stop: Event
) -> Iterator[tuple[int, T | WorkerDiedError]]:
    """Run tasks in worker processes. The death of a process fails only its current task.

    Args:
        tasks: Picklable callables, each called with an event that mirrors `stop`.
        process_count: Maximum number of concurrent processes.
        stop: Once it is set, no further task starts.

    Yields:
        The index of each task and its value, in order of completion.
    """
    queued = deque(enumerate(tasks))
    running: dict[Future[T], tuple[int, WorkerProcess]] = {}
    idle: list[WorkerProcess] = []
    with ExitStack() as workers:
        try:
            while running or (queued and not stop.is_set()):
                while queued and len(running) < process_count and not stop.is_set():
                    worker = idle.pop() if idle else workers.enter_context(closing(WorkerProcess()))
                    index, task = queued.popleft()
                    running[worker.submit_call(_run_task, task)] = index, worker
                if stop.is_set():
                    for _, worker in running.values():
                        worker.request_stop()
                for future in wait(running, _POLL_INTERVAL_S, FIRST_COMPLETED).done:
                    index, worker = running.pop(future)
                    if not isinstance(error := future.exception(), WorkerDiedError):
                        idle.append(worker)
                        yield index, future.result()
                    elif not stop.is_set():
                        yield index, error
        finally:
            # Let unfinished tasks close their files before their processes are killed.
            for _, worker in running.values():
                worker.request_stop()
            wait(running)


# The remainder of this module runs in the child.

_stop_event = Event()
_parent: _MessageWriter | None = None


def get_stop_event() -> Event:
    """Return the event that `WorkerProcess.request_stop` sets during the current call."""
    return _stop_event


def report_progress(completed_count: int, total_count: int | None) -> None:
    """Update the parent's `WorkerProcess.progress`. Does nothing outside a worker.

    Args:
        completed_count: Number of items completed.
        total_count: Number of items in all, or None if unknown.
    """
    if _parent is not None:
        _parent.send_message("progress", (completed_count, total_count or 0))


def _run_task[T](task: Callable[[Event], T]) -> T:
    return task(_stop_event)


def _serve_calls() -> None:
    global _parent, _stop_event
    # Move the pipes off the standard streams, so that `print` and `input` cannot corrupt them.
    # On Windows, a pending read of standard input would also block the loading of libraries.
    requests, _parent = os.fdopen(os.dup(0), "rb"), _MessageWriter(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(2)  # A crash in compiled code would otherwise leave only an exit code.
    configure_garbage_collector()
    calls: SimpleQueue[tuple[bytes, Event]] = SimpleQueue()
    Thread(target=_receive_requests, args=(requests, calls), daemon=True).start()
    while True:
        content, _stop_event = calls.get()
        try:
            function, args = pickle.loads(content)
            _parent.send_message("result", function(*args))
        except Exception as error:
            if not isinstance(error, InputError):
                error.add_note(f"In the worker process:\n{traceback.format_exc()}")
            _parent.send_message("error", error)


def _receive_requests(requests: IO[bytes], calls: SimpleQueue[tuple[bytes, Event]]) -> None:
    """Queue calls, and exit when the parent does, even if the current call hangs."""
    stop_event = Event()
    for message_type, content in _read_messages(requests):
        if message_type == "stop":
            stop_event.set()
        else:
            stop_event = Event()
            calls.put((content, stop_event))
    os._exit(1)
