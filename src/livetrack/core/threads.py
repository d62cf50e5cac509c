"""Threads and futures: parallel kernels, and calls that may block."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Thread
from typing import Any

_MAX_DEFAULT_THREAD_COUNT = 8
_MIN_WORK_PER_THREAD_US = 200.0
"""Waking a thread takes about 50 µs, so less work per thread gives no speed-up."""
_MIN_CHUNK_US = 80.0


class RangeExecutor:
    """Thread pool that runs GIL-free kernels on consecutive ranges of rows or tracks.

    Unlike the threads of numba's `prange`, these sleep when idle instead of spinning on a core that
    acquisition needs, and they allow several pipelines in one process.
    """

    def __init__(self, thread_count: int | None = None) -> None:
        default_count = min(os.process_cpu_count() or 1, _MAX_DEFAULT_THREAD_COUNT)
        self._thread_count = thread_count or default_count
        self._pool = ThreadPoolExecutor(self._thread_count, thread_name_prefix="livetrack-worker")

    def map_ranges[T](
        self, function: Callable[[int, int], T], item_count: int, item_cost_us: float
    ) -> list[T]:
        """Call `function(start, stop)` on ranges that partition `range(item_count)`.

        Args:
            function: Thread-safe function of a half-open range.
            item_count: Number of items.
            item_cost_us: Estimated time per item, which determines the number of threads.

        Returns:
            The value of each call, in the order of the ranges.
        """
        thread_count = min(
            self._thread_count, int(item_count * item_cost_us / _MIN_WORK_PER_THREAD_US)
        )
        if thread_count < 2:
            return [function(0, item_count)]
        # Guided scheduling: chunks shrink and go to any idle thread, so a slow one delays little.
        bounds = [0]
        min_chunk_size = max(int(_MIN_CHUNK_US / item_cost_us), 1)
        while (remaining_count := item_count - bounds[-1]) > 0:
            chunk_size = max(remaining_count // (2 * thread_count), min_chunk_size)
            bounds.append(bounds[-1] + min(remaining_count, chunk_size))
        chunk_indices = iter(range(len(bounds) - 1))
        results: dict[int, T] = {}

        def process_chunks() -> None:
            for index in chunk_indices:
                results[index] = function(bounds[index], bounds[index + 1])

        futures = [self._pool.submit(process_chunks) for _ in range(1, thread_count)]
        process_chunks()
        for future in futures:
            if not future.cancel():
                future.result()
        return [results[index] for index in sorted(results)]

    def close(self) -> None:
        """Stop the threads."""
        self._pool.shutdown()


def run_in_daemon_thread(function: Callable[[], None]) -> Future[None]:
    """Call a function that may never return, on a thread that does not block the process's exit."""
    future: Future[None] = Future()

    def complete_future() -> None:
        try:
            function()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    Thread(target=complete_future, name="livetrack-call", daemon=True).start()
    return future


def create_completed_future() -> Future[None]:
    """Return a future that has already succeeded."""
    future: Future[None] = Future()
    future.set_result(None)
    return future


def create_failed_future(error: Exception) -> Future[Any]:
    """Return a future that has already failed with `error`."""
    future: Future[Any] = Future()
    future.set_exception(error)
    return future
