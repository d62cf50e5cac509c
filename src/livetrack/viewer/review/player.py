"""Seeking and playback. Frames are read on a background thread, and late frames are skipped."""

import time
from collections.abc import Callable, Mapping

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QSlider, QWidget

from livetrack.core.summary import Summary
from livetrack.viewer.background import BackgroundTasks, ErrorCallback
from livetrack.viewer.display_frame import DisplayFrame
from livetrack.viewer.review.frame_provider import FrameProvider
from livetrack.viewer.review.track_table import TrackRows
from livetrack.viewer.widgets.common import (
    create_button,
    create_combo_box,
    create_label,
    create_row,
)
from livetrack.viewer.widgets.image_panel import ImagePanel

_PLAYBACK_SPEEDS = {1.0: "Real speed", 0.25: "¼ speed", 0.1: "Slow motion"}
_PLAYBACK_INTERVAL_MS = 15


class PlaybackControls(QWidget):
    """Controls that display the frames of a `FrameProvider` in an `ImagePanel`."""

    frame_shown = Signal()

    def __init__(
        self,
        frame_provider: FrameProvider,
        image_panel: ImagePanel,
        fps: float,
        on_error: ErrorCallback,
    ) -> None:
        super().__init__()
        self._frame_provider = frame_provider
        self._image_panel = image_panel
        self._fps = fps
        self._on_error = on_error
        self._tasks = BackgroundTasks(self, on_error)
        self._latest_request_id = 0
        self._completed_request_id = -1
        self._playback_start_s = 0.0
        self._playback_start_index = 0
        self._is_reading = False
        self._is_playing = False
        self._field_numbers: Mapping[int, int] = {}
        self.play_button = create_button("Play", self.toggle_playback, tooltip="Space")
        self.play_button.setFixedWidth(self.fontMetrics().horizontalAdvance("Pause") + 34)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setMaximum(frame_provider.frame_count - 1)
        self.slider.setPageStep(max(round(fps), 1))
        self.slider.valueChanged.connect(self.refresh_frame)
        self.slider.actionTriggered.connect(self.pause_playback)
        self.speed_combo = create_combo_box(_PLAYBACK_SPEEDS)
        self.speed_combo.currentIndexChanged.connect(self._reset_playback_start)
        self.time_label = create_label("", "muted")
        self.time_label.setMinimumWidth(self.fontMetrics().horizontalAdvance("Field 00, 000.00 s"))
        self.setLayout(create_row(self.play_button, self.slider, self.time_label, self.speed_combo))
        image_panel.display_changed.connect(self.refresh_frame)
        self._timer = QTimer(self, interval=_PLAYBACK_INTERVAL_MS)
        self._timer.timeout.connect(self._advance_playback)

    @property
    def is_up_to_date(self) -> bool:
        """True if the image panel displays the slider's frame."""
        return self._completed_request_id == self._latest_request_id and not self._tasks.is_busy

    def set_results(
        self, rows: TrackRows, summary: Summary, field_numbers: Mapping[int, int]
    ) -> None:
        """Redraw the frame with the classifications of new results.

        Args:
            rows: The tracks that count as cells.
            summary: The dataset's summary.
            field_numbers: The displayed number of each counted field, by its index in `summary`.
        """
        self._field_numbers = field_numbers
        self._tasks.submit_task(
            lambda: self._frame_provider.set_results(rows, summary), lambda _: self.refresh_frame()
        )

    def seek_to_time(self, t_s: float, on_done: Callable[[], object]) -> None:
        """Pause at `t_s`, and call `on_done` once that frame is displayed."""

        def seek_to_index(index: int) -> None:
            self.slider.setValue(index)
            self._tasks.submit_callback(on_done)

        self.pause_playback()
        self._tasks.submit_task(lambda: self._frame_provider.find_index_at(t_s), seek_to_index)

    def toggle_playback(self) -> None:
        """Play or pause. At the last frame, playback restarts from the first."""
        if self._is_playing:
            self.pause_playback()
            return
        if self.slider.value() == self.slider.maximum():
            self.slider.setValue(0)
        self._reset_playback_start()
        self.play_button.setText("Pause")
        self._is_playing = True
        self._timer.start()

    def pause_playback(self) -> None:
        """Pause at the current frame."""
        self._is_playing = False
        self._timer.stop()
        self.play_button.setText("Play")

    def refresh_frame(self) -> None:
        """Request the slider's frame. It is read after the current read has finished."""
        self._latest_request_id += 1
        self._load_requested_frame()

    def close_frame_provider(self) -> None:
        """Cancel the current read and close the files."""
        self.pause_playback()
        self._latest_request_id += 1
        self._tasks.close(self._frame_provider.close)

    def _reset_playback_start(self) -> None:
        self._playback_start_s = time.monotonic()
        self._playback_start_index = self.slider.value()

    def _advance_playback(self) -> None:
        elapsed_s = (time.monotonic() - self._playback_start_s) * self.speed_combo.currentData()
        index = self._playback_start_index + int(elapsed_s * self._fps)
        self.slider.setValue(index)
        if index >= self.slider.maximum():
            self.pause_playback()

    def _load_requested_frame(self) -> None:
        if self._is_reading:
            return
        self._is_reading = True
        request_id = self._latest_request_id
        index = self.slider.value()
        channel = self._image_panel.selected_channel

        def is_needed() -> bool:
            return request_id == self._latest_request_id or self._is_playing

        def handle_frame(frame: DisplayFrame) -> None:
            self._is_reading = False
            self._completed_request_id = request_id
            if frame.image is not None or is_needed() or not self._frame_provider.has_pixels:
                self._show_frame(frame)
            if request_id != self._latest_request_id:
                self._load_requested_frame()

        def handle_error(message: str) -> None:
            self._is_reading = False
            self._completed_request_id = self._latest_request_id
            self.pause_playback()
            self._on_error(message)

        self._tasks.submit_task(
            lambda: self._frame_provider.read_display_frame(index, channel, is_needed),
            handle_frame,
            handle_error,
        )

    def _show_frame(self, frame: DisplayFrame) -> None:
        self._image_panel.image_view.show_frame(frame)
        self._image_panel.add_channels(self._frame_provider.channels)
        field = self._frame_provider.find_field_at(frame.cells.t_s)
        number = None if field is None else self._field_numbers.get(field)
        field_text = "Not counted" if number is None else f"Field {number}"
        self.time_label.setText(f"{field_text}, {frame.cells.t_s:.2f} s")
        self.frame_shown.emit()
