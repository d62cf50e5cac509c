"""Prediction of tracks, and the candidate detections of each with their likelihood ratios."""

import math
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.detections import ELONGATION_COS, ELONGATION_SIN, LOG_CONTRAST
from livetrack.core.jit.decorators import fastmath_kernel, inline_kernel, kernel
from livetrack.track import kalman
from livetrack.track.association.candidates import CandidatePairs
from livetrack.track.parameters import (
    APPEARANCE,
    GATING,
    STATIONARY_MODEL,
    MotionModel,
    TrackerParameters,
)
from livetrack.track.spatial_index import SpatialGrid, find_cell_range, find_nearest_point
from livetrack.track.state import Bounds, TrackRecord, TrackStateArray, compute_edge_distance

# numba compiles a power to multiplications only if the exponent is a global integer or a literal.
_PLANAR_EXPONENT = (GATING.degrees_of_freedom + 2) // 2
_CONTRAST_EXPONENT = (APPEARANCE.contrast_degrees_of_freedom + 1) // 2


class Measurements(NamedTuple):
    """The detections of one frame, with their uncertainty."""

    xy_um: FloatArray
    features: FloatArray
    crowding: FloatArray
    """See `compute_crowding`."""
    noise_um2: FloatArray
    """Position variance in addition to that of the motion model."""


@fastmath_kernel
def predict_tracks(
    tracks: TrackStateArray, dt_s: float, model: MotionModel, bounds: Bounds
) -> None:
    """Advance every track by `dt_s`. A track that leaves `bounds` stops being a reference track."""
    decay = math.exp(-dt_s / model.beat_coherence_s)
    for track in tracks:
        kalman.predict_state(track, dt_s, decay, model)
        track.x, track.y = kalman.compute_head_position(track)
        track.innovation_variance_um2 = kalman.compute_innovation_variance(track, model)
        track.measured &= compute_edge_distance(track, bounds) > 0


@kernel
def apply_stationary_prior(
    tracks: TrackStateArray, xy_um: FloatArray, grid: SpatialGrid, dt_s: float
) -> None:
    """At low frame rates, make a new track stationary if a detection is at its first position.

    Otherwise its gate would include all its neighbours, with about equal likelihood.

    Args:
        tracks: Predicted tracks, updated in place.
        xy_um: (n, 2) detections.
        grid: Index of `xy_um`.
        dt_s: Time since the previous frame with detections.
    """
    if dt_s < GATING.stationary_prior_min_interval_s:
        return
    radius_um = GATING.stationary_radius_um
    for track in tracks:
        if (
            track.hit_count == 1
            and find_nearest_point(grid, xy_um, track.x, track.y, radius_um, -1)[0] >= 0
        ):
            kalman.initialize_state(track, track.x, track.y, STATIONARY_MODEL)
            kalman.predict_state(track, dt_s, 0.0, STATIONARY_MODEL)
            track.innovation_variance_um2 = kalman.compute_innovation_variance(
                track, STATIONARY_MODEL
            )


@fastmath_kernel
def compute_crowding(xy_um: FloatArray, grid: SpatialGrid, head_um: float) -> FloatArray:
    """Return a value per detection, from 0 if it is isolated to 1 if another overlaps it."""
    radius_um = GATING.crowding_radius_heads * head_um
    crowding = np.empty(len(xy_um))
    for j in range(len(xy_um)):
        _, squared_distance = find_nearest_point(
            grid, xy_um, xy_um[j, 0], xy_um[j, 1], radius_um, j
        )
        crowding[j] = min(2 * (1 - math.sqrt(squared_distance) / radius_um), 1.0)
    return crowding


@fastmath_kernel
def build_candidate_pairs(
    tracks: TrackStateArray,
    measurements: Measurements,
    grid: SpatialGrid,
    dt_s: float,
    parameters: TrackerParameters,
) -> CandidatePairs:
    """Return the most likely detections in each track's gate, by position and appearance.

    Args:
        tracks: Predicted tracks.
        measurements: Detections of the frame.
        grid: Index of `measurements.xy_um`.
        dt_s: Time since the previous frame with detections.
        parameters: Source of the head length and the maximum speed, which limit the gate.
    """
    xy_um, features, crowding, noise_um2 = measurements
    start = np.zeros(len(tracks) + 1, np.int64)
    detection = np.empty(len(tracks) * GATING.max_candidates_per_track, np.int64)
    odds = np.empty(len(detection))
    pair_count = 0
    for i, track in enumerate(tracks):
        max_travel_um = parameters.max_speed_um_s * (dt_s + track.coasting_s + track.merged_s)
        gate_um = GATING.gate_sigmas * math.sqrt(track.innovation_variance_um2)
        radius_um = parameters.head_um + min(gate_um, max_travel_um)
        prior = (
            GATING.detection_odds_um2
            * (1.0 if track.confirmed else GATING.unconfirmed_odds_factor)
            / (1 + track.miss_count)
        )
        first_cell, last_cell, width = find_cell_range(grid, track.x, track.y, radius_um)
        for cell in range(first_cell, last_cell + 1, grid.column_count):
            for offset in range(grid.cell_offsets[cell], grid.cell_offsets[cell + width]):
                j = grid.point_indices[offset]
                squared_distance = (xy_um[j, 0] - track.x) ** 2 + (xy_um[j, 1] - track.y) ** 2
                if squared_distance > radius_um**2:
                    continue
                variance = track.innovation_variance_um2 + noise_um2[j]
                pair_odds = (
                    prior * _compute_student_t_density(squared_distance, variance) / (2 * math.pi)
                )
                pair_odds *= _compute_appearance_ratio(
                    track,
                    features[j, LOG_CONTRAST],
                    features[j, ELONGATION_COS],
                    features[j, ELONGATION_SIN],
                    crowding[j],
                )
                if pair_odds < GATING.min_pair_odds:
                    continue
                pair = pair_count
                if pair_count - start[i] < GATING.max_candidates_per_track:
                    pair_count += 1
                else:
                    pair = _find_min_odds_index(odds, start[i], pair_count)
                    if odds[pair] > pair_odds:
                        continue
                detection[pair] = j
                odds[pair] = pair_odds
        start[i + 1] = pair_count
    return CandidatePairs(start, detection[:pair_count], odds[:pair_count], len(xy_um))


@inline_kernel
def _find_min_odds_index(odds: FloatArray, start: int, stop: int) -> int:
    # `argmin` in a kernel would make numba import scipy.linalg at every start.
    min_index = start
    for index in range(start + 1, stop):
        if odds[index] < odds[min_index]:
            min_index = index
    return min_index


@inline_kernel
def _compute_student_t_density(squared_error: float, variance: float) -> float:
    """Return 2π times the bivariate Student's t density, whose heavy tails tolerate outliers."""
    scaled_error = squared_error / (GATING.degrees_of_freedom * variance)
    return 1 / (variance * (1 + scaled_error) ** _PLANAR_EXPONENT)


@inline_kernel
def _compute_appearance_ratio(
    track: TrackRecord,
    log_contrast: float,
    elongation_cos: float,
    elongation_sin: float,
    crowding: float,
) -> float:
    """Return the likelihood of a detection's features for `track`, relative to any object."""
    undetected_s = track.coasting_s + track.merged_s
    uncertainty = min(crowding + APPEARANCE.uncertainty_per_s * undetected_s, 1.0)
    inflation = APPEARANCE.uncertain_variance_fraction * uncertainty
    contrast_variance = track.log_contrast_variance + inflation * APPEARANCE.log_contrast_variance
    elongation_variance = track.elongation_variance + inflation * APPEARANCE.elongation_variance
    squared_contrast_error = (log_contrast - track.features[LOG_CONTRAST]) ** 2
    cos_error = elongation_cos - track.features[ELONGATION_COS]
    sin_error = elongation_sin - track.features[ELONGATION_SIN]
    contrast_ratio = (
        math.sqrt(APPEARANCE.log_contrast_variance / contrast_variance)
        / (
            1
            + squared_contrast_error / (APPEARANCE.contrast_degrees_of_freedom * contrast_variance)
        )
        ** _CONTRAST_EXPONENT
    )
    elongation_ratio = APPEARANCE.elongation_variance * _compute_student_t_density(
        cos_error**2 + sin_error**2, elongation_variance
    )
    return float(
        (contrast_ratio + APPEARANCE.min_contrast_ratio)
        * (elongation_ratio + APPEARANCE.min_elongation_ratio)
    )
