"""Entry of the pixel size: stored per objective, typed, or measured on a stage micrometer."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QComboBox, QWidget

from livetrack.acquire.files import read_image
from livetrack.acquire.files.recording import UM_PER_PX_RANGE
from livetrack.errors import ConfigurationError, InputError, LimitError
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.display_frame import CellPositions, DisplayFrame, ImageLayer
from livetrack.viewer.labels import format_message
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.widgets.common import (
    NumberEdit,
    create_button,
    create_label,
    create_row,
    format_edit_value,
    prompt_for_path,
)
from livetrack.viewer.widgets.image_view import ImageView, StatusText
from livetrack.viewer.widgets.overlay import OverlayStyle

_MIN_LINE_LENGTH_PX = 50
"""On a shorter line, an error of one pixel at each end changes every velocity by over 4%."""
_LINE_COLOUR = "#f0e442"
_IMAGE_REFRESH_MS = 50
_NO_CELLS = CellPositions(
    frame=0,
    t_s=0.0,
    id=np.empty(0, np.int64),
    xy_px=np.empty((0, 2)),
    grade=np.empty(0, np.uint8),
    stage_um=(0.0, 0.0),
)


class ObjectiveCalibration(NamedTuple):
    """An objective and its pixel size."""

    objective: str
    um_per_px: float


class CalibrationDialog(FormDialog):
    """A form that computes the pixel size from a line of known length on an image.

    Args:
        parent: Qt parent.
        get_image: Returns the current image, or None if there is none yet. It is polled.
        on_accept: Receives the pixel size in µm, rounded to four significant digits.
    """

    def __init__(
        self,
        parent: QWidget,
        get_image: Callable[[], ImageLayer | None],
        on_accept: Callable[[float], object],
    ) -> None:
        description = (
            "Focus on a stage micrometer. Drag a line between two distant marks, perpendicular "
            "to them, and type their distance. On a slide marked 0.01 mm, adjacent marks are "
            "10 µm apart."
        )
        super().__init__(parent, "Measure the pixel size", description, "Use this pixel size")
        self.resize(820, 660)
        self._get_image = get_image
        self._on_accept = on_accept
        self.image_view = ImageView()
        self.image_view.overlay_style = OverlayStyle(head_um=0)
        self.image_view.set_status_message(StatusText("Starting the camera…"))
        self.image_view.viewport().setCursor(Qt.CursorShape.CrossCursor)
        self.image_view.viewport().installEventFilter(self)
        self._endpoints_px: list[tuple[float, float]] = []
        self._line_item = pg.PlotDataItem(
            pen=pg.mkPen(_LINE_COLOUR, width=2),
            symbol="+",
            symbolPen=None,
            symbolBrush=_LINE_COLOUR,
            symbolSize=14,
        )
        self.image_view.view_box.addItem(self._line_item)
        self.length_edit = NumberEdit("the line length")
        self.length_edit.textChanged.connect(self._show_pixel_size)
        self.result_label = create_label("", "strong")
        self.body_layout.insertWidget(2, self.image_view, stretch=1)
        self.form_layout.addRow(
            "Line length, µm", create_row(self.length_edit, self.result_label, None)
        )
        self.on_submit = self._submit_pixel_size
        timer = QTimer(self, interval=_IMAGE_REFRESH_MS)
        timer.timeout.connect(self._show_image)
        timer.start()
        self._show_image()

    def eventFilter(self, _: QObject, event: QEvent) -> bool:  # noqa: N802
        """Draw the line on a drag with the left button, instead of panning."""
        view = self.image_view
        if not isinstance(event, QMouseEvent) or view.display_frame is None:
            return False
        if Qt.MouseButton.LeftButton not in event.buttons() | event.button():
            return False
        point = view.view_box.mapSceneToView(view.mapToScene(event.position().toPoint()))
        if event.type() == QEvent.Type.MouseButtonPress:
            self._endpoints_px = []
        self._endpoints_px = [*self._endpoints_px[:1], (point.x(), point.y())]
        self._line_item.setData(np.array(self._endpoints_px))
        self._show_pixel_size()
        self.length_edit.setFocus()
        return True

    def show_image_error(self, error: InputError | None) -> None:
        """Display the reason that no image is available, unless `error` is None."""
        if error is not None:
            detail = format_message(str(error))
            self.image_view.set_status_message(StatusText("No image", detail, is_alarm=True))

    def _show_image(self) -> None:
        if (image := self._get_image()) is not None:
            self.image_view.set_status_message(None)
            self.image_view.show_frame(
                DisplayFrame((_NO_CELLS,), um_per_px=1.0, box_px=image.box_px, image=image)
            )

    def _compute_pixel_size(self) -> float:
        length_px = math.dist(*self._endpoints_px) if len(self._endpoints_px) == 2 else 0
        if length_px < _MIN_LINE_LENGTH_PX:
            raise LimitError(
                f"Drag a line of at least {_MIN_LINE_LENGTH_PX} pixels across the marks. "
                "A longer line is more accurate."
            )
        return _validate_pixel_size(self.length_edit.get_required_value() / length_px)

    def _show_pixel_size(self) -> None:
        try:
            self.result_label.setText(f"{self._compute_pixel_size():.4g} µm per pixel")
        except InputError:
            self.result_label.clear()

    def _submit_pixel_size(self) -> None:
        um_per_px = float(f"{self._compute_pixel_size():.4g}")
        self.accept()
        self._on_accept(um_per_px)


class PixelSizeFields:
    """The form rows for an objective and its pixel size.

    Args:
        dialog: Form to which the rows are added.
        preferences: Store of the pixel sizes.
        camera_mode: Key under which they are stored.
        on_measure: Called with this object when the user clicks "Measure…".
    """

    def __init__(
        self,
        dialog: FormDialog,
        preferences: Preferences,
        camera_mode: str,
        on_measure: Callable[[PixelSizeFields], object],
    ) -> None:
        self.dialog = dialog
        self._preferences = preferences
        self._camera_mode = camera_mode
        self._stored_sizes = preferences.get_pixel_sizes(camera_mode)
        self.objective_combo = QComboBox(editable=True)
        self.objective_combo.addItems(list(self._stored_sizes))
        if (edit := self.objective_combo.lineEdit()) is not None:
            edit.setPlaceholderText("such as 10× phase")
        latest_size = next(iter(self._stored_sizes.values()), None)
        self.pixel_size_edit = NumberEdit("the pixel size", latest_size)
        self.objective_combo.currentTextChanged.connect(self._load_stored_pixel_size)
        self.measure_button = create_button(
            "Measure…", lambda: on_measure(self), tooltip="With a stage micrometer"
        )
        layout = dialog.form_layout
        layout.addRow("Objective", self.objective_combo)
        layout.addRow("Pixel size, µm", create_row(self.pixel_size_edit, self.measure_button))
        layout.addRow("", create_label(f"Saved for this objective with {camera_mode}.", "muted"))

    def commit_calibration(self) -> ObjectiveCalibration:
        """Validate, store and return the entered values."""
        um_per_px = _validate_pixel_size(self.pixel_size_edit.get_required_value())
        if not (objective := self.objective_combo.currentText().strip()):
            raise ConfigurationError("Name the objective that this pixel size applies to.")
        self._preferences.store_pixel_size(self._camera_mode, objective, um_per_px)
        return ObjectiveCalibration(objective, um_per_px)

    def open_calibration_dialog(
        self, get_image: Callable[[], ImageLayer | None]
    ) -> CalibrationDialog:
        """Show a `CalibrationDialog` whose result fills the pixel size field."""
        dialog = CalibrationDialog(self.dialog, get_image, self.pixel_size_edit.set_value)
        dialog.show()
        return dialog

    def calibrate_from_file(self, tasks: BackgroundTasks, frame_shape: tuple[int, int]) -> None:
        """Prompt for a micrometer image of shape `frame_shape`, and measure on it."""

        def read_layer(path: Path) -> ImageLayer:
            if (pixels := read_image(path)).shape != frame_shape:
                raise ConfigurationError(
                    "This image and the video differ in size, so their pixel sizes may differ. "
                    "Acquire the image with the same camera settings."
                )
            return ImageLayer.from_roi(pixels, roi_px=(0, 0), binning=1)

        def load_image(path: Path) -> None:
            tasks.submit_task(
                lambda: read_layer(path),
                lambda layer: self.open_calibration_dialog(lambda: layer),
                self.dialog.show_error,
            )

        prompt_for_path(self.dialog, "Choose an image or video of a stage micrometer", load_image)

    def _load_stored_pixel_size(self, objective: str) -> None:
        # Clear a stored size for a new objective, but preserve a size that the user typed.
        stored_texts = map(format_edit_value, self._stored_sizes.values())
        if objective in self._stored_sizes or self.pixel_size_edit.text() in stored_texts:
            self.pixel_size_edit.set_value(self._stored_sizes.get(objective))


def _validate_pixel_size(um_per_px: float) -> float:
    low, high = UM_PER_PX_RANGE
    if not low <= um_per_px <= high:
        raise LimitError(
            f"A pixel size of {um_per_px:g} µm is outside {low:g} to {high:g} µm. "
            "Typical values are 0.2 to 2 µm."
        )
    return um_per_px
