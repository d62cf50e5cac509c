"""centrelines.npy: a structured NumPy array with a row per traced flagellum and frame."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from livetrack.core.arrays import FloatArray
from livetrack.errors import FileFormatError
from livetrack.flagellum.records import FlagellumTraces

if TYPE_CHECKING:
    from livetrack.flagellum.series import TraceSeries

FLAGELLA_FILE_NAME = "flagella.csv"
CENTRELINES_FILE_NAME = "centrelines.npy"
TRUE_FLAGELLA_FILE_NAME = "true_flagella.csv"
TRUE_CENTRELINES_FILE_NAME = "true_centrelines.npy"
"""These two are the ground truth of a simulation."""
BLOCK_ROW_COUNT = 4096

type CentrelineArray = NDArray[Any]
"""Rows of `create_centreline_dtype`, in order of time."""


def create_centreline_dtype(point_count: int) -> np.dtype[Any]:
    """Return the dtype of a row. Its fields are those of `FlagellumTraces`."""
    return np.dtype(
        [
            ("frame", "<i8"),
            ("t_s", "<f8"),
            ("track_id", "<i8"),
            ("stage_um", "<f8", (2,)),
            ("length_um", "<f4"),
            ("confidence", "<f4"),
            ("truncated", "?"),
            ("xy_um", "<f4", (point_count, 2)),
        ]
    )


def encode_centrelines(traces: FlagellumTraces, point_count: int) -> CentrelineArray:
    """Convert the traces of a frame to rows of `point_count` points."""
    rows = np.empty(len(traces.id), create_centreline_dtype(point_count))
    rows["frame"], rows["t_s"], rows["stage_um"] = traces.frame, traces.t_s, traces.stage_um
    rows["track_id"], rows["length_um"] = traces.id, traces.length_um
    rows["confidence"], rows["truncated"] = traces.confidence, traces.is_truncated
    rows["xy_um"] = np.nan
    rows["xy_um"][:, : traces.xy_um.shape[1]] = traces.xy_um[:, :point_count]
    return rows


def write_centrelines(file: BinaryIO, blocks: Iterable[CentrelineArray], point_count: int) -> None:
    """Write blocks of rows as one array, with the first `point_count` points of each row."""
    dtype = create_centreline_dtype(point_count)
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False}
    # NumPy pads the header, so that the number of rows can be rewritten in place.
    npy_format.write_array_header_1_0(file, header | {"shape": (0,)})
    row_count = 0
    for block in blocks:
        rows = np.empty(len(block), dtype)
        for name in dtype.names or ():
            rows[name] = block[name][:, :point_count] if name == "xy_um" else block[name]
        file.write(rows.tobytes())
        row_count += len(rows)
    file.seek(0)
    npy_format.write_array_header_1_0(file, header | {"shape": (row_count,)})


def convert_to_sensor_px(rows: CentrelineArray, um_per_px: float) -> FloatArray:
    """Return the (n, points, 2) centrelines in sensor pixels."""
    return np.asarray((rows["xy_um"] - rows["stage_um"][:, None]) / um_per_px)


class CentrelineReader:
    """Random access to the centrelines in a directory. It holds no file open between calls.

    Its methods raise `FileFormatError` if the file is missing or damaged.
    """

    def __init__(self, directory: Path, file_name: str = CENTRELINES_FILE_NAME) -> None:
        self._path = directory / file_name

    @property
    def exists(self) -> bool:
        """Whether the directory has centrelines."""
        return self._path.is_file()

    def read_frame(self, frame_index: int) -> CentrelineArray:
        """Return the rows of one frame."""
        with self._map_rows() as rows:
            return np.array(_slice_rows(rows, "frame", frame_index, frame_index + 1))

    def read_series(self, track_id: int, start_s: float, duration_s: float) -> TraceSeries:
        """Return the traces of one track in an interval."""
        # This imports SciPy's filters, which results without flagella do not need.
        from livetrack.flagellum.series import TraceSeries

        with self._map_rows() as rows:
            rows = _slice_rows(rows, "t_s", start_s, start_s + duration_s)
            rows = np.array(rows[rows["track_id"] == track_id])
        return TraceSeries(rows["t_s"], rows["xy_um"], rows["length_um"], rows["truncated"])

    def iter_blocks(self) -> Iterator[CentrelineArray]:
        """Yield all rows, in blocks."""
        with self._map_rows() as rows:
            for start in range(0, len(rows), BLOCK_ROW_COUNT):
                yield np.array(rows[start : start + BLOCK_ROW_COUNT])

    @contextmanager
    def _map_rows(self) -> Iterator[CentrelineArray]:
        try:
            rows = npy_format.open_memmap(self._path, "r")
            if rows.ndim != 1 or rows.dtype != create_centreline_dtype(rows["xy_um"].shape[1]):
                raise ValueError("unexpected fields")
        except (OSError, ValueError, LookupError) as error:
            raise FileFormatError(
                f"{self._path} is missing or damaged; create it again from the recording."
            ) from error
        yield np.asarray(rows)


def _slice_rows(rows: CentrelineArray, name: str, start: float, stop: float) -> CentrelineArray:
    # `np.searchsorted` would copy the column, and thereby read the whole file.
    return rows[bisect_left(rows[name], start) : bisect_left(rows[name], stop)]
