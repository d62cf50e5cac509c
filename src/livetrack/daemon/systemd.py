"""Operation as a service: sd_notify messages, and logging to the journal."""

import logging
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler, QueueListener
from queue import SimpleQueue
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The command line imports this module at start-up, and `Status` needs numba.
    from livetrack.daemon.state import Status

_SYSLOG_PRIORITIES = {logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class SystemdNotifier:
    """Sends sd_notify messages if NOTIFY_SOCKET is set, and otherwise does nothing."""

    def __init__(self) -> None:
        self._socket_address = os.environ.get("NOTIFY_SOCKET")
        self._is_ready = False
        self._heartbeat_count = 0
        self._status_line = ""

    def notify_status(self, status: Status, status_line: str) -> None:
        """Report readiness once, then reset the watchdog whenever `heartbeat_count` has changed.

        Args:
            status: The run's latest status.
            status_line: The text that `systemctl status` shows.
        """
        if status.state == "starting":
            return
        if not self._is_ready:
            self._send_notification("READY=1", f"STATUS={status_line}")
        elif status.heartbeat_count != self._heartbeat_count:
            self._send_notification("WATCHDOG=1", f"STATUS={status_line}")
        elif status.state == "reopening" and status_line != self._status_line:
            self._send_notification(f"STATUS={status_line}")
        self._is_ready = True
        self._heartbeat_count = status.heartbeat_count
        self._status_line = status_line

    def notify_reloading(self) -> None:
        """Report a reload, which lasts until the next `notify_status`."""
        self._send_notification("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        self._is_ready = False

    def notify_stopping(self) -> None:
        """Report that the process is ending."""
        self._send_notification("STOPPING=1")

    def _send_notification(self, *fields: str) -> None:
        if not (address := self._socket_address):
            return
        if address.startswith("@"):  # Linux's abstract namespace.
            address = f"\0{address[1:]}"
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
            notify_socket.setblocking(False)
            notify_socket.sendto("\n".join(fields).encode(errors="replace"), address)


def is_journal_stream() -> bool:
    """Return True if standard error is connected to systemd's journal."""
    stream_id = os.environ.get("JOURNAL_STREAM")
    return stream_id is not None and stream_id == f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}"


class _StderrLineHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        line = " ".join(record.getMessage().splitlines())
        if is_journal_stream():  # The journal adds the time, and reads the priority from a prefix.
            prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 6)}>"
        else:
            prefix = logging.Formatter().formatTime(record, "%Y-%m-%d %H:%M:%S ")
        # Look up sys.stderr each time, because the status line replaces it on a terminal.
        with suppress(OSError):
            print(prefix + line, file=sys.stderr, flush=True)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print livetrack's log from a separate thread, so that a full pipe blocks nothing else."""
    records: SimpleQueue[logging.LogRecord] = SimpleQueue()
    handler = QueueHandler(records)
    listener = QueueListener(records, _StderrLineHandler())
    logger = logging.getLogger("livetrack")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    listener.start()
    try:
        yield
    finally:
        logger.removeHandler(handler)
        listener.stop()
