"""The transitions between the pages that display stored results."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from livetrack import lab
from livetrack.lab.video_options import VideoOptions
from livetrack.plugin.batch import ImageBatchResult
from livetrack.viewer.file_opener import FileOpener
from livetrack.viewer.live.page import LivePage
from livetrack.viewer.page_stack import PageStack
from livetrack.viewer.pages.still_images import ImageResultsPage
from livetrack.viewer.review.dataset_editor import FieldReference
from livetrack.viewer.review.page import ReviewPage
from livetrack.viewer.review.review_data import ReviewData, read_review_data
from livetrack.viewer.samples.archive_page import ArchivePage
from livetrack.viewer.samples.batch_page import BatchPage
from livetrack.viewer.samples.comparison_page import ComparisonPage
from livetrack.viewer.samples.control_page import ControlPage
from livetrack.viewer.samples.editor import SampleEditor
from livetrack.viewer.samples.sample_page import SamplePage
from livetrack.viewer.samples.sightings_page import SightingsPage
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import prompt_for_paths


class Navigator(QObject):
    """Opens each page above the current one, which may be a live run, and connects its requests."""

    def __init__(self, window: QWidget, session: Session, page_stack: PageStack) -> None:
        super().__init__(window)
        self._session = session
        self._page_stack = page_stack
        self.file_opener = opener = FileOpener(window, session)
        opener.prompt_started.connect(page_stack.show_top_page)
        opener.sample_loaded.connect(self.show_sample)
        opener.dataset_loaded.connect(self._show_dataset)
        opener.collection_found.connect(self.show_archive)
        opener.batch_planned.connect(self._show_batch)
        opener.images_analysed.connect(self._show_image_results)

    def show_archive(self, directory: Path | None = None) -> None:
        """Open the search of a directory, by default of the current archive."""
        page = ArchivePage(self._session, directory or self._select_archive_directory())
        page.sample_requested.connect(self.file_opener.open_sample)
        page.comparison_requested.connect(self._show_comparison)
        self._page_stack.push_page(page)

    def show_quality_control(self) -> None:
        """Open the bead checks of the current archive."""
        page = ControlPage(self._session, self._select_archive_directory())
        page.sample_requested.connect(self.file_opener.open_sample)
        self._page_stack.push_page(page)

    def show_sample(self, sample: lab.Sample) -> None:
        """Open a sample's results, unless its fields are being captured."""
        if sample.directory == self._session.open_sample_directory:
            message = f"{sample.record.name} is open at the microscope. Finish it first."
            self._session.error_raised.emit(message)
            return
        self._session.preferences.add_recent_path(sample.directory)
        live_page = self._page_stack.find_page(LivePage)
        # Simulated fields must not enter a real sample, nor real fields a simulated one.
        archive_directory = self._session.find_archive_directory(sample.directory)
        can_capture = live_page is not None and live_page.results_directory == archive_directory
        page = SamplePage(self._session, sample, can_capture=can_capture)
        page.field_panel.field_requested.connect(self.show_field)
        page.sightings_requested.connect(self.show_sightings)
        page.thresholds_requested.connect(self._show_thresholds)
        page.capture_requested.connect(self._resume_capture)
        page.videos_requested.connect(self._prompt_for_videos)
        page.reanalysis_requested.connect(lambda: self.file_opener.open_videos([sample.directory]))
        self._page_stack.push_page(page)

    def show_field(
        self, editor: SampleEditor, field: lab.SampleField, *, opens_thresholds: bool = False
    ) -> None:
        """Open the review of one field of a sample."""

        def show_page(review_data: ReviewData) -> None:
            page = ReviewPage(review_data, self._session, FieldReference(editor, field))
            self._page_stack.push_page(page)
            if opens_thresholds:
                page.open_thresholds_dialog()

        task = partial(read_review_data, editor.sample.get_dataset(field))
        self.file_opener.run_task(f"Opening field {field.number}…", task, show_page)

    def show_sightings(self, editor: SampleEditor) -> None:
        """Open the candidates of a low-count sample."""
        self._page_stack.push_page(SightingsPage(editor))

    def _select_archive_directory(self) -> Path:
        """Return the live run's archive, or else the demo's if only that has any samples."""
        if (live_page := self._page_stack.find_page(LivePage)) is not None:
            return live_page.results_directory
        directory = self._session.results_directory
        has_samples = any(directory.glob("[0-9]*-*")) or (directory / "videos").exists()
        demo_directory = self._session.demo_directory
        return demo_directory if demo_directory.is_dir() and not has_samples else directory

    def _show_thresholds(self, editor: SampleEditor) -> None:
        self.show_field(editor, editor.sample.fields[0], opens_thresholds=True)

    def _resume_capture(self, editor: SampleEditor) -> None:
        sample = editor.sample

        def resume_sample(_operator: str) -> None:
            live_page = self._page_stack.find_page(LivePage)
            if live_page is not None and live_page.sample_capture.resume_sample(sample):
                self._page_stack.close_pages_above(live_page)

        self._session.request_operator(resume_sample)

    def _prompt_for_videos(self, editor: SampleEditor) -> None:
        on_selected = partial(self.file_opener.add_videos, editor)
        prompt_for_paths(self._page_stack.top_page, "Add videos to the sample", on_selected)

    def _show_dataset(self, review_data: ReviewData) -> None:
        self._session.preferences.add_recent_path(review_data.dataset.directory)
        self._page_stack.push_page(ReviewPage(review_data, self._session))

    def _show_comparison(self, entries: Sequence[lab.ArchiveEntry]) -> None:
        self._page_stack.push_page(ComparisonPage(self._session, entries))

    def _show_batch(
        self, title: str, items: Sequence[lab.BatchItem], options: VideoOptions
    ) -> None:
        page = BatchPage(self._session, title, items, options)
        page.sample_requested.connect(self.file_opener.open_sample)
        self._page_stack.push_page(page)

    def _show_image_results(self, directory: Path, result: ImageBatchResult) -> None:
        self._page_stack.push_page(ImageResultsPage(directory, result))
