"""The core's notifications of changes to the settings that frames carry."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, override

from livetrack.acquire.micromanager.adapters import is_trigger_property
from livetrack.acquire.micromanager.mmcore import CMMCorePlus

_CAMERA_PROPERTY_NAMES = ("Exposure", "Binning", "PixelType")


class SettingsListener:
    """Records that the settings may have changed, whether livetrack or a user changed them."""

    @property
    def has_events(self) -> bool:
        """Whether `pop_first_event_s` has an event to return."""
        return False

    def pop_first_event_s(self) -> float:
        """Remove the recorded events, and return the `time.perf_counter` of the first."""
        raise IndexError("There is no event.")

    def close(self) -> None:
        """Stop listening."""


class CoreEventListener(SettingsListener):
    """Listens to the core's notifications.

    The callbacks run on a driver's thread, possibly under a device's lock, so they call no device.
    """

    def __init__(self, core: CMMCorePlus) -> None:
        self._event_times_s: deque[float] = deque(maxlen=1000)
        self._nosepiece_labels = set(core.guessObjectiveDevices())
        presets = [
            core.getPixelSizeConfigData(name) for name in core.getAvailablePixelSizeConfigs()
        ]
        if group := core.getChannelGroup():
            presets += [core.getConfigData(group, name) for name in core.getAvailableConfigs(group)]
        self._preset_properties = {
            (device, name) for preset in presets for device, name, _ in preset
        }
        events = core.events
        self._connections: list[tuple[Any, Callable[..., None]]] = [
            (events.propertyChanged, self._record_property_event),
            (events.propertiesChanged, self._record_event),
            (events.pixelSizeChanged, self._record_event),
            (events.exposureChanged, self._record_event),
            (events.roiSet, self._record_event),
        ]
        for signal, callback in self._connections:
            signal.connect(callback)

    @property
    @override
    def has_events(self) -> bool:
        return bool(self._event_times_s)

    @override
    def pop_first_event_s(self) -> float:
        return min(self._event_times_s.popleft() for _ in range(len(self._event_times_s)))

    @override
    def close(self) -> None:
        while self._connections:
            signal, callback = self._connections.pop()
            signal.disconnect(callback)

    def _record_event(self, *_: object) -> None:
        self._event_times_s.append(time.perf_counter())

    def _record_property_event(self, device: str, name: str, _: object) -> None:
        # Other properties, such as a temperature, can change with every frame.
        if (
            (device, name) in self._preset_properties
            or device in self._nosepiece_labels
            or name in _CAMERA_PROPERTY_NAMES
            or is_trigger_property(name)
        ):
            self._record_event()
