"""Shift, flow and contrast change of the whole image, estimated from reference tracks.

Reference tracks are established tracks that were measured in the previous frame. Passive ones,
which do not beat, are preferred.
"""

import math
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.detections import ELONGATION_COS, ELONGATION_SIN, LOG_CONTRAST
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.track.kalman import PATH, VELOCITY
from livetrack.track.parameters import BEAT, GLOBAL_MOTION
from livetrack.track.spatial_index import SpatialGrid, find_cell_range, find_nearest_point
from livetrack.track.state import TrackRecord, TrackStateArray


class GlobalMotion(NamedTuple):
    """Changes that are common to all tracks in one frame. Vectors are x + iy."""

    is_aligned: bool
    """Whether the tracks match the detections. If false, only `shift_um` is set."""
    shift_um: complex
    """Displacement of the sample that the stage position does not account for."""
    flow_um_s: complex
    """Median velocity of the passive tracks."""
    log_contrast_change: float
    """Median difference between the detections and the running means of their tracks."""
    matched_count: int
    """Number of established tracks that have a detection."""
    is_moving_in_unison: bool
    """Whether tracks that are too new to be identified as passive all move at stage speed."""
    is_at_rest: bool
    """Whether there are enough passive tracks for an estimate, and they are slow."""
    is_carried: bool
    """Whether a flow at stage speed moves objects across their own axes, as no swimmer does."""


class StageMotionFilter:
    """Removes a fast flow that may consist of cells that swim side by side with no visible beat.

    Such a flow is stage motion only if it carries objects sideways, or if the sample has been at
    rest before.
    """

    def __init__(self) -> None:
        self._is_stage_motion_plausible = False

    def filter_motion(self, motion: GlobalMotion) -> GlobalMotion:
        """Return the motion of the next frame, without a flow that may be swimming."""
        if motion.is_at_rest or motion.is_carried:
            self._is_stage_motion_plausible = True
        if self._is_stage_motion_plausible or (
            abs(motion.flow_um_s) <= GLOBAL_MOTION.min_stage_speed_um_s
        ):
            return motion
        return motion._replace(flow_um_s=0j)


@inline_kernel
def create_unaligned_motion(shift_um: complex) -> GlobalMotion:
    """Return the motion of a frame in which the tracks were not matched."""
    return GlobalMotion(
        is_aligned=False,
        shift_um=shift_um,
        flow_um_s=0j,
        log_contrast_change=0.0,
        matched_count=0,
        is_moving_in_unison=False,
        is_at_rest=False,
        is_carried=False,
    )


@kernel
def align_tracks(
    tracks: TrackStateArray, xy_um: FloatArray, grid: SpatialGrid, dt_s: float
) -> tuple[bool, complex]:
    """Find the shift that aligns the reference tracks with the detections, and apply it.

    Args:
        tracks: Predicted tracks, translated in place.
        xy_um: (n, 2) detections.
        grid: Index of `xy_um`.
        dt_s: Time since the previous frame with detections.

    Returns:
        Whether the tracks are aligned, which is assumed if there are too few, and the shift in µm.
    """
    references = _select_reference_tracks(tracks, passive_only=True)
    are_passive = len(references) >= GLOBAL_MOTION.min_reference_tracks
    if not are_passive:
        references = _select_reference_tracks(tracks, passive_only=False)
    if len(references) < GLOBAL_MOTION.min_reference_tracks:
        return True, 0j
    max_drift_um = GLOBAL_MOTION.min_stage_speed_um_s * dt_s
    match_count, dx, dy = _score_shift(tracks, references, xy_um, grid, 0.0, 0.0)
    if match_count < GLOBAL_MOTION.min_unshifted_match_fraction * len(references):
        match_count, dx, dy = _search_shift(tracks, references, xy_um, grid)
        if match_count < max(
            GLOBAL_MOTION.min_shifted_match_fraction * len(references),
            GLOBAL_MOTION.min_reference_tracks - 1,
        ):
            return False, 0j
    elif not are_passive or math.hypot(dx, dy) < max(GLOBAL_MOTION.min_shift_um, max_drift_um):
        return True, 0j
    # At a low frame rate the onset of a drift appears as a shift, so update the velocities too.
    gain = GLOBAL_MOTION.drift_velocity_gain / dt_s if math.hypot(dx, dy) < max_drift_um else 0.0
    for track in tracks:
        track.mean[VELOCITY, 0] += gain * dx
        track.mean[VELOCITY, 1] += gain * dy
    translate_tracks(tracks, complex(dx, dy))
    return True, complex(dx, dy)


@kernel
def translate_tracks(tracks: TrackStateArray, shift_um: complex) -> None:
    """Add `shift_um`, as x + iy, to the position of every track."""
    for track in tracks:
        track.mean[PATH, 0] += shift_um.real
        track.mean[PATH, 1] += shift_um.imag
        track.x += shift_um.real
        track.y += shift_um.imag


@inline_kernel
def _search_shift(
    tracks: TrackStateArray, references: IntArray, xy_um: FloatArray, grid: SpatialGrid
) -> tuple[int, float, float]:
    """Return the best `_score_shift` of the shifts that move a sampled reference to a detection."""
    max_match_count = 0
    best_dx = best_dy = 0.0
    for i in references[:: len(references) // GLOBAL_MOTION.min_reference_tracks]:
        x_um, y_um = tracks[i].x, tracks[i].y
        first_cell, last_cell, width = find_cell_range(
            grid, x_um, y_um, GLOBAL_MOTION.shift_search_radius_um
        )
        for cell in range(first_cell, last_cell + 1, grid.column_count):
            for j in grid.point_indices[grid.cell_offsets[cell] : grid.cell_offsets[cell + width]]:
                match_count, dx, dy = _score_shift(
                    tracks, references, xy_um, grid, xy_um[j, 0] - x_um, xy_um[j, 1] - y_um
                )
                if match_count > max_match_count:
                    max_match_count = match_count
                    best_dx, best_dy = dx, dy
    return max_match_count, best_dx, best_dy


@kernel
def _score_shift(
    tracks: TrackStateArray,
    references: IntArray,
    xy_um: FloatArray,
    grid: SpatialGrid,
    dx: float,
    dy: float,
) -> tuple[int, float, float]:
    """Return the number of references that match after a shift, and the shift refined by them."""
    match_count = 0
    residual_x = residual_y = 0.0
    for i in references:
        x_um, y_um = tracks[i].x + dx, tracks[i].y + dy
        radius_um = max(
            GLOBAL_MOTION.alignment_tolerance_um,
            GLOBAL_MOTION.alignment_sigmas * math.sqrt(tracks[i].innovation_variance_um2),
        )
        j, _ = find_nearest_point(grid, xy_um, x_um, y_um, radius_um, -1)
        if j >= 0:
            match_count += 1
            residual_x = residual_x + xy_um[j, 0] - x_um
            residual_y = residual_y + xy_um[j, 1] - y_um
    divisor = max(match_count, 1)
    return match_count, dx + residual_x / divisor, dy + residual_y / divisor


@kernel
def _select_reference_tracks(tracks: TrackStateArray, passive_only: bool) -> IntArray:
    """Return the indices of at most `max_reference_tracks` references, evenly spaced."""
    indices = np.empty(len(tracks), np.int64)
    count = 0
    for i, track in enumerate(tracks):
        is_passive = track.beat_variance_um2 < BEAT.max_passive_variance_um2
        if _is_established(track) and (is_passive or not passive_only):
            indices[count] = i
            count += 1
    return indices[: count : count // GLOBAL_MOTION.max_reference_tracks + 1].copy()


@inline_kernel
def _is_established(track: TrackRecord) -> bool:
    return bool(
        track.measured
        and track.hit_count >= GLOBAL_MOTION.min_established_hits
        and track.detected_s > GLOBAL_MOTION.min_established_s
    )


@kernel
def estimate_global_motion(
    tracks: TrackStateArray, detection_indices: IntArray, features: FloatArray, shift_um: complex
) -> GlobalMotion:
    """Estimate the motion of a frame in which the tracks are aligned.

    Args:
        tracks: Predicted tracks, before their correction.
        detection_indices: For each track, its detection or -1.
        features: (n, 3) features of the detections.
        shift_um: Shift that was applied to the tracks, as x + iy.
    """
    references = _select_reference_tracks(tracks, passive_only=False)
    passive_references = _select_reference_tracks(tracks, passive_only=True)
    contrast_changes = np.empty(len(references))
    change_count = 0
    for i in references:
        if detection_indices[i] >= 0:
            log_contrast = features[detection_indices[i], LOG_CONTRAST]
            contrast_changes[change_count] = log_contrast - tracks[i].features[LOG_CONTRAST]
            change_count += 1
    matched_count = 0
    for i, track in enumerate(tracks):
        if track.detected_s > GLOBAL_MOTION.min_established_s and detection_indices[i] >= 0:
            matched_count += 1
    flow_um_s = _compute_median_velocity(tracks, passive_references)
    has_flow_estimate = len(passive_references) >= GLOBAL_MOTION.min_reference_tracks
    is_at_rest = has_flow_estimate and abs(flow_um_s) < GLOBAL_MOTION.max_rest_speed_um_s
    is_carried = False
    if abs(flow_um_s) > GLOBAL_MOTION.min_stage_speed_um_s:
        is_carried = _has_oblique_tracks(tracks, passive_references, flow_um_s)
        if not is_carried and _has_stationary_tracks(tracks):
            flow_um_s = 0j
    return GlobalMotion(
        is_aligned=True,
        shift_um=shift_um,
        flow_um_s=flow_um_s,
        log_contrast_change=_compute_median(contrast_changes[:change_count]),
        matched_count=matched_count,
        is_moving_in_unison=not has_flow_estimate and _is_moving_in_unison(tracks, references),
        is_at_rest=is_at_rest,
        is_carried=is_carried,
    )


@inline_kernel
def _is_moving_in_unison(tracks: TrackStateArray, references: IntArray) -> bool:
    """Return True if the median velocity exceeds the stage speed by much more than the scatter."""
    common_um_s = _compute_median_velocity(tracks, references)
    deviations_um_s = np.empty(len(references))
    for k, i in enumerate(references):
        velocity_um_s = complex(tracks[i].mean[VELOCITY, 0], tracks[i].mean[VELOCITY, 1])
        deviations_um_s[k] = abs(velocity_um_s - common_um_s)
    margin_um_s = GLOBAL_MOTION.unison_deviation_factor * _compute_median(deviations_um_s)
    return abs(common_um_s) > GLOBAL_MOTION.min_stage_speed_um_s + margin_um_s


@kernel
def _has_oblique_tracks(tracks: TrackStateArray, references: IntArray, flow_um_s: complex) -> bool:
    """Return True if enough references are elongated across the direction of the flow."""
    doubled_direction = (flow_um_s / abs(flow_um_s)) ** 2
    oblique_count = 0
    for i in references:
        features = tracks[i].features
        elongation = complex(features[ELONGATION_COS], features[ELONGATION_SIN])
        oblique_count += (
            elongation * doubled_direction.conjugate()
        ).real < -GLOBAL_MOTION.min_oblique_elongation
    return oblique_count > GLOBAL_MOTION.min_subpopulation_fraction * len(references)


@kernel
def _has_stationary_tracks(tracks: TrackStateArray) -> bool:
    """Return True if enough objects are stationary, which none is during stage motion."""
    established_count = stationary_count = 0
    for track in tracks:
        if _is_established(track):
            speed_um_s = math.hypot(track.mean[VELOCITY, 0], track.mean[VELOCITY, 1])
            established_count += 1
            stationary_count += speed_um_s < GLOBAL_MOTION.max_stationary_speed_um_s
    return stationary_count > GLOBAL_MOTION.min_subpopulation_fraction * established_count


@kernel
def _compute_median_velocity(tracks: TrackStateArray, references: IntArray) -> complex:
    velocities = np.empty((2, len(references)))
    for k, i in enumerate(references):
        velocities[0, k] = tracks[i].mean[VELOCITY, 0]
        velocities[1, k] = tracks[i].mean[VELOCITY, 1]
    return complex(_compute_median(velocities[0]), _compute_median(velocities[1]))


@kernel
def _compute_median(values: FloatArray) -> float:
    """Return the median by branch-free rank counting; 0 for under `min_reference_tracks` values."""
    if len(values) >= GLOBAL_MOTION.min_reference_tracks:
        for value in values:
            lower_count = equal_count = 0
            for k in range(len(values)):
                lower_count += values[k] < value
                equal_count += values[k] == value
            if lower_count <= len(values) // 2 < lower_count + equal_count:
                return float(value)
    return 0.0
