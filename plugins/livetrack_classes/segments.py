"""One-second track segments, which are the unit of classification."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrack.plugin import (
    Float32Array,
    FloatArray,
    MotilitySettings,
    compute_elia_lin_scale,
    grade_by_elia,
)

SEGMENT_DURATION_S = 1.0
FEATURE_COUNT = 5
WINDOW_COUNT = 9
ELIA_CLASSES = ("SLP", "SSP", "NSP", "NP")
IMMOTILE = "immotile"
"""Label of a cell outside Elia's classes, which apply to motile cells only."""

_MIN_DURATION_S = 0.8
_MIN_POINT_COUNT = 10
"""Fewer points do not resolve the linearity of a path."""
_SPEED_SCALE_UM_S = 5.0
_MIN_ERODED_FRACTION = 0.3
"""Lower bound on the eroded fraction of each side of the field, which limits the weight."""


class TrackSegment(NamedTuple):
    """Consecutive measured positions of one cell."""

    t_s: FloatArray
    position_um: NDArray[np.complexfloating]
    """Positions as x + iy."""

    @classmethod
    def from_xy(cls, t_s: FloatArray, xy_um: FloatArray) -> Self:
        """Build a segment from (n,) times and (n, 2) positions."""
        return cls(t_s, xy_um @ (1, 1j))

    @property
    def is_classifiable(self) -> bool:
        """Whether its duration and its number of points suffice for classification."""
        return len(self.t_s) >= _MIN_POINT_COUNT and self.duration_s >= _MIN_DURATION_S

    @property
    def duration_s(self) -> float:
        """Time from the first point to the last."""
        return float(self.t_s[-1] - self.t_s[0])

    @property
    def fps(self) -> float:
        """Median sampling rate."""
        return float(1 / np.median(np.diff(self.t_s)))

    @property
    def vsl_um_s(self) -> float:
        """Straight-line velocity."""
        return float(abs(self.position_um[-1] - self.position_um[0])) / self.duration_s

    @property
    def vcl_um_s(self) -> float:
        """Curvilinear velocity."""
        return float(abs(np.diff(self.position_um)).sum()) / self.duration_s

    def compute_weight(self, size_um: tuple[float, float]) -> float:
        """Return the inverse probability that such a segment lies inside the field of view.

        Fast cells remain in view for `_MIN_DURATION_S` less often: that part of the path fits only
        into the field eroded by the path's bounding box (Miles 1974).

        Args:
            size_um: Width and height of the field. If they are 0, the weight is 1.
        """
        if not all(size_um):
            return 1.0
        position_um = self.position_um[self.t_s <= self.t_s[0] + _MIN_DURATION_S]
        extent_um = np.array([np.ptp(position_um.real), np.ptp(position_um.imag)])
        return float(1 / (1 - extent_um / size_um).clip(_MIN_ERODED_FRACTION).prod())

    def classify_by_thresholds(self, settings: MotilitySettings) -> str:
        """Return one of `ELIA_CLASSES` or `IMMOTILE`, by livetrack's `elia` grading scheme."""
        return grade_by_elia(
            settings,
            vsl_um_s=self.vsl_um_s,
            lin=self.vsl_um_s / (self.vcl_um_s or 1),
            range_um=np.sqrt(8 * self.position_um.var()),
            fps=self.fps,
        )

    def compute_features(self) -> Float32Array:
        """Return (`FEATURE_COUNT`, `WINDOW_COUNT`) sliding-window features (Yao et al. 2017).

        The rows are the curvilinear and the straight-line speed in the window, the same two since
        the start of the segment, and the turning angle from the previous window. All are invariant
        to translation and rotation.
        """
        t_s = self.t_s - self.t_s[0]
        edges_s = np.linspace(0, t_s[-1], WINDOW_COUNT + 2)
        window_s = edges_s[2]
        # Path length rises with the frame rate. Scale it to 20 fps, as Elia's thresholds assume.
        cumulative_um = np.append(0, abs(np.diff(self.position_um)).cumsum())
        path_length_um = np.interp(edges_s, t_s, cumulative_um * compute_elia_lin_scale(self.fps))
        position_um = np.interp(edges_s, t_s, self.position_um)
        chord_um = position_um[2:] - position_um[:-2]
        speeds_um_s = np.array(
            [
                (path_length_um[2:] - path_length_um[:-2]) / window_s,
                abs(chord_um) / window_s,
                path_length_um[2:] / edges_s[2:],
                abs(position_um[2:] - position_um[0]) / edges_s[2:],
            ]
        )
        previous_chord_um = np.append(chord_um[0], chord_um[:-1])
        turning_angle = abs(np.angle(chord_um * previous_chord_um.conj())) / np.pi
        return np.array([*np.log1p(speeds_um_s / _SPEED_SCALE_UM_S), turning_angle], np.float32)


def split_track(t_s: FloatArray, xy_um: FloatArray) -> Iterator[TrackSegment]:
    """Yield the classifiable segments of a track with (n,) times and (n, 2) positions."""
    segment_indices = (t_s - t_s[0]) // SEGMENT_DURATION_S
    for rows in np.split(np.arange(len(t_s)), np.flatnonzero(np.diff(segment_indices)) + 1):
        if (segment := TrackSegment.from_xy(t_s[rows], xy_um[rows])).is_classifiable:
            yield segment
