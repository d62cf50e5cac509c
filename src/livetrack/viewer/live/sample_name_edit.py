"""The field of the sample's name, in which the space bar also captures."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QLineEdit

_TYPING_PAUSE_MS = 700


class SampleNameEdit(QLineEdit):
    """A name, which may contain spaces. A final space followed by a pause requests a capture."""

    capture_requested = Signal()

    def __init__(self) -> None:
        super().__init__(maxLength=200)
        self._timer = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MS)
        self._timer.timeout.connect(self._request_capture)

    def keyPressEvent(self, event: QKeyEvent) -> None:  # noqa: N802
        """Start the timer on a space at the end of the text, and stop it on any other key."""
        is_at_end = self.cursorPosition() == len(self.text())
        if event.key() == Qt.Key.Key_Space and is_at_end:
            self.deselect()
            self._timer.start()
        else:
            self._timer.stop()
        super().keyPressEvent(event)

    def _request_capture(self) -> None:
        self.setText(self.text().rstrip())
        self.capture_requested.emit()
