"""The line that displays a run's state, frame rate, latency and lost frames."""

import time

from PySide6.QtWidgets import QProgressBar, QWidget

from livetrack.viewer.labels import FIRST_START_HINT, format_message, format_number
from livetrack.viewer.live.connection import StreamConnection
from livetrack.viewer.widgets.common import create_label, create_row, set_widget_style
from livetrack.viewer.widgets.image_view import StatusText

LIVE_STATUS = StatusText("Live")
PREVIEW_STATUS = StatusText("Preview, with the light on. Preparing the analysis")


def get_status_text(connection: StreamConnection, *, owns_daemon: bool) -> StatusText:
    """Describe a run's state. With `owns_daemon`, silence before the first message is normal."""
    status = connection.status
    state = status.state if status else None
    fault = format_message(status.fault) if status and status.fault else ""
    if state == "stopped":
        return StatusText("The run has ended", fault or "Its results are saved.")
    if connection.error_message and not connection.is_alive:
        return StatusText("No connection", format_message(connection.error_message), is_alarm=True)
    if connection.last_message_time_s < 0:
        if owns_daemon:
            return StatusText("Starting", FIRST_START_HINT)
        detail = f"Waiting for livetrack at {connection.endpoint}."
        return StatusText("No connection", detail, is_alarm=True)
    if not connection.is_alive:
        silence_s = time.monotonic() - connection.last_message_time_s
        detail = f"No data for {silence_s:.0f} s. This image is not current. Reconnecting…"
        return StatusText("Connection lost", detail, is_alarm=True)
    if state == "starting":
        return PREVIEW_STATUS if connection.preview else StatusText("Starting", FIRST_START_HINT)
    if state == "halted":
        detail = "The stage is halted and the light is off. Press Resume to continue."
        return StatusText("Stopped", detail, is_alarm=True)
    if state == "paused":
        return StatusText("Paused", "The light is off.")
    if state == "reopening":
        return StatusText("No images from the camera", fault, is_alarm=True)
    return LIVE_STATUS if connection.tracks else StatusText("Waiting for the first image")


class RunStatusBar(QWidget):
    """The status line of the live page."""

    def __init__(self) -> None:
        super().__init__()
        self.state_label = create_label()
        self.progress_bar = QProgressBar(textVisible=False)
        self.progress_bar.setToolTip(FIRST_START_HINT)
        self.frame_rate_label = create_label()
        self.latency_label = create_label()
        self.latency_label.setToolTip("Time from the arrival of a frame to its result")
        self.dropped_label = create_label()
        self.dropped_label.setToolTip("Frames that the camera acquired but that were not analysed")
        self.recording_label = create_label("Recording", "danger")
        self.run_label = create_label("", "muted")
        layout = create_row(
            self.state_label,
            self.progress_bar,
            self.frame_rate_label,
            self.latency_label,
            self.dropped_label,
            self.recording_label,
            None,
            self.run_label,
            spacing=22,
        )
        self.setLayout(layout)
        self.progress_bar.hide()
        self.recording_label.hide()

    def show_status(self, connection: StreamConnection, status_text: StatusText) -> None:
        """Update the labels. The frame rate and the latency are blank unless the run is live."""
        status = connection.status
        is_live = status_text == LIVE_STATUS
        live_status = status if is_live else None
        self.state_label.setText(f"●  {status_text.title}")
        not_live_style = "danger" if status_text.is_alarm else "strong"
        set_widget_style(self.state_label, "success" if is_live else not_live_style)
        progress = status.startup_progress if status and connection.is_alive else None
        self.progress_bar.setVisible(progress is not None)
        self.progress_bar.setValue(round(100 * (progress or 0)))
        fps = live_status.fps if live_status else None
        self.frame_rate_label.setText(f"{format_number(fps, 1)} frames/s")
        latency_ms = live_status.latency_p50_ms if live_status else None
        self.latency_label.setText(f"Delay {format_number(latency_ms, 1, 'ms')}")
        dropped_count = connection.tracks.dropped if connection.tracks else None
        unsaved_text = f", {status.unsaved:,} not saved" if status and status.unsaved else ""
        self.dropped_label.setText(f"Lost frames {format_number(dropped_count)}{unsaved_text}")
        dropped_style = "strong" if dropped_count else ""
        set_widget_style(self.dropped_label, "danger" if unsaved_text else dropped_style)
        self.recording_label.setVisible(bool(live_status and live_status.recording))
