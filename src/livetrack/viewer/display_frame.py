"""The data drawn for one frame, live or stored. Positions are in sensor pixels."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from livetrack.core.arrays import FloatArray, GreyImage, IntArray, UInt8Array
from livetrack.core.findings import Finding
from livetrack.stream.messages import FindingMessage

HISTORY_DURATION_S = 4.0
"""Length of the trajectory that is drawn for the selected cell."""
_MAX_HISTORY_FRAMES = 2000


class SensorRegion(NamedTuple):
    """The outer edges of a region of the sensor."""

    left: float
    top: float
    width: float
    height: float

    @classmethod
    def from_roi(cls, roi_px: tuple[int, int], width_px: float, height_px: float) -> Self:
        """Build the box of a region whose first pixel has its centre at `roi_px`."""
        return cls(roi_px[0] - 0.5, roi_px[1] - 0.5, width_px, height_px)

    @property
    def roi_px(self) -> tuple[int, int]:
        """The centre of the first pixel."""
        return round(self.left + 0.5), round(self.top + 0.5)

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width in whole sensor pixels."""
        return round(self.height), round(self.width)

    def contains_point(self, x_px: float, y_px: float) -> bool:
        """Return True if a point is inside the box or on its edge."""
        return 0 <= x_px - self.left <= self.width and 0 <= y_px - self.top <= self.height


@dataclass(frozen=True, slots=True)
class CellPositions:
    """The objects of one frame as columns, sorted by track id."""

    frame: int
    t_s: float
    id: IntArray
    xy_px: FloatArray
    """Shape (objects, 2)."""
    grade: UInt8Array
    """Indices into `GRADES`."""
    stage_um: tuple[float, float]

    @classmethod
    def from_unsorted(
        cls,
        frame: int,
        t_s: float,
        track_ids: IntArray,
        xy_px: FloatArray,
        grade: UInt8Array,
        stage_um: tuple[float, float],
    ) -> Self:
        """Sort the columns by track id."""
        order = track_ids.argsort()
        return cls(frame, t_s, track_ids[order], xy_px[order], grade[order], stage_um)

    def find_row(self, track_id: int | None) -> int | None:
        """Return the row index of a track, or None if it is not in this frame."""
        rows = np.flatnonzero(self.id == track_id)
        return int(rows[0]) if len(rows) else None

    def compute_distances_px(self, x_px: float, y_px: float) -> FloatArray:
        """Return the distance of each object from a point."""
        distances_px: FloatArray = np.hypot(*(self.xy_px - (x_px, y_px)).T)
        return distances_px


@dataclass(frozen=True, slots=True)
class ImageLayer:
    """Pixels, and the region of the sensor that they cover."""

    pixels: GreyImage
    box_px: SensorRegion

    @classmethod
    def from_roi(cls, pixels: GreyImage, roi_px: tuple[int, int], binning: int) -> Self:
        """Locate an image from the origin of the camera's ROI and its binning."""
        height_px, width_px = (side * binning for side in pixels.shape)
        return cls(pixels, SensorRegion.from_roi(roi_px, width_px, height_px))


@dataclass(frozen=True, slots=True)
class DisplayFrame:
    """A frame's pixels, with the cells of the same frame and of the preceding frames."""

    history: tuple[CellPositions, ...]
    """Oldest first. The last entry is this frame."""
    um_per_px: float
    box_px: SensorRegion
    image: ImageLayer | None = None
    mask: ImageLayer | None = None
    debris: CellPositions | None = None
    candidates: CellPositions | None = None
    """Unconfirmed candidates, which are drawn whether or not the debris is."""
    findings: tuple[Finding | FindingMessage, ...] = ()
    """The latest finding of each analyser for this field."""
    flagella_px: FloatArray | None = None
    """(n, points, 2) centrelines of this frame, padded with NaN; None if there are none."""

    @property
    def cells(self) -> CellPositions:
        """The cells of this frame."""
        return self.history[-1]

    def has_same_content(self, other: DisplayFrame | None) -> bool:
        """Return True if `other` has the same frame and the same layers."""
        if other is None or self.cells is not other.cells or self.image is not other.image:
            return False
        if (self.flagella_px is None) != (other.flagella_px is None):
            return False
        return (self.mask is None) == (other.mask is None)

    def get_trajectories(
        self, track_ids: IntArray, duration_s: float, max_point_count: int
    ) -> FloatArray:
        """Return past positions in this frame's coordinates, compensated for stage motion.

        Args:
            track_ids: Tracks to look up.
            duration_s: Age of the oldest position.
            max_point_count: Number of points per track above which frames are skipped.

        Returns:
            Shape (tracks, points, 2), newest first, with NaN where a track is absent.
        """
        start_s = self.cells.t_s - duration_s
        frames = [positions for positions in self.history[::-1] if positions.t_s >= start_s]
        frames = frames[:: math.ceil(len(frames) / max_point_count)]
        trajectories_px = np.full((len(frames), len(track_ids), 2), np.nan)
        for points_px, positions in zip(trajectories_px, frames, strict=True):
            if len(positions.id):
                rows = positions.id[:-1].searchsorted(track_ids)
                positions.xy_px.take(rows, axis=0, out=points_px)
                points_px[positions.id[rows] != track_ids] = np.nan
        offsets_um = np.subtract([positions.stage_um for positions in frames], self.cells.stage_um)
        if offsets_um.any():
            trajectories_px += offsets_um[:, None] / self.um_per_px
        return np.ascontiguousarray(trajectories_px.swapaxes(0, 1))

    def compute_paths(self, track_id: int, smoothing_s: float) -> tuple[FloatArray, FloatArray]:
        """Return a cell's path and its moving average over `smoothing_s`.

        Both have shape (points, 2), oldest first. The average of a short path is empty.
        """
        path_px = self.get_trajectories(np.array([track_id]), math.inf, len(self.history))[0, ::-1]
        is_present = ~np.isnan(path_px[:, 0])
        path_px = path_px[is_present]
        times_s = np.array([positions.t_s for positions in self.history])[is_present]
        window_size = round(smoothing_s / np.median(np.diff(times_s))) if len(path_px) > 2 else 0
        if not 1 < window_size < len(path_px):
            return path_px, path_px[:0]
        windows = np.lib.stride_tricks.sliding_window_view(path_px, window_size, axis=0)
        return path_px, windows.mean(axis=2)


class TrackHistory:
    """The cell positions of the last `HISTORY_DURATION_S`."""

    def __init__(self) -> None:
        self._frames: deque[CellPositions] = deque(maxlen=_MAX_HISTORY_FRAMES)

    @property
    def latest(self) -> CellPositions | None:
        """The most recently added frame."""
        return self._frames[-1] if self._frames else None

    def add_frame(self, positions: CellPositions) -> None:
        """Append a frame. An index that does not increase starts a new history."""
        if self._frames and positions.frame <= self._frames[-1].frame:
            self._frames.clear()
        self._frames.append(positions)
        while self._frames[0].t_s < positions.t_s - HISTORY_DURATION_S:
            self._frames.popleft()

    def get_frames_until(self, frame_index: int) -> tuple[CellPositions, ...]:
        """Return the frames up to and including `frame_index`, or none if that is missing."""
        frames = tuple(positions for positions in self._frames if positions.frame <= frame_index)
        return frames if frames and frames[-1].frame == frame_index else ()
