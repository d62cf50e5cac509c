"""The shutter of the imaging light."""

import threading
from collections.abc import Callable

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.mmcore import CMMCorePlus


class ShutterController:
    """Replaces the core's auto-shutter, which ignores Python devices and dose limits."""

    def __init__(self, core: CMMCorePlus) -> None:
        self.is_requested = False
        """Whether the shutter is to be open while the camera streams."""
        self.is_open = False
        self.can_open: Callable[[], bool] = lambda: True
        """Called before the shutter opens. If it returns False, the shutter stays closed."""
        self.on_state_change: Callable[[bool], object] = lambda _: None
        """Called with True just before the shutter opens, and with False once it has closed."""
        self._core = core
        self._lock = threading.RLock()

    def disable_auto_shutter(self) -> None:
        """Set `is_requested` from the configuration, and close a shutter that was left open."""
        self.read_request()
        with wrap_device_errors("disable the auto-shutter", "check it in Micro-Manager"):
            self._core.setAutoShutter(False)
        self.set_open(False)

    def read_request(self) -> None:
        """Set `is_requested` if the shutter is open, or if the auto-shutter would open it."""
        core = self._core
        with wrap_device_errors("read the shutter", "check it in Micro-Manager"):
            is_automatic = bool(core.getShutterDevice()) and core.getAutoShutter()
        self.is_requested = is_automatic or self.read_is_open()

    def read_is_open(self) -> bool:
        """Return the state that the current shutter reports, or False if there is none."""
        with wrap_device_errors("read the shutter", "check it in Micro-Manager"):
            label = self._core.getShutterDevice()
            return bool(label) and self._core.getShutterOpen(label)

    def record_state(self, is_open: bool) -> None:
        """Record a state that another program has set, so that the dose is metered."""
        with self._lock:
            self.is_open = is_open
            self.on_state_change(is_open)

    def set_open(self, should_open: bool) -> None:
        """Open or close the current shutter, if there is one. Any thread may call this."""
        with self._lock:
            if not (label := self._core.getShutterDevice()):
                return
            if should_open := should_open and self.can_open():
                self.is_open = True
                self.on_state_change(True)
            operation = f"{'open' if should_open else 'close'} {label}"
            remedy = "check it" if should_open else "turn the light off by hand"
            with wrap_device_errors(operation, remedy):
                self._core.setShutterOpen(label, should_open)
                self._core.waitForDevice(label)
            if not should_open:
                self.is_open = False
                self.on_state_change(False)
