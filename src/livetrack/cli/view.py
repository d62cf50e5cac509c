"""`livetrack view`."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from livetrack.cli.options import KeyOption, ServerKeyOption, read_credentials
from livetrack.errors import ConfigurationError, FileFormatError

if TYPE_CHECKING:
    from livetrack.viewer.main_window import MainWindow

_QT_PROBE_SCRIPT = "from PySide6.QtWidgets import QApplication; QApplication([])"
_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def open_viewer(
    target: Annotated[
        str | None,
        Argument(
            metavar="[ENDPOINT | RUN | FILE]",
            help="A live run's endpoint, a run's or sample's directory, a video, or a profile.",
        ),
    ] = None,
    key: KeyOption = None,
    server_key: ServerKeyOption = None,
) -> None:
    """Open the window: watch a microscope, capture samples, analyse a video or review a run."""
    if target is not None and "://" not in target and not Path(target).exists():
        raise FileFormatError(
            f"There is no {target}. Specify a video, a run, or an endpoint like "
            "tcp://127.0.0.1:5555."
        )
    credentials = read_credentials(key, server_key)
    if viewer_error := find_viewer_error():
        raise ConfigurationError(viewer_error)

    from livetrack.viewer.app import run_application

    def open_target(window: MainWindow) -> None:
        if target is not None and "://" in target:
            window.connect_to_daemon(target)
        elif target is not None:
            window.open_path(Path(target))

    run_application(open_target, credentials)


def has_display() -> bool:
    """Return True if the platform or the environment indicates a desktop session."""
    return sys.platform in ("win32", "darwin") or any(map(os.environ.get, _DISPLAY_VARIABLES))


def find_viewer_error() -> str | None:
    """Return the reason why a window cannot open, or None if it can."""
    if not (find_spec("PySide6") and find_spec("pyqtgraph")):
        return 'The window needs Qt. Install livetrack with its "viewer" extra.'
    if not has_display():
        return (
            "There is no screen: the window needs a desktop session that sets DISPLAY or "
            "WAYLAND_DISPLAY."
        )
    # Qt aborts the process if it cannot reach the display, so probe in a child process.
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _QT_PROBE_SCRIPT],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if not probe.returncode:
        return None
    _, separator, import_error = probe.stderr.strip().rpartition("ImportError: ")
    reason = f" ({import_error})" if separator else ""
    return (
        f"Qt cannot open a window{reason}. It needs a reachable display and, on Linux, the system "
        "libraries that docs/getting-started.md lists, such as libegl1 and libxcb-cursor0."
    )
