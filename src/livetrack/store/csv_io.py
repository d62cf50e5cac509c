"""Writing and reading of delimited text, in the forms that spreadsheets open and save."""

import codecs
import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import FloatArray
from livetrack.errors import FileFormatError

type HeaderPredicate = Callable[[list[str]], bool]
"""Returns True if the normalized cells of a line are the column names."""

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")
_DELIMITERS = ",;\t|"
_MAX_PREAMBLE_LINES = 30
_MAX_LINE_LENGTH = 100_000
_BLOCK_ROW_COUNT = 10_000


class TableFormatError(FileFormatError):
    """The text of a table is malformed. The caller adds the path to the message."""


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet could evaluate it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_PREFIXES) else text


def format_csv_row(values: Iterable[str]) -> bytes:
    """Encode one row, with quotes where necessary."""
    text = io.StringIO()
    csv.writer(text).writerow(values)
    return (text.getvalue().removesuffix("\r\n") + "\n").encode(errors="replace")


def format_csv_header(columns: Sequence[str], texts: Iterable[str] = ()) -> bytes:
    """Encode the header row, with the byte order mark that Excel needs for non-ASCII text.

    Args:
        columns: Column names.
        texts: Values that later rows will contain, which may also require the mark.
    """
    is_ascii = all(text.isascii() for text in (*columns, *texts))
    return (b"" if is_ascii else codecs.BOM_UTF8) + format_csv_row(columns)


def write_records(file: BinaryIO, records: Sequence[Mapping[str, object]]) -> None:
    """Write a table whose columns are the keys of its rows. A missing value or NaN is empty."""

    def format_value(value: object) -> str:
        if isinstance(value, float):
            return f"{value:z.7g}" if math.isfinite(value) else ""
        return (
            escape_formula(value) if isinstance(value, str) else "" if value is None else str(value)
        )

    columns = list(dict.fromkeys(key for record in records for key in record))
    rows = [[format_value(record.get(column)) for column in columns] for record in records]
    file.write(format_csv_header(columns, (text for row in rows for text in row)))
    file.writelines(map(format_csv_row, rows))


@contextmanager
def open_table(
    path: Path, is_header: HeaderPredicate | None = None, *, strict: bool = True
) -> Iterator[TableReader]:
    """Open a UTF-8 table and read its header.

    Args:
        path: File to read.
        is_header: Identifies the header of a table that another program wrote. The delimiter is
            then detected, title rows and a `sep=` line are skipped, and column names are normalized
            ("Depth um" becomes "depth_um"). If no line matches, the first non-blank line is the
            header, so that the caller can name the missing column. With None, the table must be
            as livetrack writes it: comma-separated, with the header on the first line.
        strict: If False, tolerate misplaced quotes and replace bytes that are not UTF-8.

    Raises:
        TableFormatError: The file is not delimited text.
        OSError: The file cannot be read.
    """
    errors = "strict" if strict else "replace"
    with path.open(encoding="utf-8-sig", errors=errors, newline="") as file:
        try:
            yield TableReader(file, is_header, strict=strict)
        except (UnicodeDecodeError, csv.Error) as error:
            raise _create_encoding_error() from error


class TableReader:
    """The rows after a table's header. `open_table` creates it.

    Attributes:
        column_names: Names in the header.
        delimiter: Character between values.
    """

    def __init__(self, file: TextIO, is_header: HeaderPredicate | None, *, strict: bool) -> None:
        if is_header is None:
            self._header_line_number = 1
            self.delimiter = ","
            self.column_names = next(csv.reader([file.readline()]))
        else:
            self._header_line_number, self.delimiter, self.column_names = _find_header(
                file, is_header
            )
        self._rows = csv.reader(
            file, delimiter=self.delimiter, skipinitialspace=is_header is not None, strict=strict
        )
        self._decimal_separators: set[str] = set()

    @property
    def line_number(self) -> int:
        """Line of the file, from 1, on which the latest row ended."""
        return self._header_line_number + self._rows.line_num

    def iter_rows(self) -> Iterator[list[str]]:
        """Yield the cells of each non-blank row, without checking their count."""
        return (row for row in self._rows if any(map(str.strip, row)))

    def iter_records(self) -> Iterator[dict[str, str]]:
        """Yield each non-blank row as a mapping from column name to text."""
        for row in self.iter_rows():
            if len(row) != len(self.column_names):
                raise self._create_length_error(row)
            yield dict(zip(self.column_names, row, strict=False))

    def read_columns(
        self,
        numeric_names: Sequence[str],
        text_names: Sequence[str] = (),
        *,
        row_filter: Callable[[list[str]], bool] | None = None,
        require_finite: bool = False,
    ) -> dict[str, NDArray[Any]]:
        """Read the remaining rows as typed columns.

        Args:
            numeric_names: Columns to parse as float64. All must use the same decimal separator,
                a point or a comma. An empty cell is NaN.
            text_names: Columns to return as object arrays of str.
            row_filter: Receives the cells of each row, and returns False to skip it.
            require_finite: Reject empty cells, NaN and infinity in the numeric columns.

        Raises:
            TableFormatError: A column is missing, or a row is malformed.
        """
        names = [*numeric_names, *text_names]
        for name in names:
            if name not in self.column_names:
                raise TableFormatError(
                    f"there is no column {name}; the header must include {', '.join(names)}."
                )
        indices = {name: self.column_names.index(name) for name in names}
        blocks: dict[str, list[NDArray[Any]]] = {name: [] for name in names}
        for cells, line_numbers in self._iter_blocks(max(indices.values()) + 1, row_filter):
            for name, index in indices.items():
                texts = cells[index :: len(self.column_names)]
                blocks[name].append(
                    self._parse_numbers(texts, name, line_numbers, require_finite)
                    if name in numeric_names
                    else np.array(texts, object)
                )
        return {name: np.concatenate(arrays) for name, arrays in blocks.items()}

    def _iter_blocks(
        self, min_row_length: int, row_filter: Callable[[list[str]], bool] | None
    ) -> Iterator[tuple[list[str], list[int]]]:
        """Yield at least one block of cells in row-major order, with each row's line number."""
        column_count = len(self.column_names)
        cells: list[str] = []
        line_numbers: list[int] = []
        for row in self.iter_rows():
            if len(row) != column_count:
                if len(row) < min_row_length or any(map(str.strip, row[column_count:])):
                    raise self._create_length_error(row)
                row = row[:column_count] + [""] * (column_count - len(row))
            if row_filter is None or row_filter(row):
                cells += row
                line_numbers.append(self.line_number)
                if len(line_numbers) == _BLOCK_ROW_COUNT:
                    yield cells, line_numbers
                    cells, line_numbers = [], []
        yield cells, line_numbers

    def _parse_numbers(
        self, texts: list[str], name: str, line_numbers: list[int], require_finite: bool
    ) -> FloatArray:
        """Parse a block of one column at once, or cell by cell to locate an error."""
        joined = "".join(texts)
        separators = self._decimal_separators | {mark for mark in ",." if mark in joined}
        if len(separators) < 2:
            literals = texts
            if "," in separators or "" in texts:
                literals = [text.replace(",", ".") or "nan" for text in texts]
            with suppress(ValueError):
                values = np.fromiter(map(float, literals), np.float64, len(literals))
                if not require_finite or np.isfinite(values).all():
                    self._decimal_separators = separators
                    return values
        return np.array(
            [
                self._parse_number(text, name, line_number, require_finite)
                for text, line_number in zip(texts, line_numbers, strict=True)
            ]
        )

    def _parse_number(self, text: str, name: str, line_number: int, require_finite: bool) -> float:
        try:
            value = float(text.replace(",", ".") or "nan")
        except ValueError:
            value = None
        if value is None or (require_finite and not math.isfinite(value)):
            raise _create_line_error(
                line_number, f"has {text[:30]!r} in column {name}, which is not a number"
            )
        self._decimal_separators.update(mark for mark in ",." if mark in text)
        if len(self._decimal_separators) > 1:
            raise _create_line_error(
                line_number, f"has {text[:30]!r}, so the numbers contain both commas and points"
            )
        return value

    def _create_length_error(self, row: list[str]) -> TableFormatError:
        return _create_line_error(
            self.line_number,
            f"has {len(row)} values and does not fit the {len(self.column_names)} columns",
        )


def _find_header(file: TextIO, is_header: HeaderPredicate) -> tuple[int, str, list[str]]:
    """Advance `file` past the header, and return its line number, delimiter and column names."""
    delimiters = _DELIMITERS
    fallback: tuple[int, str, list[str]] | None = None
    fallback_offset = 0
    lines = islice(iter(lambda: file.readline(_MAX_LINE_LENGTH), ""), _MAX_PREAMBLE_LINES)
    for line_number, line in enumerate(lines, 1):
        if "\0" in line:
            raise _create_encoding_error()
        if line[:4].casefold() == "sep=":
            # A spreadsheet may have saved the table again with another delimiter.
            delimiters = line[4:5].strip('\r\n"') + _DELIMITERS
            continue
        candidates = {delimiter: _split_header(line, delimiter) for delimiter in delimiters}
        for delimiter, names in candidates.items():
            if is_header(names):
                return line_number, delimiter, names
        delimiter, names = max(candidates.items(), key=lambda candidate: len(candidate[1]))
        if fallback is None and any(names):
            fallback = line_number, delimiter, names
            fallback_offset = file.tell()
    file.seek(fallback_offset)
    return fallback or (0, ",", [])


def _split_header(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return ["_".join(cell.casefold().split()) for cell in cells]


def _create_encoding_error() -> TableFormatError:
    return TableFormatError("it is not a table of text in UTF-8; save it as CSV UTF-8.")


def _create_line_error(line_number: int, problem: str) -> TableFormatError:
    return TableFormatError(
        f"line {line_number:,} {problem}; correct it, or export the table again."
    )
