"""The gallery of a sample's fields, with the buttons that change them."""

from html import escape

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from livetrack import lab
from livetrack.viewer.samples.editor import SampleEditor
from livetrack.viewer.samples.field_gallery import FieldGallery
from livetrack.viewer.widgets.common import create_button, create_column, create_row


class FieldPanel(QWidget):
    """The thumbnails, and the buttons that open, discard and restore a field or undo a change.

    With `is_wide`, there is also a button that moves a field to the other replicate.
    """

    field_requested = Signal(object, object)
    """Carries the `SampleEditor` and the `SampleField` to review."""

    def __init__(self, thumbnail_width_px: int, *, is_wide: bool = False) -> None:
        super().__init__()
        self._editor: SampleEditor | None = None
        self.gallery = FieldGallery(thumbnail_width_px)
        self.gallery.field_activated.connect(lambda: self._open_field())
        tooltip = "The selected field, or else the last"
        self.open_button = create_button(
            "Open", self._open_field, tooltip=f"{tooltip}: play it, and correct its cells"
        )
        self.discard_button = create_button("Discard", self._toggle_field, tooltip=tooltip)
        self.undo_button = create_button("Undo", self._undo_change)
        self.move_button = create_button(
            "Other replicate", self._move_field, tooltip="Move the field to the other replicate"
        )
        self.button_row = create_row(
            self.open_button, self.discard_button, self.undo_button, spacing=4
        )
        if is_wide:
            self.button_row.addStretch(1)
            self.button_row.addWidget(self.move_button)
        self.setLayout(create_column(self.gallery, self.button_row, spacing=6))

    def show_sample(self, editor: SampleEditor | None) -> None:
        """Display the current state of an editor's sample."""
        self._editor = editor
        self.gallery.show_sample(editor.sample if editor else None)

    def update_buttons(self, *, is_idle: bool) -> None:
        """Enable the buttons that apply. Without `is_idle`, none does."""
        sample = self._editor.sample if self._editor else None
        field = self.gallery.selected_field
        is_editable = is_idle and sample is not None and sample.is_editable
        undo_description = sample.undo_description if sample else None
        self.open_button.setEnabled(is_editable and field is not None and not field.is_discarded)
        has_replicates = sample is not None and sample.record.kind != "low_count"
        self.move_button.setEnabled(self.open_button.isEnabled() and has_replicates)
        self.discard_button.setEnabled(is_editable and field is not None)
        self.discard_button.setText("Restore" if field and field.is_discarded else "Discard")
        self.undo_button.setEnabled(is_editable and undo_description is not None)
        self.undo_button.setToolTip(
            f"<p>{escape(undo_description)}</p>" if undo_description else ""
        )

    def _open_field(self) -> None:
        field = self.gallery.selected_field
        if field is not None and not field.is_discarded and self.discard_button.isEnabled():
            self.field_requested.emit(self._editor, field)

    def _toggle_field(self) -> None:
        if self._editor is not None and (field := self.gallery.selected_field) is not None:
            operation = lab.restore_field if field.is_discarded else lab.discard_field
            self._editor.submit_change(operation, field.number)

    def _move_field(self) -> None:
        if self._editor is not None and (field := self.gallery.selected_field) is not None:
            self._editor.submit_change(
                lab.move_field, field.number, 2 if field.replicate == 1 else 1
            )

    def _undo_change(self) -> None:
        if self._editor is not None:
            self._editor.submit_change(lab.undo_last_change)
