"""Assignment of detections to tracks, and the correction of their filters.

Heads that touch produce one detection. Their tracks are then merged: all are assigned to it.
"""

import math
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.detections import ELONGATION_COS, ELONGATION_SIN, LOG_CONTRAST
from livetrack.core.jit.decorators import fastmath_kernel, inline_kernel
from livetrack.track import kalman
from livetrack.track.association.candidates import CandidatePairs, match_greedily
from livetrack.track.gating import Measurements
from livetrack.track.kalman import Innovation
from livetrack.track.parameters import APPEARANCE, ASSOCIATION, BEAT, MERGE, MotionModel
from livetrack.track.spatial_index import SpatialGrid, find_nearest_point
from livetrack.track.state import TrackRecord, TrackStateArray

_MERGED_SUM_COUNT = 4
_WEIGHT, _WEIGHTED_X, _WEIGHTED_Y, _WEIGHTED_VARIANCE = range(_MERGED_SUM_COUNT)


class Assignment(NamedTuple):
    """Mapping from tracks to detections."""

    detection_indices: IntArray
    """For each track, its detection or -1."""
    track_counts: IntArray
    """For each detection, the number of its tracks."""


@fastmath_kernel
def assign_detections(
    tracks: TrackStateArray,
    pairs: CandidatePairs,
    probability: FloatArray,
    xy_um: FloatArray,
    grid: SpatialGrid,
    head_um: float,
) -> Assignment:
    """Match tracks and detections one to one, then merge unmatched tracks into nearby detections.

    Args:
        tracks: Predicted tracks.
        pairs: Candidate pairs of `tracks`.
        probability: Association probability of each pair.
        xy_um: (n, 2) detections.
        grid: Index of `xy_um`.
        head_um: Head length, which scales the merge radius.
    """
    indices = match_greedily(pairs, probability, ASSOCIATION.min_assignment_probability)
    track_counts = np.zeros(len(xy_um), np.int64)
    for i in range(len(tracks)):
        if indices[i] >= 0:
            indices[i] = pairs.detection[indices[i]]
            track_counts[indices[i]] += 1
    for i, track in enumerate(tracks):
        if (
            indices[i] < 0
            and track.confirmed
            and track.miss_count <= MERGE.max_miss_count
            and track.merged_s < min(track.detected_s, MERGE.max_duration_s)
        ):
            uncertainty_um = min(math.sqrt(track.innovation_variance_um2), head_um)
            radius_um = MERGE.radius_heads * head_um + uncertainty_um
            indices[i], _ = find_nearest_point(grid, xy_um, track.x, track.y, radius_um, -1)
            if indices[i] >= 0:
                track_counts[indices[i]] += 1
    return Assignment(indices, track_counts)


@fastmath_kernel
def correct_tracks(
    tracks: TrackStateArray,
    pairs: CandidatePairs,
    probability: FloatArray,
    assignment: Assignment,
    measurements: Measurements,
    dt_s: float,
    model: MotionModel,
) -> None:
    """Correct the filter, counters and features of every track, and set its reported position.

    Args:
        tracks: Predicted tracks, updated in place.
        pairs: Candidate pairs of `tracks`.
        probability: Association probability of each pair.
        assignment: Result of `assign_detections`.
        measurements: Detections of the frame.
        dt_s: Time since the previous frame with detections.
        model: Source of the adaptation rates.
    """
    xy_um, features, crowding, noise_um2 = measurements
    detection_indices, track_counts = assignment
    merged_sums = _sum_merged_tracks(tracks, detection_indices, track_counts)
    for i, track in enumerate(tracks):
        j = detection_indices[i]
        track.measured = False
        if j < 0:
            track.miss_count += 1
            track.coasting_s += dt_s
            continue
        if track_counts[j] > 1:
            _correct_merged_track(track, xy_um[j, 0], xy_um[j, 1], merged_sums[j])
            track.merged_s += dt_s
        else:
            innovation = _compute_weighted_innovation(track, pairs, probability, i, j, xy_um)
            variance_um2 = track.innovation_variance_um2 + noise_um2[j]
            beat_rate = min(
                max(dt_s / model.adaptation_time_s, 2 / (track.hit_count + 1)),
                BEAT.max_adaptation_rate,
            )
            kalman.correct_and_adapt_state(track, innovation, variance_um2, dt_s, beat_rate, model)
            track.x, track.y = xy_um[j, 0], xy_um[j, 1]
            track.hit_count += 1
            track.detected_s += dt_s
            track.merged_s = 0.0
            track.measured = crowding[j] < ASSOCIATION.max_measurable_crowding
            feature_rate = min(
                max(dt_s / APPEARANCE.time_constant_s, 1 / track.hit_count),
                APPEARANCE.max_mean_rate,
            )
            _update_features(
                track,
                features[j, LOG_CONTRAST],
                features[j, ELONGATION_COS],
                features[j, ELONGATION_SIN],
                feature_rate * (1 - crowding[j]),
            )
        track.miss_count = 0
        track.coasting_s = 0.0


@inline_kernel
def _compute_weighted_innovation(
    track: TrackRecord,
    pairs: CandidatePairs,
    probability: FloatArray,
    track_index: int,
    detection_index: int,
    xy_um: FloatArray,
) -> Innovation:
    """Average over a track's candidates, or use `detection_index` if they are all improbable."""
    x_um = y_um = total_probability = second_moment = 0.0
    for pair in range(pairs.start[track_index], pairs.start[track_index + 1]):
        dx = xy_um[pairs.detection[pair], 0] - track.x
        dy = xy_um[pairs.detection[pair], 1] - track.y
        x_um += probability[pair] * dx
        y_um += probability[pair] * dy
        second_moment += probability[pair] * (dx**2 + dy**2)
        total_probability += probability[pair]
    if total_probability < ASSOCIATION.min_assignment_probability:
        dx, dy = xy_um[detection_index, 0] - track.x, xy_um[detection_index, 1] - track.y
        return Innovation(dx, dy, probability=1.0, spread_um2=0.0)
    return Innovation(x_um, y_um, total_probability, (second_moment - x_um**2 - y_um**2) / 2)


@inline_kernel
def _sum_merged_tracks(
    tracks: TrackStateArray, detection_indices: IntArray, track_counts: IntArray
) -> FloatArray:
    """Sum w, w·x, w·y and w²·variance per merged detection, where w is the squared contrast."""
    sums = np.zeros((len(track_counts), _MERGED_SUM_COUNT))
    for i, track in enumerate(tracks):
        j = detection_indices[i]
        if j >= 0 and track_counts[j] > 1:
            weight = math.exp(2 * track.features[LOG_CONTRAST])
            sums[j, _WEIGHT] += weight
            sums[j, _WEIGHTED_X] += weight * track.x
            sums[j, _WEIGHTED_Y] += weight * track.y
            sums[j, _WEIGHTED_VARIANCE] += weight**2 * track.innovation_variance_um2
    return sums


@inline_kernel
def _correct_merged_track(track: TrackRecord, x_um: float, y_um: float, sums: FloatArray) -> None:
    """Correct by a measurement of the weighted mean, so the most uncertain head moves most."""
    weight = math.exp(2 * track.features[LOG_CONTRAST]) / sums[_WEIGHT]
    dx = x_um - sums[_WEIGHTED_X] / sums[_WEIGHT]
    dy = y_um - sums[_WEIGHTED_Y] / sums[_WEIGHT]
    variance_um2 = sums[_WEIGHTED_VARIANCE] / sums[_WEIGHT] ** 2 + MERGE.variance_um2
    innovation = Innovation(dx / weight, dy / weight, probability=1.0, spread_um2=0.0)
    kalman.correct_state(track, innovation, variance_um2 / weight**2)
    track.x, track.y = kalman.compute_head_position(track)


@inline_kernel
def _update_features(
    track: TrackRecord,
    log_contrast: float,
    elongation_cos: float,
    elongation_sin: float,
    rate: float,
) -> None:
    """Add one detection, with weight `rate`, to the running means and variances of a track."""
    contrast_error = log_contrast - track.features[LOG_CONTRAST]
    cos_error = elongation_cos - track.features[ELONGATION_COS]
    sin_error = elongation_sin - track.features[ELONGATION_SIN]
    track.features[LOG_CONTRAST] += rate * contrast_error
    track.features[ELONGATION_COS] += rate * cos_error
    track.features[ELONGATION_SIN] += rate * sin_error
    variance_rate = min(rate, APPEARANCE.max_variance_rate)
    contrast_variance = contrast_error**2 + APPEARANCE.min_log_contrast_variance
    elongation_variance = (cos_error**2 + sin_error**2) / 2 + APPEARANCE.min_elongation_variance
    track.log_contrast_variance += variance_rate * (contrast_variance - track.log_contrast_variance)
    track.elongation_variance += variance_rate * (elongation_variance - track.elongation_variance)
