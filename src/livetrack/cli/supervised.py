"""`python -m livetrack.cli.supervised COMMAND...`: a command run by another program.

The command stops when its standard input is closed. That is a clean stop on every platform, and
it also occurs if the supervisor dies.

Standard output has these JSON lines among the usual messages:

    {"endpoint": ..., "run_directory": ...}   The run has started. The directory may be null.
    {"error": ..., "type": ...}               The message and class name of an `InputError`.
"""

import os
import signal
from pathlib import Path
from threading import Thread

from livetrack.cli import main
from livetrack.cli.output import enable_supervisor_reports


def _interrupt_on_eof(descriptor: int) -> None:
    while os.read(descriptor, 1024):
        pass
    signal.raise_signal(signal.SIGINT)


def _watch_standard_input() -> None:
    # On Windows, loading a library hangs while a thread reads descriptor 0, so read a duplicate.
    descriptor = os.dup(0)
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    Thread(target=_interrupt_on_eof, args=(descriptor,), daemon=True).start()


if __name__ == "__main__":
    _watch_standard_input()
    enable_supervisor_reports()
    main()
