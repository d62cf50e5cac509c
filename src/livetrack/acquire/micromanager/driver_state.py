"""Reloading one device's driver. Other devices are not reloaded, because a stage might home."""

from contextlib import suppress

from livetrack.acquire.micromanager.mmcore import CMMCorePlus, DeviceInitializationState


class DriverState:
    """The adapter and the writable properties of a device, saved while it works."""

    def __init__(self, core: CMMCorePlus, label: str) -> None:
        self._core = core
        self._label = label
        self._library_name = core.getDeviceLibrary(label)
        self._device_name = core.getDeviceName(label)
        self._hub_label = core.getParentLabel(label)
        self._pre_init_properties: dict[str, str] = {}
        self._post_init_properties: dict[str, str] = {}
        for name in core.getDevicePropertyNames(label):
            with suppress(RuntimeError):  # Some properties are unreadable in the current mode.
                if core.isPropertyPreInit(label, name):
                    self._pre_init_properties[name] = core.getProperty(label, name)
                elif not core.isPropertyReadOnly(label, name):
                    self._post_init_properties[name] = core.getProperty(label, name)

    def reload_driver(self) -> None:
        """Unload and load the device, and restore its properties."""
        core = self._core
        label = self._label
        if label in core.getLoadedDevices():
            core.unloadDevice(label)
        core.loadDevice(label, self._library_name, self._device_name)
        if self._hub_label:
            core.setParentLabel(label, self._hub_label)
        self._restore_properties(self._pre_init_properties)
        core.initializeDevice(label)
        # The core logs the failure of a Python device, and does not raise it.
        state = core.getDeviceInitializationState(label)
        if state != DeviceInitializationState.InitializedSuccessfully:
            raise RuntimeError(f"{label} could not be initialised")
        # Two passes, because one property can unlock or reset another.
        self._restore_properties(self._post_init_properties)
        self._restore_properties(self._post_init_properties)

    def _restore_properties(self, values: dict[str, str]) -> None:
        for name, value in values.items():
            with suppress(RuntimeError, ValueError):
                if self._core.getProperty(self._label, name) != value:
                    self._core.setProperty(self._label, name, value)
