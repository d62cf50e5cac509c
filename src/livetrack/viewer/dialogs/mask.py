"""A form in which the operator paints the part of the image that is not analysed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PySide6.QtWidgets import QLineEdit, QWidget

from livetrack.acquire.files.stills import convert_to_uint8
from livetrack.analysis.masks import apply_mask
from livetrack.analysis.saved_settings import save_preset
from livetrack.core.arrays import BoolArray
from livetrack.core.frame import Capture
from livetrack.errors import ConfigurationError
from livetrack.measure.mask import check_mask_size, rasterize_mask
from livetrack.pipeline.preset import Preset
from livetrack.viewer.dialogs.outline import OutlineDialog
from livetrack.viewer.display_frame import ImageLayer
from livetrack.viewer.widgets.common import create_button, create_row, prompt_for_path

_INITIAL_BRUSH_SIZE = 50


class MaskDialog(OutlineDialog):
    """Saves a copy of a preset with a painted mask.

    Args:
        parent: Qt parent.
        image: A frame of the camera or the video.
        preset: The settings to copy. Their mask is shown initially.
        results_directory: Directory that holds the saved presets.
        on_saved: Receives the name of the new preset.
    """

    title = "Exclude a part of the image"
    description = (
        "Paint over captions, dirt and other parts in which cells are not to be counted. Drag "
        "with the right button, or with Shift, to erase."
    )
    confirm_text = "Save and use"

    def __init__(
        self,
        parent: QWidget,
        image: ImageLayer,
        preset: Preset,
        results_directory: Path,
        on_saved: Callable[[str], object],
    ) -> None:
        self._capture = Capture(1.0, image.box_px.roi_px)
        self._shape = image.box_px.shape
        self._preset = preset
        grey = cv2.resize(convert_to_uint8(image.pixels), self._shape[::-1])
        rgb = np.asarray(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), np.uint8)
        super().__init__(parent, rgb, self._rasterize_mask(preset), lambda _: None)
        self.brush_slider.setValue(_INITIAL_BRUSH_SIZE)
        self.invert_button = create_button(
            "Invert", lambda: self.canvas.replace_mask(self.canvas.region_mask == 0)
        )
        self.load_button = create_button("From an image…", self._prompt_for_image)
        self.name_edit = QLineEdit(placeholderText="Name of a new preset")
        self.form_layout.addRow("Mask", create_row(self.invert_button, self.load_button, None))
        self.form_layout.addRow("Save as", self.name_edit)
        self.on_submit = partial(self._save_preset, results_directory, on_saved)

    def _rasterize_mask(self, preset: Preset) -> BoolArray:
        return rasterize_mask(preset.mask, self._shape, self._capture)

    def _prompt_for_image(self) -> None:
        def load_mask(path: Path) -> None:
            preset = apply_mask(self._preset, path)
            check_mask_size(preset.mask, self._shape, self._capture)
            self.canvas.replace_mask(self._rasterize_mask(preset))

        prompt_for_path(
            self,
            "Choose an image in which the area to analyse is white",
            lambda path: self.run_submit_step(partial(load_mask, path)),
        )

    def _save_preset(self, results_directory: Path, on_saved: Callable[[str], object]) -> None:
        is_included = self.canvas.region_mask == 0
        if not is_included.any():
            raise ConfigurationError("The whole image is painted. Erase the part to analyse.")
        left_px, top_px = self._capture.roi_px
        preset = apply_mask(self._preset, np.pad(is_included, ((top_px, 0), (left_px, 0)), "edge"))
        path = save_preset(results_directory, self.name_edit.text(), preset)
        self.accept()
        on_saved(path.stem)
