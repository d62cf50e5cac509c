"""The coordinates in a saved image's file name, and the acquisition time in its tags."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import fromstring

from tifffile import TiffFile, TiffFileError

from livetrack.acquire.files.formats import suppress_reader_logs
from livetrack.acquire.files.ome import parse_time_attribute_s
from livetrack.acquire.files.reader import wrap_read_errors
from livetrack.acquire.files.sequence import AXIS_BY_PREFIX, NUMERIC_FIELD_PATTERN, get_name_pattern
from livetrack.acquire.files.units import convert_to_seconds


class ParsedFileName(NamedTuple):
    """The parts of a name such as Series3_t0042_z0_ch01.tif."""

    pattern: str
    """The name with # in place of each number."""
    frame_index: int
    has_time_prefix: bool
    """Whether "t" or "time" precedes the frame index."""
    channel: int | None
    position_indices: tuple[int, ...]
    """Indices of the slice and the stage position."""
    counters: tuple[int, ...]
    """The numbers of no other axis, including the frame index, in the order of the name."""
    series_numbers: tuple[int, ...]
    """`counters` without the frame index."""


def parse_file_name(path: Path) -> ParsedFileName | None:
    """Parse a name. The frame index follows "t", or else is the last number of no other axis.

    Returns:
        None if the name has no frame index.
    """
    fields = [
        (AXIS_BY_PREFIX.get(field[1]), field)
        for field in NUMERIC_FIELD_PATTERN.finditer(path.stem.lower())
    ]
    counters = [field for axis, field in fields if axis is None]
    if not counters:
        return None
    time_counters = [field for field in counters if field[1] in ("t", "time")]
    frame_counter = (time_counters or counters)[-1]
    return ParsedFileName(
        pattern=get_name_pattern(path),
        frame_index=int(frame_counter[2]),
        has_time_prefix=bool(time_counters),
        channel=next((int(field[2]) for axis, field in fields if axis == "C"), None),
        position_indices=tuple(int(field[2]) for axis, field in fields if axis in ("Z", "P")),
        counters=tuple(int(field[2]) for field in counters),
        series_numbers=tuple(int(field[2]) for field in counters if field is not frame_counter),
    )


def read_acquisition_time_s(path: Path) -> float | None:
    """Read the time from Micro-Manager or OME tags. TIFF's DateTime tag has only whole seconds."""
    with (
        wrap_read_errors(path),
        suppress_reader_logs(),
        suppress(TiffFileError),
        TiffFile(path) as tiff,
    ):
        if tags := tiff.pages.first.tags.valueof("MicroManagerMetadata"):
            return convert_to_seconds(tags.get("ElapsedTime-ms"), "ms")
        root = fromstring(tiff.ome_metadata or "<none/>")
        date = root.findtext("{*}Image/{*}AcquisitionDate", "").strip()
        plane = root.find("{*}Image/{*}Pixels/{*}Plane[@DeltaT]")
        if plane is None and "." not in date:
            return None
        start = datetime.fromisoformat(date or "1970-01-01")
        start_s = start.replace(tzinfo=start.tzinfo or UTC).timestamp()
        if plane is None:
            return start_s
        return start_s + (parse_time_attribute_s(plane, "DeltaT") or 0)
    return None
