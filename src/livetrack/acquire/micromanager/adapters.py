"""The differences between Micro-Manager's camera adapters, as data selected by adapter name.

The values are from the adapters' source, except Hamamatsu's, which is closed: its values are from
programs that drive it. `livetrack.simulate.vendor_cameras` imitates each adapter.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from livetrack.acquire.micromanager.mmcore import CMMCorePlus, UniMMCore
from livetrack.acquire.settings import CameraControlSettings


class TimestampTag(NamedTuple):
    """An image tag whose value starts with a hardware timestamp."""

    key_suffix: str
    """End of the tag's key. An adapter may prefix the camera's name."""
    unit_s: float
    marker: str = ""
    """Text in the value that distinguishes the tag from the core's tag with the same suffix."""
    significant_digits: int | None = None
    """Number of digits to which the adapter rounds the value, if it does."""


@dataclass(frozen=True, kw_only=True)
class AdapterDescription:
    """The properties and restrictions of one camera adapter. The defaults suit an unknown one."""

    name: str
    library_names: tuple[str, ...] = ()
    """The adapter's names in the `Device` lines of a configuration, which vary by platform."""
    rate_property: str | None = None
    """The property that sets the rate in fps; None if the exposure and readout determine it."""
    rate_switches: Mapping[str, str] = field(default_factory=dict)
    """Property values without which `rate_property` has no effect. A model may lack some."""
    resulting_rate_property: str | None = None
    """A read-only property with the rate that the camera achieves, in fps."""
    trigger_property: str | None = None
    free_running_modes: tuple[str, ...] = ()
    """The values of `trigger_property` with which the camera does not wait for a trigger."""
    disables_trigger_in_live_mode: bool = False
    """Whether only a sequence with an image count retains the trigger mode."""
    timestamp_tags: tuple[TimestampTag, ...] | None = None
    """Tags in order of preference. Without any, images are timed on arrival. None if unknown."""
    defers_exposure: bool = False
    """Whether an exposure that is set during a sequence takes effect only after its end."""
    clears_roi_unbinned: bool = False
    """Whether clearing the ROI writes the unbinned size, and so requires a binning of 1."""


UNKNOWN_ADAPTER = AdapterDescription(name="unknown")

ADAPTERS = (
    AdapterDescription(
        name="basler",
        library_names=("BaslerPylon", "BaslerCamera", "Basler"),
        rate_property="AcquisitionFramerate",
        rate_switches={"AcquisitionFramerateEnable": "1"},
        resulting_rate_property="ResultingFrameRate",
        trigger_property="TriggerMode",
        free_running_modes=("Off",),
        timestamp_tags=(),
        clears_roi_unbinned=True,
    ),
    AdapterDescription(
        name="spinnaker",
        library_names=("SpinnakerCamera", "Spinnaker"),
        rate_property="Frame Rate",
        rate_switches={"Frame Rate Auto": "Off", "Frame Rate Control Enabled": "1"},
        trigger_property="Trigger Mode",
        free_running_modes=("Off",),
        timestamp_tags=(),
    ),
    AdapterDescription(
        name="ids_peak",
        library_names=("IDSPeak",),
        rate_property="MDA framerate",
        trigger_property="TriggerMode",
        free_running_modes=("Off",),
        disables_trigger_in_live_mode=True,
    ),
    AdapterDescription(
        name="pvcam",
        library_names=("PVCAM",),
        trigger_property="TriggerMode",
        free_running_modes=("Internal Trigger", "Timed"),
        timestamp_tags=(
            TimestampTag("PVCAM-FMD-TimestampEofPs", 1e-12),
            TimestampTag("PVCAM-FMD-TimestampEofNs", 1e-9),
            TimestampTag("PVCAM-TimeStamp", 1e-4),
        ),
        defers_exposure=True,
    ),
    AdapterDescription(
        name="andor_sdk3",
        library_names=("AndorSDK3",),
        rate_property="FrameRate",
        rate_switches={"TriggerMode": "Internal (Recommended for fast acquisitions)"},
        trigger_property="TriggerMode",
        free_running_modes=(
            "Internal (Recommended for fast acquisitions)",
            "Software (Recommended for Live Mode)",
        ),
        timestamp_tags=(TimestampTag("ElapsedTime-ms", 1e-3, "seconds]", significant_digits=6),),
    ),
    AdapterDescription(
        name="thorlabs_tsi",
        library_names=("TSI",),
        trigger_property="TriggerMode",
        free_running_modes=("Software",),
        timestamp_tags=(),
    ),
    AdapterDescription(
        name="hamamatsu",
        library_names=("HamamatsuHam",),
        trigger_property="TRIGGER SOURCE",
        free_running_modes=("INTERNAL",),
    ),
)

_ADAPTERS_BY_LIBRARY = {
    name.lower(): adapter for adapter in ADAPTERS for name in adapter.library_names
}
_TRIGGER_PROPERTY_PATTERN = re.compile(r"trigger[ _-]?(mode|source)?", re.IGNORECASE)
_TRIGGERED_VALUE_PATTERN = re.compile(r"extern|hardware|^on$", re.IGNORECASE)


def find_adapter(core: CMMCorePlus, label: str | None = None) -> AdapterDescription:
    """Return the description of a camera's adapter, or `UNKNOWN_ADAPTER`.

    Args:
        core: A loaded core.
        label: The camera; by default the current one. A Python device is matched by its name.
    """
    label = label or core.getCameraDevice()
    is_python_device = isinstance(core, UniMMCore) and core.isPyDevice(label)
    name = core.getDeviceName(label) if is_python_device else core.getDeviceLibrary(label)
    return _ADAPTERS_BY_LIBRARY.get(name.lower(), UNKNOWN_ADAPTER)


def resolve_camera_control(
    core: CMMCorePlus, settings: CameraControlSettings
) -> CameraControlSettings:
    """Return a profile's settings, with the adapter's rate property unless they name one."""
    name = find_adapter(core).rate_property
    if settings.rate_property is None and name and core.hasProperty(core.getCameraDevice(), name):
        return settings.model_copy(update={"rate_property": name, "rate_unit": "fps"})
    return settings


def is_trigger_property(name: str) -> bool:
    """Return True for the usual names of a camera's trigger mode and trigger source."""
    return _TRIGGER_PROPERTY_PATTERN.fullmatch(name) is not None


def read_is_triggered(core: CMMCorePlus, label: str) -> bool:
    """Return True if a camera is set to wait for a trigger."""
    adapter = find_adapter(core, label)
    if adapter.trigger_property and core.hasProperty(label, adapter.trigger_property):
        return core.getProperty(label, adapter.trigger_property) not in adapter.free_running_modes
    return any(
        _TRIGGERED_VALUE_PATTERN.search(str(core.getProperty(label, name)))
        for name in core.getDevicePropertyNames(label)
        if is_trigger_property(name)
    )


def list_rate_switches(core: CMMCorePlus, label: str, rate_property: str) -> dict[str, str]:
    """Return the property values that a camera requires for `rate_property` to take effect."""
    adapter = find_adapter(core, label)
    switches = adapter.rate_switches if rate_property == adapter.rate_property else {}
    return {name: value for name, value in switches.items() if core.hasProperty(label, name)}
