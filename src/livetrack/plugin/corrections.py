"""The operator's corrections to the results of `analyse_images`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from livetrack.acquire.files.stills import StillImage, read_still_image, read_still_images
from livetrack.core.arrays import BoolArray
from livetrack.core.entry_points import wrap_plugin_errors
from livetrack.errors import FileFormatError
from livetrack.plugin.batch import (
    ROWS_FILE_NAME,
    BatchWriter,
    ImageBatchResult,
    StoredBatch,
    create_image_analyser,
)
from livetrack.plugin.images import ImageRow


class BatchEditor:
    """An output directory of `analyse_images`. Changes reach its table and report on `save`.

    Attributes:
        analyser: The analyser, with the options of the batch.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        try:
            stored = json.loads((directory / ROWS_FILE_NAME).read_bytes())
            self._batch = msgspec.convert(stored, StoredBatch)
        except (OSError, ValueError) as error:
            raise FileFormatError(
                f"Cannot read {directory / ROWS_FILE_NAME}; measure the images again to correct "
                "their results."
            ) from error
        self.analyser = create_image_analyser(self._batch.analyser, self._batch.options)
        self._writer = BatchWriter(directory, self.analyser, overwrite=True)

    def get_rows(self) -> Sequence[ImageRow]:
        """Return the final rows, with the corrections so far."""
        return [self._writer.build_row(row) for row in self.analyser.revise_rows(self._batch.rows)]

    def override_label(self, row_index: int, key: str | None) -> None:
        """Apply one of the analyser's `override_keys` to a row, or None to remove its override."""
        label = key and self.analyser.override_label(self.get_rows()[row_index], key)
        self._batch.rows[row_index]["operator_label"] = label

    def read_mask(self, row_index: int) -> tuple[StillImage, BoolArray]:
        """Return the source image of a row, and its mask."""
        still = self._read_source(row_index)
        mask_path = self._directory / f"{self._get_stem(row_index)}{self.analyser.mask_suffix}"
        mask = read_still_image(mask_path).pixels > 0
        if mask.shape != still.pixels.shape:
            raise FileFormatError(
                f"{still.path} has changed since it was measured; measure it again."
            )
        return still, mask

    def replace_mask(self, row_index: int, mask: BoolArray) -> None:
        """Measure the image of a row with the operator's mask, and replace the row."""
        still = self._read_source(row_index)
        result = self.analyser.examine_mask(still, mask)
        (row,) = self._writer.write_result(still, result, self._get_stem(row_index))
        self._batch.rows[row_index] = row | {"file": self._batch.rows[row_index]["file"]}

    def summarise_rows(self) -> ImageBatchResult:
        """Return the current results, without writing them."""
        rows = self.get_rows()
        with wrap_plugin_errors("analyser", self._batch.analyser):
            text = self.analyser.conclude(rows, self._directory).text
        return ImageBatchResult(text, self._writer.columns, list(rows), [])

    def save(self) -> ImageBatchResult:
        """Write the table, the summary files and the report again."""
        with wrap_plugin_errors("analyser", self._batch.analyser):
            return self._writer.write_summary(self._batch)

    def _get_stem(self, row_index: int) -> str:
        picture_name = Path(str(self._batch.rows[row_index]["picture"])).name
        return picture_name.removesuffix(self.analyser.picture_suffixes[-1])

    def _read_source(self, row_index: int) -> StillImage:
        batch, row = self._batch, self._batch.rows[row_index]
        path = Path(str(row.get("source") or row["file"]))
        um_per_px, t_s = (
            None if (value := row.get(key)) is None else float(value)
            for key in ("source_um_per_px", "t_s")
        )
        for still in read_still_images(path, um_per_px, batch.position, batch.channel):
            if still.frame == row["frame"]:
                return replace(still, t_s=t_s)
        raise FileFormatError(f"{path} has changed since it was measured; measure it again.")
