"""The dialog that selects the camera to start."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from livetrack.acquire.usb_devices import UsbDevice, list_usb_devices
from livetrack.analysis.saved_settings import save_camera_profile
from livetrack.errors import ConfigurationError
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.widgets.common import (
    create_button,
    create_combo_box,
    create_label,
    create_row,
    prompt_for_path,
)

_IMAGE_SIZES = ("640 × 480", "800 × 600", "1280 × 720", "1280 × 1024", "1920 × 1080")
_FRAME_RATES = (60, 50, 30)
_NO_CAMERA_TEXT = "No camera was found. Connect one and press Search again, or choose a file."


class CameraDialog(FormDialog):
    """A list of the connected USB cameras and of the microscope files that were started before.

    Args:
        parent: Qt parent.
        preferences: Store of the microscope files and of the previous selection.
        on_accept: Receives the path of the profile or configuration to start.
    """

    def __init__(
        self, parent: QWidget, preferences: Preferences, on_accept: Callable[[Path], object]
    ) -> None:
        description = (
            "USB cameras are listed automatically. For a camera that Micro-Manager drives, or a "
            "motorised stage, choose the microscope's configuration file or profile."
        )
        super().__init__(parent, "Choose a camera", description, "Start")
        self._preferences = preferences
        self._on_accept = on_accept
        self._sources: list[UsbDevice | Path] = []
        self.source_list = QListWidget()
        self.source_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.source_list.currentRowChanged.connect(self._show_usb_mode)
        self.empty_label = create_label(_NO_CAMERA_TEXT, "muted", wrap=True)
        self.size_combo = create_combo_box({size: size for size in _IMAGE_SIZES})
        self.fps_combo = create_combo_box({fps: f"{fps} frames/s" for fps in _FRAME_RATES})
        self.file_button = create_button("Choose a file…", self._prompt_for_file)
        self.search_button = create_button("Search again", self._list_sources)
        self.form_layout.addRow(self.source_list)
        self.form_layout.addRow(self.empty_label)
        self.form_layout.addRow(create_row(self.search_button, self.file_button, None))
        self.form_layout.addRow("Image size, pixels", self.size_combo)
        self.form_layout.addRow("Frame rate to request", self.fps_combo)
        self.on_submit = self._submit_selection
        self._list_sources()

    def _list_sources(self) -> None:
        paths = map(Path, self._preferences.get_value("microscopes", list[str]()))
        self.source_list.clear()
        self._sources = [*filter(Path.is_file, paths), *list_usb_devices()]
        for source in self._sources:
            is_file = isinstance(source, Path)
            item = QListWidgetItem(source.name if is_file else f"{source.name} (USB)")
            item.setToolTip(str(source) if is_file else "")
            self.source_list.addItem(item)
        names = [source.name for source in self._sources]
        previous_name = self._preferences.get_value("camera", "")
        self.source_list.setCurrentRow(names.index(previous_name) if previous_name in names else 0)
        self.empty_label.setHidden(bool(self._sources))
        self._show_usb_mode()

    def _get_selected_source(self) -> UsbDevice | Path | None:
        row = self.source_list.currentRow()
        return self._sources[row] if 0 <= row < len(self._sources) else None

    def _show_usb_mode(self) -> None:
        source = self._get_selected_source()
        modes = self._preferences.get_value("usb_modes", dict[str, Any]())
        mode = modes.get(source.name, {}) if source else {}
        for key, combo_box in ("size", self.size_combo), ("fps", self.fps_combo):
            self.form_layout.setRowVisible(combo_box, isinstance(source, UsbDevice))
            combo_box.setCurrentIndex(max(combo_box.findData(mode.get(key)), 0))

    def _prompt_for_file(self) -> None:
        name_filter = "Microscope settings (*.toml *.cfg)"
        prompt_for_path(self, "Start a microscope", self._accept_path, name_filter=name_filter)

    def _submit_selection(self) -> None:
        if (source := self._get_selected_source()) is None:
            raise ConfigurationError(_NO_CAMERA_TEXT)
        self._preferences.set_value("camera", source.name)
        self._accept_path(source if isinstance(source, Path) else self._save_profile(source))

    def _save_profile(self, camera: UsbDevice) -> Path:
        size, fps = self.size_combo.currentData(), self.fps_combo.currentData()
        self._preferences.set_entry("usb_modes", camera.name, {"size": size, "fps": fps})
        usb_table = {
            "device": camera.device,
            "size_px": [int(side) for side in size.split("×")],
            "fps": fps,
            "format": "MJPG",
        }
        return save_camera_profile(self._preferences.results_directory, camera.name, usb_table)

    def _accept_path(self, path: Path) -> None:
        self.accept()
        self._on_accept(path)
