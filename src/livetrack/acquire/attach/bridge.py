"""The core of a running Micro-Manager application, through pycro-manager's ZeroMQ bridge."""

import re
import socket
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, cast, override

import numpy as np

from livetrack.acquire.attach.backend import AttachedBackend
from livetrack.acquire.micromanager.core_events import SettingsListener
from livetrack.acquire.micromanager.mmcore import CMMCorePlus, DeviceType, Metadata
from livetrack.acquire.settings import AttachSettings
from livetrack.core.arrays import GreyImage
from livetrack.errors import ConfigurationError, NetworkError

_HOST = "127.0.0.1"
"""pycro-manager connects to no other address."""
_CONNECT_TIMEOUT_MS = 5000
_LIVENESS_INTERVAL_S = 1.0
_CALL_TIMEOUT_S = 120.0
_SETTINGS_POLL_S = 0.05
_MAX_JAVA_INT = 2**31 - 1
_OBJECTIVE_PATTERN = re.compile("nosepiece|obj", re.IGNORECASE)


class BridgeConnection:
    """Calls to Java objects, which fail once the application has closed. Close it.

    pycro-manager would wait for its reply forever, so one thread makes all calls, and the caller
    checks meanwhile that the port is open.

    Raises:
        InputError: pycro-manager is not installed, or nothing listens at `port`.
    """

    def __init__(self, port: int) -> None:
        try:
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                from pycromanager import JavaObject
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                '[attach] needs pycro-manager; install livetrack with its "pycromanager" extra.'
            ) from error
        self._port = port
        if not self._is_port_open():
            raise NetworkError(
                f"No Micro-Manager answers at port {port}; start it, select Tools > Options > "
                "Run pycro-manager server, and check attach.port."
            )
        self._construct = partial(JavaObject, port=port, timeout=_CONNECT_TIMEOUT_MS)
        self._objects: list[Any] = []
        self._is_closed = False
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._process_calls, name="livetrack-bridge", daemon=True).start()

    def get_object(self, class_name: str) -> Any:
        """Return a new object of a Java class, or the application's core or studio."""
        self._objects.append(self._run_call(lambda: self._construct(class_name)))
        return self._objects[-1]

    def get_member(self, target: Any, getter_name: str) -> Any:
        """Return the Java object that a method without arguments returns."""
        self._objects.append(self.call_method(target, getter_name))
        return self._objects[-1]

    def call_method(self, target: Any, name: str, *arguments: object) -> Any:
        """Call a method by its Java name. Vectors, presets and rectangles become tuples.

        Raises:
            RuntimeError: The method has thrown an exception.
            NetworkError: The application has closed or does not respond.
        """
        return self._run_call(lambda: _convert_result(_invoke_method(target, name, *arguments)))

    def close(self) -> None:
        """Release the Java objects now, as their finalizers would wait for the application."""
        with suppress(NetworkError, RuntimeError):
            while self._objects:
                self._run_call(self._objects.pop()._close)
        self._is_closed = True
        self._calls.put(None)

    def _run_call(self, function: Callable[[], Any]) -> Any:
        future: Future[Any] = Future()
        deadline_s = time.monotonic() + _CALL_TIMEOUT_S
        if not self._is_closed:
            self._calls.put((function, future))
        while not self._is_closed:
            if wait([future], _LIVENESS_INTERVAL_S).done:
                return future.result()
            if not self._is_port_open() or time.monotonic() > deadline_s:
                self._abandon_bridge()
        raise NetworkError(
            f"Micro-Manager at port {self._port} has closed or does not respond; check that its "
            "light is off, and start it again."
        )

    def _process_calls(self) -> None:
        while (call := self._calls.get()) is not None:
            function, future = call
            try:
                future.set_result(function())
            except Exception as error:  # Its message ends in Java's stack trace.
                future.set_exception(RuntimeError(str(error).partition("\n")[0]))
            del call, function, future

    def _is_port_open(self) -> bool:
        with suppress(OSError), socket.create_connection((_HOST, self._port), timeout=2):
            return True
        return False

    def _abandon_bridge(self) -> None:
        """Mark pycro-manager's objects as closed, or each would wait for a reply at exit."""
        from pyjavaz.bridge import Bridge

        self._is_closed = True
        reference = Bridge._cached_bridges_by_port.pop(self._port, None)
        if (bridge := reference and reference()) is not None:
            for java_object in list(bridge._java_objects):
                java_object._closed = True
            bridge._closed = True


def _invoke_method(target: Any, name: str, *arguments: object) -> Any:
    """Call a method under its Java name, or under the name that pycro-manager derives from it."""
    if not hasattr(target, name):
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()
    return getattr(target, name)(*arguments)


def _convert_result(value: Any) -> Any:
    match getattr(value, "_java_class", None):
        case "mmcorej.StrVector":
            return tuple(value.get(index) for index in range(value.size()))
        case "mmcorej.Configuration":
            settings = (_invoke_method(value, "getSetting", i) for i in range(value.size()))
            getters = "getDeviceLabel", "getPropertyName", "getPropertyValue"
            return tuple(tuple(_invoke_method(s, getter) for getter in getters) for s in settings)
        case "mmcorej.DeviceType":
            return DeviceType(_invoke_method(value, "swigValue"))
        case "java.awt.Rectangle":
            return value.x, value.y, value.width, value.height
    return value


class BridgeCore:
    """The methods of `CMMCorePlus` that livetrack uses, on the application's `mmcorej.CMMCore`.

    pycro-manager retains some memory for each Java object until the process ends, so the methods
    that are called for every frame return none.
    """

    # ruff: disable[N802, D102]

    def __init__(self, connection: BridgeConnection) -> None:
        self._connection = connection
        self._call = partial(connection.call_method, connection.get_object("mmcorej.CMMCore"))
        self._metadata = connection.get_object("mmcorej.Metadata")
        self._was_live_mode_on = False
        self._live_mode = self._acquisitions = None
        with suppress(RuntimeError):  # A headless server has only the core.
            studio = connection.get_object("org.micromanager.Studio")
            self._live_mode = connection.get_member(studio, "live")
            self._acquisitions = connection.get_member(studio, "acquisitions")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name)

    def call_acquisition_manager(self, name: str) -> Any:
        """Call a method of the application's acquisition manager; return None if it has none."""
        return self._acquisitions and self._connection.call_method(self._acquisitions, name)

    def guessObjectiveDevices(self) -> list[str]:
        labels = self.getLoadedDevicesOfType(DeviceType.State)
        return list(filter(_OBJECTIVE_PATTERN.search, labels))

    def getLoadedDevicesOfType(self, device_type: DeviceType) -> list[str]:
        labels = self._call("getLoadedDevices")
        return [label for label in labels if self._call("getDeviceType", label) == device_type]

    def getXYPosition(self, label: str) -> tuple[float, float]:
        return self._call("getXPosition", label), self._call("getYPosition", label)

    def setProperty(self, label: str, name: str, value: object) -> None:
        self._call("setProperty", label, name, str(value))

    def startContinuousSequenceAcquisition(self) -> None:
        if self._was_live_mode_on:
            self._was_live_mode_on = False
            self._connection.call_method(self._live_mode, "setLiveModeOn", True)
        else:
            self._call("startContinuousSequenceAcquisition", 0.0)

    def startSequenceAcquisition(self, count: int, interval_ms: float, stops: bool) -> None:
        if self._was_live_mode_on:
            self.startContinuousSequenceAcquisition()
        else:
            self._call("startSequenceAcquisition", min(count, _MAX_JAVA_INT), interval_ms, stops)

    def stopSequenceAcquisition(self, label: str) -> None:
        # The application must stop its live mode itself, or its window would show it as running.
        call_live_mode = partial(self._connection.call_method, self._live_mode)
        self._was_live_mode_on = self._live_mode is not None and call_live_mode("isLiveModeOn")
        if self._was_live_mode_on:
            call_live_mode("setLiveModeOn", False)
        else:
            self._call("stopSequenceAcquisition", label)

    def getImage(self, *channel: int, fix: bool) -> GreyImage:
        pixels = self._call("getImage", *channel)
        return _shape_pixels(pixels, self._call("getImageHeight"), self._call("getImageWidth"))

    def getNBeforeLastImageAndMD(self, offset: int, *, fix: bool) -> tuple[GreyImage, Metadata]:
        try:
            pixels = self._call("getNBeforeLastImageMD", offset, self._metadata)
        except RuntimeError as error:
            raise IndexError(str(error)) from error
        tags = Metadata()
        tags.Restore(self._connection.call_method(self._metadata, "Serialize"))
        height, width = int(tags["Height"]), int(tags["Width"])
        if len(pixels) not in (height * width, 4 * height * width):
            raise IndexError("The image predates a change of the image size.")
        return _shape_pixels(pixels, height, width), tags

    # ruff: enable[N802, D102]


def _shape_pixels(pixels: GreyImage, height: int, width: int) -> GreyImage:
    """Return Java's flat array as an image, with colour pixels packed as in pymmcore."""
    return pixels.view(np.dtype(f"u{pixels.nbytes // (height * width)}")).reshape(height, width)


class SettingsPoller(SettingsListener):
    """Detects changes of the settings by reading them, as the bridge has no notifications."""

    def __init__(self, core: CMMCorePlus) -> None:
        self._core = core
        self._channel_group = core.getChannelGroup()
        self._values = self._read_values()
        self._polled_s = time.perf_counter()
        self._first_event_s: float | None = None

    @property
    @override
    def has_events(self) -> bool:
        if self._first_event_s is None and time.perf_counter() > self._polled_s + _SETTINGS_POLL_S:
            previous_values, self._values = self._values, self._read_values()
            if self._values != previous_values:
                self._first_event_s = self._polled_s
            self._polled_s = time.perf_counter()
        return self._first_event_s is not None

    @override
    def pop_first_event_s(self) -> float:
        event_s, self._first_event_s = self._first_event_s, None
        return self._polled_s if event_s is None else event_s

    def _read_values(self) -> object:
        # The cached values are used, so that no slow device is queried.
        core = self._core
        with suppress(RuntimeError):
            channel = self._channel_group and core.getCurrentConfigFromCache(self._channel_group)
            return core.getExposure(), core.getPixelSizeUm(True), channel
        return None


class BridgeBackend(AttachedBackend):
    """The core of the Micro-Manager application on this computer."""

    poll_interval_s = 0.002

    def __init__(self, settings: AttachSettings) -> None:
        super().__init__(settings)
        self._port = settings.port

    @override
    def load_core(self) -> CMMCorePlus:
        self._connection = BridgeConnection(self._port)
        try:
            self._core = BridgeCore(self._connection)
        except RuntimeError as error:
            self._connection.close()
            raise NetworkError(
                f"The server at port {self._port} is not Micro-Manager's ({error}); check "
                "attach.port."
            ) from error
        return cast(CMMCorePlus, self._core)

    @override
    def create_listener(self, core: CMMCorePlus) -> SettingsListener:
        return SettingsPoller(core)

    @override
    def release_core(self, core: CMMCorePlus) -> None:
        self._connection.close()

    @override
    def is_owner_acquiring(self) -> bool:
        return bool(self._core.call_acquisition_manager("isAcquisitionRunning"))

    @override
    def cancel_owner_acquisition(self) -> None:
        if self.is_owner_acquiring():
            self._core.call_acquisition_manager("abortAcquisition")
