"""A substitute for Micro-Manager's Java server, which no package registry provides.

It speaks version 5.1.0 of pycro-manager's protocol, and exposes a real MMCore with the signatures
and the return types of the Java bindings.
"""

import json
import sys
import threading
import uuid
from types import SimpleNamespace

import numpy as np
import pymmcore
import zmq

STRING = "java.lang.String"
CORE_SIGNATURES = {
    (): """getCameraDevice getShutterDevice getXYStageDevice getFocusDevice getChannelGroup
        getLoadedDevices getNumberOfCameraChannels getImageWidth getImageHeight getBytesPerPixel
        getNumberOfComponents getImageBitDepth getROI clearROI getExposure getPixelSizeUm
        getAutoShutter isSequenceRunning getRemainingImageCount getTimeoutMs snapImage getImage""",
    (STRING,): """getDeviceType getDeviceLibrary getDevicePropertyNames getState getShutterOpen
        getAvailableConfigs getCurrentConfig getCurrentConfigFromCache getConfigGroupState
        getXPosition getYPosition getPosition deviceBusy waitForDevice stop
        stopSequenceAcquisition""",
    (STRING, STRING): """hasProperty getProperty getAllowedPropertyValues hasPropertyLimits
        getConfigData setConfig waitForConfig""",
    (STRING, STRING, STRING): "setProperty",
    (STRING, "boolean"): "setShutterOpen",
    (STRING, "double"): "setExposure setPosition",
    (STRING, "double", "double"): "setXYPosition",
    (STRING, "int", "int", "int", "int"): "setROI",
    ("boolean",): "getPixelSizeUm",
    ("double",): "startContinuousSequenceAcquisition",
    ("long", "mmcorej.Metadata"): "getNBeforeLastImageMD",
}
SIGNATURES = {
    "mmcorej.CMMCore": CORE_SIGNATURES,
    "mmcorej.Metadata": {(): "Serialize"},
    "mmcorej.StrVector": {(): "size", ("int",): "get"},
    "mmcorej.Configuration": {(): "size", ("long",): "getSetting"},
    "mmcorej.PropertySetting": {(): "getDeviceLabel getPropertyName getPropertyValue"},
    "mmcorej.DeviceType": {(): "swigValue"},
    "java.awt.Rectangle": {},
    "org.micromanager.Studio": {(): "live acquisitions"},
    "org.micromanager.SnapLiveManager": {(): "isLiveModeOn", ("boolean",): "setLiveModeOn"},
    "org.micromanager.AcquisitionManager": {(): "isAcquisitionRunning abortAcquisition"},
}
RESULT_CLASSES = {
    "getConfigData": "mmcorej.Configuration",
    "getConfigGroupState": "mmcorej.Configuration",
    "getSetting": "mmcorej.PropertySetting",
    "live": "org.micromanager.SnapLiveManager",
    "acquisitions": "org.micromanager.AcquisitionManager",
}


class Studio:
    """The application's live mode and acquisition manager, with their Java names."""

    # ruff: disable[N802]

    def __init__(self, core):
        self._core = core
        self.is_live = self.is_acquiring = False

    def live(self):
        return self

    acquisitions = live

    def isLiveModeOn(self):
        return self.is_live

    def setLiveModeOn(self, is_live):
        self.is_live = is_live
        if is_live:
            self._core.startContinuousSequenceAcquisition(0)
        else:
            self._core.stopSequenceAcquisition()

    def isAcquisitionRunning(self):
        return self.is_acquiring

    def abortAcquisition(self):
        self.is_acquiring = False

    # ruff: enable[N802]


class BridgeServer:
    """Serves `core` at `port` of the loopback interface, until `close`."""

    def __init__(self, core, *, has_studio=True):
        self.studio = Studio(core)
        self.created_count = 0
        self._factories = {"mmcorej.CMMCore": lambda: core, "mmcorej.Metadata": pymmcore.Metadata}
        if has_studio:
            self._factories["org.micromanager.Studio"] = lambda: self.studio
        self._objects = {}
        self._is_closing = False
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.REP)
        self.port = self._socket.bind_to_random_port("tcp://127.0.0.1")
        self._thread = threading.Thread(target=self._serve_requests)
        self._thread.start()

    def close(self):
        self._is_closing = True
        self._thread.join()
        self._context.destroy(linger=0)

    def _serve_requests(self):
        while not self._is_closing:
            if not self._socket.poll(20):
                continue
            try:
                reply = self._handle_request(self._socket.recv_json())
            except Exception as error:
                reply = {"type": "exception", "value": f"java.lang.Exception: {error}\nat Stack"}
            parts = []
            if isinstance(reply.get("value"), bytes):
                parts = [(1).to_bytes(4, sys.byteorder), reply["value"]]
                reply["value"] = "[B@1"
            self._socket.send_multipart([json.dumps(reply).encode(), *parts])

    def _handle_request(self, request):
        match request["command"]:
            case "connect":
                return {"type": "none", "version": "5.1.0"}
            case "get-constructors":
                names = self._factories.keys() & {request["classpath"]}
                return {"type": "none", "api": [{"name": name, "arguments": []} for name in names]}
            case "constructor":
                class_name = request["classpath"]
                return self._export_object(class_name, self._factories[class_name]())
            case "destructor":
                del self._objects[request["hash-code"]]
                return {"type": "none"}
            case "get-field":
                value = getattr(self._objects[request["hash-code"]], request["name"])
                return {"type": "primitive", "value": value}
        arguments = [
            self._objects[argument["hash-code"]] if isinstance(argument, dict) else argument
            for argument in request["arguments"]
        ]
        target, name = self._objects[request["hash-code"]], request["name"]
        owner = pymmcore.CMMCore if isinstance(target, pymmcore.CMMCore) else None
        method = getattr(super(type(target), target) if owner else target, name)
        return self._encode_result(name, method(*arguments))

    def _encode_result(self, name, value):
        if name == "getROI":
            fields = dict(zip(("x", "y", "width", "height"), value, strict=True))
            return self._export_object("java.awt.Rectangle", SimpleNamespace(**fields), [*fields])
        if name == "getDeviceType":
            return self._export_object(
                "mmcorej.DeviceType", SimpleNamespace(swigValue=value.__int__)
            )
        if name in RESULT_CLASSES:
            return self._export_object(RESULT_CLASSES[name], value)
        if isinstance(value, tuple):
            vector = SimpleNamespace(size=value.__len__, get=value.__getitem__)
            return self._export_object("mmcorej.StrVector", vector)
        if isinstance(value, np.ndarray):
            array_type = "short-array" if value.itemsize in (2, 8) else "byte-array"
            return {"type": array_type, "value": value.tobytes()}
        if value is None:
            return {"type": "none"}
        return {"type": "string" if isinstance(value, str) else "primitive", "value": value}

    def _export_object(self, class_name, value, fields=()):
        self._objects[hash_code := uuid.uuid4().hex] = value
        self.created_count += 1
        return {
            "type": "unserialized-object",
            "class": class_name,
            "hash-code": hash_code,
            "port": self.port,
            "interfaces": [class_name],
            "fields": list(fields),
            "api": [
                {"name": name, "return-type": "java.lang.Object", "arguments": list(arguments)}
                for arguments, names in SIGNATURES[class_name].items()
                for name in names.split()
            ],
        }
