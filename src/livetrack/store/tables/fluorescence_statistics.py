"""The statistics of a recording's fluorescence: by track, against motility, and over time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.flags import QualityFlag
from livetrack.core.summary import BleachingEstimate, ChannelSummary
from livetrack.measure.records import OK, READING_STATUSES
from livetrack.motility.grades import GRADES, SCHEME_GRADES
from livetrack.motility.records import RecordArray
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.store.tables.track_estimates import MIN_TRACK_COUNT, compute_t_quantile

_SPEED_COLUMNS = ("vcl_um_s", "vsl_um_s", "vap_um_s")
_MAX_TIME_BINS = 3600
_MIN_BASELINE_S = 2.0
"""Bleaching is fitted in the first interval between marks that is at least this long."""
_MAX_BASELINE_RISE = 1.1
"""A significant rise by more than this factor is a response or a fault, and hides any bleaching."""
_TRACK_SUM_COUNT = 7
"""Sums over a track's intensities I: of 1 and I; and where I > 0, of 1, t, t², log I, t log I."""
_MIN_OK_PCT = 50
_MAX_SATURATED_PCT = 5
_STATUS_ADVICE = {
    "crowded": "had other light beside them; dilute the sample, or change fluorescence.radius_um",
    "saturated": "were saturated, so the brightest cells are missing; lower the light or the gain",
    "edge": "were at the image's edge; use a wider field",
    "unplaced": "were too far in time from the tracked frames; take the channels closer together",
}


class IntensityBin(NamedTuple):
    """The valid readings of one channel in one time bin."""

    start_s: float
    mean_intensity: float
    reading_count: int


class FluorescenceStatistics:
    """Accumulator for all channels.

    Add every result first, which determines the channels and the time range. Then add the cells'
    readings, and end each track after its last reading.

    Args:
        preset: The settings of the analysis.
        mark_times_s: The times of the marks, in order.
    """

    def __init__(self, preset: Preset, mark_times_s: Sequence[float] = ()) -> None:
        self._mark_times_s = mark_times_s
        self._ratio_sums = np.zeros(2)
        self._preset = preset
        self._start_s = math.inf
        self._end_s = -math.inf
        self._scales_by_channel: dict[str, tuple[float | None, int]] = {}
        """The exposure and binning of each channel's first reading."""
        self._rescaled_channels: set[str] = set()

    @property
    def track_columns(self) -> dict[str, int]:
        """The fluorescence columns of tracks.csv, with their numbers of decimals."""
        columns = dict.fromkeys(map(_format_column_name, self._scales_by_channel), 1)
        return columns | ({"channel_ratio": 4} if self._get_ratio_channels() else {})

    @cached_property
    def _statistics_by_channel(self) -> dict[str, _ChannelStatistics]:
        times_s = [t_s for t_s in self._mark_times_s if self._start_s <= t_s < self._end_s]
        intervals_s = list(pairwise([-math.inf, *times_s, math.inf]))
        long_intervals_s = (
            (start_s, end_s)
            for start_s, end_s in intervals_s
            if min(end_s, self._end_s) - max(start_s, self._start_s) >= _MIN_BASELINE_S
        )
        baseline_s = next(long_intervals_s, intervals_s[0])
        return {
            channel: _ChannelStatistics(self._start_s, self._end_s, baseline_s)
            for channel in self._scales_by_channel
        }

    def add_result(self, result: Result) -> None:
        """Register the channels, times and intensity scale of a frame's readings."""
        for reading in result.readings:
            scale = result.capture.exposure_ms, result.capture.binning
            if self._scales_by_channel.setdefault(reading.channel, scale) != scale:
                self._rescaled_channels.add(reading.channel)
            self._start_s = min(self._start_s, reading.t_s)
            self._end_s = max(self._end_s, reading.t_s)

    def add_readings(self, rows: RecordArray, channels: Sequence[str]) -> None:
        """Add readings of cells.

        Args:
            rows: Rows from `ReadingBuffer.drain_rows`.
            channels: The names that their `channel` field indexes.
        """
        for index, channel in enumerate(channels):
            self._statistics_by_channel[channel].add_readings(rows[rows["channel"] == index])

    def end_tracks(self, cells: RecordArray) -> list[FloatArray]:
        """Add `TRACK_RECORD` rows, and return their values for each of `track_columns`."""
        means = {
            channel: statistics.end_tracks(cells)
            for channel, statistics in self._statistics_by_channel.items()
        }
        if not (channels := self._get_ratio_channels()):
            return list(means.values())
        numerator, denominator = pair = np.array([means[channel] for channel in channels])
        self._ratio_sums += np.nan_to_num(pair) @ (cells["frames"] * np.isfinite(pair).all(axis=0))
        return [*means.values(), numerator / np.where(denominator > 0, denominator, np.nan)]

    def compute_channel_ratio(self) -> float | None:
        """Return the ratio of the mean intensities of fluorescence.ratio, if it is defined."""
        numerator, denominator = self._ratio_sums.tolist()
        return numerator / denominator if denominator > 0 else None

    def list_comparable_channels(self) -> list[str]:
        """Return the channels whose exposure and binning did not change."""
        return [name for name in self._scales_by_channel if name not in self._rescaled_channels]

    def build_time_courses(self) -> dict[str, list[IntensityBin]]:
        """Return the non-empty time bins of each channel."""
        return {
            channel: statistics.build_time_course()
            for channel, statistics in self._statistics_by_channel.items()
        }

    def build_summary(self) -> dict[str, ChannelSummary]:
        """Return the summary's `fluorescence`."""
        grades = SCHEME_GRADES[self._preset.motility.scheme]
        return {
            channel: statistics.build_summary(
                grades,
                _format_column_name(channel),
                has_constant_scale=channel not in self._rescaled_channels,
            )
            for channel, statistics in self._statistics_by_channel.items()
        }

    def iter_flags(self) -> Iterator[QualityFlag]:
        """Yield a flag for each reason that a channel's statistics may be biased or missing."""
        settings = self._preset.fluorescence
        for channel in dict.fromkeys([*(settings.channels or ()), *(settings.ratio or ())]):
            if channel not in self._scales_by_channel:
                yield QualityFlag(
                    "fluorescence_unmeasured",
                    f"No settled frame had a channel {channel!r}; correct fluorescence.channels, "
                    "in which channels without names are channel_0, channel_1 and so on.",
                )
        for channel, values in self.build_summary().items():
            status_pct = {
                name: pct for name, pct in values["status_pct"].items() if pct is not None
            }
            if not status_pct:
                continue
            causes = set()
            if status_pct["ok"] < _MIN_OK_PCT:
                causes.add(max(_STATUS_ADVICE, key=status_pct.__getitem__))
            if status_pct["saturated"] > _MAX_SATURATED_PCT:
                causes.add("saturated")
            for cause in sorted(causes):
                yield QualityFlag(
                    "fluorescence_unmeasured",
                    f"In channel {channel!r}, {status_pct[cause]:.0f}% of the readings "
                    f"{_STATUS_ADVICE[cause]}.",
                )
            if channel in self._rescaled_channels:
                yield QualityFlag(
                    "fluorescence_rescaled",
                    f"The exposure or binning changed, so the intensities of channel {channel!r} "
                    "are not on one scale; keep both fixed.",
                )
            elif self._statistics_by_channel[channel].has_baseline_risen():
                yield QualityFlag(
                    "fluorescence_increased",
                    f"The intensity in channel {channel!r} rose, so its bleaching is unknown. If "
                    "a drug was added, mark its time in response.marks to measure the response.",
                )

    def _get_ratio_channels(self) -> tuple[str, ...]:
        channels = self._preset.fluorescence.ratio or ()
        return channels if self._scales_by_channel.keys() >= set(channels) else ()


def _format_column_name(channel: str) -> str:
    # The prefix also stops a spreadsheet from reading the channel's name as a formula.
    return f"intensity_{channel}"


@dataclass(slots=True)
class _WeightedMoments:
    """The weighted sums of the pairwise products of 1, x and y, over the finite samples."""

    count: int = 0
    sums: FloatArray = field(default_factory=lambda: np.zeros((3, 3)))

    def add_samples(self, x: FloatArray, y: FloatArray, weights: FloatArray) -> None:
        is_finite = np.isfinite(x + y)
        terms = np.stack([np.ones(len(x)), x, y])[:, is_finite]
        self.count += int(is_finite.sum())
        self.sums += terms * weights[is_finite] @ terms.T

    def compute_correlation(self) -> float | None:
        """Return Pearson's r, or None if there are too few samples or one variable is constant."""
        if self.count < MIN_TRACK_COUNT:
            return None
        means = self.sums[0, 1:] / self.sums[0, 0]
        (xx, xy), (_, yy) = self.sums[1:, 1:] / self.sums[0, 0] - np.outer(means, means)
        has_variance = min(xx - 1e-12 * means[0] ** 2, yy - 1e-12 * means[1] ** 2) > 0
        return float(np.clip(xy / math.sqrt(xx * yy), -1, 1)) if has_variance else None


class _ChannelStatistics:
    """Accumulator for the readings of one channel from `start_s` to `end_s`.

    Only those in the interval `baseline_s` enter the fit of the bleaching.
    """

    def __init__(self, start_s: float, end_s: float, baseline_s: tuple[float, float]) -> None:
        self._baseline_s = baseline_s
        self._baseline_duration_s = min(end_s, baseline_s[1]) - max(start_s, baseline_s[0])
        self._bin_width_s = 2.0 ** math.ceil(math.log2(max((end_s - start_s) / _MAX_TIME_BINS, 1)))
        self._start_s = math.floor(start_s / self._bin_width_s) * self._bin_width_s
        self._bin_counts = np.zeros(_MAX_TIME_BINS + 2)
        self._bin_sums = np.zeros(_MAX_TIME_BINS + 2)
        self._status_counts = np.zeros(len(READING_STATUSES), np.int64)
        self._open_track_ids: IntArray = np.empty(0, np.int64)
        self._open_track_sums: FloatArray = np.empty((_TRACK_SUM_COUNT, 0))
        """One column for each of `_open_track_ids`, the tracks that have not ended."""
        self._grade_frame_counts = np.zeros(len(GRADES))
        self._grade_sums = np.zeros(len(GRADES))
        self._track_count = 0
        self._speed_moments = {name: _WeightedMoments() for name in _SPEED_COLUMNS}
        self._bleaching_moments = _WeightedMoments()

    def add_readings(self, readings: RecordArray) -> None:
        """Add rows with the fields `t_s`, `id`, `intensity` and `status`."""
        self._status_counts += np.bincount(readings["status"], minlength=len(READING_STATUSES))
        valid_readings = readings[readings["status"] == OK]
        t_s = valid_readings["t_s"] - self._start_s
        intensity = valid_readings["intensity"].astype(float)
        bin_indices = (t_s / self._bin_width_s).astype(np.int64)
        self._bin_counts += np.bincount(bin_indices, None, len(self._bin_counts))
        self._bin_sums += np.bincount(bin_indices, intensity, len(self._bin_sums))
        is_positive = (intensity > 0) & (valid_readings["t_s"] > self._baseline_s[0])
        is_positive &= valid_readings["t_s"] <= self._baseline_s[1]
        log_intensity = np.log(intensity, where=is_positive, out=np.zeros(len(intensity)))
        terms = [
            np.ones(len(t_s)),
            intensity,
            is_positive,
            is_positive * t_s,
            is_positive * t_s * t_s,
            log_intensity,
            t_s * log_intensity,
        ]
        self._open_track_ids, track_indices = np.unique(
            np.append(self._open_track_ids, valid_readings["id"]), return_inverse=True
        )
        self._open_track_sums = np.array(
            [np.bincount(track_indices, row) for row in np.hstack([self._open_track_sums, terms])]
        )

    def end_tracks(self, tracks: RecordArray) -> FloatArray:
        """Add `TRACK_RECORD` rows, and return the mean intensity of each; NaN without readings."""
        sums = np.zeros((_TRACK_SUM_COUNT, len(tracks)))
        _, open_indices, track_indices = np.intersect1d(
            self._open_track_ids, tracks["id"], return_indices=True
        )
        sums[:, track_indices] = self._open_track_sums[:, open_indices]
        self._open_track_ids = np.delete(self._open_track_ids, open_indices)
        self._open_track_sums = np.delete(self._open_track_sums, open_indices, axis=1)
        count, sum_intensity, positive_count, sum_t, sum_tt, sum_log, sum_t_log = sums
        with np.errstate(invalid="ignore", divide="ignore"):
            mean: FloatArray = sum_intensity / count
            # The logarithm of a dim cell is mostly noise, so weight each track by its intensity.
            weight = np.where((positive_count > 1) & (mean > 0), mean, np.nan)
            time_variation = weight * (sum_tt - sum_t * sum_t / positive_count)
            decay_covariation = weight * (sum_t * sum_log / positive_count - sum_t_log)
        self._bleaching_moments.add_samples(time_variation, decay_covariation, np.ones(len(tracks)))
        # Weight by frames, as the percentages do: motile cells give many short tracks.
        frame_counts = tracks["frames"] * (count > 0) * 1.0
        self._track_count += len(track_indices)
        grades = tracks["grade"]
        self._grade_frame_counts += np.bincount(grades, frame_counts, len(GRADES))
        self._grade_sums += np.bincount(grades, frame_counts * np.nan_to_num(mean), len(GRADES))
        for name, moments in self._speed_moments.items():
            moments.add_samples(tracks[name], mean, frame_counts)
        return mean

    def has_baseline_risen(self) -> bool:
        """Return True if the fit shows a rise that is both significant and large."""
        estimate = _estimate_bleaching(self._bleaching_moments)
        if estimate["ci95"] is None or estimate["rate_per_s"] is None or estimate["ci95"][1] >= 0:
            return False
        return -estimate["rate_per_s"] * self._baseline_duration_s > math.log(_MAX_BASELINE_RISE)

    def build_time_course(self) -> list[IntensityBin]:
        """Return the time bins that have readings."""
        bins = zip(self._bin_counts.tolist(), self._bin_sums.tolist(), strict=True)
        return [
            IntensityBin(self._start_s + index * self._bin_width_s, total / count, int(count))
            for index, (count, total) in enumerate(bins)
            if count
        ]

    def build_summary(
        self, grades: tuple[int, ...], column_name: str, *, has_constant_scale: bool
    ) -> ChannelSummary:
        """Return the channel's entry in the summary.

        Args:
            grades: Codes of the grades to report.
            column_name: The channel's column in tracks.csv.
            has_constant_scale: False if the exposure or binning changed, in which case bleaching
                cannot be estimated.
        """
        frame_counts, sums = self._grade_frame_counts, self._grade_sums
        reading_count = int(self._status_counts.sum())
        can_fit_bleaching = has_constant_scale and not self.has_baseline_risen()
        return {
            "tracks": self._track_count,
            "mean": float(sums.sum() / frame_counts.sum()) if frame_counts.any() else None,
            "status_pct": {
                name: 100 * count / reading_count if reading_count else None
                for name, count in zip(READING_STATUSES, self._status_counts.tolist(), strict=True)
            },
            "by_grade": {
                str(GRADES[code]): float(sums[code] / frame_counts[code])
                if frame_counts[code]
                else None
                for code in grades
            },
            "correlation": {
                name: moments.compute_correlation() for name, moments in self._speed_moments.items()
            },
            "bleaching": _estimate_bleaching(
                self._bleaching_moments if can_fit_bleaching else _WeightedMoments()
            ),
            "column": column_name,
        }


def _estimate_bleaching(moments: _WeightedMoments) -> BleachingEstimate:
    """Fit the rate k of I = I₀ exp(−kt), with one k for all tracks and one I₀ per track.

    The variance is estimated between tracks, because the readings of a track are correlated.

    Args:
        moments: One sample per track: x is its weighted sum of squares of t, and y is the negated
            weighted sum of products of t and log I, both about their means.
    """
    (_, sum_x, sum_y), (_, sum_xx, sum_xy), (_, _, sum_yy) = moments.sums.tolist()
    if moments.count < MIN_TRACK_COUNT or not sum_x > 0:
        return {"rate_per_s": None, "ci95": None, "half_life_s": None}
    rate_per_s = sum_y / sum_x
    # If a few long tracks dominate the fit, it has correspondingly few degrees of freedom.
    effective_count = max(sum_x**2 / sum_xx, 2)
    residual_sum = max(sum_yy - 2 * rate_per_s * sum_xy + rate_per_s**2 * sum_xx, 0)
    variance = residual_sum / sum_x**2 * effective_count / (effective_count - 1)
    half_width = compute_t_quantile(effective_count) * math.sqrt(variance)
    return {
        "rate_per_s": rate_per_s,
        "ci95": [rate_per_s - half_width, rate_per_s + half_width],
        "half_life_s": math.log(2) / rate_per_s if rate_per_s > half_width else None,
    }
