"""The best timestamp among an image's tags."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Protocol

from livetrack.acquire.micromanager.adapters import AdapterDescription, TimestampTag
from livetrack.acquire.source import ClockName

_ELAPSED_TAG = "ElapsedTime-ms"
_CORE_RESOLUTION_S = 1e-3
"""The core truncates its own `ElapsedTime-ms` to whole milliseconds."""
_MAX_HARDWARE_RESOLUTION_S = 2e-4
"""A coarser hardware timestamp only bounds the time, and the arrival determines the rest."""


class ImageTags(Protocol):
    """The mapping interface that the core's metadata implements."""

    def __getitem__(self, key: str, /) -> str:
        """Return a tag's value, or raise `KeyError`."""

    def keys(self) -> Iterable[str]:
        """Return the keys."""


class ImageTime(NamedTuple):
    """The time of an image, from an origin that is constant within one sequence."""

    timestamp_s: float
    clock: ClockName
    is_hardware: bool = False


class ImageClock:
    """Times the images of one sequence of one camera."""

    def __init__(self, adapter: AdapterDescription) -> None:
        self._timestamp_tags = adapter.timestamp_tags
        self._hardware_tag: tuple[str, TimestampTag] | None = None
        self._previous_hardware_s: float | None = None
        self._first_received: datetime | None = None
        self._received_offset_s = 0.0

    def read_time(self, tags: ImageTags, received: datetime) -> ImageTime:
        """Return the hardware timestamp if there is one, and else the adapter's or the core's.

        Args:
            tags: The tags of the next image.
            received: The wall-clock time of its arrival in the core, which has microseconds.
        """
        if self._first_received is None:
            self._first_received = received
            self._hardware_tag = self._find_hardware_tag(tags)
        received_s = (received - self._first_received).total_seconds()
        if self._hardware_tag is not None:
            key, tag = self._hardware_tag
            value = _parse_number(tags[key])
            hardware_s = value * tag.unit_s
            resolution_s = _compute_resolution(value, tag.significant_digits) * tag.unit_s
            if resolution_s > _MAX_HARDWARE_RESOLUTION_S:
                earliest_s = hardware_s - resolution_s / 2
                return ImageTime(self._refine_time(earliest_s, resolution_s, received_s), "arrival")
            if hardware_s != self._previous_hardware_s:
                self._previous_hardware_s = hardware_s
                self._received_offset_s = hardware_s - received_s
                return ImageTime(hardware_s, "camera", is_hardware=True)
            self._hardware_tag = None  # A model without a clock sends a constant.
        text = tags[_ELAPSED_TAG]
        elapsed_s = _parse_number(text) / 1000
        if text.isdigit():
            elapsed_s = self._refine_time(elapsed_s, _CORE_RESOLUTION_S, received_s)
        elif self._timestamp_tags is None:
            return ImageTime(elapsed_s, "camera")
        return ImageTime(elapsed_s, "arrival")

    def _find_hardware_tag(self, tags: ImageTags) -> tuple[str, TimestampTag] | None:
        matches = (
            (key, tag)
            for tag in self._timestamp_tags or ()
            for key in tags.keys()  # noqa: SIM118
            if key.endswith(tag.key_suffix) and tag.marker in tags[key]
        )
        return next(matches, None)

    def _refine_time(self, earliest_s: float, resolution_s: float, received_s: float) -> float:
        """Place a coarse timestamp within its resolution by the wall clock, which can jump."""
        t_s = min(max(received_s + self._received_offset_s, earliest_s), earliest_s + resolution_s)
        self._received_offset_s = t_s - received_s
        return t_s


def _parse_number(text: str) -> float:
    return float(text.partition(" ")[0])


def _compute_resolution(value: float, significant_digits: int | None) -> float:
    if significant_digits is None or value <= 0:
        return 0.0
    return 10.0 ** (math.floor(math.log10(value)) + 1 - significant_digits)
