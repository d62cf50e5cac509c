"""The report's section on morphology, and the overlay of each image."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from livetrack.plugin import (
    ImageRow,
    IntArray,
    UInt8Array,
    crop_cell,
    encode_data_url,
    load_template_file,
    read_still_image,
)
from livetrack_morphology.labels import LABELS
from livetrack_morphology.observation import CellObservation
from livetrack_morphology.sample import PART_TITLES
from livetrack_morphology.verdicts import get_defects

_COLOURS = {
    "acrosome": (240, 228, 66),
    "vacuole": (255, 255, 255),
    "head": (0, 200, 120),
    "midpiece": (213, 94, 0),
    "tail": (230, 159, 0),
    "cytoplasm": (204, 40, 120),
}
_OPEN_PARTS = ("midpiece", "tail")
_FRACTION_BITS = 3
_GALLERY_ROW_LENGTH = 8
_THUMBNAIL_PX = 128


class ReportGallery:
    """The first cells of each label, cropped from the overlays. Thumbnails are cached."""

    def __init__(self) -> None:
        self._urls: dict[tuple[Path, Any], str] = {}

    def build_figures(
        self, rows: Sequence[ImageRow], directory: Path
    ) -> dict[str, list[tuple[str, str]]]:
        """Return the URL and the caption of each thumbnail, by label."""
        figures = defaultdict[str, list[tuple[str, str]]](list)
        read_picture = lru_cache(1)(lambda path: read_still_image(path).to_rgb())
        for row in rows:
            label = row.get("label") or (row.get("species") and "measured")
            if label and len(figures[str(label)]) < _GALLERY_ROW_LENGTH:
                key = directory / str(row["picture"]), row["head"]
                if key not in self._urls:
                    thumbnail = crop_cell(read_picture(key[0]), row)
                    self._urls[key] = encode_data_url(thumbnail, _THUMBNAIL_PX)
                caption = ", ".join(get_defects(row)).replace("_", " ")
                figures[str(label)].append((self._urls[key], caption))
        return figures


def render_section(
    sample: Mapping[str, Any],
    confusion: IntArray | None,
    gallery: Mapping[str, Sequence[tuple[str, str]]],
    model: Path | None,
) -> str:
    """Render the section as HTML.

    Args:
        sample: Result of `summarise_sample`, with the "stain" and the "limits" if they are known.
        confusion: Confusion matrix by which the percentage was corrected, if any.
        gallery: Result of `ReportGallery.build_figures`.
        model: Directory of a user's model, or None for the shipped one.
    """
    image_paths = [model / name for name in ("prototypes.png", "relevance.png")] if model else []
    return load_template_file(Path(__file__).with_name("section.html")).render(
        **sample,
        test=[] if confusion is None else list(zip(LABELS, confusion.tolist(), strict=True)),
        gallery=gallery,
        model_images=[
            base64.b64encode(path.read_bytes()).decode() for path in image_paths if path.exists()
        ],
        part_titles=PART_TITLES,
    )


def annotate_image(image: UInt8Array, cells: Sequence[CellObservation]) -> UInt8Array:
    """Draw the parts and the number of each cell into an RGB image, and return it."""
    size = float(np.median([float(cell.row["radius_px"] or 0) for cell in cells])) / 180
    thickness = max(round(2.2 * size), 1)
    for number, cell in enumerate(cells, 1):
        for part, outlines_px in cell.outlines_px.items():
            points = [
                np.rint(outline * 2**_FRACTION_BITS).astype(np.int32) for outline in outlines_px
            ]
            is_closed = part not in _OPEN_PARTS
            cv2.polylines(
                image, points, is_closed, _COLOURS[part], thickness, cv2.LINE_AA, _FRACTION_BITS
            )
        if len(cells) > 1:
            outline_px = cell.outlines_px["head"][0]
            corner = int(outline_px[:, 0].max()), int(outline_px[:, 1].min())
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(
                image, str(number), corner, font, max(size, 0.4), (0, 0, 0), thickness, cv2.LINE_AA
            )
    return image
