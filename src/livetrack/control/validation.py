"""Validation of a profile's limits against the devices that its configuration loads."""

from livetrack.acquire.micromanager.mmcore import CMMCorePlus, DeviceType
from livetrack.acquire.settings import CameraControlSettings
from livetrack.control.limits import Limits
from livetrack.errors import ConfigurationError

_SWITCH_PROPERTY_NAMES = ("State", "Label", "OnOff")
"""Micro-Manager's alternative names for the position of a shutter or a filter wheel."""

type _DeviceProperty = tuple[str, str | None]
"""A device label and a property name, or None for the device as a shutter."""


def check_configuration(
    core: CMMCorePlus, limits: Limits, camera_control: CameraControlSettings
) -> None:
    """Reject limits that name an absent device, or that would bypass other limits.

    Args:
        core: A core with the configuration loaded.
        limits: The profile's `[limits]` section.
        camera_control: The camera's settings, which name its rate property.

    Raises:
        ConfigurationError: The limits do not match the configuration.
    """
    camera = core.getCameraDevice()
    settable: set[_DeviceProperty] = {
        (device, name) for device, properties in limits.properties.items() for name in properties
    }
    lights = {(light.device, light.property) for light in limits.lights.values()}
    rate = {(camera, name) for name in [camera_control.rate_property] if name}
    _check_properties_exist(core, settable | lights | rate)
    _check_channels_exist(core, limits)
    if limits.z_um is not None and not core.getFocusDevice():
        raise ConfigurationError("The microscope has no focus drive; remove limits.z_um.")
    if limits.autofocus is not None:
        if not core.getAutoFocusDevice():
            raise ConfigurationError(
                "The microscope has no autofocus device; remove limits.autofocus."
            )
        if limits.autofocus.offset_device == core.getFocusDevice():
            raise ConfigurationError(
                "limits.autofocus.offset_device is the focus drive, which would bypass "
                "limits.z_um; name the offset's own drive."
            )

    # The names of a drive's position, origin and direction vary, so reserve all its properties.
    reserved_devices = ("Core", core.getXYStageDevice(), core.getFocusDevice())
    reserved = {(camera, "Exposure"), (camera, "Binning"), *rate, *lights}
    reserved |= _find_switch_properties(core, limits)
    for device, name in sorted(settable):
        if (device, name) in reserved or device in reserved_devices:
            raise ConfigurationError(
                f"limits.properties.{device}.{name} would bypass other limits; remove it, and use "
                "the dedicated action or set the value in camera.properties."
            )


def _check_properties_exist(core: CMMCorePlus, properties: set[_DeviceProperty]) -> None:
    loaded_devices = core.getLoadedDevices()
    for device, name in sorted(properties, key=str):
        if device not in loaded_devices or not (name is None or core.hasProperty(device, name)):
            description = device if name is None else f"{device} with a property {name}"
            raise ConfigurationError(f"The microscope has no {description}; correct the profile.")


def _check_channels_exist(core: CMMCorePlus, limits: Limits) -> None:
    group = core.getChannelGroup()
    presets = core.getAvailableConfigs(group) if group else ()
    if unknown := limits.channels.keys() - set(presets):
        raise ConfigurationError(
            f"Micro-Manager's channel group has no preset {min(unknown)!r}; correct "
            f"limits.channels, using: {', '.join(presets) or 'none'}."
        )
    if limits.channels and not core.getShutterDevice():
        raise ConfigurationError(
            "A dose cannot be enforced without a shutter; set a default shutter in the "
            "configuration, or remove limits.channels."
        )


def _find_switch_properties(core: CMMCorePlus, limits: Limits) -> set[_DeviceProperty]:
    """Return the properties that could turn on a light or change a channel that has a dose."""
    devices = {light.device for light in limits.lights.values()}
    devices.update(core.getLoadedDevicesOfType(DeviceType.Shutter))
    if limits.channels:
        devices.update(device for device, _, _ in core.getConfigGroupState(core.getChannelGroup()))
    return {(device, name) for device in devices for name in _SWITCH_PROPERTY_NAMES}
