"""Enumeration of the connected USB cameras."""

import sys
from collections import Counter
from typing import NamedTuple

import cv2

_BACKENDS = {"win32": cv2.CAP_DSHOW, "darwin": cv2.CAP_AVFOUNDATION}


class UsbDevice(NamedTuple):
    """A connected camera."""

    name: str
    """The product name, with an ordinal if an earlier camera has the same one."""
    device: int | str
    """The value of `usb.device` that selects it."""


def list_usb_devices() -> list[UsbDevice]:
    """Return the cameras that OpenCV can open, without starting any."""
    # The "viewer" extra installs this library.
    from cv2_enumerate_cameras import enumerate_cameras

    backend = _BACKENDS.get(sys.platform, cv2.CAP_V4L2)
    name_counts = Counter[str]()
    devices = []
    for camera in sorted(enumerate_cameras(backend), key=lambda camera: camera.index):
        name_counts[camera.name] += 1
        ordinal = name_counts[camera.name]
        name = camera.name if ordinal == 1 else f"{camera.name} ({ordinal})"
        # OpenCV reads the hundreds of an index as the backend. Backends number cameras differently.
        devices.append(UsbDevice(name, backend + camera.index))
    return devices
