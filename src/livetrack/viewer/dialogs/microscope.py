"""The dialog that selects or calibrates the objective before a microscope starts."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from PySide6.QtWidgets import QWidget

from livetrack.core.settings import read_toml
from livetrack.errors import InputError
from livetrack.viewer.daemon_process import DaemonProcess, build_run_arguments
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.dialogs.pixel_size import ObjectiveCalibration, PixelSizeFields
from livetrack.viewer.display_frame import ImageLayer
from livetrack.viewer.live.connection import StreamConnection
from livetrack.viewer.preferences import Preferences


def get_camera_mode(config_path: Path) -> str:
    """Return the key of a microscope's stored pixel sizes. Binning and ROI do not affect it."""
    with suppress(InputError, LookupError, TypeError):
        return "{} at {} × {}".format(config_path.name, *read_toml(config_path)["usb"]["size_px"])
    return config_path.name


class ObjectiveDialog(FormDialog):
    """A form for the objective in use and its pixel size.

    Args:
        parent: Qt parent, also of a preview daemon.
        config_path: Profile or Micro-Manager configuration.
        preferences: Store of the pixel sizes.
        connection: Source of images for a measurement. With None, a preview daemon is started.
        on_accept: Receives the calibration, once no preview daemon holds the camera.
    """

    def __init__(
        self,
        parent: QWidget,
        config_path: Path,
        preferences: Preferences,
        connection: StreamConnection | None,
        on_accept: Callable[[ObjectiveCalibration], object],
    ) -> None:
        description = (
            "All velocities and concentrations depend on the pixel size at the sample. "
            "Select the objective in use, or name a new one and measure its pixel size."
        )
        super().__init__(parent, "Which objective is in use?", description, "Start")
        self._parent = parent
        self._config_path = config_path
        self._connection = connection
        self._on_accept = on_accept
        self._preview_process: DaemonProcess | None = None
        self.pixel_size_fields = PixelSizeFields(
            self, preferences, get_camera_mode(config_path), self._start_calibration
        )
        self.on_submit = self._submit_calibration

    def _get_latest_image(self) -> ImageLayer | None:
        return self._connection.get_latest_image() if self._connection else None

    def _start_calibration(self, fields: PixelSizeFields) -> None:
        if self._preview_process is not None and self._preview_process.is_running:
            return
        dialog = fields.open_calibration_dialog(self._get_latest_image)
        if self._connection is not None:
            return
        # The daemon requires a pixel size to start. Its measurements are discarded.
        arguments = build_run_arguments(self._config_path, 1.0, "--out", "run")
        directory = TemporaryDirectory(ignore_cleanup_errors=True)
        process = DaemonProcess(self._parent, arguments, Path(directory.name))
        self._preview_process = process
        process.stream_started.connect(self._connect_preview)
        process.exited.connect(lambda: directory.cleanup())
        process.exited.connect(dialog.show_image_error)
        dialog.finished.connect(self._stop_preview)
        self.finished.connect(self._stop_preview)

    def _connect_preview(self, endpoint: str) -> None:
        self._connection = StreamConnection(endpoint)

    def _stop_preview(self) -> None:
        if self._preview_process is not None:
            self._preview_process.request_stop()
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    def _submit_calibration(self) -> None:
        deliver_result = partial(self._on_accept, self.pixel_size_fields.commit_calibration())
        process = self._preview_process
        self.accept()
        if process is not None and process.is_running:
            process.exited.connect(lambda: deliver_result())
        else:
            deliver_result()
