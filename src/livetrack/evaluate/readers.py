"""Readers of predictions and ground truth: livetrack's tables and VISEM-Tracking's labels."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from livetrack.core.arrays import FloatArray
from livetrack.errors import FileFormatError, InputError
from livetrack.evaluate.descriptors import DESCRIPTORS, DescriptorTable
from livetrack.evaluate.points import Points
from livetrack.store.csv_io import TableReader, open_table

SPERM_CLASSES = ("0", "S")
VISEM_SIZE_PX = (640, 480)
_VISEM_NAME_PATTERN = re.compile(r"[^.]*_frame_(\d+)_with_ftid\.txt")
_VISEM_COLUMNS = ("track_id", "class", "x", "y", "w", "h")


class EvaluationMetadata(BaseModel):
    """The keys of `summary.json` that scoring uses."""

    frames: int | None = Field(default=None, ge=0)
    fps: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    um_per_px: float | None = Field(default=None, gt=0, allow_inf_nan=False)


def read_truth(path: Path) -> Points:
    """Read a table of points, a simulation's directory, or a VISEM-Tracking label directory."""
    if not path.is_dir():
        return read_points(path)
    if (path / "truth.csv").exists():
        return read_points(path / "truth.csv")
    return _read_visem(path / "labels_ftid" if (path / "labels_ftid").is_dir() else path)


def read_points(path: Path) -> Points:
    """Read `frame`, `track_id`, `x_px` and `y_px` (or `x` and `y`), and any `t_s` and `class`."""
    with _open_table(path, ("frame", "track_id")) as table:
        names = table.column_names
        x, y = ("x", "y") if "x" in names else ("x_px", "y_px")
        columns = table.read_columns(
            ["frame", x, y, *(["t_s"] if "t_s" in names else [])],
            ["track_id", *(["class"] if "class" in names else [])],
        )
        return Points.of(
            frame=columns["frame"],
            track_id=columns["track_id"],
            xy_px=np.column_stack([columns[x], columns[y]]),
            t_s=columns.get("t_s", np.nan),
            is_sperm=np.isin(columns.get("class", SPERM_CLASSES[0]), SPERM_CLASSES),
            boxes="w" in names and "h" in names,
        )


def read_box_sizes(path: Path) -> FloatArray:
    """Read the columns `w` and `h` as an (n, 2) array, in the row order of `read_points`."""
    names = ("frame", "w", "h")
    with _open_table(path, names) as table:
        columns = table.read_columns(names)
        sizes = np.column_stack([columns["w"], columns["h"]])
        if not np.all((sizes > 0) & np.isfinite(sizes)):
            raise FileFormatError("a box has no width or height; remove such rows.")
        return sizes[np.argsort(columns["frame"], kind="stable")]


def read_labels(path: Path) -> dict[str, str]:
    """Read the `label` of each `track_id` that has one in any of its rows."""
    names = ("track_id", "label")
    with _open_table(path, names) as table:
        columns = table.read_columns((), names)
        labels: dict[str, str] = {}
        for track_id, text in zip(columns["track_id"], columns["label"], strict=True):
            if (label := text.strip()) and labels.setdefault(track_id, label) != label:
                raise FileFormatError(f"track {track_id} has two labels; remove one.")
        return labels


def read_descriptors(path: Path) -> DescriptorTable:
    """Read `track_id` and the descriptors from a `tracks.csv`."""
    with _open_table(path, ("track_id",)) as table:
        return table.read_columns(DESCRIPTORS, ("track_id",))


def read_summary(path: Path) -> EvaluationMetadata:
    """Read the frame count and the calibration from a `summary.json`."""
    with _wrap_read_errors(path):
        try:
            return EvaluationMetadata.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except ValidationError as error:
            raise FileFormatError(
                f"{error.errors()[0]['msg']}; analyse the recording again."
            ) from error


def _read_visem(directory: Path) -> Points:
    """Read one file per frame. Each line has `_VISEM_COLUMNS`, as fractions of the image size."""
    with _wrap_read_errors(directory):
        files = [
            (int(match[1]), path)
            for path in directory.iterdir()
            if (match := _VISEM_NAME_PATTERN.fullmatch(path.name))
        ]
        if not files:
            raise FileFormatError(
                "there is no truth.csv and no *_with_ftid.txt; specify a simulation's directory, "
                "a labels_ftid directory or a .csv file."
            )
        frames = []
        cells: list[str] = []
        for frame, path in sorted(files):
            for row in filter(None, map(str.split, path.read_text("utf-8-sig").splitlines())):
                if len(row) != len(_VISEM_COLUMNS):
                    raise FileFormatError(
                        f"the row {' '.join(row)[:60]!r} in {path.name} does not fit the columns "
                        f"{', '.join(_VISEM_COLUMNS)}; correct it."
                    )
                frames.append(frame)
                cells += row
        table = np.array(cells, object).reshape(-1, len(_VISEM_COLUMNS))
        try:
            xy_px = table[:, 2:4].astype(float) * VISEM_SIZE_PX
        except ValueError as error:
            raise FileFormatError(f"in column x or y, {str(error)[:80]}; correct it.") from error
        return Points.of(
            frames, table[:, 0], xy_px, is_sperm=np.isin(table[:, 1], SPERM_CLASSES), boxes=True
        )


@contextmanager
def _open_table(path: Path, header_names: Sequence[str]) -> Iterator[TableReader]:
    """Open a table whose header is the first line that includes `header_names`."""
    with _wrap_read_errors(path), open_table(path, set(header_names).issubset) as table:
        yield table


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileFormatError(f"Cannot read {path}: {error.strerror}; check the path.") from error
    except UnicodeError as error:
        raise FileFormatError(f"{path} is not text in UTF-8; save it as UTF-8.") from error
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
