"""What `demo` and `run` share: their options, the status line and signal handling."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, override

from typer import Option

from livetrack.cli.output import format_message, print_message, report_to_supervisor
from livetrack.core.timing import IntervalTimer
from livetrack.daemon.signals import SignalRequests, defer_signals
from livetrack.daemon.systemd import is_journal_stream, log_to_stderr
from livetrack.errors import InputError

if TYPE_CHECKING:
    from livetrack.daemon.daemon import Daemon
    from livetrack.daemon.state import Status
    from livetrack.daemon.systemd import SystemdNotifier

DurationOption = Annotated[
    float | None,
    Option("--duration", metavar="S", help="Stop after this many seconds of camera time."),
]
OutputDirectoryOption = Annotated[
    Path | None,
    Option(
        "--out",
        metavar="DIR",
        help="Directory of the run. Default: a dated directory in livetrack-runs.",
    ),
]
RecordOption = Annotated[bool, Option("--record", help="Also save the frames, as TIFF files.")]
EndpointOption = Annotated[
    str | None,
    Option(help="Endpoint of the stream. Default: the profile's, or tcp://127.0.0.1:5555."),
]
DryRunOption = Annotated[
    bool,
    Option("--dry-run", help="Validate and report the actions of rules and commands; run none."),
]
WaitForSubscriberOption = Annotated[
    bool, Option("--wait-for-subscriber", help="Start the camera when a client subscribes.")
]

_POLL_INTERVAL_S = 0.1
_STOP_TIMEOUT_S = 2.0
_LOG_INTERVAL_S = 5.0
_JOURNAL_INTERVAL_S = 600.0
_PROGRESS_BAR_CHARS = 20
_FIXED_STATUS_LINES = {
    "starting": "Starting.",
    "waiting": "Waiting for a subscriber.",
    "paused": "Paused, with the light off. To continue: livetrack ctl resume",
    "halted": "EMERGENCY STOP. To continue: livetrack ctl resume",
}
_logger = logging.getLogger("livetrack")


class _OptionNameFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        return format_message(super().format(record))


def run_daemon(
    open_daemon: Callable[[], AbstractContextManager[Daemon]],
    duration_s: float | None,
    wait_for_subscriber: bool,
    reload_settings: Callable[[], bool] = lambda: False,
) -> None:
    """Run a daemon until it ends or a signal stops it.

    Args:
        open_daemon: Creates a daemon with the current settings.
        duration_s: Camera time after which the run ends; None for no limit.
        wait_for_subscriber: Start the camera only when a client subscribes.
        reload_settings: Called on a reload signal. If it returns True, the settings have changed
            and a new daemon replaces the current one.
    """
    with defer_signals() as requests, log_to_stderr():
        from livetrack.daemon.daemon import check_duration
        from livetrack.daemon.systemd import SystemdNotifier

        for handler in _logger.handlers:
            handler.setFormatter(_OptionNameFormatter())
        check_duration(duration_s)
        notifier = SystemdNotifier()
        should_start = True
        while should_start and not requests.should_stop:
            with (
                open_daemon() as daemon,
                requests.protect_devices(daemon),
                ThreadPoolExecutor(1, "livetrack-analyse") as executor,
            ):
                _print_startup_info(daemon)
                run = executor.submit(
                    daemon.run, duration_s, wait_for_subscriber=wait_for_subscriber
                )
                try:
                    should_start = _supervise_run(daemon, run, requests, notifier, reload_settings)
                finally:
                    daemon.stop()
                if not should_start:
                    notifier.notify_stopping()
                print_message(format_status(_wait_for_stop(daemon, run)))


def format_status(status: Status) -> str:
    """Format the status of a run as one line."""
    if (progress := status.startup_progress) is not None:
        bar = ("#" * int(progress * _PROGRESS_BAR_CHARS)).ljust(_PROGRESS_BAR_CHARS, ".")
        return f"Compiling the analysis, once after installing: [{bar}] {progress:.0%}"
    if status.state in _FIXED_STATUS_LINES:
        return _FIXED_STATUS_LINES[status.state]
    if status.state == "reopening":
        return format_message(f"NO FRAMES. {status.fault}")
    if status.t_s is None:
        return "Stopped before the first frame." if status.state == "stopped" else "No frame yet."
    stats = status.stats
    parts = [f"{status.t_s:.1f} s", f"{status.frames:,} frames", f"{status.dropped:,} lost"]
    if status.fps is not None:
        parts.append(f"{status.fps:.3g} fps" if status.fps < 100 else f"{status.fps:.0f} fps")
    parts.append(f"{stats.cells:,} cells" if stats.cells else "no cells measured")
    if stats.motile_pct is not None:
        parts.append(f"{stats.motile_pct:.0f}% motile, {stats.progressive_pct:.0f}% progressive")
    if status.recording:
        parts.append("recording")
    if status.unsaved:
        parts.append(f"{status.unsaved:,} frames NOT SAVED")
    if status.state == "running" and status.latency_p50_ms is not None:
        parts.append(f"{status.latency_p50_ms:.1f} ms behind")
    return " | ".join(parts)


def _print_startup_info(daemon: Daemon) -> None:
    run_directory = None if daemon.store is None else str(daemon.store.directory.absolute())
    stop_hint = "" if is_journal_stream() else " Ctrl-C stops."
    print_message(f"Streaming at {daemon.endpoint}.{stop_hint}")
    if run_directory is not None:
        print_message(f"Saving in {run_directory}")
    if daemon.source.startup_message is not None:
        print_message(daemon.source.startup_message)
    if daemon.metrics_url is not None:
        print_message(f"Metrics at {daemon.metrics_url}.")
    report_to_supervisor(endpoint=daemon.endpoint, run_directory=run_directory)


def _supervise_run(
    daemon: Daemon,
    run: Future[Status],
    requests: SignalRequests,
    notifier: SystemdNotifier,
    reload_settings: Callable[[], bool],
) -> bool:
    """Show the status until the run ends or must stop. Return True if a new run is to follow."""
    with _open_status_line() as show_line:
        while not requests.should_stop and wait([run], _POLL_INTERVAL_S).not_done:
            status = daemon.status
            line = format_status(status)
            show_line(line)
            notifier.notify_status(status, line)
            # A new run turns the light on, so a reload is deferred while the run is suspended.
            if requests.should_reload and status.state not in ("starting", "paused", "halted"):
                requests.should_reload = False
                notifier.notify_reloading()
                try:
                    if reload_settings():
                        _logger.info("The settings have changed, so a new run starts.")
                        return True
                    _logger.info("The settings are the same, so the run continues.")
                except InputError as error:
                    _logger.error("Not reloaded, and the run continues. %s", error)
    return False


def _wait_for_stop(daemon: Daemon, run: Future[Status]) -> Status:
    """Return the final status of a run that has been asked to stop."""
    if daemon.status.state == "starting" and not run.done():
        # Compilation cannot be interrupted, and there are no results to save yet.
        daemon.close()
        os._exit(0)
    if wait([run], _STOP_TIMEOUT_S).not_done:
        # The analysis may hang, so turn the lights off. After an orderly end this has no effect.
        try:
            daemon.halt_devices()
        except InputError as error:
            _logger.error("%s", error)
    return run.result()


@contextmanager
def _open_status_line() -> Iterator[Callable[[str], None]]:
    """Yield a function that redraws a line on a terminal, or periodically logs a changed line."""
    from rich.live import Live
    from rich.text import Text

    interval_s = _JOURNAL_INTERVAL_S if is_journal_stream() else _LOG_INTERVAL_S
    timer = IntervalTimer()
    timer.restart_if_expired(time.monotonic(), interval_s)
    logged_line = ""

    def show_line(line: str) -> None:
        nonlocal logged_line
        if live.console.is_terminal:
            live.update(Text(line), refresh=True)
        elif line != logged_line and timer.restart_if_expired(time.monotonic(), interval_s):
            logged_line = line
            with suppress(OSError):  # A closed log pipe must not end the run.
                print_message(line)

    with Live(transient=True, auto_refresh=False) as live:
        yield show_line
