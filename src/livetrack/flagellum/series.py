"""The traces of one flagellum over time, and their tangent angles. Points are x + iy, in µm."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, percentile_filter

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray
from livetrack.flagellum.parameters import SEARCH, WAVEFORM
from livetrack.flagellum.records import POINT_SPACING_UM

SEGMENT_UM = WAVEFORM.point_stride * POINT_SPACING_UM
"""Arc length between the columns of a `Kymograph`."""
_HEADING_POINT_INDEX = int(SEARCH.min_length_um / SEGMENT_UM) - 1


class TraceSeries(NamedTuple):
    """Traces of one cell in order of time, with the columns of `FlagellumTraces`."""

    t_s: FloatArray
    xy_um: Float32Array
    length_um: Float32Array
    is_truncated: BoolArray


class TraceBuffer:
    """The recent traces of one cell."""

    def __init__(self) -> None:
        self._rows: deque[tuple[float, Float32Array, float, bool]] = deque()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def start_s(self) -> float:
        """Time of the first trace, or infinity if there is none."""
        return self._rows[0][0] if self._rows else math.inf

    @property
    def end_s(self) -> float:
        """Time of the last trace, or minus infinity if there is none."""
        return self._rows[-1][0] if self._rows else -math.inf

    def add_trace(
        self, t_s: float, xy_um: Float32Array, length_um: float, is_truncated: bool
    ) -> None:
        """Append a trace, whose `xy_um` has the shape (points, 2)."""
        self._rows.append((t_s, xy_um, length_um, is_truncated))

    def discard_traces(self, before_s: float) -> None:
        """Remove the traces that are earlier than `before_s`."""
        while self._rows and self._rows[0][0] < before_s:
            self._rows.popleft()

    def build_series(self, before_s: float = math.inf) -> TraceSeries:
        """Return the traces that are earlier than `before_s`, of which there must be one."""
        t_s, centrelines, length_um, is_truncated = zip(
            *(row for row in self._rows if row[0] < before_s), strict=True
        )
        xy_um = np.full((len(t_s), max(map(len, centrelines)), 2), np.nan, np.float32)
        for index, centreline in enumerate(centrelines):
            xy_um[index, : len(centreline)] = centreline
        return TraceSeries(
            np.array(t_s), xy_um, np.array(length_um, np.float32), np.array(is_truncated)
        )


class Kymograph(NamedTuple):
    """A series on a regular grid of time (rows) and arc length (columns), with NaN in its gaps."""

    interval_s: float
    points_um: NDArray[np.complex128]
    """Positions on the sample."""
    heading: NDArray[np.complex128]
    """(rows, 1) unit vectors along the base of the flagellum, averaged over the beat."""
    angle_rad: FloatArray
    """Tangent angle of each segment between two points, relative to `heading`."""

    @property
    def curvature_per_um(self) -> FloatArray:
        """Derivative of the tangent angle by arc length, without the extrapolated neck."""
        return np.diff(self.angle_rad[:, WAVEFORM.neck_segment_count :]) / SEGMENT_UM

    @property
    def aligned_points_um(self) -> NDArray[np.complex128]:
        """Positions relative to the neck, with `heading` along the x axis."""
        return (self.points_um - self.points_um[:, :1]) * self.heading.conj()


def build_kymograph(series: TraceSeries) -> Kymograph | None:
    """Return the part of a series that most of its traces reach, or None if they are too few."""
    if len(series.t_s) < WAVEFORM.min_frame_count:
        return None
    series = _select_constant_rate(series)
    if len(series.t_s) < WAVEFORM.min_frame_count:
        return None
    intervals_s = np.diff(series.t_s)
    step_counts = np.maximum(np.rint(intervals_s / np.median(intervals_s)), 1)
    interval_s = float(intervals_s.sum() / step_counts.sum())
    if len(series.t_s) < WAVEFORM.min_coverage * step_counts.sum():
        return None
    rows = np.rint((series.t_s - series.t_s[0]) / interval_s).astype(np.int64)
    xy_um = series.xy_um[:, :: WAVEFORM.point_stride]
    point_count = np.count_nonzero(np.isfinite(xy_um[..., 0]).mean(axis=0) >= WAVEFORM.min_coverage)
    points_um = np.full((rows[-1] + 1, point_count), complex(np.nan, np.nan))
    points_um.real[rows], points_um.imag[rows] = xy_um[:, :point_count].transpose(2, 0, 1)

    base = points_um[:, _HEADING_POINT_INDEX] - points_um[:, 0]
    sigma_rows = min(WAVEFORM.heading_sigma_s / interval_s, len(base))
    smoothed = gaussian_filter1d(np.where(np.isnan(base), 0, base), sigma_rows, truncate=3)
    heading = np.exp(1j * np.angle(smoothed))
    is_false = np.abs(np.angle(base * heading.conj())) > WAVEFORM.max_heading_deviation_rad
    points_um[is_false] = complex(np.nan, np.nan)

    # Summing the turns between segments unwraps the angle along the arc length.
    directions: NDArray[Any] = np.column_stack([heading, np.diff(points_um)])
    angle_rad = np.angle(directions[:, 1:] * directions[:, :-1].conj()).cumsum(axis=1)
    return Kymograph(interval_s, points_um, heading[:, None], angle_rad)


def _select_constant_rate(series: TraceSeries) -> TraceSeries:
    """Return the longest part of a series at its usual frame rate, which a rule can change."""
    intervals_s = np.diff(series.t_s)
    local_intervals_s = percentile_filter(
        intervals_s, WAVEFORM.rate_percentile, WAVEFORM.rate_filter_frames, mode="mirror"
    )
    is_other_rate = (
        np.abs(local_intervals_s / np.median(local_intervals_s) - 1) > WAVEFORM.rate_tolerance
    )
    starts = np.append(0, np.flatnonzero(is_other_rate) + 1)
    stops = np.append(starts[1:], len(series.t_s))
    longest = (stops - starts).argmax()
    return TraceSeries._make(column[starts[longest] : stops[longest]] for column in series)
