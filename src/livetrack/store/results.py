"""Incremental reading of a results directory."""

import json
import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from livetrack.core.summary import Summary
from livetrack.errors import FileFormatError
from livetrack.store.csv_io import TableFormatError, open_table
from livetrack.store.result_update import recover_results

POINT_RECORD = np.dtype(
    [
        ("frame", "i8"),
        ("t_s", "f8"),
        ("track_id", "i8"),
        ("x_px", "f8"),
        ("y_px", "f8"),
        ("measured", "u1"),
        ("x_um", "f8"),
        ("y_um", "f8"),
    ]
)
"""One row of points.csv. `x_um` and `y_um` are NaN in results that lack these columns."""
_READ_BLOCK_BYTES = 100_000


class ResultsReader:
    """The files that `analyze` or `export` wrote to a directory.

    Attributes:
        directory: The results directory.
        summary: Contents of summary.json.
    """

    def __init__(self, directory: Path | str) -> None:
        self.directory = Path(directory)
        recover_results(self.directory)
        with self.wrap_read_errors():
            self.summary: Summary = json.loads((self.directory / "summary.json").read_bytes())
            # This lookup rejects a summary.json that another program wrote.
            self.summary["preset"]["motility"]
            _check_collections(self.summary)

    @property
    def unit_um(self) -> float:
        """Size of the unit of x and y in points.csv: a pixel, or 1 µm if there is no pixel size."""
        return float(self.summary["um_per_px"] or 1)

    def read_table(self, name: str) -> Iterator[dict[str, str]]:
        """Yield the rows of the CSV file `name`, as mappings from column name to text."""
        with self.wrap_read_errors(), open_table(self.directory / name) as table:
            if not table.column_names:
                raise ValueError(f"{name} is empty")
            yield from table.iter_records()

    def read_points(self, start_s: float = -np.inf) -> Iterator[NDArray[Any]]:
        """Yield the rows of points.csv from `start_s` on, in blocks of `POINT_RECORD`."""
        # The file can have gigabytes of plain numbers sorted by time, so this bisects on byte
        # offsets and parses with NumPy, instead of reading sequentially with `open_table`.
        with self.wrap_read_errors(), (self.directory / "points.csv").open("rb") as file:
            has_sample_coordinates = b"x_um" in file.readline()
            if not (offsets := range(file.seek(0, os.SEEK_END))):
                raise ValueError("points.csv is empty")
            file.seek(bisect_left(offsets, start_s, key=partial(_read_next_row_time, file)))
            file.readline()
            while lines := file.readlines(_READ_BLOCK_BYTES):
                if not has_sample_coordinates:
                    lines = [line.rstrip() + b",nan,nan" for line in lines]
                yield np.loadtxt(lines, POINT_RECORD, delimiter=",", ndmin=1)

    def read_grades(self) -> dict[int, str | None]:
        """Return the grade of each track by its ID, or None for an ungraded track."""
        with self.wrap_read_errors():
            return {
                int(row["track_id"]): row["grade"] or None for row in self.read_table("tracks.csv")
            }

    @contextmanager
    def wrap_read_errors(self) -> Iterator[None]:
        """Convert the exceptions that a missing or edited file causes to `FileFormatError`."""
        try:
            yield
        except OSError as error:
            raise FileFormatError(
                f"Cannot read {error.filename or self.directory}: {error.strerror}; "
                "specify a results directory that has all of its files."
            ) from error
        except (ValueError, LookupError, TypeError, AttributeError, TableFormatError) as error:
            reason = str(error).partition(";")[0][:80]
            raise FileFormatError(
                f"The results in {self.directory} are not as livetrack wrote them ({reason}); "
                "analyse the recording again."
            ) from error


@cache
def _get_collection_types() -> dict[str, type]:
    """Return `list` or `dict` for each key of a summary that has one of those types."""
    origins = {key: get_origin(hint) for key, hint in get_type_hints(Summary).items()}
    return {key: origin for key, origin in origins.items() if origin in (list, dict)}


def _check_collections(summary: Mapping[str, object]) -> None:
    """Reject a list or mapping of another type, which a report would show as empty."""
    for key, expected_type in _get_collection_types().items():
        if key in summary and type(summary[key]) is not expected_type:
            raise ValueError(f"{key} in summary.json is not a {expected_type.__name__}")


def _read_next_row_time(file: BinaryIO, offset: int) -> float:
    """Return `t_s` of the first row that starts after the byte at `offset`."""
    file.seek(offset)
    file.readline()
    row = file.readline()
    return float(row.split(b",")[1]) if row else np.inf
