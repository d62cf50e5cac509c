"""Checked reading of TIFF pages. By itself, tifffile skips damage and fills in zeros."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tifffile import TiffFile, TiffFrame, TiffPage, TiffPageSeries

from livetrack.acquire.files.reader import create_corrupt_file_error
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import check_frame_size


@contextmanager
def open_complete_tiff(path: Path) -> Iterator[TiffFile]:
    """Open a TIFF file, and check that neither its page chain nor its last page is truncated."""
    with TiffFile(path) as tiff:
        if not len(tiff.pages) or not has_complete_page_chain(tiff):
            raise create_corrupt_file_error(path, f"it is truncated at page {len(tiff.pages):,}")
        _check_page_data(tiff.pages[-1], path)
        yield tiff


def has_complete_page_chain(tiff: TiffFile) -> bool:
    """Return True if the last readable page has a next-page offset of 0."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)


def read_page(page: TiffPage, path: Path) -> GreyImage:
    """Read a page as a grey image, or as an RGB image with the colour axis last."""
    image = _read_page_pixels(page, path)
    return np.moveaxis(image, 0, -1) if page.axes == "SYX" else image


def get_axis_sizes(series: TiffPageSeries, time_axes: str = "") -> dict[str, int]:
    """Return the length of each non-singleton axis, except the colour axis.

    Args:
        series: Series to describe.
        time_axes: Axis codes that become T when they are the only axis besides C, Y and X.
    """
    sizes: dict[str, int] = {}
    for axis, size in zip(series.axes, series.shape, strict=True):
        if axis != "S" and size > 1:
            sizes[axis if axis not in sizes else f"{axis}{len(sizes)}"] = size
    other_axes = [axis for axis in sizes if axis not in ("C", "Y", "X")]
    if len(other_axes) == 1 and other_axes[0] in time_axes:
        return {"T": sizes.pop(other_axes[0]), **sizes}
    return sizes


def create_plane_reader(series: TiffPageSeries, path: Path) -> Callable[[int, int], GreyImage]:
    """Return an `AxisStack.read_plane` for `series`. Any stack axis other than C is time."""
    keyframe = series.keyframe
    tiff = keyframe.parent
    axes = series.axes
    shape = series.shape
    # The leading axes select a page. A page can contain several planes of the remaining axes.
    outer_count = next(i for i in range(len(shape)) if math.prod(shape[i:]) == keyframe.size)
    data_offset = None if series.is_multifile else series.dataoffset
    if data_offset is not None and data_offset + series.nbytes > tiff.filehandle.size:
        raise create_corrupt_file_error(path, "its last images are missing")

    def read_page_data(page_index: int) -> GreyImage:
        if data_offset is None:
            return _read_page_pixels(series[page_index], path)
        # Contiguous data needs no page headers, and ImageJ omits them from files over 4 GB.
        tiff.filehandle.seek(data_offset + page_index * keyframe.nbytes)
        return tiff.filehandle.read_array(tiff.byteorder + series.dtype.char, keyframe.size)

    def read_plane(t: int, c: int) -> GreyImage:
        coordinates = [
            0 if size == 1 else c if axis == "C" else t
            for axis, size in zip(axes, shape, strict=True)
        ]
        page_index = 0
        if outer_count:
            page_index = int(np.ravel_multi_index(coordinates[:outer_count], shape[:outer_count]))
        selection = tuple(
            slice(None) if axes[i] in "YXS" else coordinates[i]
            for i in range(outer_count, len(axes))
        )
        image: GreyImage = read_page_data(page_index).reshape(shape[outer_count:])[selection]
        return np.moveaxis(image, 0, -1) if 0 <= axes.find("S") < axes.find("Y") else image

    return read_plane


def _read_page_pixels(page: TiffPage | TiffFrame | None, path: Path) -> GreyImage:
    if page is None or page.keyframe is None:
        raise create_corrupt_file_error(path, "an image that it lists is missing")
    check_frame_size(page.keyframe.imagewidth, page.keyframe.imagelength)
    _check_page_data(page, path)
    handle = page.parent.filehandle
    if not handle.closed:
        return page.asarray(maxworkers=1)
    # The page is in another file of the dataset. There can be thousands, so none stays open.
    handle.open()
    try:
        return page.asarray(maxworkers=1)
    finally:
        handle.close()


def _check_page_data(page: TiffPage | TiffFrame, path: Path) -> None:
    end_offsets = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(end_offsets, default=math.inf) > page.parent.filehandle.size:
        raise create_corrupt_file_error(path, "an image's pixels are missing")
