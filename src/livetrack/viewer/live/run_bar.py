"""The bar that keeps the emergency stop available while another page covers a live run."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QShortcut
from PySide6.QtWidgets import QWidget

from livetrack.viewer.live.controls import create_stop_button
from livetrack.viewer.widgets.common import create_label, create_row


class RunBar(QWidget):
    """The run's state and the stop button. Esc triggers the stop while the bar is visible."""

    emergency_stop_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.state_label = create_label("", "strong", wrap=True)
        self.stop_button = create_stop_button(self.emergency_stop_requested.emit)
        layout = create_row(self.state_label, self.stop_button)
        layout.setStretchFactor(self.state_label, 1)
        layout.setContentsMargins(10, 8, 10, 0)
        self.setLayout(layout)
        QShortcut(Qt.Key.Key_Escape, self, self.emergency_stop_requested.emit)
        self.hide()
