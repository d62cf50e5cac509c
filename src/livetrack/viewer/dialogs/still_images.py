"""The form that collects the options for the analysis of image files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QFileDialog, QWidget

from livetrack.acquire.files.recording import check_calibration
from livetrack.analysis.still_images import ImageAnalysisRequest, check_image_request
from livetrack.core.entry_points import load_entry_point
from livetrack.core.settings import validate_settings
from livetrack.errors import ConfigurationError
from livetrack.plugin.images import ImageAnalyser
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.dialogs.limits import LimitsDialog
from livetrack.viewer.labels import format_count, format_title
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.widgets.common import (
    NumberEdit,
    create_button,
    create_combo_box,
    create_label,
    create_row,
    prompt_for_path,
)


class ImageAnalysisDialog(FormDialog):
    """A form for the images, the analyser and its options. The pixel size has no default.

    Args:
        parent: Qt parent.
        titles: Title of each available analyser, by name.
        paths: Preselected images.
        preferences: Store of the last analyser, and of each analyser's options.
        on_accept: Receives the request.
    """

    def __init__(
        self,
        parent: QWidget,
        titles: dict[str, str],
        paths: list[Path],
        preferences: Preferences,
        on_accept: Callable[[ImageAnalysisRequest], object],
    ) -> None:
        description = "Sizes in micrometres require a pixel size, either here or in the files."
        super().__init__(parent, "Measure images", description, "Measure")
        self._preferences = preferences
        self._on_accept = on_accept
        self._model_directory: Path | None = None
        self.analyser_combo = create_combo_box(titles, preferences.get_value("image_analyser", ""))
        self._selection_label = create_label()
        self._model_label = create_label()
        self.files_button = create_button("Files…", self._prompt_for_files)
        self.directory_button = create_button("A directory…", self._prompt_for_directory)
        model_button = create_button("Your own…", self._prompt_for_model)
        self.pixel_size_edit = NumberEdit("the pixel size", placeholder="from the files, if stated")
        self.interval_edit = NumberEdit(
            "the minutes between images", placeholder="for a time-lapse only"
        )
        self.option_combos: dict[str, QComboBox] = {}
        self.limits_button = create_button("Limits…", self._prompt_for_limits)
        self._tasks = BackgroundTasks(self, self.show_error)
        self.finished.connect(lambda: self._tasks.close())
        self.form_layout.addRow("Measure", self.analyser_combo)
        self.form_layout.addRow(
            "Images",
            create_row(self._selection_label, None, self.files_button, self.directory_button),
        )
        self.form_layout.addRow("Pixel size, µm", self.pixel_size_edit)
        self.form_layout.addRow("Minutes between images", self.interval_edit)
        self._model_row = create_row(self._model_label, None, model_button)
        self.form_layout.addRow("Model", self._model_row)
        self._limits_row = create_row(self.limits_button, None)
        self.form_layout.addRow("", self._limits_row)
        self.analyser_combo.currentIndexChanged.connect(lambda: self._show_analyser_options())
        self._set_paths(paths)
        self._show_analyser_options()
        self.on_submit = self._submit_request

    def _get_analyser_class(self) -> type[ImageAnalyser]:
        analyser_class: type[ImageAnalyser] = load_entry_point(
            "analyser", self.analyser_combo.currentData()
        )
        return analyser_class

    def _get_stored_options(self) -> dict[str, Any]:
        stored: dict[str, Any] = self._preferences.get_value("image_options", {})
        return dict(stored.get(self.analyser_combo.currentData(), {}))

    def _store_options(self, options: dict[str, Any]) -> None:
        options = self._get_stored_options() | options
        validate_settings(self._get_analyser_class().Options, options, "Options")
        self._preferences.set_entry("image_options", self.analyser_combo.currentData(), options)

    def _show_analyser_options(self) -> None:
        analyser_class, stored_options = self._get_analyser_class(), self._get_stored_options()
        self._set_model_directory(None)
        for combo in self.option_combos.values():
            self.form_layout.removeRow(combo)
        self.option_combos = {}
        for key, titles in analyser_class.choices.items():
            self.option_combos[key] = combo = create_combo_box(titles, stored_options.get(key))
            self.form_layout.insertRow(self.form_layout.rowCount() - 1, format_title(key), combo)
        self.form_layout.setRowVisible(
            self._model_row, "model" in analyser_class.Options.model_fields
        )
        self.form_layout.setRowVisible(self._limits_row, bool(analyser_class.default_limits))

    def _prompt_for_limits(self) -> None:
        combo = next(iter(self.option_combos.values()))
        choice, limits = combo.currentData(), self._get_stored_options().get("limits", {})
        LimitsDialog(
            self,
            combo.currentText(),
            self._get_analyser_class().default_limits[choice],
            limits.get(choice, {}),
            lambda changes: self._store_options({"limits": limits | {choice: changes}}),
        ).open()

    def _prompt_for_files(self) -> None:
        dialog = QFileDialog(self, "Images", fileMode=QFileDialog.FileMode.ExistingFiles)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.filesSelected.connect(lambda names: self._set_paths(list(map(Path, names))))
        dialog.open()

    def _prompt_for_directory(self) -> None:
        prompt_for_path(self, "Images", lambda path: self._set_paths([path]), select_directory=True)

    def _prompt_for_model(self) -> None:
        prompt_for_path(self, "A trained model", self._set_model_directory, select_directory=True)

    def _set_paths(self, paths: list[Path]) -> None:
        self._paths = paths
        text = paths[0].name if len(paths) == 1 else format_count(len(paths), "file")
        self._selection_label.setText(text)

    def _set_model_directory(self, directory: Path | None) -> None:
        self._model_directory = directory
        self._model_label.setText(directory.name if directory else "Built-in")

    def _submit_request(self) -> None:
        if not self._paths:
            raise ConfigurationError("Choose some files, or a directory.")
        um_per_px = self.pixel_size_edit.get_value()
        check_calibration(None, um_per_px)
        interval_minutes = self.interval_edit.get_value()
        self._store_options({key: combo.currentData() for key, combo in self.option_combos.items()})
        model_option = {"model": self._model_directory} if self._model_directory else {}
        request = ImageAnalysisRequest(
            analyser=self.analyser_combo.currentData(),
            paths=self._paths,
            um_per_px=um_per_px,
            interval_s=None if interval_minutes is None else 60 * interval_minutes,
            options=self._get_stored_options() | model_option,
        )
        self._preferences.set_value("image_analyser", request.analyser)
        self.confirm_button.setEnabled(False)
        self._tasks.submit_task(
            lambda: check_image_request(request), lambda _: self._start_analysis(request)
        )

    def _start_analysis(self, request: ImageAnalysisRequest) -> None:
        self.accept()
        self._on_accept(request)
