"""Expansion of a snapshot or a useq sequence into single images and their settings."""

import math
from typing import NamedTuple

import useq

from livetrack.acquire.device_errors import format_error
from livetrack.errors import ConfigurationError
from livetrack.rules import actions
from livetrack.rules.sequences import count_fields, parse_sequence

MAX_SEQUENCE_IMAGES = 1000
_SEQUENCE_KEYS = (
    *("channels", "stage_positions", "grid_plan", "z_plan"),
    *("time_plan", "autofocus_plan", "axis_order"),
)


class ImageRequest(NamedTuple):
    """One image. A channel or exposure of None is that of the previous image."""

    name: str
    channel: str | None
    exposure_ms: float | None
    settings: tuple[actions.RevertibleAction, ...]
    """Includes the channel and exposure. `by_um` is relative to the start of the sequence."""
    min_start_time_s: float = 0.0
    """Earliest time of acquisition, from the start of the sequence."""
    position_index: int = 0
    autofocus: actions.RunAutofocus | None = None
    """Runs in place of an image. Its correction applies to the position's later focus moves."""


def build_snapshot_requests(action: actions.AcquireSnapshot) -> list[ImageRequest]:
    """Return the image of a snapshot in another channel, or none for a frame of the stream."""
    if action.channel is None:
        return []
    settings = _build_optical_settings(action.channel, action.exposure_ms)
    return [ImageRequest(action.channel, action.channel, action.exposure_ms, tuple(settings))]


def build_sequence_requests(action: actions.RunSequence) -> list[ImageRequest]:
    """Return the images of a sequence, or raise `ConfigurationError`."""
    try:
        sequence = parse_sequence(action.sequence, _SEQUENCE_KEYS)
        if not 0 < _count_images(sequence) <= MAX_SEQUENCE_IMAGES or not (events := list(sequence)):
            raise ValueError(f"it must have from 1 to {MAX_SEQUENCE_IMAGES:,} images")
        return [build_image_request(sequence, event) for event in events]
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ConfigurationError(f"Cannot run the sequence: {format_error(error):.300}.") from error


def _count_images(sequence: useq.MDASequence) -> int:
    """Count the images without listing them, which a mistyped step makes exhaust the memory."""
    axis_sizes = (
        len(sequence.channels),
        count_fields(sequence),
        sequence.z_plan.num_positions() if sequence.z_plan is not None else 0,
        sequence.time_plan.num_timepoints() if sequence.time_plan is not None else 0,
    )
    return math.prod(size for size in axis_sizes if size)


def _build_autofocus_action(event: useq.MDAEvent) -> actions.RunAutofocus | None:
    """Return the action of an autofocus event, or None for any other event."""
    if not isinstance(action := event.action, useq.HardwareAutofocus):
        return None
    return actions.RunAutofocus(
        offset=action.autofocus_motor_offset, offset_device=action.autofocus_device_name
    )


def build_image_request(sequence: useq.MDASequence, event: useq.MDAEvent) -> ImageRequest:
    """Return the request for one of a sequence's events, or raise `ValueError`."""
    channel = event.channel.config if event.channel else None
    settings = _build_optical_settings(channel, event.exposure)
    # Where the sequence has no position, useq reports offsets as absolute positions.
    origin = sequence.stage_positions[event.index["p"]] if "p" in event.index else useq.Position()
    if (event.x_pos is None) != (event.y_pos is None) or (origin.x is None) != (origin.y is None):
        raise ValueError("a position requires both x and y")
    if event.x_pos is not None and event.y_pos is not None:
        key = "by_um" if origin.x is None else "to_um"
        settings.append(actions.MoveXY.model_validate({key: (event.x_pos, event.y_pos)}))
    if event.z_pos is not None:
        z_plan = sequence.z_plan
        key = "by_um" if origin.z is None and z_plan is not None and z_plan.is_relative else "to_um"
        settings.append(actions.MoveZ.model_validate({key: event.z_pos}))
    for device, name, value in event.properties or ():
        settings.append(actions.SetProperty(device=device, property=name, value=value))
    return ImageRequest(
        name="_".join(f"{axis}{index}" for axis, index in event.index.items()),
        channel=channel,
        exposure_ms=event.exposure,
        settings=tuple(settings),
        min_start_time_s=event.min_start_time or 0.0,
        position_index=event.index.get("p", 0),
        autofocus=_build_autofocus_action(event),
    )


def _build_optical_settings(
    channel: str | None, exposure_ms: float | None
) -> list[actions.RevertibleAction]:
    settings: list[actions.RevertibleAction] = []
    if channel is not None:
        settings.append(actions.SetChannel(channel=channel))
    if exposure_ms is not None:
        settings.append(actions.SetExposure(ms=exposure_ms))
    return settings
