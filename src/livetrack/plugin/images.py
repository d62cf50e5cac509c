"""Analysers that also measure image files, from the command line and from the viewer."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, NamedTuple

import cv2
import numpy as np

from livetrack.acquire.files.stills import StillImage
from livetrack.core.arrays import BoolArray, UInt8Array
from livetrack.core.entry_points import list_entry_points, load_entry_point
from livetrack.core.findings import FindingValue
from livetrack.errors import InputError
from livetrack.plugin.parts import Analyser

ImageRow = dict[str, FindingValue]
"""One row of an image analyser's table, keyed by column name."""


class ImageResult(NamedTuple):
    """The output of `ImageAnalyser.examine` for one image."""

    rows: Sequence[ImageRow]
    """Rows with keys from `table_columns`. An omitted value is unknown. Other keys are stored and
    passed to `revise_rows`, but are not in the table."""
    images: Mapping[str, UInt8Array] = {}
    """Grey or RGB images, keyed by suffixes from `picture_suffixes`."""


class BatchSummary(NamedTuple):
    """The output of `ImageAnalyser.conclude` for a batch of images."""

    text: str
    """One or two lines for the terminal and the viewer."""
    html: str
    """Body of the report, with all text escaped."""
    files: Mapping[str, bytes] = {}
    """File contents, keyed by names from `further_files`."""


class ImageAnalyser(Analyser, ABC):
    """An analyser that `analyse_images` can also run on still images."""

    needs_image = True
    title: ClassVar[str]
    """Display name in the viewer and the report."""
    table: ClassVar[str]
    """Name of the CSV file."""
    table_columns: ClassVar[tuple[str, ...]]
    """Columns after file, frame and t_s. They include "reason", which explains a missing result."""
    picture_suffixes: ClassVar[tuple[str, ...]] = ()
    """Suffixes of each image's PNG outputs, such as "_mask.png". The viewer displays the last."""
    further_files: ClassVar[tuple[str, ...]] = ()
    """Names of the additional files that `conclude` returns."""
    choices: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    """Options that the viewer offers: for each, the title of each value, with the default first."""
    default_limits: ClassVar[Mapping[str, Mapping[str, float]]] = {}
    """Numbers that the viewer lets the operator edit, for each value of the first of `choices`.
    It passes the edited ones, in the same form, as the option `limits`."""
    override_keys: ClassVar[Mapping[str, str]] = {}
    """The title of each letter that `override_label` accepts. With any, the viewer shows a gallery
    of the rows that have "x_px", "y_px" and "radius_px", with their "label" and "defects"."""
    mask_suffix: ClassVar[str | None] = None
    """The one of `picture_suffixes` that the operator may edit, for `examine_mask`."""

    def check_image(self, still: StillImage) -> None:
        """Raise `InputError` if a batch that starts with `still` cannot be analysed."""

    @abstractmethod
    def examine(self, still: StillImage) -> ImageResult:
        """Measure one image."""

    def examine_mask(self, still: StillImage, mask: BoolArray) -> ImageResult:
        """Measure one image with the operator's mask, of the same shape."""
        raise NotImplementedError

    def revise_rows(self, rows: Sequence[ImageRow]) -> Sequence[ImageRow]:
        """Return the final version of each row, without modifying `rows`.

        Decisions about the whole batch belong here. It is called again after each correction.
        """
        return rows

    def override_label(self, row: ImageRow, key: str) -> str | None:
        """Return the "operator_label" of a final row after one of `override_keys` is pressed."""
        raise NotImplementedError

    @abstractmethod
    def conclude(self, rows: Sequence[ImageRow], out: Path) -> BatchSummary:
        """Summarise a batch.

        Args:
            rows: All rows, with the added keys "file", "frame", "t_s" and "picture". The last is
                the name of the row's last PNG file in `out`, or None.
            out: Output directory.
        """


def list_image_analysers() -> dict[str, str]:
    """Return the title of each installed image analyser that loads, by entry-point name."""
    titles = {}
    for entry_point in list_entry_points("analyser"):
        with suppress(InputError):
            analyser_class = load_entry_point("analyser", entry_point.name)
            if issubclass(analyser_class, ImageAnalyser):
                titles[entry_point.name] = analyser_class.title
    return titles


def encode_data_url(pixels: UInt8Array, side_px: int) -> str:
    """Encode an image for the `src` attribute of an HTML `img`.

    Args:
        pixels: Grey or RGB image.
        side_px: Maximum width and height; a larger image is downscaled.
    """
    if (scale := side_px / max(pixels.shape[:2])) < 1:
        size = [max(round(side * scale), 1) for side in pixels.shape[1::-1]]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA).astype(pixels.dtype)
    return f"data:image/png;base64,{base64.b64encode(encode_png(pixels)).decode()}"


def encode_png(pixels: UInt8Array) -> bytes:
    """Encode a grey or RGB image as a PNG file."""
    return cv2.imencode(".png", pixels if pixels.ndim == 2 else pixels[..., ::-1])[1].tobytes()


def crop_cell(picture: UInt8Array, row: ImageRow) -> UInt8Array:
    """Return the square of a picture that a row's "x_px", "y_px" and "radius_px" describe."""
    x_px, y_px, radius_px = (round(float(row[key] or 0)) for key in ("x_px", "y_px", "radius_px"))
    matrix = np.array([[1.0, 0, radius_px - x_px], [0, 1, radius_px - y_px]])
    size = 2 * radius_px + 1, 2 * radius_px + 1
    return np.asarray(cv2.warpAffine(picture, matrix, size, borderValue=(128, 128, 128)))
