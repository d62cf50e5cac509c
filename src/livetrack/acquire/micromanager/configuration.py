"""Loading, configuring and releasing a Micro-Manager core."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from livetrack.acquire.device_errors import format_error, wrap_device_errors
from livetrack.acquire.micromanager.adapters import list_rate_switches
from livetrack.acquire.micromanager.geometry import CameraGeometry, read_binning
from livetrack.acquire.micromanager.installations import (
    check_interface_version,
    find_adapter_directory,
    get_bundled_directory,
)
from livetrack.acquire.micromanager.mmcore import CMMCorePlus, UniMMCore, create_core
from livetrack.acquire.settings import DEMO_CONFIG, CameraSettings
from livetrack.core.settings import MAX_FILE_BYTES
from livetrack.errors import ConfigurationError, FileFormatError


def resolve_config_paths(settings: CameraSettings) -> tuple[Path, Path]:
    """Return the configuration file, and the specified or else the installed adapter directory."""
    if settings.config == DEMO_CONFIG:
        adapter_directory = get_bundled_directory()
        return adapter_directory / "MMConfig_demo.cfg", adapter_directory
    return settings.config, settings.adapters or find_adapter_directory(settings.config)


def load_core(settings: CameraSettings) -> CMMCorePlus:
    """Return a core with the configuration loaded. The caller must call `release_core`."""
    config_path, adapter_directory = resolve_config_paths(settings)
    if not adapter_directory.is_dir():
        raise ConfigurationError(
            f"{adapter_directory} is not a directory; set camera.adapters to the Micro-Manager "
            "installation."
        )
    check_interface_version(adapter_directory)
    try:
        with config_path.open("rb") as file:
            content = file.read(10 * MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        raise FileFormatError(
            f"Cannot read {config_path}: {format_error(error)}; check the path, or camera.config."
        ) from error
    if not re.search(rb"^\s*(Device|#py +pyDevice),", content, re.MULTILINE):
        raise ConfigurationError(
            f"{config_path} defines no device, and so no camera; create a configuration with "
            "Micro-Manager's Hardware Configuration Wizard."
        )
    # UniMMCore has a separate parser, so it is used only for files with Python devices.
    core_type = UniMMCore if re.search(rb"^\s*#py ", content, re.MULTILINE) else CMMCorePlus
    core = create_core(core_type, adapter_directory)
    remedy = (
        "check that the devices are on and not in use, and that camera.adapters is a "
        f"Micro-Manager directory with {core.getAPIVersionInfo().split(',')[0]}"
    )
    with wrap_device_errors(f"load {config_path}", remedy), ExitStack() as on_failure:
        on_failure.callback(release_core, core)
        core.loadSystemConfiguration(config_path)
        on_failure.pop_all()
    return core


def release_core(core: CMMCorePlus) -> None:
    """Unload the devices, and unregister the core's callback.

    Callbacks run on a C++ thread, which aborts the process if it calls Python during exit.
    """
    try:
        core.unloadAllDevices()
    finally:
        super(CMMCorePlus, core).registerCallback(None)


def apply_camera_settings(
    core: CMMCorePlus, geometry: CameraGeometry, settings: CameraSettings
) -> None:
    """Apply groups, properties, exposure, binning and ROI, in that order, to a stopped camera."""
    for group, preset in settings.groups.items():
        with wrap_device_errors(f"set {group} to {preset}", "correct camera.groups"):
            core.setConfig(group, preset)
    for device, properties in settings.properties.items():
        for name, value in properties.items():
            operation = f"set {device}'s {name} to {value}"
            with wrap_device_errors(operation, "correct camera.properties"):
                _enable_rate_property(core, device, name, properties)
                core.setProperty(device, name, value)
    if not core.getCameraDevice():
        raise ConfigurationError(
            f"{settings.config} has no camera; add one, and make it the default camera, in "
            "Micro-Manager's Hardware Configuration Wizard."
        )
    if settings.exposure_ms is not None:
        operation = f"set the exposure to {settings.exposure_ms} ms"
        with wrap_device_errors(operation, "correct camera.exposure_ms"):
            core.setExposure(settings.exposure_ms)
    if settings.binning is not None:
        with wrap_device_errors(f"set the binning to {settings.binning}", "correct camera.binning"):
            geometry.set_geometry(settings.binning)
    if settings.roi_px is not None:
        with wrap_device_errors(f"set the ROI to {list(settings.roi_px)}", "correct camera.roi_px"):
            geometry.set_geometry(read_binning(core), settings.roi_px)
    with wrap_device_errors("configure the microscope", "check its devices"):
        core.waitForSystem()


def _enable_rate_property(
    core: CMMCorePlus, label: str, name: str, profile_values: Mapping[str, object]
) -> None:
    """If `name` is a camera's frame rate, first set its switches, by default to enable it."""
    for switch, value in list_rate_switches(core, label, name).items():
        core.setProperty(label, switch, str(profile_values.get(switch, value)))
