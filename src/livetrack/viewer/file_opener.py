"""The sequence of tasks and dialogs that leads from paths to their results."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from natsort import natsorted
from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from livetrack import lab
from livetrack.acquire.files import list_positions, list_recordings, read_recording_metadata
from livetrack.acquire.files.formats import IMAGE_SUFFIXES
from livetrack.analysis.datasets import ReviewDataset, analyse_video, resolve_recording_path
from livetrack.analysis.jobs import ReadOptions
from livetrack.analysis.still_images import (
    ImageAnalysisRequest,
    read_image_results,
    run_image_analysis,
)
from livetrack.errors import FileFormatError, InputError
from livetrack.lab.path_kinds import PathKind, classify_path
from livetrack.lab.video_options import VideoOptions, add_videos, analyse_batch_item
from livetrack.pipeline.preset import load_preset
from livetrack.plugin.images import list_image_analysers
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.dialogs.still_images import ImageAnalysisDialog
from livetrack.viewer.dialogs.video import (
    VideoDialog,
    VideoRequest,
    VideoSelection,
    prompt_for_position,
    prompt_for_read_options,
)
from livetrack.viewer.labels import FIRST_START_HINT
from livetrack.viewer.review.review_data import ReviewData, load_review_data
from livetrack.viewer.samples.editor import SampleEditor
from livetrack.viewer.session import Session


class FileOpener(QObject):
    """A loader of samples, datasets, videos and still images, which prompts for missing options."""

    task_started = Signal(str, str)
    """Carries the title and the detail text of a task that the worker can cancel."""
    prompt_started = Signal()
    """No task is running, and a dialog is about to open."""
    sample_loaded = Signal(object)
    """Carries a `Sample`."""
    dataset_loaded = Signal(object)
    """Carries a `ReviewData`."""
    collection_found = Signal(Path)
    """Carries a directory that contains the results of several samples."""
    batch_planned = Signal(str, object, object)
    """Carries a title, the `BatchItem` objects and the `VideoOptions`."""
    images_analysed = Signal(object, object)
    """Carries the output directory and the `ImageBatchResult`."""

    def __init__(self, window: QWidget, session: Session) -> None:
        super().__init__(window)
        self._window = window
        self._session = session
        self._worker = session.worker
        self._tasks = BackgroundTasks(self, session.error_raised.emit)

    def run_task[Value](
        self,
        title: str,
        task: Callable[[], Value],
        on_done: Callable[[Value], object],
        detail: str = "",
    ) -> None:
        """Run `task` on the background thread, while the window displays `title`."""
        self.task_started.emit(title, detail)
        self._tasks.submit_task(task, on_done)

    def open_path(self, path: Path) -> None:
        """Open results of any kind, a video, a directory of videos or a still image."""
        if path.suffix.lower() in IMAGE_SUFFIXES:
            self.open_image_dialog(path)
        else:
            title = f"Opening {path.name}…"
            self.run_task(
                title, partial(classify_path, path), partial(self._open_classified_path, path)
            )

    def open_sample(self, directory: Path) -> None:
        """Open a sample, or any other results that have a summary."""
        self.run_task(
            f"Opening {directory.name}…",
            partial(lab.load_sample, directory),
            self.sample_loaded.emit,
        )

    def open_videos(self, paths: Sequence[Path]) -> None:
        """Prompt for the details of some videos, and analyse them as one sample."""
        self._select_videos(paths, self._open_video_dialog)

    def open_batch(self, directory: Path) -> None:
        """Prompt for the common details of the samples in a directory, and plan their analysis."""

        def read_selection() -> VideoSelection:
            paths = list_recordings(directory)
            for path in paths:
                with suppress(InputError):  # The batch reports a damaged video in its own row.
                    return VideoSelection([path], read_recording_metadata(path), None, directory)
            raise FileFormatError(f"{directory} contains no readable video.")

        self.run_task(f"Opening {directory.name}…", read_selection, self._open_video_dialog)

    def add_videos(self, editor: SampleEditor, paths: Sequence[Path]) -> None:
        """Prompt for the scale of some videos, and add them to an editor's sample."""

        def submit_videos(selection: VideoSelection, read_options: ReadOptions) -> None:
            preset = editor.sample.preset or load_preset()
            options = VideoOptions(preset, read_options, selection.metadata)
            editor.submit_change(add_videos, selection.paths, options)

        def show_dialog(selection: VideoSelection) -> None:
            self.prompt_started.emit()
            on_accept = partial(submit_videos, selection)
            parent = cast(QWidget, editor.parent())
            prompt_for_read_options(parent, selection, self._session.preferences, on_accept)

        self._select_videos(paths, show_dialog)

    def open_image_dialog(self, *paths: Path) -> None:
        """Prompt for an analysis of still images, with `paths` preselected, and run it."""

        def show_dialog(titles: dict[str, str]) -> None:
            self.prompt_started.emit()
            ImageAnalysisDialog(
                self._window, titles, list(paths), self._session.preferences, self._analyse_images
            ).open()

        self._tasks.submit_task(list_image_analysers, show_dialog)

    def close(self) -> None:
        """Cancel the current task and the queued ones."""
        self._tasks.close()
        self._worker.request_stop()

    def _open_classified_path(self, path: Path, kind: PathKind) -> None:
        match kind:
            case "sample":
                self.open_sample(path)
            case "dataset":
                self._tasks.submit_task(
                    lambda: load_review_data(ReviewDataset.from_directory(path), self._worker),
                    self.dataset_loaded.emit,
                )
            case "image_results":
                self._tasks.submit_task(
                    partial(self._worker.call_function, read_image_results, path),
                    partial(self.images_analysed.emit, path),
                )
            case "collection":
                self.collection_found.emit(path)
            case "batch":
                self.open_batch(path)
            case "recording":
                self.open_videos([path])

    def _select_videos(
        self, paths: Sequence[Path], on_selected: Callable[[VideoSelection], object]
    ) -> None:
        """Read the first video's metadata, after prompting for a series if it has several."""

        def resolve_paths() -> tuple[list[Path], tuple[str, ...]]:
            video_paths = natsorted({resolve_recording_path(path) for path in paths})
            return video_paths, list_positions(video_paths[0])

        def read_selection(video_paths: list[Path], position: str | None) -> None:
            self._tasks.submit_task(
                lambda: read_recording_metadata(video_paths[0], position),
                lambda metadata: on_selected(VideoSelection(video_paths, metadata, position)),
            )

        def select_position(video_paths: list[Path], positions: tuple[str, ...]) -> None:
            if len(positions) > 1:
                self.prompt_started.emit()
                prompt_for_position(self._window, positions, partial(read_selection, video_paths))
            else:
                read_selection(video_paths, None)

        self.run_task(
            f"Opening {paths[0].name}…", resolve_paths, lambda found: select_position(*found)
        )

    def _open_video_dialog(self, selection: VideoSelection) -> None:
        self.prompt_started.emit()
        on_accept = partial(self._analyse_videos, selection)
        VideoDialog(self._window, self._session, selection, on_accept).open()

    def _analyse_videos(self, selection: VideoSelection, request: VideoRequest) -> None:
        results_directory, options = self._session.results_directory, request.options
        call_function = self._worker.call_function
        title = f"Analysing {request.record.name}…"
        if (directory := selection.batch_directory) is not None:
            self.run_task(
                f"Opening {directory.name}…",
                partial(lab.plan_batch, directory, request.sheet_path, request.record),
                lambda items: self.batch_planned.emit(directory.name, items, options),
            )
        elif options.preset.motility.enabled or len(selection.paths) > 1:
            item = lab.BatchItem(request.record, tuple(selection.paths), request.replicates)
            task = partial(call_function, analyse_batch_item, results_directory, item, options)
            self.run_task(title, task, self.sample_loaded.emit, FIRST_START_HINT)
        else:  # A smear or an embryo has no counted field, so it is no sample.

            def build_review_data() -> ReviewData:
                arguments = selection.paths[0], options.read_options, options.preset
                dataset = call_function(analyse_video, *arguments, results_directory / "videos")
                return load_review_data(dataset, self._worker)

            self.run_task(title, build_review_data, self.dataset_loaded.emit, FIRST_START_HINT)

    def _analyse_images(self, request: ImageAnalysisRequest) -> None:
        parent_directory = self._session.results_directory / request.analyser
        self.run_task(
            "Measuring the images…",
            lambda: self._worker.call_function(run_image_analysis, request, parent_directory),
            lambda result: self.images_analysed.emit(*result),
        )
