"""tracks.csv, with one row per cell, and time_course.csv, with one row per time bin."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO

from livetrack.core.arrays import FloatArray
from livetrack.core.response_summary import MarkEntry
from livetrack.motility.grades import GRADE_GROUPS, GRADES
from livetrack.motility.records import RecordArray
from livetrack.motility.statistics import MOTILITY_CLASSES
from livetrack.motility.time_course import TIME_COURSE_COLUMNS
from livetrack.store.csv_io import escape_formula, format_csv_header, format_csv_row
from livetrack.store.tables.marks import build_mark_columns

_DECIMALS_BY_COLUMN = {
    "duration_s": 4,
    **dict.fromkeys(("vcl_um_s", "vsl_um_s", "vap_um_s"), 3),
    **dict.fromkeys(("lin", "str", "wob"), 4),
    **dict.fromkeys(("alh_um", "bcf_hz", "mad_deg", "alh_max_um", "dnc_um2_s"), 3),
    **dict.fromkeys(("hyperactivated", "sustained_um_s", "speed_variation"), 3),
    "start_s": 6,
    **dict.fromkeys(("field", "frames", "measured_frames"), 0),
}
_TRACK_COLUMNS = (
    "track_id",
    "grade",
    *_DECIMALS_BY_COLUMN,
    "motility",
    "forward_um_s",
    "heading_deg",
)
_MOTILITY_CLASS_BY_GRADE = [
    next((name for name in MOTILITY_CLASSES if GRADE_GROUPS[name][code]), "")
    for code in range(len(GRADES))
]


class TracksWriter:
    """Writer of tracks.csv.

    Args:
        file: The open file. The header is written immediately.
        intensity_columns: The number of decimals of each fluorescence column, by name.
    """

    def __init__(self, file: BinaryIO, intensity_columns: Mapping[str, int]) -> None:
        self._intensity_decimals = list(intensity_columns.values())
        self._file = file
        file.write(format_csv_header([*_TRACK_COLUMNS, *intensity_columns]))
        self._forward_speeds: defaultdict[int, list[tuple[int, float]]] = defaultdict(list)
        """Grade code and forward speed of each window, by the id of a track that is not written."""

    def add_windows(self, windows: RecordArray, min_duration_s: float) -> None:
        """Store `WINDOW_RECORD` rows, until `write_rows` receives their tracks.

        A window that is shorter than `min_duration_s` inherits its grade, and is ignored.
        """
        windows = windows[windows["duration_s"] >= min_duration_s]
        columns = (windows[name].tolist() for name in ("id", "grade", "forward_um_s"))
        for track_id, code, speed_um_s in zip(*columns, strict=True):
            if math.isfinite(speed_um_s):
                self._forward_speeds[track_id].append((code, speed_um_s))

    def write_rows(self, tracks: RecordArray, intensities: Iterable[FloatArray]) -> None:
        """Write one row per track.

        Args:
            tracks: `TRACK_RECORD` rows, shape (n,).
            intensities: For each fluorescence column, the value of each track, shape (n,).
        """
        codes = tracks["grade"].tolist()
        columns = [
            map(str, tracks["id"].tolist()),
            [GRADES[code] or "" for code in codes],
            *(_format_column(tracks[name], count) for name, count in _DECIMALS_BY_COLUMN.items()),
            [_MOTILITY_CLASS_BY_GRADE[code] for code in codes],
            map(self._pop_forward_speed, tracks["id"].tolist(), codes, strict=True),
            _format_column(tracks["heading_deg"], 1),
            *map(_format_column, intensities, self._intensity_decimals, strict=True),
        ]
        lines = (",".join(row) + "\n" for row in zip(*columns, strict=True))
        self._file.write("".join(lines).encode())

    def _pop_forward_speed(self, track_id: int, grade_code: int) -> str:
        """Format the mean over the windows that have the track's grade, which agrees with it."""
        windows = self._forward_speeds.pop(track_id, ())
        speeds_um_s = [speed_um_s for code, speed_um_s in windows if code == grade_code]
        return f"{sum(speeds_um_s) / len(speeds_um_s):.3f}" if grade_code and speeds_um_s else ""


def write_time_course(
    file: BinaryIO, rows: Sequence[Mapping[str, float | None]], marks: Sequence[MarkEntry]
) -> None:
    """Write time_course.csv from the rows of `TimeCourse.build_rows` and the recording's marks."""
    text_columns = build_mark_columns(marks, [row["t_s"] or 0 for row in rows])
    texts = (mark["text"] for mark in marks)
    file.write(format_csv_header([*TIME_COURSE_COLUMNS, *text_columns], texts))
    for index, row in enumerate(rows):
        values = ["" if value is None else f"{value:.3f}" for value in row.values()]
        values += [escape_formula(column[index]) for column in text_columns.values()]
        file.write(format_csv_row(values))


def _format_column(values: FloatArray, decimals: int) -> list[str]:
    return [f"{value:.{decimals}f}" if math.isfinite(value) else "" for value in values.tolist()]
