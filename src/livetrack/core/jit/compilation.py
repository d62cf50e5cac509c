"""The kernel requests of this process, and worker processes that compile ahead of it."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Lock

from livetrack.core.processes import WorkerProcess


class CompilationMonitor:
    """Counts the requested kernels, and starts the scheduled jobs at the first cache miss.

    The jobs fill the disk cache. Their results and errors are ignored, because this process
    compiles any kernel that it does not find there. It is thread-safe.
    """

    def __init__(self) -> None:
        self.request_count = 0
        """Number of kernels whose loading or compilation has started."""
        self.miss_count = 0
        """Number of those that were not in the cache."""
        self._jobs: list[Callable[[], object]] | None = None
        self._workers: list[WorkerProcess] = []
        self._lock = Lock()

    @property
    def has_workers(self) -> bool:
        """Whether jobs have been started since the latest `cancel_jobs`."""
        return bool(self._workers)

    def schedule_jobs(self, jobs: Iterable[Callable[[], object]]) -> None:
        """Run each job in its own process after the next cache miss, if there are several cores.

        Only the first call has an effect, since this process then has the jobs' kernels.

        Args:
            jobs: Module-level functions that execute kernels which this process will need later.
        """
        with self._lock:
            if self._jobs is None and (os.process_cpu_count() or 1) > 1:
                self._jobs = list(jobs)

    def record_request(self, *, is_cached: bool) -> None:
        """Count a kernel that is about to be loaded or compiled."""
        with self._lock, suppress(OSError):
            self.request_count += 1
            self.miss_count += not is_cached
            while self._jobs and not is_cached:
                self._start_worker(self._jobs.pop())

    def cancel_jobs(self) -> None:
        """Discard the jobs that have not started, and end the others."""
        with self._lock:
            if self._jobs:
                self._jobs.clear()
            while self._workers:
                self._workers.pop().close()

    def _start_worker(self, job: Callable[[], object]) -> None:
        worker = WorkerProcess()
        self._workers.append(worker)
        worker.submit_call(job).add_done_callback(lambda _: worker.kill())


COMPILATION_MONITOR = CompilationMonitor()
