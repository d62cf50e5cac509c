"""The forms that collect the options for the analysis of videos."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtWidgets import QSpinBox, QWidget

from livetrack import lab
from livetrack.acquire.files import RecordingMetadata, read_image
from livetrack.acquire.files.recording import check_calibration
from livetrack.analysis.jobs import ReadOptions
from livetrack.analysis.saved_settings import resolve_preset_name
from livetrack.core.arrays import GreyImage
from livetrack.lab.video_options import VideoOptions
from livetrack.pipeline.preset import Preset, load_preset
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.dialogs.mask import MaskDialog
from livetrack.viewer.dialogs.pixel_size import PixelSizeFields
from livetrack.viewer.display_frame import ImageLayer
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.samples.record_dialog import (
    DEFAULT_PRESET_NAME,
    RecordDialog,
    load_previous_chamber,
)
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import (
    NumberEdit,
    create_button,
    create_combo_box,
    create_label,
    create_row,
    format_edit_value,
    prompt_for_path,
)
from livetrack.viewer.widgets.waveform_panel import create_flagellum_checkbox


class VideoSelection(NamedTuple):
    """The videos to analyse."""

    paths: Sequence[Path]
    metadata: RecordingMetadata
    """Metadata of the first."""
    position: str | None = None
    """The selected series, if the file has several."""
    batch_directory: Path | None = None
    """The directory in which each entry is a sample; None if the videos are one sample."""


class VideoRequest(NamedTuple):
    """The values of a `VideoDialog`."""

    record: lab.SampleRecord
    """For a batch, the values that its samples share."""
    options: VideoOptions
    replicates: tuple[int, ...]
    """The replicate of each video of one sample."""
    sheet_path: Path | None
    """The sample sheet of a batch."""


class ReadOptionFields:
    """Rows for the pixel size, the frame rate and the channel. Missing values have no default."""

    def __init__(
        self, dialog: FormDialog, selection: VideoSelection, preferences: Preferences
    ) -> None:
        self._selection = selection
        metadata = selection.metadata
        self.pixel_size_edit = NumberEdit("the pixel size", metadata.um_per_px)
        self.pixel_size_fields: PixelSizeFields | None = None
        if metadata.um_per_px is None:
            tasks = BackgroundTasks(dialog, dialog.show_error)
            height_px, width_px = metadata.shape
            self.pixel_size_fields = PixelSizeFields(
                dialog,
                preferences,
                camera_mode=f"{width_px} × {height_px} images",
                on_measure=lambda fields: fields.calibrate_from_file(tasks, metadata.shape),
            )
        else:
            dialog.form_layout.addRow("Pixel size, µm", self.pixel_size_edit)
        self.fps_edit = NumberEdit("the frame rate", metadata.fps, "as set on the camera")
        fps_note = create_label("from the file" if metadata.fps else "not in the file", "muted")
        dialog.form_layout.addRow("Frame rate, frames/s", create_row(self.fps_edit, fps_note))
        self.channel_combo = create_combo_box({name: name for name in metadata.channels})
        if len(metadata.channels) > 1:
            dialog.form_layout.addRow("Channel to track", self.channel_combo)

    @property
    def channel(self) -> str | None:
        """The selected channel, or None if the videos have only one."""
        return self.channel_combo.currentData() if self.channel_combo.count() > 1 else None

    def commit_options(self) -> ReadOptions:
        """Return the entered values and store the pixel size, or raise `InputError`."""
        metadata = self._selection.metadata
        um_per_px = (
            self.pixel_size_fields.commit_calibration().um_per_px
            if self.pixel_size_fields
            else _get_override(self.pixel_size_edit, metadata.um_per_px)
        )
        fps = _get_override(self.fps_edit, metadata.fps)
        check_calibration(fps, um_per_px)
        return ReadOptions(fps, um_per_px, self._selection.position, self.channel)


class VideoDialog(RecordDialog):
    """A form for the videos' scale and preset, beside the record of their sample or samples."""

    def __init__(
        self,
        parent: QWidget,
        session: Session,
        selection: VideoSelection,
        on_accept: Callable[[VideoRequest], object],
    ) -> None:
        first_path = selection.paths[0]
        is_single = len(selection.paths) == 1
        super().__init__(
            parent,
            session,
            title=_format_title(selection),
            description=_format_description(selection),
            confirm_text="Analyse",
            values={"name": first_path.stem if is_single else first_path.parent.name},
            archive_directory=session.results_directory,
            is_template=selection.batch_directory is not None,
        )
        self._selection = selection
        self._on_accept = on_accept
        self._sheet_path: Path | None = None
        self.arrange_in_columns()
        self.read_fields = ReadOptionFields(self, selection, session.preferences)
        fields = self.read_fields.pixel_size_fields
        self.initial_focus = fields.objective_combo if fields else self.read_fields.pixel_size_edit
        self._preset_combo = self.add_preset_row(DEFAULT_PRESET_NAME)
        self.flagellum_checkbox = create_flagellum_checkbox()
        self.form_layout.addRow("", self.flagellum_checkbox)
        self.mask_button = create_button("Mask…", self._open_mask_dialog)
        file_button = create_button("A preset from a file…", self._prompt_for_preset)
        self.form_layout.addRow("", create_row(file_button, self.mask_button))
        self._add_previous_button()
        video_count = len(selection.paths)
        self.second_aliquot_spin = QSpinBox(maximum=video_count - 1)
        self.second_aliquot_spin.setSpecialValueText("None")
        self.second_aliquot_spin.setPrefix("The last ")
        self.sheet_button = create_button("None. Choose one…", self._prompt_for_sheet)
        if selection.batch_directory is not None:
            self.form_layout.addRow("Sample sheet", self.sheet_button)
        elif not is_single:
            self.form_layout.addRow("Videos of a second aliquot", self.second_aliquot_spin)
            names = ", ".join(path.name for path in selection.paths[:20])
            self.form_layout.addRow(create_label(f"In order: {names}", "muted", wrap=True))
        self.on_record = self._submit_request

    def _add_previous_button(self) -> None:
        preferences = self._session.preferences
        chamber = load_previous_chamber(preferences)
        preset_name = preferences.get_value("preset", DEFAULT_PRESET_NAME)

        def apply_previous_details() -> None:
            self._select_preset(preset_name)
            self.record_form.show_values(chamber)

        self.previous_button = create_button(
            "Use the previous preset and chamber", apply_previous_details
        )
        self.previous_button.setEnabled(preset_name != DEFAULT_PRESET_NAME or bool(chamber))
        self.form_layout.addRow("", self.previous_button)

    def _prompt_for_preset(self) -> None:
        prompt_for_path(
            self, "Choose a preset", self._select_preset, name_filter="Presets (*.toml)"
        )

    def _load_preset(self) -> Preset:
        return load_preset(
            resolve_preset_name(self._session.results_directory, self._preset_combo.currentData()),
            ["flagellum.enabled=true"] if self.flagellum_checkbox.isChecked() else [],
        )

    def _open_mask_dialog(self) -> None:
        selection = self._selection
        read_pixels = partial(
            read_image,
            selection.paths[0],
            position=selection.position,
            channel=self.read_fields.channel,
        )

        def show_dialog(pixels: GreyImage) -> None:
            image = ImageLayer.from_roi(pixels, roi_px=(0, 0), binning=1)
            directory = self._session.results_directory
            MaskDialog(self, image, self._load_preset(), directory, self._select_preset).open()

        self._tasks.submit_task(
            read_pixels, lambda pixels: self.run_submit_step(partial(show_dialog, pixels))
        )

    def _prompt_for_sheet(self) -> None:
        def set_sheet_path(path: Path) -> None:
            self._sheet_path = path
            self.sheet_button.setText(path.name.replace("&", "&&"))

        directory = self._selection.batch_directory or ""
        prompt_for_path(self, "Choose a sample sheet", set_sheet_path, directory)

    def _select_preset(self, name: Path | str) -> None:
        if self._preset_combo.findData(str(name)) < 0:
            self._preset_combo.addItem(Path(name).name, str(name))
        self._preset_combo.setCurrentIndex(self._preset_combo.findData(str(name)))

    def _submit_request(self, record: lab.SampleRecord) -> None:
        read_options = self.read_fields.commit_options()
        preset = self._load_preset()
        self._session.preferences.set_value("preset", self._preset_combo.currentData())
        second_count = self.second_aliquot_spin.value()
        replicates = (1,) * (len(self._selection.paths) - second_count) + (2,) * second_count
        options = VideoOptions(preset, read_options, self._selection.metadata)
        self.accept()
        self._on_accept(VideoRequest(record, options, replicates, self._sheet_path))


def prompt_for_read_options(
    parent: QWidget,
    selection: VideoSelection,
    preferences: Preferences,
    on_accept: Callable[[ReadOptions], object],
) -> None:
    """Prompt for the scale of videos that are added to an existing sample."""
    dialog = FormDialog(parent, "Add videos to the sample", _format_description(selection), "Add")
    fields = ReadOptionFields(dialog, selection, preferences)

    def submit_options() -> None:
        read_options = fields.commit_options()
        dialog.accept()
        on_accept(read_options)

    dialog.on_submit = submit_options
    dialog.show()


def prompt_for_position(
    parent: QWidget, names: tuple[str, ...], on_selected: Callable[[str], object]
) -> None:
    """Prompt for one of the series `names` of a file."""
    dialog = FormDialog(parent, "Choose a recording", "This file contains several.", "Continue")
    combo_box = create_combo_box({name: name for name in names})
    dialog.form_layout.addRow("Recording", combo_box)
    dialog.accepted.connect(lambda: on_selected(combo_box.currentData()))
    dialog.open()


def _format_title(selection: VideoSelection) -> str:
    if selection.batch_directory is not None:
        return f"Analyse {selection.batch_directory.name} as a batch"
    if len(selection.paths) > 1:
        return f"Analyse {len(selection.paths)} videos as one sample"
    return f"Analyse {selection.paths[0].name}"


def _format_description(selection: VideoSelection) -> str:
    text = "Velocities depend on the frame rate and the pixel size. Check both."
    if selection.metadata.um_per_px is None:
        name = selection.paths[0].name
        text = f"{name} does not state its pixel size, on which all velocities depend."
    if selection.batch_directory is not None:
        text += " Each video, or subdirectory of videos, becomes a sample with these details."
    return text


def _get_override(edit: NumberEdit, file_value: float | None) -> float | None:
    """Return the entered value, or None if it is the file's value as displayed.

    An override would lose the file's full precision and its per-frame timestamps.
    """
    value = edit.get_required_value()
    is_unchanged = file_value is not None and value == float(format_edit_value(file_value))
    return None if is_unchanged else value
