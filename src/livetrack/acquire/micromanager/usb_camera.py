"""A USB (UVC) camera, read through OpenCV, as a Micro-Manager device."""

import threading
from collections.abc import Iterator, Mapping

import cv2
import numpy as np
from numpy.typing import DTypeLike

from livetrack.acquire.micromanager.cameras import BufferAllocator
from livetrack.acquire.micromanager.mmcore import CameraDevice
from livetrack.acquire.settings import UsbSettings
from livetrack.errors import ConfigurationError, DeviceError


class UsbCamera(CameraDevice):
    """Delivers 8-bit grey images, which the core timestamps on arrival."""

    def __init__(self, settings: UsbSettings) -> None:
        super().__init__()
        device = settings.device
        self._video_capture = cv2.VideoCapture()
        self._read_lock = threading.Lock()
        if isinstance(device, int) or device.exists():
            self._video_capture.open(device if isinstance(device, int) else str(device.absolute()))
        request_video_mode(self._video_capture, settings)
        has_image, image = self._video_capture.read()
        if not has_image:
            self.shutdown()
            raise DeviceError(
                f"USB camera {device} gives no image; check that it is connected and that no "
                "other program uses it, or set usb.device."
            )
        height, width = self._shape = (image.shape[0], image.shape[1])
        # A camera silently falls back to another size, which has another pixel size.
        if settings.size_px not in (None, (width, height)):
            self.shutdown()
            raise ConfigurationError(
                f"USB camera {device} gives {width}×{height} pixels; set usb.size_px to a size "
                "that it supports, and usb.um_per_px to match."
            )

    def start_sequence(
        self, n: int | None, get_buffer: BufferAllocator
    ) -> Iterator[Mapping[str, object]]:
        """Write images to the core's buffer until a read fails or the size changes."""
        while True:
            with self._read_lock:
                has_image, image = self._video_capture.read()
            if not has_image or image.shape[:2] != self._shape:
                return
            grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
            get_buffer(self._shape, np.uint8)[:] = grey
            yield {}

    def shutdown(self) -> None:
        """Release the camera. If a read is blocked, it is released after that returns."""
        if self._read_lock.acquire(blocking=False):
            self._video_capture.release()
            self._read_lock.release()

    def shape(self) -> tuple[int, int]:
        """Return the image's height and width."""
        return self._shape

    def dtype(self) -> DTypeLike:
        """Return the pixel type."""
        return np.uint8

    def get_exposure(self) -> float:
        """Return 0, Micro-Manager's value for unknown, as the unit differs between platforms."""
        return 0.0

    def set_exposure(self, exposure: float) -> None:
        """Raise `DeviceError`."""
        raise DeviceError("A USB camera offers no hardware actions; use its vendor's program.")


def request_video_mode(video_capture: cv2.VideoCapture, settings: UsbSettings) -> None:
    """Request the format, size and rate that `settings` specifies."""

    def request_format() -> None:
        if settings.format is not None:
            video_capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*settings.format))

    request_format()  # The available sizes and rates depend on it.
    if settings.size_px is not None:
        video_capture.set(cv2.CAP_PROP_FRAME_WIDTH, settings.size_px[0])
        video_capture.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.size_px[1])
    if settings.fps is not None:
        video_capture.set(cv2.CAP_PROP_FPS, settings.fps)
    request_format()  # DirectShow reopens the camera in its default format for a size or a rate.
