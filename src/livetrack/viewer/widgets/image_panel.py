"""The image view with its display controls."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QSlider, QWidget

from livetrack.viewer.flagellum_data import is_flagellum_enabled
from livetrack.viewer.widgets.common import create_button, create_column, create_label, create_row
from livetrack.viewer.widgets.image_view import ImageView

_LAYER_LABELS = {
    "cells": ("Cells", "A ring around each head, in the colour of its grade"),
    "trajectories": ("Trails", "The path of each cell in the last second"),
    "flagella": ("Tails", "Each traced flagellum, in sky blue"),
    "ids": ("Numbers", "Each cell's number in the tables. Zoom in where cells are dense."),
    "debris": ("Debris", "A pink diamond around each rejected object"),
    "mask": ("Movement", "In green, the pixels that differ from the background"),
}
"""Text and tooltip of the check box for each `show_*` field of `OverlayStyle`."""
_ZOOM_STEP = 1.5


class ImagePanel(QWidget):
    """An `ImageView` above the controls for its layers, channel, contrast and zoom."""

    display_changed = Signal()
    """The user selected another channel or toggled a layer."""

    def __init__(self) -> None:
        super().__init__()
        self.image_view = view = ImageView()
        self.layer_checkboxes: dict[str, QCheckBox] = {}
        for name, (text, tooltip) in _LAYER_LABELS.items():
            self.layer_checkboxes[name] = checkbox = QCheckBox(text)
            checkbox.setChecked(getattr(view.overlay_style, f"show_{name}"))
            checkbox.setToolTip(tooltip)
            checkbox.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            checkbox.toggled.connect(partial(self._toggle_layer, name))
        self.channel_combo = QComboBox()
        self.channel_combo.addItem("Tracked image")
        self.channel_combo.currentIndexChanged.connect(lambda: self.display_changed.emit())
        self.contrast_slider = QSlider(Qt.Orientation.Horizontal)
        self.contrast_slider.setMaximum(100)
        self.contrast_slider.setValue(50)
        self.contrast_slider.setMinimumWidth(50)
        self.contrast_slider.setMaximumWidth(140)
        self.contrast_slider.valueChanged.connect(lambda value: view.set_contrast(value / 100))
        zoom_buttons = create_row(
            create_button("−", partial(view.zoom_view, 1 / _ZOOM_STEP), tooltip="Zoom out"),
            create_button(
                "+", partial(view.zoom_view, _ZOOM_STEP), tooltip="Zoom in (mouse wheel)"
            ),
            create_button("Fit", view.fit_image, tooltip="Show the entire image"),
            spacing=2,
        )
        toolbar = create_row(
            *self.layer_checkboxes.values(),
            None,
            self.channel_combo,
            create_label("Contrast", "muted"),
            self.contrast_slider,
            zoom_buttons,
            spacing=6,
        )
        toolbar.setStretchFactor(self.contrast_slider, 1)
        layout = create_column(view, toolbar, spacing=6)
        layout.setStretchFactor(view, 1)
        self.setLayout(layout)
        self.channel_combo.hide()
        self.layer_checkboxes["flagella"].hide()

    @property
    def selected_channel(self) -> str | None:
        """Name of the displayed channel; None for the tracked one."""
        channel: str | None = self.channel_combo.currentData()
        return channel

    def apply_preset(self, preset: Mapping[str, Any]) -> None:
        """Adapt the overlay and the choice of layers to a serialised preset."""
        self.image_view.overlay_style.apply_preset(preset)
        self.layer_checkboxes["flagella"].setVisible(is_flagellum_enabled(preset))

    def add_channels(self, names: Sequence[str]) -> None:
        """Offer further channels. Names that are already listed are ignored."""
        for name in names:
            if self.channel_combo.findData(name) < 0:
                self.channel_combo.addItem(name, name)
                self.channel_combo.show()

    def _toggle_layer(self, name: str, is_visible: bool) -> None:
        setattr(self.image_view.overlay_style, f"show_{name}", is_visible)
        self.image_view.redraw_frame()
        self.display_changed.emit()
