"""Analysis of image files by a plugin, into a new directory that is named after them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livetrack.acquire.files.stills import BATCH_METADATA_FILE_NAME, find_images, read_still_images
from livetrack.analysis.datasets import create_named_directory, report_cancellable_progress
from livetrack.core.entry_points import load_entry_point
from livetrack.errors import FileFormatError
from livetrack.plugin.batch import (
    ROWS_FILE_NAME,
    ImageBatchResult,
    analyse_images,
    check_first_image,
    create_image_analyser,
)
from livetrack.plugin.corrections import BatchEditor
from livetrack.plugin.images import ImageRow
from livetrack.store.csv_io import open_table


@dataclass(frozen=True, slots=True)
class ImageAnalysisRequest:
    """The arguments of one batch."""

    analyser: str
    paths: list[Path]
    """Image files, or directories of them."""
    um_per_px: float | None
    interval_s: float | None
    """Time between the images of a time-lapse."""
    options: Mapping[str, Any]
    """The analyser's `[plugins.NAME]` table."""


def check_image_request(request: ImageAnalysisRequest) -> None:
    """Raise `InputError` if a batch would be refused, as for a missing pixel size."""
    analyser = create_image_analyser(request.analyser, request.options)
    check_first_image(analyser, read_still_images(find_images(request.paths)[0], request.um_per_px))


def run_image_analysis(
    request: ImageAnalysisRequest, parent_directory: Path
) -> tuple[Path, ImageBatchResult]:
    """Analyse a batch into a new subdirectory, and return that directory and the result."""
    images = find_images(request.paths)
    first_path = request.paths[0]
    name = first_path.stem if len(request.paths) == 1 else first_path.parent.name
    output_directory = create_named_directory(parent_directory, name)
    result = analyse_images(
        request.analyser,
        images,
        output_directory,
        options=request.options,
        um_per_px=request.um_per_px,
        interval_s=request.interval_s,
        progress=report_cancellable_progress,
    )
    return output_directory, result


def read_image_results(directory: Path) -> ImageBatchResult:
    """Return the results in an output directory of `analyse_images`. It writes nothing."""
    if (directory / ROWS_FILE_NAME).exists():
        return BatchEditor(directory).summarise_rows()
    try:  # Earlier versions stored only the table.
        name = json.loads((directory / BATCH_METADATA_FILE_NAME).read_bytes())["analyser"]
        analyser_class = load_entry_point("analyser", name)
        with open_table(directory / analyser_class.table) as table:
            columns, records = tuple(table.column_names), list(table.iter_records())
        suffix = (*analyser_class.picture_suffixes[-1:], "")[0]
        rows: list[ImageRow] = []
        for record in records:
            frame = f"_{int(record['frame']):04d}" if record["frame"] else ""
            picture_name = Path(record["file"]).stem + frame + suffix
            rows.append({key: text or None for key, text in record.items()})
            rows[-1]["picture"] = picture_name
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise FileFormatError(f"Cannot read the results in {directory} ({error}).") from error
    text = "An earlier version wrote these results. Measure the images again to correct them."
    return ImageBatchResult(text, columns, rows, [])
