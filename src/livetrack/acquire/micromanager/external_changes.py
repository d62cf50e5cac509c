"""The response to a change that livetrack did not make, such as a turn of the nosepiece."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.history import AcquisitionSettings
from livetrack.acquire.micromanager.image_format import read_image_format
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.core.events import EventQueue


def apply_external_changes(
    microscope: Microscope,
    interrupt_stream: Callable[[], AbstractContextManager[None]],
    events: EventQueue,
) -> None:
    """Read the settings after the core's events, so that the next frames carry the new values.

    Frames exposed from the first event until the settings have been read are uncertain. During one
    of livetrack's own writes, the events are retained for a later call.

    Args:
        microscope: A streaming microscope whose `core_events` has events.
        interrupt_stream: Stops the camera during a block, for a change of the image format.
        events: Receives a notice of the new values, or a fault if there is no pixel size.
    """
    if not microscope.settings_lock.acquire(blocking=False):
        return
    try:
        event_s = microscope.core_events.pop_first_event_s()
        previous = microscope.acquisition_settings
        with wrap_device_errors("read the microscope's settings", "check its devices"):
            needs_restart = _refresh_settings(microscope)
            current = microscope.acquisition_settings
            if current == previous and not needs_restart:
                return
            with (
                microscope.history.record_change(invalidates_frames=True) as change,
                microscope.record_rate_change(),
                interrupt_stream() if needs_restart else nullcontext(),
            ):
                change.start_s = event_s
                if needs_restart:
                    microscope.refresh_settings(include_format=True)
                change.new_settings = microscope.acquisition_settings
            if current.channel != previous.channel:
                microscope.restart_dose_meter()
        microscope.on_external_change(previous.capture)
    finally:
        microscope.settings_lock.release()
    _report_change(previous, current, events)


def _refresh_settings(microscope: Microscope) -> bool:
    """Read the settings. Return True if the new ones require a new sequence."""
    core = microscope.core
    backend = microscope.backend
    previous = microscope.capture
    microscope.refresh_settings()
    microscope.refresh_channel()
    return (
        (microscope.capture.roi_px, microscope.capture.binning)
        != (previous.roi_px, previous.binning)
        or read_image_format(core, backend.list_channels(core)) != microscope.image_format
        or backend.read_is_triggered(core, microscope.image_format) != microscope.is_triggered
    )


def _report_change(
    previous: AcquisitionSettings, current: AcquisitionSettings, events: EventQueue
) -> None:
    if not current.is_calibrated:
        events.emit_event(
            "fault",
            "The objective in use has no pixel size, so frames are not measured; select a "
            "calibrated objective, or calibrate this one in Micro-Manager.",
        )
        return
    previous_values = _list_values(previous)
    changes = [
        f"{name} = {value}"
        for name, value in _list_values(current).items()
        if value != previous_values[name]
    ]
    if changes:
        events.emit_event("notice", f"Changed outside livetrack: {', '.join(changes)}.")


def _list_values(settings: AcquisitionSettings) -> dict[str, object]:
    capture = settings.capture
    return {
        "um_per_px": f"{capture.um_per_px:g}" if settings.is_calibrated else None,
        "exposure_ms": capture.exposure_ms,
        "binning": capture.binning,
        "roi_px": capture.roi_px,
        "channel": settings.channel,
    }
