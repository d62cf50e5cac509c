"""Generation of an initial hardware profile from a Micro-Manager configuration."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing

from livetrack.acquire.micromanager.backends import AdapterBackend
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.settings import CameraSettings

_HEADER = "# Written by livetrack init. Check it with livetrack doctor."
_LIMITS_SECTION = """\
[limits]  # What rules and commands may do. A device with no limit is never driven.
# exposure_ms = [1, 20]
# fps = [10, 100]
# roi = true
# The stage also needs the matrix from livetrack calibrate --stage. Specify a safe travel.
# stage = { x_um = [-500, 500], y_um = [-500, 500], speed_um_s = 1000 }
"""


def generate_profile_template(settings: CameraSettings) -> str:
    """Return a profile for the microscope's current state, with the alternatives as comments.

    Most lines are commented-out keys, which a TOML writer cannot produce.
    """
    with closing(Microscope(AdapterBackend(settings))) as microscope:
        camera_section = "\n".join(_iter_camera_lines(microscope, settings))
        groups_section = "\n".join(_iter_group_lines(microscope))
    return "\n\n".join([_HEADER, camera_section, groups_section, _LIMITS_SECTION])


def _iter_camera_lines(microscope: Microscope, settings: CameraSettings) -> Iterator[str]:
    capture = microscope.capture
    yield "[camera]"
    yield f"config = {_format_toml_value(settings.config)}"
    if settings.adapters is not None:
        yield f"adapters = {_format_toml_value(settings.adapters)}"
    if settings.um_per_px is not None:
        yield f"um_per_px = {settings.um_per_px!r}  # Valid for one objective only."
    else:
        yield f"# um_per_px = {capture.um_per_px:g}  # Currently read from the configuration."
    if capture.exposure_ms is not None:
        yield f"exposure_ms = {capture.exposure_ms!r}"
    if len(channels := microscope.image_format.channels) > 1:
        tracked_channel = channels[microscope.image_format.tracked_channel]
        yield f"channel = {_format_toml_value(tracked_channel)}  # {_format_choices(channels)}"
    yield f"# binning = {capture.binning}"
    yield f"# roi_px = {list(microscope.roi_px)}  # Left, top, width, height."
    yield "# line_time_s = 0.0001  # For a scanned image, the time from one row to the next."
    is_triggered = _format_toml_value(microscope.is_triggered)
    yield f"# triggered = {is_triggered}  # Whether it waits for an external trigger."
    yield '# rate_property = "Frame Rate"  # For set_frame_rate, if the adapter is not a known one.'


def _iter_group_lines(microscope: Microscope) -> Iterator[str]:
    core = microscope.core
    yield "[camera.groups]  # A preset selected here is applied at each start, and may move parts."
    for group in core.getAvailableConfigGroups():
        if group != "System" and (presets := list(core.getAvailableConfigs(group))):
            current_preset = _format_toml_value(core.getCurrentConfig(group) or presets[0])
            yield f"# {_format_toml_value(group)} = {current_preset}  # {_format_choices(presets)}"


def _format_toml_value(value: object) -> str:
    """Format a string, path or boolean. JSON's syntax for these is valid TOML."""
    return json.dumps(value, ensure_ascii=False, default=str)


def _format_choices(names: Iterable[str]) -> str:
    return "One of " + ", ".join(map(_format_toml_value, names))
