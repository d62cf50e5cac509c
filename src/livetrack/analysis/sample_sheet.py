"""Sample sheets: tables with one row per sample, giving its dilution, volume and other details."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from livetrack.core.settings import MAX_FILE_BYTES
from livetrack.errors import FileFormatError, LimitError
from livetrack.motility.settings import SampleSettings
from livetrack.store.csv_io import TableFormatError, TableReader, open_table

_PRESET_KEYS_BY_COLUMN = {
    **{key: f"sample.{key}" for key in SampleSettings.model_fields if key != "name"},
    "chamber": "chamber.name",
    "depth_um": "chamber.depth_um",
}
_OPTIONAL_COLUMNS = ("files", *_PRESET_KEYS_BY_COLUMN)
_TEXT_COLUMNS = ("operator", "chamber")
_IGNORED_COLUMNS = ("remarks", "remark", "notes", "note", "comments", "comment")
"""Free text. Any other unknown column is rejected, because it may be a misspelled setting."""


@dataclass(frozen=True, slots=True)
class SampleSheetRow:
    """The description of one sample."""

    location: str
    """The file and line, for error messages."""
    name: str
    file_pattern: str = ""
    """Glob pattern of the sample's recordings. If it is empty, they are matched by `name`."""
    assignments: tuple[str, ...] = ()
    """Preset overrides, as `section.key=value`."""
    details: tuple[str, ...] = ()
    """The values of any detail columns, as `column=value`."""


type DetailColumns = Mapping[str, bool]
"""Further columns that a sheet may have, and whether each has text instead of numbers."""


def read_sample_sheet(
    path: Path, detail_columns: DetailColumns | None = None
) -> list[SampleSheetRow]:
    """Read a sample sheet that a spreadsheet saved as delimited text.

    Raises:
        FileFormatError: The file is unreadable or malformed, or contains an ambiguous number.
        LimitError: The file is larger than 1 MB.
    """
    detail_columns = detail_columns or {}
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LimitError(f"{path} exceeds the limit of 1 MB for a sample sheet. Split it.")
        with open_table(path, lambda column_names: "name" in column_names) as table:
            _check_header(path, table.column_names, detail_columns)
            return list(_parse_rows(path, table, detail_columns))
    except OSError as error:
        raise FileFormatError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except TableFormatError as error:
        raise FileFormatError(f"Cannot read {path}: {error}") from error


def format_text_assignment(key: str, text: str) -> str:
    """Return a preset override that assigns `text` verbatim, even if it contains quotes."""
    return f"{key}={json.dumps(text, ensure_ascii=False)}"


def _check_header(path: Path, column_names: list[str], detail_columns: DetailColumns) -> None:
    optional_columns = *_OPTIONAL_COLUMNS, *detail_columns
    hint = f"The header must contain name, and may contain: {', '.join(optional_columns)}, remarks."
    for column in column_names:
        if not column or column in _IGNORED_COLUMNS:
            continue
        if column != "name" and column not in optional_columns:
            raise FileFormatError(f"{path} has an unknown column {column[:60]!r}. {hint}")
        if column_names.count(column) > 1:
            raise FileFormatError(f"{path} has the column {column!r} twice. Delete one.")
    if "name" not in column_names:
        raise FileFormatError(f"{path} has no column of names. {hint}")


def _parse_rows(
    path: Path, table: TableReader, detail_columns: DetailColumns
) -> Iterator[SampleSheetRow]:
    columns = table.column_names
    for row in table.iter_rows():
        location = f"{path}, line {table.line_number}"
        texts = [text.strip() for text in row]
        values = {
            column: text
            for column, text in zip(columns, texts, strict=False)
            if text and (column in detail_columns or column not in _IGNORED_COLUMNS)
        }
        if "" in values or any(texts[len(columns) :]):
            raise FileFormatError(f"{location} has a value under no heading. Correct the row.")
        if "name" not in values:
            raise FileFormatError(f"{location} has no name. Enter a name for each sample.")
        name = values.pop("name")
        file_pattern = values.pop("files", "")
        assignments: list[str] = []
        details: list[str] = []
        for column, text in values.items():
            key = _PRESET_KEYS_BY_COLUMN.get(column, column)
            (details if column in detail_columns else assignments).append(
                format_text_assignment(key, text)
                if detail_columns.get(column, column in _TEXT_COLUMNS)
                else f"{key}={_normalize_number(text, table.delimiter, location)}"
            )
        yield SampleSheetRow(location, name, file_pattern, tuple(assignments), tuple(details))


def _normalize_number(text: str, delimiter: str, location: str) -> str:
    """Convert a decimal comma to a point, and reject a possible thousands separator.

    Spreadsheets delimit values with commas if the decimal separator is a point, and with
    semicolons if it is a comma. Other delimiters are used with both.
    """
    if delimiter == ",":
        return text
    thousands_separators = "." if delimiter == ";" else ".,"
    if re.fullmatch(rf"[1-9]\d{{0,2}}[{thousands_separators}]\d{{3}}", text):
        raise FileFormatError(
            f"{location}: the separator in {text} may mark thousands or decimals. Write the number "
            "without it, or with another number of decimals."
        )
    return text.replace(",", ".") if re.fullmatch(r"\d*,\d+", text) else text
