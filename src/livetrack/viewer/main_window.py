"""The main window and the transitions between its pages."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QDialog, QMainWindow, QWidget

from livetrack import lab
from livetrack.acquire.files.formats import IMAGE_SUFFIXES
from livetrack.analysis.saved_settings import CAMERA_DIRECTORY_NAME
from livetrack.errors import InputError
from livetrack.report.letterhead import Letterhead, load_letterhead
from livetrack.stream.keys import Credentials
from livetrack.viewer.daemon_process import (
    DEMO_ARGUMENTS,
    DaemonProcess,
    DaemonSupervisor,
    build_run_arguments,
)
from livetrack.viewer.dialogs.camera import CameraDialog
from livetrack.viewer.dialogs.microscope import ObjectiveDialog, get_camera_mode
from livetrack.viewer.dialogs.pixel_size import ObjectiveCalibration
from livetrack.viewer.labels import FIRST_START_HINT, format_message
from livetrack.viewer.live.connection import StreamConnection
from livetrack.viewer.live.page import LivePage
from livetrack.viewer.live.run_bar import RunBar
from livetrack.viewer.menus import build_menus
from livetrack.viewer.navigator import Navigator
from livetrack.viewer.page_stack import PageStack
from livetrack.viewer.pages.start import ProgressPage, StartPage
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.samples.letterhead_dialog import LetterheadDialog
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import create_column
from livetrack.viewer.widgets.theme import apply_theme
from livetrack.viewer.worker import AnalysisWorker

_MICROSCOPE_SUFFIXES = (".toml", ".cfg")


class MainWindow(QMainWindow):
    """A stack of pages. On closing, it stops only the daemons that it started."""

    def __init__(
        self,
        preferences: Preferences,
        worker: AnalysisWorker,
        credentials: Credentials | None = None,
    ) -> None:
        super().__init__()
        self.preferences = preferences
        self.worker = worker
        self._credentials = credentials
        self.closes_with_run = False
        self.daemon_error = ""
        """Error message of the last daemon that the window started; empty if it did not fail."""
        self._objective = ""
        self._is_closing = False
        self._is_leaving_run = False

        self.supervisor = DaemonSupervisor(self, preferences)
        self.supervisor.stream_started.connect(self._attach_stream)
        self.supervisor.failed.connect(self._store_daemon_error)
        self.supervisor.exited_unrequested.connect(self._handle_daemon_exit)
        self.supervisor.stop_timed_out.connect(self._offer_forced_stop)

        self.session = Session(self, preferences, worker)
        self.session.error_raised.connect(self.show_error)
        self.start_page = StartPage(preferences)
        self.start_page.demo_requested.connect(self.start_demo)
        self.start_page.camera_requested.connect(self._open_camera_dialog)
        self.start_page.open_requested.connect(self.open_path)
        self.start_page.connect_requested.connect(self.connect_to_daemon)
        self.start_page.videos_requested.connect(self.open_paths)
        self.start_page.batch_requested.connect(self._open_batch)
        self.start_page.archive_requested.connect(self.open_archive)
        self.start_page.control_requested.connect(self.open_quality_control)
        self.progress_page = ProgressPage(worker)
        self.page_stack = PageStack(self.start_page, self.progress_page)
        self.page_stack.currentChanged.connect(self._update_run_bar)
        self._navigator = Navigator(self, self.session, self.page_stack)
        self._file_opener = self._navigator.file_opener
        self._file_opener.task_started.connect(self._show_task)
        self._file_opener.sample_loaded.connect(self._show_daemon_error)
        self._file_opener.dataset_loaded.connect(self._show_daemon_error)
        self.start_page.image_analysis_requested.connect(self._file_opener.open_image_dialog)
        self.run_bar = RunBar()
        self.run_bar.emergency_stop_requested.connect(self._send_emergency_stop)
        central_widget = QWidget()
        central_widget.setLayout(create_column(self.run_bar, self.page_stack, spacing=0))
        self.setCentralWidget(central_widget)
        self.setWindowTitle("livetrack")
        self.setAcceptDrops(True)
        build_menus(self)
        self.set_theme(preferences.get_value("theme", "desktop"))
        self._show_start_page()

    @property
    def live_page(self) -> LivePage | None:
        """The page of the live run, which other pages may cover."""
        return self.page_stack.find_page(LivePage)

    def open_path(self, path: Path) -> None:
        """Open results, videos or an image, or start a microscope from its file."""
        if self._prepare_for_files():
            if path.suffix.lower() in _MICROSCOPE_SUFFIXES:
                self._open_microscope(path.absolute())
            else:
                self._file_opener.open_path(path.absolute())

    def open_paths(self, paths: Sequence[Path]) -> None:
        """Call `open_path` for one path, and open several as still images or as one sample."""
        if len(paths) == 1:
            self.open_path(paths[0])
        elif self._prepare_for_files():
            paths = [path.absolute() for path in paths]
            if all(path.suffix.lower() in IMAGE_SUFFIXES for path in paths):
                self._file_opener.open_image_dialog(*paths)
            else:
                self._file_opener.open_videos(paths)

    def open_archive(self) -> None:
        """Show the search of the stored samples."""
        if self._prepare_for_page():
            self._navigator.show_archive()

    def open_quality_control(self) -> None:
        """Show the bead checks."""
        if self._prepare_for_page():
            self._navigator.show_quality_control()

    def open_letterhead_dialog(self) -> None:
        """Edit the letterhead of the reports."""
        directory = self.session.results_directory
        try:
            letterhead = load_letterhead(directory)
        except InputError as error:
            self.page_stack.top_page.banner.show_warning(format_message(str(error)))
            letterhead = Letterhead()
        LetterheadDialog(self, directory, letterhead).show()

    def connect_to_daemon(self, endpoint: str) -> None:
        """Show a daemon that the window did not start."""
        try:
            connection = StreamConnection(endpoint, self._credentials)
        except InputError as error:
            self.show_error(str(error))
        else:
            self.preferences.set_value("endpoint", endpoint)
            self._show_live_page(connection, objective="")

    def start_demo(self) -> None:
        """Start the simulated microscope."""
        self.start_daemon(DEMO_ARGUMENTS, "Simulated")

    def start_microscope(
        self, config_path: Path, calibration: ObjectiveCalibration | None = None
    ) -> None:
        """Start a profile or configuration; without `calibration`, at the file's pixel size."""
        objective, um_per_px = calibration or ("", None)
        arguments = build_run_arguments(config_path, um_per_px)
        self.start_daemon(arguments, objective, config_path=config_path)

    def start_daemon(
        self,
        arguments: Sequence[str],
        objective: str,
        *,
        config_path: Path | None = None,
        use_current_directory: bool = False,
    ) -> None:
        """Call `DaemonSupervisor.start_daemon`, and show the run labelled with `objective`."""
        try:
            self.supervisor.start_daemon(
                arguments, config_path, use_current_directory=use_current_directory
            )
        except InputError as error:
            self.show_error(str(error))
            return
        self._objective = objective
        self.daemon_error = ""
        on_cancel = partial(self.leave_run, self._show_start_page)
        self._show_progress_page("Starting the microscope…", FIRST_START_HINT, on_cancel)

    def leave_run(self, on_done: Callable[[], object] | None = None) -> None:
        """Stop the daemon if the window owns it, and finish the open sample.

        Args:
            on_done: Called afterwards. By default, the results of an owned daemon are opened.
        """
        live_page = self.live_page
        process = self.supervisor.process
        self._is_leaving_run = True
        self._show_progress_page("Saving the results…")
        if live_page is not None and (state := live_page.run_control.state) is not None:
            self.supervisor.store_run_settings(state.preset["name"], live_page.rules_panel.rules)

        def finish_sample() -> None:
            if live_page is None:
                show_next_page()
            else:
                live_page.sample_capture.finish_sample(show_next_page)

        def show_next_page() -> None:
            self._is_leaving_run = False
            self.page_stack.close_all_pages()
            self._update_run_bar()
            self.start_page.refresh_page()
            self.supervisor.release_daemon()
            directory = live_page.last_result_directory if live_page else None
            if self._is_closing or self.closes_with_run:
                QTimer.singleShot(0, self.close)
            elif on_done is not None:
                on_done()
            elif process and (path := directory or process.run_directory) and path.exists():
                self._file_opener.open_path(path)
            else:
                self._show_start_page()

        self.supervisor.stop_daemon(finish_sample)

    def show_error(self, message: str) -> None:
        """Show the most recently opened page with an error message."""
        self.page_stack.show_top_page()
        self.page_stack.top_page.banner.show_warning(format_message(message))

    def set_theme(self, name: str) -> None:
        """Store and apply the theme "light", "dark" or "desktop"."""
        self.preferences.set_value("theme", name)
        if isinstance(app := QApplication.instance(), QApplication):
            apply_theme(app, name)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:  # noqa: N802
        """Accept local files and directories."""
        urls = event.mimeData().urls()
        event.setAccepted(bool(urls) and all(url.isLocalFile() for url in urls))

    def dropEvent(self, event: QDropEvent) -> None:  # noqa: N802
        """Open the dropped paths."""
        self.open_paths([Path(url.toLocalFile()) for url in event.mimeData().urls()])

    def closeEvent(self, event: QCloseEvent) -> None:  # noqa: N802
        """Defer closing until the results are saved and every owned daemon has exited."""
        for dialog in self.findChildren(QDialog):
            dialog.reject()
        if self.live_page is not None or self.supervisor.process is not None:
            event.ignore()
            if not self._is_closing:
                self._is_closing = True
                self.leave_run()
        elif previews := [child for child in self.findChildren(DaemonProcess) if child.is_running]:
            event.ignore()
            previews[0].exited.connect(self.close)
        else:
            self.page_stack.close_all_pages()
            self._file_opener.close()

    def _prepare_for_page(self) -> bool:
        """Return False while a task is in progress, and otherwise close the pages of results."""
        page = self.page_stack.top_page
        if self.page_stack.currentWidget() is not page:
            return False
        if page.is_busy:
            page.banner.show_warning("Wait for the current task to end.")
            return False
        self.page_stack.close_pages_above(self.live_page or self.start_page)
        return True

    def _prepare_for_files(self) -> bool:
        """Return False during a live run too, with which an analysis would compete."""
        if self.live_page is not None:
            message = "Leave the microscope first, with the button at the top left of its page."
            self.page_stack.top_page.banner.show_warning(message)
            return False
        self.daemon_error = ""
        return self._prepare_for_page()

    def _open_batch(self, directory: Path) -> None:
        if self._prepare_for_files():
            self._file_opener.open_batch(directory.absolute())

    def _open_camera_dialog(self) -> None:
        CameraDialog(self, self.preferences, self.open_path).open()

    def _open_microscope(self, config_path: Path) -> None:
        self._show_start_page()
        # The camera dialog rewrites the profiles of USB cameras, whose indices change.
        if config_path.parent != self.preferences.results_directory / CAMERA_DIRECTORY_NAME:
            self.preferences.add_recent_path(config_path)
            self.preferences.add_recent_path(config_path, "microscopes")
        if self.preferences.get_pixel_sizes(get_camera_mode(config_path)):
            self._open_objective_dialog(config_path)
        else:
            self.start_microscope(config_path)

    def _open_objective_dialog(self, config_path: Path) -> None:
        def restart_microscope(calibration: ObjectiveCalibration) -> None:
            self.leave_run(partial(self.start_microscope, config_path, calibration))

        if (page := self.live_page) is None:
            ObjectiveDialog(self, config_path, self.preferences, None, restart_microscope).open()
        else:
            ObjectiveDialog(
                page, config_path, self.preferences, page.connection, restart_microscope
            ).show()

    def _start_calibration(self) -> None:
        if self.supervisor.config_path is not None:
            self._open_objective_dialog(self.supervisor.config_path)
        elif self.live_page is not None:
            self.live_page.open_calibration_dialog()

    def _attach_stream(self, endpoint: str) -> None:
        self._show_live_page(StreamConnection(endpoint), self._objective)

    def _store_daemon_error(self, error: InputError) -> None:
        self.daemon_error = str(error)

    def _handle_daemon_exit(self, error: InputError | None) -> None:
        config_path = self.supervisor.config_path
        if error is None:
            self.leave_run()
        elif self.live_page is None and config_path and "um_per_px" in error.parameters:
            self.supervisor.release_daemon()
            self._show_start_page()
            self._open_objective_dialog(config_path)
        else:
            self.leave_run(partial(self.show_error, str(error)))

    def _offer_forced_stop(self) -> None:
        if (process := self.supervisor.process) is not None:
            detail = "Cancel forces it to stop. The run is saved, but check that the light is off."
            self._show_progress_page(
                "The microscope is slow to stop…", detail, process.kill_process
            )

    def _show_live_page(self, connection: StreamConnection, objective: str) -> None:
        self.page_stack.close_all_pages()
        page = LivePage(
            connection,
            self.session,
            self.supervisor.sample_directory,
            owns_daemon=self.supervisor.process is not None,
            objective=objective,
            initial_rules=self.supervisor.load_rules(),
        )
        page.calibration_requested.connect(self._start_calibration)
        page.status_changed.connect(self.run_bar.state_label.setText)
        page.sample_capture.sample_saved.connect(self._show_saved_sample)
        page.sample_panel.field_panel.field_requested.connect(self._navigator.show_field)
        page.sample_panel.steps.sightings_requested.connect(self._navigator.show_sightings)
        self.page_stack.push_page(page, on_close=self.leave_run)

    def _show_saved_sample(self, sample: lab.Sample) -> None:
        if not self._is_leaving_run:
            self._navigator.show_sample(sample)

    def _show_daemon_error(self) -> None:
        if self.daemon_error:
            self.show_error(self.daemon_error)
            self.daemon_error = ""

    def _show_task(self, title: str, detail: str) -> None:
        # During a live run, the worker's task may be the count of a captured field.
        self._show_progress_page(
            title, detail, None if self.live_page else self.worker.request_stop
        )

    def _show_start_page(self) -> None:
        self.page_stack.close_all_pages()
        self.start_page.refresh_page()
        self.page_stack.show_top_page()

    def _show_progress_page(
        self, title: str, detail: str = "", on_cancel: Callable[[], object] | None = None
    ) -> None:
        self.start_page.banner.hide()
        self.progress_page.show_task(title, detail, on_cancel)
        self.page_stack.setCurrentWidget(self.progress_page)

    def _update_run_bar(self) -> None:
        self.run_bar.setHidden(self.live_page in (None, self.page_stack.currentWidget()))

    def _send_emergency_stop(self) -> None:
        if self.live_page is not None:
            self.live_page.run_control.send_emergency_stop()
