"""Plain and ImageJ TIFF stacks, and dispatch of the other TIFF variants to their readers."""

import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries

from livetrack.acquire.files.axes import AxisStack, RecordingPosition
from livetrack.acquire.files.micromanager import read_mmstack_positions, read_ndtiff_positions
from livetrack.acquire.files.ome import read_ome_positions
from livetrack.acquire.files.pages import (
    create_plane_reader,
    get_axis_sizes,
    has_complete_page_chain,
    open_complete_tiff,
    read_page,
)
from livetrack.acquire.files.reader import create_corrupt_file_error
from livetrack.acquire.files.units import convert_to_seconds, parse_pixel_size_um

_MAX_TAGGED_PIXEL_SIZE_UM = 10.0
"""Resolution tags usually describe a screen or a print. 10 µm is 2,540 dpi, finer than either."""
_TAG_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm"}
_FORMATS_WITH_AXES = {"shaped", "lsm", "stk", "fluoview", "scanimage"}


def read_tiff_positions(path: Path, exit_stack: ExitStack) -> list[RecordingPosition]:
    """Return the positions in a TIFF file of any variant."""
    tiff = exit_stack.enter_context(open_complete_tiff(path))
    if tiff.is_ndtiff:
        return read_ndtiff_positions(path.parent, exit_stack)
    if tiff.is_mmstack:
        return read_mmstack_positions(tiff, path, exit_stack)
    if tiff.is_ome:
        return read_ome_positions(tiff, path)
    if tiff.is_imagej:
        return [RecordingPosition("", partial(_build_imagej_stack, tiff, path))]
    if tiff.flags & _FORMATS_WITH_AXES:
        positions = [
            RecordingPosition(series.name, partial(_build_series_stack, series, path))
            for series in tiff.series
            if get_axis_sizes(series).keys() - {"Y", "X"} and not series.keyframe.is_reduced
        ]
        if positions:
            return positions
    return [RecordingPosition("", partial(_build_page_stack, tiff, path))]


def is_stack(tiff: TiffFile) -> bool:
    """Return True if the file has more than one image and its thumbnail, or is truncated."""
    if tiff.is_mmstack or (tiff.imagej_metadata or {}).get("images", 1) > 1:
        return True
    if (page_count := len(tiff.pages)) == 2:
        return tiff.pages.get(1).aspage().imagewidth >= tiff.pages.first.imagewidth
    return page_count > 2 or not has_complete_page_chain(tiff)


def _build_page_stack(tiff: TiffFile, path: Path) -> AxisStack:
    first_page = tiff.pages.first
    frame_count = len(tiff.pages) if is_stack(tiff) else 1
    return AxisStack(
        sizes={"T": frame_count, "Y": first_page.imagelength, "X": first_page.imagewidth},
        read_plane=lambda t, c: read_page(tiff.pages.get(t).aspage(), path),
        pixel_size_um=_read_tiff_pixel_size_um(first_page),
    )


def _build_series_stack(series: TiffPageSeries, path: Path) -> AxisStack:
    return AxisStack(
        sizes=get_axis_sizes(series, time_axes="IQ"),
        read_plane=create_plane_reader(series, path),
        pixel_size_um=_read_tiff_pixel_size_um(series.keyframe),
    )


def _build_imagej_stack(tiff: TiffFile, path: Path) -> AxisStack:
    series = tiff.series[0]
    metadata = tiff.imagej_metadata or {}
    # ImageJ labels the planes of any plain stack as slices (Z).
    sizes = get_axis_sizes(series, time_axes="IZ")
    plane_count = math.prod(size for axis, size in sizes.items() if axis not in ("Y", "X"))
    expected_count = metadata.get("images", 1)
    if series.kind != "imagej" or plane_count < expected_count:
        raise create_corrupt_file_error(path, f"some of its {expected_count:,} images are missing")
    unit = metadata.get("unit")
    return AxisStack(
        sizes=sizes,
        read_plane=create_plane_reader(series, path),
        # The "fps" key is the playback rate, which is unrelated to the acquisition.
        interval_s=convert_to_seconds(metadata.get("finterval"), metadata.get("tunit", "s")),
        pixel_size_um=(
            _read_resolution_tag_um(series.keyframe, "XResolution", unit),
            _read_resolution_tag_um(series.keyframe, "YResolution", metadata.get("yunit", unit)),
        ),
    )


def _read_tiff_pixel_size_um(page: TiffPage) -> tuple[float | None, float | None]:
    unit = _TAG_UNITS.get(RESUNIT(page.resolutionunit))
    width_um = _read_resolution_tag_um(page, "XResolution", unit)
    if width_um is None or width_um >= _MAX_TAGGED_PIXEL_SIZE_UM:
        return None, None
    return width_um, _read_resolution_tag_um(page, "YResolution", unit)


def _read_resolution_tag_um(page: TiffPage, tag: str, unit: str | None) -> float | None:
    pixel_count, length = page.tags.valueof(tag, (0, 0))
    return parse_pixel_size_um(length / pixel_count, unit) if pixel_count else None
