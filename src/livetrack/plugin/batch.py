"""Batch analysis of image files with an `ImageAnalyser`, into a table, images and a report."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from markupsafe import Markup

from livetrack.acquire.files.recording import NameOrIndex, check_calibration
from livetrack.acquire.files.stills import (
    BATCH_METADATA_FILE_NAME,
    StillImage,
    find_images,
    read_still_images,
)
from livetrack.core.entry_points import wrap_plugin_errors
from livetrack.errors import (
    ConfigurationError,
    FileFormatError,
    InputError,
    StorageError,
    replace_parameter_names,
)
from livetrack.pipeline.plugin_factory import create_component
from livetrack.pipeline.preset import Preset
from livetrack.plugin.images import ImageAnalyser, ImageResult, ImageRow, encode_png
from livetrack.plugin.runners import to_builtin_value
from livetrack.report.templates import get_template
from livetrack.store.csv_io import format_csv_header, format_csv_row
from livetrack.store.files import check_outputs_absent, open_atomic, wrap_write_errors, write_json
from livetrack.store.summary import RESEARCH_USE_NOTICE
from livetrack.store.tables.findings import format_csv_value

REPORT_FILE_NAME = "report.html"
ROWS_FILE_NAME = "rows.json"
_MAX_STEM_BYTES = 220
"""Allows for a suffix within the file systems' limit of 255 bytes per name."""


class StoredBatch(msgspec.Struct, kw_only=True):
    """Content of `ROWS_FILE_NAME`: what is needed to correct a batch and summarise it again."""

    analyser: str
    options: dict[str, Any]
    position: NameOrIndex
    channel: NameOrIndex
    rows: list[ImageRow]
    """As examined, before `ImageAnalyser.revise_rows`. "source" is the image's absolute path."""


class ImageBatchResult(NamedTuple):
    """The summary text and the table that `analyse_images` wrote."""

    text: str
    columns: tuple[str, ...]
    rows: list[ImageRow]
    read_errors: list[str]
    """Error message for each unreadable file. Each such file also has a row."""

    def raise_read_errors(self) -> None:
        """Raise `FileFormatError` if any file was unreadable."""
        if self.read_errors:
            message, *other_messages = self.read_errors
            if other_messages:
                message += f" The table lists {len(other_messages):,} more that could not be read."
            raise FileFormatError(message)


def analyse_images(
    name: str,
    paths: Sequence[Path],
    out: Path,
    *,
    options: Mapping[str, Any] | None = None,
    um_per_px: float | None = None,
    interval_s: float | None = None,
    position: NameOrIndex = None,
    channel: NameOrIndex = None,
    overwrite: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> ImageBatchResult:
    """Run an `ImageAnalyser` on image files, and write its table, images and report.

    An unreadable file does not stop the batch; see `ImageBatchResult.read_errors`.

    Args:
        name: Entry-point name of the analyser.
        paths: Image files, and directories to search recursively.
        out: Output directory. It must not directly contain an input image.
        options: The analyser's `[plugins.NAME]` table. None selects a key's default.
        um_per_px: Pixel size; overrides the files' metadata.
        interval_s: Time between the frames of each file, and between the images of each
            directory, which makes them a time-lapse.
        position: Stage position, in files that have several.
        channel: Channel, in files that have several.
        overwrite: Whether to replace existing output files.
        progress: Called with the number of completed files and the total.
    """
    check_calibration(None, um_per_px)
    if interval_s is not None and not 0 < interval_s < math.inf:
        raise ConfigurationError(
            f"The interval between images is {interval_s:g} s; it must be positive and finite."
        )
    options = {key: value for key, value in (options or {}).items() if value is not None}
    analyser = create_image_analyser(name, options)
    image_paths = find_images(paths)
    check_first_image(analyser, read_still_images(image_paths[0], um_per_px, position, channel))
    if any(out.resolve() == path.resolve().parent for path in image_paths):
        raise StorageError(f"{out} holds the images themselves; choose another `out`.")
    stems = _build_unique_stems(image_paths)
    writer = BatchWriter(out, analyser, overwrite)
    writer.create_directory(
        stems,
        metadata={
            "livetrack": version("livetrack"),
            "analyser": name,
            "about": analyser.about,
            "um_per_px": um_per_px,
            "interval_s": interval_s,
        },
    )

    rows: list[ImageRow] = []
    read_errors: list[str] = []
    file_count_by_directory = Counter[Path]()
    for file_index, (path, stem) in enumerate(zip(image_paths, stems, strict=True)):
        for still_image in _catch_read_error(read_still_images(path, um_per_px, position, channel)):
            if isinstance(still_image, InputError):
                read_errors.append(str(still_image))
                reason = replace_parameter_names(str(still_image), {})
                rows.append(writer.build_row({"file": str(path), "reason": reason}))
                continue
            if progress:
                progress(file_index, len(image_paths))
            if interval_s:
                index = (
                    file_count_by_directory[path.parent]
                    if still_image.frame is None
                    else still_image.frame
                )
                still_image = replace(still_image, t_s=index * interval_s)
            with wrap_plugin_errors("analyser", name):
                frame_stem = (
                    stem if still_image.frame is None else f"{stem}_{still_image.frame:04d}"
                )
                rows += writer.write_result(still_image, analyser.examine(still_image), frame_stem)
        file_count_by_directory[path.parent] += 1
    batch = StoredBatch(
        analyser=name,
        options=analyser.options.model_dump(mode="json", exclude_unset=True),
        position=position,
        channel=channel,
        rows=rows,
    )
    if model_path := batch.options.get("model"):
        batch.options["model"] = str(Path(model_path).absolute())
    with wrap_plugin_errors("analyser", name):
        return writer.write_summary(batch)._replace(read_errors=read_errors)


def create_image_analyser(name: str, options: Mapping[str, Any]) -> ImageAnalyser:
    """Create an analyser from its entry-point name and its `[plugins.NAME]` table."""
    preset = Preset(analysers=(name,), plugins={name: dict(options)})
    analyser: ImageAnalyser = create_component("analyser", name, preset)
    return analyser


def check_first_image(analyser: ImageAnalyser, stills: Iterator[StillImage]) -> None:
    """Let an analyser refuse a batch before anything is written, unless the file is unreadable."""
    if isinstance(still := next(_catch_read_error(stills), None), StillImage):
        analyser.check_image(still)


class BatchWriter:
    """Writer of one analyser's output directory. It replaces a file only with `overwrite`."""

    def __init__(self, output_directory: Path, analyser: ImageAnalyser, overwrite: bool) -> None:
        self.columns = ("file", "frame", "t_s", *analyser.table_columns)
        self._output_directory = output_directory
        self._analyser = analyser
        self._overwrite = overwrite

    def create_directory(self, stems: Sequence[str], metadata: dict[str, Any]) -> None:
        """Check the output names that are known in advance, and write the metadata file."""
        analyser = self._analyser
        self._check_files_absent(
            [
                BATCH_METADATA_FILE_NAME,
                REPORT_FILE_NAME,
                ROWS_FILE_NAME,
                analyser.table,
                *analyser.further_files,
            ]
        )
        self._check_files_absent(
            [stem + suffix for stem in stems for suffix in analyser.picture_suffixes]
        )
        with wrap_write_errors(self._output_directory):
            self._output_directory.mkdir(parents=True, exist_ok=True)
            write_json(self._output_directory / BATCH_METADATA_FILE_NAME, metadata)

    def build_row(self, values: ImageRow) -> ImageRow:
        """Return a row with every column, and None for the missing values."""
        return dict.fromkeys((*self.columns, "picture")) | values

    def write_result(
        self, still_image: StillImage, result: ImageResult, stem: str
    ) -> list[ImageRow]:
        """Write the output images of one result, and return its completed rows."""
        rows, images = result
        file_name = None
        for suffix in self._analyser.picture_suffixes:
            if suffix in images:
                file_name = stem + suffix
                self._check_files_absent([file_name])
                self._write_file(file_name, encode_png(images[suffix]))
        common_values: ImageRow = {
            "file": str(still_image.path),
            "frame": still_image.frame,
            "t_s": still_image.t_s,
            "picture": file_name,
            "source": str(still_image.path.absolute()),
            "source_um_per_px": still_image.um_per_px,
        }
        return [
            self.build_row({key: to_builtin_value(row[key]) for key in row} | common_values)
            for row in rows
        ]

    def write_summary(self, batch: StoredBatch) -> ImageBatchResult:
        """Store a batch, and write its table, the analyser's other files and the report."""
        analyser = self._analyser
        # Unlike msgspec, the standard library encodes the surrogates of an undecodable file name.
        self._write_file(ROWS_FILE_NAME, json.dumps(msgspec.structs.asdict(batch)).encode())
        rows = [self.build_row(row) for row in analyser.revise_rows(batch.rows)]
        text_rows = [[format_csv_value(row[key]) for key in self.columns] for row in rows]
        header = format_csv_header(self.columns, (text for row in text_rows for text in row))
        self._write_file(analyser.table, b"".join([header, *map(format_csv_row, text_rows)]))
        text, html, files = analyser.conclude(rows, self._output_directory)
        report = get_template("images.html").render(
            analyser=analyser,
            files=len({row["file"] for row in rows}),
            body=Markup(html),
            notice=RESEARCH_USE_NOTICE,
            written=datetime.now().astimezone(),
        )
        for name, content in {**files, REPORT_FILE_NAME: report.encode(errors="replace")}.items():
            self._write_file(name, content)
        return ImageBatchResult(text, self.columns, rows, [])

    def _check_files_absent(self, names: Sequence[str]) -> None:
        if not self._overwrite:
            check_outputs_absent(self._output_directory, names)

    def _write_file(self, name: str, content: bytes) -> None:
        with (
            wrap_write_errors(self._output_directory),
            open_atomic(self._output_directory / name) as file,
        ):
            file.write(content)


def _catch_read_error(stills: Iterator[StillImage]) -> Iterator[StillImage | InputError]:
    """Yield a file's images, followed by the error if reading fails."""
    try:
        yield from stills
    except InputError as error:
        yield error


def _build_unique_stems(paths: Sequence[Path]) -> list[str]:
    """Return an output stem for each path, unique even on a case-insensitive file system."""
    used_stems: set[str] = set()
    counters: dict[str, Iterator[int]] = {}
    stems = []
    for path in paths:
        stem = base = path.stem.encode(errors="ignore")[:_MAX_STEM_BYTES].decode(errors="ignore")
        while stem.casefold() in used_stems:
            stem = f"{base} ({next(counters.setdefault(base.casefold(), count(2)))})"
        used_stems.add(stem.casefold())
        stems.append(stem)
    return stems
