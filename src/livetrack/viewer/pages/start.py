"""The start page and the progress page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QFrame, QGridLayout, QLayout, QLineEdit, QProgressBar, QWidget

from livetrack.store.summary import RESEARCH_USE_NOTICE
from livetrack.stream.settings import DEFAULT_ENDPOINT
from livetrack.viewer.page_stack import Page
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.widgets.common import (
    LayoutItem,
    create_button,
    create_card,
    create_column,
    create_label,
    create_row,
    prompt_for_path,
    prompt_for_paths,
)
from livetrack.viewer.worker import AnalysisWorker

_START_PAGE_WIDTH_PX = 1000
_PROGRESS_PAGE_WIDTH_PX = 460
_PROGRESS_REFRESH_MS = 100


def _set_centred_layout(page: QWidget, content: QLayout, width_px: int) -> None:
    container = QWidget()
    container.setLayout(content)
    container.setFixedWidth(width_px)
    page.setLayout(create_column(None, create_row(None, container, None), None))


def _create_task_card(heading: str, description: str, *controls: LayoutItem) -> QFrame:
    layout = create_column(
        create_label(heading, "heading"),
        create_label(description, "muted", wrap=True),
        None,
        create_row(*controls),
    )
    return create_card(layout, margin=14)


class StartPage(Page):
    """A card for each task, and the recently opened paths."""

    demo_requested = Signal()
    camera_requested = Signal()
    open_requested = Signal(Path)
    videos_requested = Signal(list)
    batch_requested = Signal(Path)
    archive_requested = Signal()
    control_requested = Signal()
    connect_requested = Signal(str)
    image_analysis_requested = Signal()

    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self._preferences = preferences
        self.address_edit = QLineEdit(preferences.get_value("endpoint", DEFAULT_ENDPOINT))
        self.address_edit.returnPressed.connect(self._request_connection)
        self.demo_button = create_button("Start the demo", self.demo_requested.emit)
        self.camera_button = create_button(
            "Choose a camera…", self.camera_requested.emit, "primary"
        )
        self.videos_button = create_button("One sample…", self.prompt_for_videos)
        self.batch_button = create_button("A batch…", self.prompt_for_batch)
        self.archive_button = create_button("Find a sample…", self.archive_requested.emit)
        self.control_button = create_button("Quality control…", self.control_requested.emit)
        self.connect_button = create_button("Connect", self._request_connection)
        self.images_button = create_button("Measure images…", self.image_analysis_requested.emit)
        self._recent_layout = create_column(spacing=0)
        self._results_directory_label = create_label("", "muted", wrap=True)
        results_row = create_row(
            self._results_directory_label,
            create_button("Change…", self._prompt_for_results_directory),
        )
        results_row.setStretchFactor(self._results_directory_label, 1)
        title = create_column(
            create_label("livetrack", "title"),
            create_label("Sperm motility, measured live.", "muted"),
            spacing=0,
        )
        content = create_column(
            title,
            self.banner,
            self._build_task_grid(),
            self._recent_layout,
            results_row,
            create_label(RESEARCH_USE_NOTICE, "muted"),
            spacing=14,
        )
        _set_centred_layout(self, content, _START_PAGE_WIDTH_PX)

    def refresh_page(self) -> None:
        """Display the current results directory and recent paths."""
        self._results_directory_label.setText(
            f"Results are saved in {self._preferences.results_directory}"
        )
        while (item := self._recent_layout.takeAt(0)) is not None:
            if (widget := item.widget()) is not None:
                widget.deleteLater()
        if recent_paths := list(filter(Path.exists, self._preferences.get_recent_paths())):
            self._recent_layout.addWidget(create_label("Recent", "heading"))
        for path in recent_paths:
            text = self.fontMetrics().elidedText(
                str(path), Qt.TextElideMode.ElideLeft, _START_PAGE_WIDTH_PX - 20
            )
            on_click = partial(self.open_requested.emit, path)
            self._recent_layout.addWidget(create_button(text.replace("&", "&&"), on_click, "link"))

    def prompt_for_videos(self) -> None:
        """Prompt for the videos of one sample."""
        prompt_for_paths(
            self.window(), "Choose the videos of one sample", self.videos_requested.emit
        )

    def prompt_for_batch(self) -> None:
        """Prompt for a directory of videos."""
        caption = "Choose a directory of videos"
        prompt_for_path(self.window(), caption, self.batch_requested.emit, select_directory=True)

    def prompt_for_results(self) -> None:
        """Prompt for a directory that holds a sample, a run, a day's samples or image results."""
        prompt_for_path(
            self.window(),
            "Open results",
            self.open_requested.emit,
            initial_path=self._preferences.results_directory,
            select_directory=True,
        )

    def _build_task_grid(self) -> QGridLayout:
        cards = [
            _create_task_card(
                "Start the microscope",
                "Capture samples with a USB camera, or any camera that Micro-Manager drives.",
                self.camera_button,
                None,
            ),
            _create_task_card(
                "Analyse videos",
                "One or more videos as one sample, or a directory as a batch. Or drop them here.",
                self.videos_button,
                self.batch_button,
                None,
            ),
            _create_task_card(
                "Stored samples",
                "Print, correct, compare and export samples, and follow the bead checks.",
                self.archive_button,
                self.control_button,
                None,
            ),
            _create_task_card(
                "Try the demo",
                "A simulated sample under a simulated microscope. No setup is needed.",
                self.demo_button,
                None,
            ),
            _create_task_card(
                "Still images", "Morphology, or blastocysts.", self.images_button, None
            ),
            _create_task_card(
                "Connect to a running microscope",
                "View and control a run that was started elsewhere.",
                self.address_edit,
                self.connect_button,
            ),
        ]
        grid = QGridLayout()
        grid.setSpacing(14)
        for index, card in enumerate(cards):
            row, column = divmod(index, 3)
            grid.addWidget(card, row, column)
            grid.setColumnStretch(column, 1)
        return grid

    def _prompt_for_results_directory(self) -> None:
        prompt_for_path(self, "Save results in", self._set_results_directory, select_directory=True)

    def _request_connection(self) -> None:
        address = self.address_edit.text().strip()
        self.connect_requested.emit(address if "://" in address else f"tcp://{address}")

    def _set_results_directory(self, directory: Path) -> None:
        self._preferences.set_value("results", str(directory))
        self.refresh_page()


class ProgressPage(QWidget):
    """The title of a slow task, and the worker's progress."""

    def __init__(self, worker: AnalysisWorker) -> None:
        super().__init__()
        self._worker = worker
        self._on_cancel: Callable[[], object] = lambda: None
        self.title_label = create_label("", "heading", wrap=True)
        self._detail_label = create_label("", "muted", wrap=True)
        self._progress_bar = QProgressBar(textVisible=False)
        self.cancel_button = create_button("Cancel", lambda: self._on_cancel())
        content = create_column(
            self.title_label,
            self._progress_bar,
            self._detail_label,
            create_row(None, self.cancel_button),
            spacing=12,
        )
        _set_centred_layout(self, content, _PROGRESS_PAGE_WIDTH_PX)
        timer = QTimer(self, interval=_PROGRESS_REFRESH_MS)
        timer.timeout.connect(self._show_progress)
        timer.start()

    def show_task(self, title: str, detail: str, on_cancel: Callable[[], object] | None) -> None:
        """Display a task. Without `on_cancel`, the Cancel button is hidden."""
        self.title_label.setText(title)
        self._detail_label.setText(detail)
        self._on_cancel = on_cancel or (lambda: None)
        self.cancel_button.setVisible(on_cancel is not None)
        self._show_progress()

    def _show_progress(self) -> None:
        completed_count, total_count = self._worker.progress
        self._progress_bar.setRange(0, total_count)
        self._progress_bar.setValue(completed_count)
