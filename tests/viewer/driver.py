"""Simulated user input to the window, and the daemons that it connects to."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from PySide6.QtCore import QEventLoop, QMimeData, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QComboBox, QFileDialog, QLabel, QLineEdit

from livetrack.daemon.daemon import Daemon
from livetrack.profile import create_simulated_profile
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from livetrack.viewer.main_window import MainWindow
from livetrack.viewer.review.page import ReviewPage
from livetrack.viewer.samples.record_dialog import RecordDialog
from livetrack.viewer.samples.sample_page import SamplePage
from tests.support.datasets import SHORT_WINDOW_PRESET, SMALL_SCENE

TIMEOUT_S = 180
LEFT_BUTTON = Qt.MouseButton.LeftButton
_MAX_CAPTURE_ATTEMPTS = 5


class ViewerDriver:
    """Operates a `MainWindow` through mouse and keyboard events.

    If the variable LIVETRACK_SCREENSHOTS names a directory, `save_screenshot` writes to it.
    """

    def __init__(self, qtbot, preferences, worker):
        self.qtbot = qtbot
        self._open_window(preferences, worker)

    def _open_window(self, preferences, worker):
        self.window = MainWindow(preferences, worker)
        self.window.resize(1366, 730)
        self.window.show()

    def restart_window(self):
        previous_window = self.window
        self.close()
        self._open_window(previous_window.preferences, previous_window.worker)
        previous_window.deleteLater()

    def save_screenshot(self, name, widget=None):
        if directory := os.environ.get("LIVETRACK_SCREENSHOTS"):
            deadline_s = time.monotonic() + 0.5  # The panels refresh on timers.
            self.wait_until(lambda: time.monotonic() > deadline_s)
            (widget or self.window).grab().save(f"{directory}/{name}.png")

    def wait_until(self, predicate):
        """Return the first true `predicate()`. Unlike QTest's wait, this releases the GIL."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not (value := predicate()):
            assert time.monotonic() < deadline_s, self.get_visible_messages()
            loop = QEventLoop()
            QTimer.singleShot(15, loop.quit)
            loop.exec()
        return value

    def get_visible_messages(self):
        labels = self.window.findChildren(QLabel)
        return [label.text() for label in labels if label.isVisible() and label.text()]

    def click_button(self, button):
        self.wait_until(button.isEnabled)
        self.qtbot.mouseClick(button, LEFT_BUTTON)

    def toggle_checkbox(self, checkbox):
        self.qtbot.keyClick(checkbox, Qt.Key.Key_Select)

    def type_text(self, edit, text):
        edit.selectAll()
        self.qtbot.keyClick(edit, Qt.Key.Key_Delete)
        self.qtbot.keyClicks(edit, str(text))

    def submit_text(self, edit, text):
        self.type_text(edit, text)
        self.qtbot.keyClick(edit, Qt.Key.Key_Return)

    def select_item(self, combo_box, item_data):
        index = combo_box.findData(item_data)
        assert index >= 0
        combo_box.setCurrentIndex(index)
        combo_box.activated.emit(index)

    def fill_record(self, dialog, **values):
        for key, value in values.items():
            editor = dialog.record_form.editors[key.replace("__", ".")]
            if isinstance(editor, QComboBox):
                self.select_item(editor, value)
            else:
                self.type_text(editor, value)

    def confirm_dialog(self, dialog):
        is_finished = []
        dialog.finished.connect(is_finished.append)
        self.click_button(dialog.confirm_button)
        self.wait_until(
            lambda: (
                is_finished
                or (dialog.error_label.isVisible() and dialog.confirm_button.isEnabled())
            )
        )
        assert is_finished, dialog.error_label.text()

    def register_sample(self, **values):
        self.click_button(self.window.live_page.sample_panel.details_button)
        dialog = self.wait_for_dialog(RecordDialog)
        self.fill_record(dialog, **values)
        self.confirm_dialog(dialog)

    def press_key(self, key):
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)
        page = self.window.page_stack.currentWidget()
        page.setFocus()
        self.qtbot.keyClick(page, key)

    def click_image(self, view, x_px, y_px):
        position = view.map_to_screen(x_px, y_px).toPoint()
        self.qtbot.mouseClick(view.viewport(), LEFT_BUTTON, pos=position)

    def wait_for_dialog(self, dialog_type):
        def list_visible_dialogs():
            return [child for child in self.window.findChildren(dialog_type) if child.isVisible()]

        return self.wait_until(list_visible_dialogs)[0]

    def select_path(self, path):
        dialog = self.wait_for_dialog(QFileDialog)
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
        dialog.accept()

    def drop_path(self, *paths):
        mime_data = QMimeData()
        mime_data.setUrls([QUrl.fromLocalFile(path) for path in paths])
        modifiers = Qt.KeyboardModifier.NoModifier
        self.window.dropEvent(
            QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, mime_data, LEFT_BUTTON, modifiers)
        )

    def connect_to_daemon(self, endpoint):
        self.submit_text(self.window.start_page.address_edit, endpoint)
        return self.wait_for_live_page()

    def wait_for_live_page(self):
        page = self.wait_until(lambda: self.window.live_page)
        view = page.image_panel.image_view
        self.wait_until(lambda: view.display_frame and page.sample_panel.capture_button.isEnabled())
        return page

    def wait_for_page(self, page_type):
        """Return the displayed page, once it has this type and no task in progress."""
        stack = self.window.page_stack
        self.wait_until(lambda: isinstance(stack.currentWidget(), page_type))
        page = stack.currentWidget()
        self.wait_until(lambda: not getattr(page, "is_busy", False))
        return page

    def wait_for_review_page(self):
        page = self.wait_for_page(ReviewPage)
        view = page.image_panel.image_view
        self.wait_until(lambda: view.display_frame and page.player.is_up_to_date)
        return page

    def capture_field(self):
        """Press the space bar, and retry if a loaded computer interrupts the capture."""
        page = self.window.live_page
        panel, capture = page.sample_panel, page.sample_capture
        initial_count = panel.field_panel.gallery.count()
        for _ in range(_MAX_CAPTURE_ATTEMPTS):
            self.wait_until(panel.capture_button.isEnabled)
            self.press_key(Qt.Key.Key_Space)
            assert capture.capture is not None
            self.wait_for_capture()
            is_added = panel.field_panel.gallery.count() > initial_count
            if is_added or "already" in panel.hint_label.text():
                return
        raise AssertionError(self.get_visible_messages())

    def wait_for_capture(self):
        capture = self.window.live_page.sample_capture
        self.wait_until(lambda: capture.capture is None and not capture.is_busy)

    def move_to_next_field(self):
        page = self.window.live_page
        previous_field = page.connection.tracks.field
        self.click_button(page.controls.next_field_button)
        self.wait_until(lambda: page.connection.tracks.field != previous_field)

    def finish_sample(self):
        """Return the page of the sample's results, which covers the live page."""
        live_page = self.window.live_page
        self.click_button(live_page.sample_panel.finish_button)
        page = self.wait_for_page(SamplePage)
        run_directories = page.editor.sample.run_directories
        self.wait_until(lambda: live_page.run_control.run_directory not in run_directories)
        self.wait_until(lambda: not live_page.run_control.is_between_samples)
        return page

    def save_file(self, page, button, path):
        self.click_button(button)
        self.select_path(path)
        self.wait_until(lambda: page.banner.get_text() not in ("", "Saving…"))
        assert page.banner.get_text().startswith("Saved "), page.banner.get_text()
        page.banner.hide()
        return path

    def close(self):
        self.window.close()
        self.wait_until(self.window.isHidden)


@contextmanager
def run_daemon_thread(
    output_directory, scene=SMALL_SCENE, *, is_motorised=True, preset=SHORT_WINDOW_PRESET, **options
):
    """Run a daemon in this process, so that a test can access its devices directly."""
    profile = create_simulated_profile(scene)
    if not is_motorised:
        limits = profile.limits.model_copy(update={"stage": None})
        profile = profile.model_copy(update={"limits": limits})
    daemon = Daemon(profile, preset, endpoint=EPHEMERAL_ENDPOINT, out=output_directory, **options)
    with daemon, ThreadPoolExecutor(1) as executor:
        future = executor.submit(daemon.run)
        try:
            yield daemon
        finally:
            daemon.stop()
            future.result()


@contextmanager
def run_daemon_process(*arguments, cwd, python_arguments=("-m", "livetrack")):
    """Run a daemon in a child process, and yield the process and its endpoint."""
    command = [sys.executable, *python_arguments, *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process, re.search(r"tcp://[\d.]+:\d+", process.stdout.readline())[0]
        finally:
            process.kill()


def write_small_profile(directory):
    settings = SMALL_SCENE.model_dump(exclude_defaults=True).items()
    path = directory / "small.toml"
    path.write_text("[simulation]\n" + "".join(f"{key} = {value}\n" for key, value in settings))
    return path
