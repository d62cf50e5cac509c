"""Entry point of the desktop application."""

import signal
from collections.abc import Callable

from PySide6.QtCore import QSize, QTimer
from PySide6.QtWidgets import QApplication

from livetrack.stream.keys import Credentials
from livetrack.viewer.main_window import MainWindow
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.worker import AnalysisWorker

_DEFAULT_WINDOW_SIZE = QSize(1500, 940)
_MIN_SCREEN_SIZE = QSize(1600, 990)
"""On a smaller screen the window is maximised."""


def run_application(
    on_start: Callable[[MainWindow], object], credentials: Credentials | None = None
) -> MainWindow:
    """Show the main window, and return it after it has closed.

    Args:
        on_start: Called with the window once the event loop runs.
        credentials: Keys for daemons that the window connects to but does not start.
    """
    app = QApplication(["livetrack"])
    window = MainWindow(Preferences(), AnalysisWorker(), credentials)
    screen_size = window.screen().availableSize()
    if screen_size.boundedTo(_MIN_SCREEN_SIZE) == _MIN_SCREEN_SIZE:
        window.resize(_DEFAULT_WINDOW_SIZE)
        window.show()
    else:
        window.resize(screen_size)
        window.showMaximized()
    # Python runs a signal handler only between bytecodes. The window's timers ensure that some run.
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, lambda *_: QTimer.singleShot(0, window.close))
    QTimer.singleShot(0, lambda: on_start(window))
    app.exec()
    window.worker.close()
    return window
