"""field_N.png: an 8-bit thumbnail of each field."""

import re
from pathlib import Path

import cv2
import numpy as np

from livetrack.core.summary import PictureEntry
from livetrack.measure.thumbnail import MAX_THUMBNAILS
from livetrack.pipeline.result import Result
from livetrack.store.tables.blocks import BlockStack
from livetrack.store.tables.output import TableOutput

OVERLAY_FILE_NAME = "overlay.mp4"

_CLIPPED_PCT = 0.01
"""Percentage of pixels that saturate at each end when 16 bits are scaled to 8."""


def list_thumbnail_files(directory: Path) -> list[str]:
    """Return the names of the thumbnails in `directory`."""
    names = (path.name for path in directory.glob("field_*.png"))
    return sorted(name for name in names if re.fullmatch(r"field_\d+\.png", name))


class ThumbnailWriter:
    """Writer of the first `MAX_THUMBNAILS` thumbnails, which it buffers in `output`."""

    def __init__(self, output: TableOutput) -> None:
        self.summary_entries: list[PictureEntry] = []
        """The summary's `pictures`: the file name and geometry of each thumbnail."""
        self._output = output
        self._block_stack = BlockStack(output)

    def add_result(self, result: Result) -> None:
        """Buffer a result's thumbnail, if it has one."""
        if (thumbnail := result.thumbnail) is None or len(self.summary_entries) == MAX_THUMBNAILS:
            return
        pixels = thumbnail.pixels
        if pixels.dtype != np.uint8:
            low, high = np.percentile(pixels, [_CLIPPED_PCT, 100 - _CLIPPED_PCT])
            pixels = np.interp(pixels, [low, max(high, low + 1)], [0, 255]).round().astype(np.uint8)
        _, png = cv2.imencode(".png", pixels)
        self._block_stack.push_block(png.tobytes())
        self.summary_entries.append(
            {
                "field": result.view.field,
                "file": f"field_{result.view.field}.png",
                "frame": result.frame,
                "t_s": result.t_s,
                "left_px": thumbnail.left_px,
                "top_px": thumbnail.top_px,
                "width_px": thumbnail.width_px,
                "height_px": thumbnail.height_px,
                "um_per_px": result.capture.um_per_px,
                "stage_um": list(result.capture.stage_um),
            }
        )

    def write_files(self) -> None:
        """Write the PNG files."""
        for entry in reversed(self.summary_entries):
            with self._output.open_file(entry["file"]) as file:
                file.write(self._block_stack.pop_block())

    def close(self) -> None:
        """Delete the temporary file."""
        self._block_stack.close()
