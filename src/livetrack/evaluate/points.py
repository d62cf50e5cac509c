"""Predicted or true positions, as columns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.errors import FileFormatError, LimitError

MAX_FRAMES = 1_000_000
MAX_POINTS_PER_FRAME = 10_000
_MAX_COORDINATE_PX = 1e9


@dataclass(frozen=True, slots=True)
class Points:
    """One row per object and frame, sorted by frame. Create it with `of` or `stack`."""

    frame: IntArray
    id: NDArray[Any]
    """Track IDs, as numbers or strings. If all are -1, the points are untracked detections."""
    xy_px: FloatArray
    t_s: FloatArray
    """NaN where unknown."""
    is_sperm: BoolArray
    """False for clusters, pinheads and impurities in the truth, which scoring ignores."""
    boxes: bool = False
    """True if the points are centres of annotated boxes, which are too coarse to show the beat."""

    @classmethod
    def of(
        cls,
        frame: ArrayLike,
        track_id: ArrayLike,
        xy_px: ArrayLike,
        t_s: ArrayLike = np.nan,
        is_sperm: ArrayLike = True,
        boxes: bool = False,
    ) -> Self:
        """Validate columns whose rows are in any order.

        Args:
            frame: (n,) frame indices.
            track_id: (n,) track IDs.
            xy_px: (n, 2) positions.
            t_s: (n,) times, or one value for all rows.
            is_sperm: (n,) False for objects that scoring ignores, or one value for all rows.
            boxes: Whether the positions are centres of annotated boxes.
        """
        frames = np.asarray(frame, float)
        track_ids = np.asarray(track_id)
        positions_px = np.asarray(xy_px, float) if len(frames) else np.empty((0, 2))
        if track_ids.shape != frames.shape or positions_px.shape != (len(frames), 2):
            raise FileFormatError(
                "The columns differ in length; each point needs a frame, an ID, x and y."
            )
        if not np.all((frames >= 0) & (frames < MAX_FRAMES) & (frames == np.floor(frames))):
            raise FileFormatError(f"Frames must be whole numbers from 0 to {MAX_FRAMES - 1:,}.")
        if not np.all(abs(positions_px) < _MAX_COORDINATE_PX):
            raise FileFormatError("A position is not a number of pixels; remove such rows.")
        points = cls(
            frame=frames.astype(np.int64),
            id=track_ids,
            xy_px=positions_px,
            t_s=np.broadcast_to(np.asarray(t_s, float), len(frames)),
            is_sperm=np.broadcast_to(np.asarray(is_sperm, bool), len(frames)),
            boxes=boxes,
        )
        if np.bincount(points.frame).max(initial=0) > MAX_POINTS_PER_FRAME:
            raise LimitError(
                f"A frame has more than {MAX_POINTS_PER_FRAME:,} points; score a smaller region."
            )
        if points.has_tracks:
            points.select_rows(points.is_sperm)._check_unique_ids()
        return points.select_rows(np.argsort(frames, kind="stable"))

    @classmethod
    def stack(cls, frames: Iterable[tuple[ArrayLike, ArrayLike, ArrayLike]]) -> Self:
        """Concatenate the (IDs, (n, 2) positions, time or times) of frames 0, 1, 2 and so on."""
        blocks = [
            (np.full(np.size(ids), index), ids, xy_px, np.broadcast_to(t_s, np.size(ids)))
            for index, (ids, xy_px, t_s) in enumerate(frames)
            if np.size(ids)
        ]
        if not blocks:
            return cls.of([], [], [])
        frame, ids, xy_px, t_s = (np.concatenate(column) for column in zip(*blocks, strict=True))
        return cls.of(frame, ids, xy_px, t_s)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def has_tracks(self) -> bool:
        """False if every ID is -1."""
        return not len(self) or not np.all((self.id == -1) | (self.id == "-1"))

    def select_rows(self, rows: IntArray | BoolArray | slice) -> Self:
        """Return the points at `rows`."""
        columns = ("frame", "id", "xy_px", "t_s", "is_sperm")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def get_frame_slice(self, frame: int) -> slice:
        """Return the rows of one frame."""
        return slice(*np.searchsorted(self.frame, [frame, frame + 1]))

    def index_tracks(self) -> tuple[NDArray[Any], IntArray]:
        """Return the sorted distinct IDs, and the index of each row's ID in them."""
        # `np.unique` would sort the string ID of every row, which takes longer than the scoring.
        row_ids = self.id.tolist()
        unique_ids = np.array(sorted(set(row_ids)), self.id.dtype)
        index_by_id = dict(zip(unique_ids.tolist(), count(), strict=False))
        indices = np.fromiter(map(index_by_id.__getitem__, row_ids), np.int64, len(row_ids))
        return unique_ids, indices

    def _check_unique_ids(self) -> None:
        track_ids, track_indices = self.index_tracks()
        keys, counts = np.unique(track_indices * MAX_FRAMES + self.frame, return_counts=True)
        if np.any(counts > 1):
            track_index, frame = divmod(keys[counts.argmax()], MAX_FRAMES)
            raise FileFormatError(
                f"Track {track_ids[track_index]} is in frame {frame} more than once; "
                "each cell needs a unique ID."
            )
