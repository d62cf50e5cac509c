"""Interpreter settings: garbage collection, thread switching and uncaught thread errors."""

import atexit
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_GC_GENERATION_0_THRESHOLD = 20_000
_SWITCH_INTERVAL_S = 0.001 if sys.platform == "win32" else 0.0002
"""Windows truncates the GIL's timeout to whole milliseconds, and a timeout of 0 is a busy wait."""


def configure_garbage_collector() -> None:
    """Avoid full garbage collections at start-up and exit, in a process that livetrack owns.

    They traverse every object of the imported libraries, which takes longer than a short analysis.
    """
    gc.set_threshold(_GC_GENERATION_0_THRESHOLD)
    atexit.register(gc.freeze)


@contextmanager
def tune_interpreter() -> Iterator[None]:
    """Minimise the interpreter's pauses during a live run.

    By default a thread that returns from a kernel can wait 5 ms for the GIL, and a full garbage
    collection traverses every object that numba's compiler has created.
    """
    previous_interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(previous_interval_s)


@contextmanager
def report_thread_errors(report_fault: Callable[[str], object]) -> Iterator[None]:
    """Pass a message to `report_fault` for each uncaught exception in any thread."""
    previous_hook = threading.excepthook

    def handle_exception(arguments: threading.ExceptHookArgs) -> None:
        name = arguments.thread.name if arguments.thread else "unknown"
        report_fault(f"Thread {name} died: {' '.join(str(arguments.exc_value).split())}")
        previous_hook(arguments)

    threading.excepthook = handle_exception
    try:
        yield
    finally:
        threading.excepthook = previous_hook
