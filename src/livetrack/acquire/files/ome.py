"""OME-TIFF in one or more files. tifffile locates the planes; the OME-XML calibrates them."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

from tifffile import TiffFile, TiffPageSeries

from livetrack.acquire.files.axes import AxisStack, RecordingPosition
from livetrack.acquire.files.pages import create_plane_reader, get_axis_sizes
from livetrack.acquire.files.reader import create_corrupt_file_error
from livetrack.acquire.files.units import convert_to_seconds, parse_pixel_size_um
from livetrack.errors import FileFormatError


def read_ome_positions(tiff: TiffFile, path: Path) -> list[RecordingPosition]:
    """Return a position for each image of an OME-TIFF file."""
    root = fromstring(tiff.ome_metadata or "")
    if (reference := root.find("{*}BinaryOnly")) is not None:
        raise FileFormatError(
            f"{path} is part of a dataset described in {reference.get('MetadataFile')}; "
            "open that file if it is a TIFF, or else save the dataset as one file with Fiji."
        )
    elements = root.findall("{*}Image/{*}Pixels")
    if len(elements) != len(tiff.series) or tiff.series[0].kind != "ome":
        raise create_corrupt_file_error(path, "some of the images that it lists are missing")
    return [
        RecordingPosition(series.name, partial(_build_ome_stack, series, pixels, path))
        for series, pixels in zip(tiff.series, elements, strict=True)
    ]


def list_ome_files(tiff: TiffFile) -> list[set[str]]:
    """Return, for each image, the names of the files that contain its planes."""
    elements = fromstring(tiff.ome_metadata or "<none/>").iterfind("{*}Image/{*}Pixels")
    return [
        {name for uuid in pixels.iterfind("*/{*}UUID") if (name := uuid.get("FileName"))}
        for pixels in elements
    ]


def parse_time_attribute_s(element: Element, name: str) -> float | None:
    """Return the OME time attribute `name` in seconds, or None if it or its unit is unknown."""
    return convert_to_seconds(element.get(name), element.get(f"{name}Unit", "s"))


def _parse_size_attribute_um(element: Element, name: str) -> float | None:
    return parse_pixel_size_um(element.get(name), element.get(f"{name}Unit", "µm"))


def _build_ome_stack(series: TiffPageSeries, pixels: Element, path: Path) -> AxisStack:
    if missing_count := sum(page is None for page in series):
        raise create_corrupt_file_error(
            path, f"{missing_count:,} of its planes, or the files that contain them, are missing"
        )
    times_s = {
        (int(plane.attrib["TheT"]), int(plane.attrib["TheC"])): parse_time_attribute_s(
            plane, "DeltaT"
        )
        for plane in pixels.iterfind("{*}Plane")
    }
    return AxisStack(
        sizes=get_axis_sizes(series),
        read_plane=create_plane_reader(series, path),
        # Some writers store a timestamp only for the first channel of each time point.
        read_time_s=lambda t, c: times_s.get((t, c), times_s.get((t, 0))),
        interval_s=parse_time_attribute_s(pixels, "TimeIncrement"),
        pixel_size_um=(
            _parse_size_attribute_um(pixels, "PhysicalSizeX"),
            _parse_size_attribute_um(pixels, "PhysicalSizeY"),
        ),
        channels=[channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")],
        bit_depth=int(pixels.get("SignificantBits", 0)) or None,
    )
