"""The window's worker process. In a thread, analysis would hold the GIL and stall the window."""

from collections.abc import Callable
from contextlib import suppress
from threading import Lock, Thread

from livetrack.core.processes import WorkerDiedError, WorkerProcess
from livetrack.errors import InputError, StateError

_STOP_RETRY_INTERVAL_S = 0.1


class AnalysisWorker:
    """A `WorkerProcess` that starts on first use, restarts after a crash and closes gracefully."""

    def __init__(self) -> None:
        self._process: WorkerProcess | None = None
        self._call_lock = Lock()
        self._is_closed = False

    @property
    def progress(self) -> tuple[int, int]:
        """Completed and total count of the current call; 0 if unknown."""
        process = self._process
        return process.progress if process and process.exit_code is None else (0, 0)

    def call_function[Value](self, function: Callable[..., Value], *args: object) -> Value:
        """Run `function(*args)` in the process and wait. Never call this on the GUI thread."""
        with self._call_lock:
            if self._is_closed:
                raise StateError("The window is closing.")
            if self._process is None or self._process.exit_code is not None:
                self._process = WorkerProcess()
            try:
                return self._process.call_function(function, *args)
            except WorkerDiedError as error:
                raise WorkerDiedError(
                    "The analysis ended unexpectedly. Close other programs and try again."
                ) from error

    def warm_up_process(self, function: Callable[..., object], *args: object) -> None:
        """Start the process and import the module of `function` by calling it, without waiting."""

        def call_ignoring_errors() -> None:
            with suppress(InputError):
                self.call_function(function, *args)

        Thread(target=call_ignoring_errors, daemon=True).start()

    def request_stop(self) -> None:
        """Cancel the current call at its next progress report."""
        if self._process is not None:
            self._process.request_stop()

    def close(self) -> None:
        """Cancel the current call, wait until it has closed its files, and end the process."""
        self._is_closed = True
        self.request_stop()
        # Repeat the request, since one that precedes the start of a call does not apply to it.
        while not self._call_lock.acquire(timeout=_STOP_RETRY_INTERVAL_S):
            self.request_stop()
        try:
            if self._process is not None:
                self._process.close()
        finally:
            self._call_lock.release()
