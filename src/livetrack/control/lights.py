"""Dose metering and pulses of the lights in a run, and turning them off outside a run."""

import math
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.configuration import (
    load_core,
    release_core,
    resolve_config_paths,
)
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.acquire.settings import CameraSettings
from livetrack.control.interlock import Interlock
from livetrack.control.limits import LightLimits, Limits
from livetrack.core.events import EventQueue
from livetrack.errors import ConfigurationError, InputError, LimitError, StateError

_LOAD_COMMANDS = ("Device", "pyDevice")
_DEVICE_COMMANDS = (*_LOAD_COMMANDS, "Property", "Parent", "Delay", "Label")
"""Commands of a .cfg file whose first argument is a device label."""


class LightController:
    """Meters the dose of each channel and pulsed light, and turns each off on time.

    Each light has a timer thread, so that no slow device or long move can leave it on. A dose is
    identified by its key under `limits`: `channels.NAME` or `lights.NAME`.

    Args:
        microscope: Its shutter is placed under the dose limits and the interlock.
        limits: The channels and lights.
        interlock: No light turns on while it is engaged.
        events: Receives a fault if a dose is exhausted or a light fails to turn off.
        on_dose_exhausted: Called on a timer thread after a channel's light is cut off.
    """

    def __init__(
        self,
        microscope: Microscope,
        limits: Limits,
        interlock: Interlock,
        events: EventQueue,
        on_dose_exhausted: Callable[[], object],
    ) -> None:
        self._microscope = microscope
        self._lights = limits.lights
        self._interlock = interlock
        self._events = events
        self._on_dose_exhausted = on_dose_exhausted
        self._dose_limits_s = {
            **{f"channels.{name}": channel.dose_s for name, channel in limits.channels.items()},
            **{f"lights.{name}": light.dose_s for name, light in limits.lights.items()},
        }
        self._used_doses_s: defaultdict[str, float] = defaultdict(float)
        self._on_since_s: dict[str, float] = {}
        self._timers: dict[str, threading.Timer] = {}
        self._pulse_locks = {name: threading.RLock() for name in limits.lights}
        microscope.shutter.can_open = self._can_open_shutter
        microscope.shutter.on_state_change = self._update_channel_meter
        for name, light in self._lights.items():
            if light.device in microscope.core.getLoadedDevices():
                self._end_pulse(name)

    def get_remaining_doses_s(self) -> dict[str, float]:
        """Return the remaining dose of each channel and light, by key."""
        return {key: max(self._get_remaining_dose_s(key), 0.0) for key in self._dose_limits_s}

    def check_dose(self, key: str, required_s: float) -> None:
        """Raise `LimitError` if the dose of `key` is exhausted or is less than `required_s`."""
        remaining_s = self._get_remaining_dose_s(key)
        if remaining_s <= 0 or remaining_s < required_s - 1e-9:
            raise LimitError(
                f"Only {max(remaining_s, 0):.3g} s of the profile's limits.{key}.dose_s remains; "
                "request less light."
            )

    def start_pulse(self, name: str, duration_ms: float) -> None:
        """Turn on a light and start the timer that turns it off. Do not wait for the timer."""
        key = f"lights.{name}"
        light = self._lights[name]
        core = self._microscope.core
        with self._pulse_locks[name]:
            self.check_dose(key, duration_ms / 1000)
            self._interlock.check_released()
            if key in self._on_since_s:
                raise StateError(f"{name} is already on; wait for the end of its pulse.")
            if light.property in (None, "State") and light.device == core.getShutterDevice():
                raise ConfigurationError(f"{name} illuminates the stream; use the shutter action.")
            self._on_since_s[key] = time.perf_counter()
            try:
                with wrap_device_errors(f"turn on {name}", "check it in Micro-Manager"):
                    _switch_light(core, light, is_on=True)
            except InputError:
                self._end_pulse_or_report(name)
                raise
            self._start_timer(key, duration_ms / 1000, partial(self._end_pulse_or_report, name))

    def is_pulse_active(self, name: str) -> bool:
        """Return True from the start of a light's pulse until the light is off."""
        return f"lights.{name}" in self._on_since_s

    def cancel_pulses(self) -> None:
        """End every pulse now."""
        for name in self._lights:
            if self.is_pulse_active(name):
                self._end_pulse_or_report(name)

    def get_pulse_cancel_callbacks(self) -> list[Callable[[], None]]:
        """Return for each light a function that ends its pulse, so that all can run in parallel."""
        return [partial(self._cancel_pulse, name) for name in self._lights]

    @property
    def _channel_key(self) -> str:
        return f"channels.{self._microscope.channel}"

    def _can_open_shutter(self) -> bool:
        return not self._interlock.is_engaged and self._get_remaining_dose_s(self._channel_key) > 0

    def _get_remaining_dose_s(self, key: str) -> float:
        now_s = time.perf_counter()
        used_s = self._used_doses_s[key] + now_s - self._on_since_s.get(key, now_s)
        return self._dose_limits_s.get(key, math.inf) - used_s

    def _update_channel_meter(self, is_open: bool) -> None:
        for key in list(self._on_since_s):
            if key.startswith("channels."):
                self._stop_meter(key)
        if is_open and (key := self._channel_key) in self._dose_limits_s:
            self._on_since_s[key] = time.perf_counter()
            remaining_s = self._get_remaining_dose_s(key)
            self._start_timer(key, remaining_s, partial(self._handle_dose_exhausted, key))

    def _handle_dose_exhausted(self, key: str) -> None:
        try:
            self._microscope.shutter.set_open(False)
        except InputError as error:
            self._events.emit_event("fault", str(error))
        self._events.emit_event(
            "fault", f"The profile's limits.{key}.dose_s is used up, so the run is paused."
        )
        self._on_dose_exhausted()

    def _end_pulse_or_report(self, name: str) -> None:
        try:
            self._end_pulse(name)
        except InputError as error:
            self._events.emit_event("fault", str(error))

    def _cancel_pulse(self, name: str) -> None:
        with self._pulse_locks[name]:
            if f"lights.{name}" in self._on_since_s:
                self._end_pulse(name)

    def _end_pulse(self, name: str) -> None:
        with self._pulse_locks[name], wrap_device_errors(f"turn off {name}", "TURN IT OFF BY HAND"):
            _switch_light(self._microscope.core, self._lights[name], is_on=False)
            self._stop_meter(f"lights.{name}")

    def _start_timer(self, key: str, delay_s: float, callback: Callable[[], None]) -> None:
        timer = threading.Timer(min(delay_s, threading.TIMEOUT_MAX), callback)
        timer.name = "livetrack-light"
        timer.daemon = True
        self._timers[key] = timer
        timer.start()

    def _stop_meter(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        now_s = time.perf_counter()
        self._used_doses_s[key] += now_s - self._on_since_s.pop(key, now_s)


def turn_off_lights(settings: CameraSettings, lights: Collection[LightLimits] = ()) -> list[str]:
    """Turn off the lights of a microscope that no run has open.

    Only the lights are loaded, with their hubs and ports: the camera may be the device that
    failed, and a stage may move when it initialises.

    Args:
        settings: Names the configuration. Every shutter that it can make current is closed.
        lights: Further lights to turn off.

    Returns:
        The labels of the devices that were turned off.
    """
    config_path, adapter_directory = resolve_config_paths(settings)
    with wrap_device_errors(f"read {config_path}", "check the path"):
        lines = config_path.read_text(encoding="latin-1").splitlines()
    rows = [line.removeprefix("#py ").strip().split(",") for line in lines]
    devices = {row[1] for row in rows if row[0] in _LOAD_COMMANDS and len(row) > 1}
    shutters = {row[-1] for row in rows if row[-3:-1] == ["Core", "Shutter"]}
    shutters.add(str(settings.properties.get("Core", {}).get("Shutter")))
    lights = [light for light in lights if light.device in devices]
    lights += [LightLimits(device=label, pulse_ms=1, dose_s=1) for label in shutters & devices]
    if not (light_devices := {light.device for light in lights}):
        return []
    required = _add_dependencies(light_devices, devices, rows)
    required_lines = [
        line
        for line, row in zip(lines, rows, strict=True)
        if _get_row_device(row) in required or row[:3] == ["Property", "Core", "Initialize"]
    ]
    with tempfile.TemporaryDirectory() as directory:
        reduced_path = Path(directory) / config_path.name
        reduced_path.write_text("\n".join(required_lines) + "\n", encoding="latin-1")
        overrides = {"config": reduced_path, "adapters": adapter_directory}
        core = load_core(settings.model_copy(update=overrides))
    with ExitStack() as stack:  # Runs every callback, even after one has failed.
        stack.callback(release_core, core)
        for light in lights:
            stack.callback(_turn_off_light, core, light)
    return sorted(light_devices)


def _add_dependencies(labels: set[str], devices: set[str], rows: list[list[str]]) -> set[str]:
    """Return `labels` and the `devices` that their rows refer to, transitively."""
    required = set(labels)
    while True:
        referenced = {row[-1] for row in rows if _get_row_device(row) in required} & devices
        if referenced <= required:
            return required
        required |= referenced


def _get_row_device(row: list[str]) -> str | None:
    """Return the device that a row of a .cfg file loads or configures."""
    if row[:3] == ["ConfigGroup", "System", "Startup"]:
        return row[3] if len(row) > 3 else None
    return row[1] if row[0] in _DEVICE_COMMANDS and len(row) > 1 else None


def _turn_off_light(core: CMMCorePlus, light: LightLimits) -> None:
    with wrap_device_errors(f"close {light.device}", "turn the light off by hand"):
        _switch_light(core, light, is_on=False)


def _switch_light(core: CMMCorePlus, light: LightLimits, *, is_on: bool) -> None:
    if light.property is None:
        core.setShutterOpen(light.device, is_on)
    else:
        core.setProperty(light.device, light.property, light.on if is_on else light.off)
    core.waitForDevice(light.device)
