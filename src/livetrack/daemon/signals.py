"""Signals and Windows console events, none of which may end or stop a process with a light on."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from livetrack.errors import InputError

_STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
"""Ctrl-C, a service manager's stop, a closed terminal, Ctrl-Backslash, and Windows' Ctrl-Break."""
_CTRL_CLOSE_EVENT = 2
_CTRL_SHUTDOWN_EVENT = 6
_SIGNAL_DELIVERY_S = 0.1
"""Time for a pending signal to reach its Python handler, if another thread receives it."""
_logger = logging.getLogger("livetrack")


class SuspendableDevices(Protocol):
    """Devices whose timers run in this process, and so not while it is stopped."""

    def suspend_devices(self) -> Callable[[], object]:
        """Turn off the lights and revert the timed settings, or raise `InputError`.

        Returns:
            A function that continues the run.
        """


@dataclass(slots=True)
class SignalRequests:
    """The requests made by the signals received so far."""

    should_stop: bool = False
    should_reload: bool = False
    devices: SuspendableDevices | None = None
    """Suspended before the process is stopped or its console closes."""

    @contextmanager
    def protect_devices(self, devices: SuspendableDevices) -> Iterator[None]:
        """Set `devices` during the block."""
        self.devices = devices
        try:
            yield
        finally:
            self.devices = None

    def handle_console_close(self) -> None:
        """Request a stop, and suspend the devices without waiting for the analysis."""
        self.should_stop = True
        if (devices := self.devices) is not None:
            with suppress(InputError):  # There is no console left to report it on.
                devices.suspend_devices()


@contextmanager
def defer_signals() -> Iterator[SignalRequests]:
    """Record signals instead of raising, as an exception could interrupt an import or a driver.

    SIGHUP requests a reload, except on a terminal, where it means that the terminal was closed.
    Ctrl-Z stops the process only after the devices have been suspended.
    """
    requests = SignalRequests()
    terminal_descriptors = list(filter(os.isatty, range(3)))

    def handle_signal(signum: int, _: object) -> None:
        if signal.Signals(signum).name != "SIGHUP":
            requests.should_stop = True
        elif terminal_descriptors:
            _redirect_to_null_device(terminal_descriptors)
            requests.should_stop = True
        else:
            requests.should_reload = True

    with ExitStack() as stack:
        stack.enter_context(_install_handler(_STOP_SIGNAL_NAMES, handle_signal))
        stack.enter_context(_delay_console_close(requests.handle_console_close))
        if sys.platform != "win32":
            stack.enter_context(_handle_job_control(requests))
        yield requests


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on a stop signal, on Ctrl-Z, or when the console closes.

    It is raised once, so that a second signal cannot interrupt the clean-up of the devices.
    """
    is_interrupted = False

    def handle_signal(*_: object) -> None:
        nonlocal is_interrupted
        if not is_interrupted:
            is_interrupted = True
            raise KeyboardInterrupt

    with (
        _install_handler((*_STOP_SIGNAL_NAMES, "SIGTSTP"), handle_signal),
        _install_handler(("SIGTTOU",), signal.SIG_IGN),
        _delay_console_close(lambda: signal.raise_signal(signal.SIGINT)),
    ):
        yield


@contextmanager
def _install_handler(
    signal_names: tuple[str, ...], handler: Callable[[int, object], None] | signal.Handlers
) -> Iterator[None]:
    """Handle the named signals that this platform has, except a SIGHUP that nohup ignores."""
    with ExitStack() as stack:
        for signum in signal.Signals:
            is_nohup = signum.name == "SIGHUP" and signal.getsignal(signum) == signal.SIG_IGN
            if signum.name in signal_names and not is_nohup:
                stack.callback(signal.signal, signum, signal.signal(signum, handler))
        yield


def _redirect_to_null_device(descriptors: list[int]) -> None:
    """Replace the descriptors of a closed terminal, on which every write would fail."""
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        if not os.isatty(descriptor):
            os.dup2(null_descriptor, descriptor)
    os.close(null_descriptor)


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    @contextmanager
    def _delay_console_close(on_close: Callable[[], object]) -> Iterator[None]:
        """Call `on_close` when the console closes, and delay the exit until the block ends.

        Windows ends the process when its handler returns, or after about 5 s. The C runtime's
        handler, which raises SIGBREAK, returns at once.
        """
        has_finished = threading.Event()

        def handle_event(event: int) -> bool:
            if event not in (_CTRL_CLOSE_EVENT, _CTRL_SHUTDOWN_EVENT):
                return False
            on_close()
            return has_finished.wait()

        handler = ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)(handle_event)
        _console_handlers.append(handler)
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
        try:
            yield
        finally:
            has_finished.set()  # First, because the removal waits for a running handler.
            ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, False)

    _console_handlers: list[object] = []
    """Keeps each callback allocated, as Windows may be about to call one that has been removed."""

else:

    @contextmanager
    def _delay_console_close(on_close: Callable[[], object]) -> Iterator[None]:
        """Do nothing, as a closed terminal sends SIGHUP and does not end the process."""
        yield

    @contextmanager
    def _handle_job_control(requests: SignalRequests) -> Iterator[None]:
        """Suspend the devices before Ctrl-Z stops the process, and continue after fg or bg."""
        is_handling = False
        is_stop_pending = False

        def handle_continue(*_: object) -> None:
            # The shell sees only a parent such as uv stop, and can send SIGCONT before the devices
            # are suspended.
            nonlocal is_stop_pending
            is_stop_pending = False

        def stop_process() -> None:
            nonlocal is_stop_pending
            resume_run = requests.devices.suspend_devices() if requests.devices else None
            with _install_handler(("SIGTSTP",), signal.SIG_DFL):
                if is_stop_pending:
                    is_stop_pending = False
                    signal.raise_signal(signal.SIGTSTP)
            # A shell that kills a stopped job sends SIGTERM or SIGHUP before SIGCONT.
            time.sleep(_SIGNAL_DELIVERY_S)
            if resume_run is not None and not requests.should_stop:
                resume_run()

        def handle_stop(*_: object) -> None:
            nonlocal is_handling, is_stop_pending
            is_stop_pending = True
            if is_handling:  # The handler that this call has interrupted repeats its loop.
                return
            is_handling = True
            try:
                while is_stop_pending:
                    stop_process()
            except InputError as error:
                _logger.error("The run is halted. %s", error)
            finally:
                is_handling = False

        with (
            _install_handler(("SIGTSTP",), handle_stop),
            _install_handler(("SIGCONT",), handle_continue),
            # By default, output from a background job can stop it.
            _install_handler(("SIGTTOU",), signal.SIG_IGN),
        ):
            yield
