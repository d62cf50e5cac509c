"""Asynchronous corrections and previews of the dataset that the review page displays."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from livetrack import lab
from livetrack.analysis import review
from livetrack.core.summary import Summary
from livetrack.store.results import ResultsReader
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.review.review_data import ReviewData
from livetrack.viewer.review.track_table import TrackRows, read_track_rows
from livetrack.viewer.samples.editor import SampleEditor
from livetrack.viewer.session import Session


class FieldReference(NamedTuple):
    """The sample and the field to which a dataset belongs."""

    editor: SampleEditor
    field: lab.SampleField


class DatasetEditor(QObject):
    """Applies an edit through the dataset's sample if it has one, and otherwise directly."""

    results_changed = Signal(object, object)
    """Carries the summary and the track rows, stored or previewed."""

    def __init__(
        self, parent: QObject, session: Session, data: ReviewData, reference: FieldReference | None
    ) -> None:
        super().__init__(parent)
        self._session = session
        self.dataset = data.dataset
        self._reference = reference
        self._results = data.summary, data.rows
        self._tasks = BackgroundTasks(self, session.error_raised.emit)
        self._preview_assignments: Sequence[str] | None = None
        if reference is not None:
            reference.editor.sample_changed.connect(self._reload_results)

    @property
    def is_busy(self) -> bool:
        """True while results are being computed or read."""
        return self._tasks.is_busy or bool(self._reference and self._reference.editor.is_busy)

    @property
    def is_previewing(self) -> bool:
        """True while the displayed grades are not the stored ones."""
        return self._preview_assignments is not None

    def get_field_numbers(self) -> dict[int, int]:
        """Return the number that the report gives each counted field, by index in the dataset."""
        if self._reference is None:
            entries = self._results[0]["fields"]
            return {entry["field"]: number for number, entry in enumerate(entries, 1)}
        editor, opened_field = self._reference
        return {
            field.source_field: field.number
            for field in editor.sample.fields
            if field.source == opened_field.source
        }

    def apply_edit(self, edit: review.CorrectionEdit) -> None:
        """Apply and log a correction, once the operator is known."""

        def correct_dataset(operator: str) -> None:
            self._tasks.submit_task(
                lambda: self._session.worker.call_function(
                    review.apply_correction_edit, self.dataset, edit, operator
                ),
                lambda _: self._reload_results(),
            )

        if self.is_busy or self.is_previewing:
            return
        if self._reference is None:
            self._session.request_operator(correct_dataset)
        else:
            editor, field = self._reference
            editor.submit_change(lab.correct_field, field.number, edit)

    def preview_grades(self, assignments: Sequence[str] | None) -> None:
        """Emit the results of other motility settings, or with None end the preview."""
        self._preview_assignments = assignments
        if not assignments:
            self.results_changed.emit(*self._results)
            return

        def compute_preview() -> lab.GradePreview | None:
            if assignments is not self._preview_assignments:
                return None  # A later request has superseded this one.
            return self._session.worker.call_function(lab.preview_grades, self.dataset, assignments)

        def emit_preview(preview: lab.GradePreview | None) -> None:
            if preview is not None and assignments is self._preview_assignments:
                rows = [
                    row | {"grade": preview.grades.get(row["track_id"])} for row in self._results[1]
                ]
                self.results_changed.emit(preview.summary, rows)

        self._tasks.submit_task(compute_preview, emit_preview)

    def close(self) -> None:
        """End the background thread."""
        self._tasks.close()

    def _reload_results(self) -> None:
        if self._reference is not None:
            # The first change of a sample that an earlier version stored moves its tables.
            editor, opened_field = self._reference
            fields = (*editor.sample.fields, *editor.sample.discarded_fields)
            field = next(field for field in fields if field.number == opened_field.number)
            self._reference = FieldReference(editor, field)
            self.dataset = editor.sample.get_dataset(field)
        directory = self.dataset.directory
        self._tasks.submit_task(
            lambda: (ResultsReader(directory).summary, read_track_rows(directory)),
            self._store_results,
        )

    def _store_results(self, results: tuple[Summary, TrackRows]) -> None:
        self._results = results
        self.preview_grades(self._preview_assignments)
