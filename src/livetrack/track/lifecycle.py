"""Initiation, confirmation, deletion and output of tracks."""

import math
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.core.detections import LOG_CONTRAST
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.track import kalman
from livetrack.track.gating import Measurements
from livetrack.track.kalman import VELOCITY
from livetrack.track.parameters import APPEARANCE, BEAT, LIFECYCLE, MotionModel, TrackerParameters
from livetrack.track.state import Bounds, TrackRecord, TrackStateArray, compute_edge_distance


class ExportedColumns(NamedTuple):
    """Columns of `Tracks` and `TrackFeatures`, in a form that a kernel can return."""

    id: IntArray
    slot: IntArray
    xy_um: FloatArray
    t_s: FloatArray
    measured: BoolArray
    coasting: BoolArray
    confirmed: BoolArray
    is_cell: BoolArray
    visible: BoolArray
    swimming_velocity_um_s: FloatArray
    log_contrast: FloatArray


@kernel
def confirm_and_delete_tracks(
    tracks: TrackStateArray, bounds: Bounds, parameters: TrackerParameters
) -> int:
    """Confirm tracks, move the deleted ones to the end, and return the number that remain.

    Rows are swapped and never overwritten, so the rows after the active ones hold the free slots.
    """
    swap_buffer = np.empty_like(tracks[:1])
    track_count = len(tracks)
    i = 0
    while i < track_count:
        track = tracks[i]
        track.confirmed |= (
            track.hit_count >= LIFECYCLE.min_confirmation_hits
            and track.detected_s >= LIFECYCLE.min_confirmation_s
        )
        if _should_delete_track(track, bounds, parameters):
            track_count -= 1
            swap_buffer[0] = tracks[i]
            tracks[i] = tracks[track_count]
            tracks[track_count] = swap_buffer[0]
        else:
            i += 1
    return track_count


@inline_kernel
def _should_delete_track(track: TrackRecord, bounds: Bounds, parameters: TrackerParameters) -> bool:
    if track.miss_count == 0:
        return False
    if not track.confirmed:
        return bool(track.miss_count >= min(track.hit_count, LIFECYCLE.min_deletion_misses))
    if compute_edge_distance(track, bounds) < -parameters.head_um:
        return True
    timeout_s = parameters.max_coasting_s
    if track.beat_variance_um2 < BEAT.max_passive_variance_um2:
        timeout_s *= LIFECYCLE.passive_coasting_factor
    timeout_s = min(timeout_s, LIFECYCLE.max_coasting_ratio * track.detected_s)
    return bool(track.miss_count > LIFECYCLE.min_deletion_misses and track.coasting_s > timeout_s)


def delete_motile_tracks(tracks: TrackStateArray, flow_um_s: complex) -> int:
    """Move the tracks that beat or swim to the end, and return the number that remain.

    Args:
        tracks: Reordered in place.
        flow_um_s: Velocity of passive objects, as x + iy.
    """
    relative_speed_um_s = abs(tracks["mean"][:, VELOCITY] @ (1, 1j) - flow_um_s)
    is_beating = tracks["beat_variance_um2"] >= BEAT.max_passive_variance_um2
    is_motile = is_beating | (relative_speed_um_s > LIFECYCLE.min_swimming_speed_um_s)
    return delete_tracks(tracks, is_motile)


def delete_tracks(tracks: TrackStateArray, is_deleted: BoolArray) -> int:
    """Move some tracks to the end, in place, and return the number that remain."""
    if deleted_count := int(np.count_nonzero(is_deleted)):
        tracks[:] = tracks[is_deleted.argsort(kind="stable")]
    return len(tracks) - deleted_count


@kernel
def initiate_tracks(
    free_rows: TrackStateArray,
    first_id: int,
    track_counts: IntArray,
    measurements: Measurements,
    model: MotionModel,
) -> int:
    """Start a track at each unassigned detection, and return the number of new tracks.

    Args:
        free_rows: Storage for the new tracks. Detections beyond its length are ignored.
        first_id: Id of the first new track.
        track_counts: Number of tracks assigned to each detection.
        measurements: Detections of the frame.
        model: Source of the initial filter state.
    """
    xy_um, features = measurements.xy_um, measurements.features
    new_count = 0
    for j in range(len(xy_um)):
        if track_counts[j] == 0 and new_count < len(free_rows):
            track = free_rows[new_count]
            kalman.initialize_state(track, xy_um[j, 0], xy_um[j, 1], model)
            track.x, track.y = xy_um[j, 0], xy_um[j, 1]
            for column in range(features.shape[1]):
                track.features[column] = features[j, column]
            track.log_contrast_variance = APPEARANCE.initial_log_contrast_variance
            track.elongation_variance = APPEARANCE.initial_elongation_variance
            track.detected_s = track.merged_s = track.coasting_s = 0.0
            track.id = first_id + new_count
            track.hit_count = 1
            track.miss_count = 0
            track.confirmed = False
            track.measured = True
            new_count += 1
    return new_count


@kernel
def export_columns(
    tracks: TrackStateArray,
    bounds: Bounds,
    flow_um_s: complex,
    has_valid_positions: bool,
    head_um: float,
    t_s: float,
) -> ExportedColumns:
    """Copy the tracks to new columns, with every track classified as a cell.

    Args:
        tracks: Active tracks.
        bounds: Edges of the image.
        flow_um_s: Velocity of passive objects, as x + iy.
        has_valid_positions: If false, no track is marked as measured.
        head_um: Head length, which scales the margin at the edges.
        t_s: Time of the frame.
    """
    count = len(tracks)
    ids = np.empty(count, np.int64)
    slots = np.empty(count, np.int64)
    xy_um = np.empty((count, 2))
    measured = np.empty(count, np.bool_)
    coasting = np.empty(count, np.bool_)
    confirmed = np.empty(count, np.bool_)
    visible = np.empty(count, np.bool_)
    swimming_um_s = np.zeros((count, 2))
    log_contrast = np.empty(count)
    for i, track in enumerate(tracks):
        ids[i] = track.id
        slots[i] = track.slot
        xy_um[i, 0], xy_um[i, 1] = track.x, track.y
        log_contrast[i] = track.features[LOG_CONTRAST]
        edge_distance_um = compute_edge_distance(track, bounds)
        is_clear_of_edge = edge_distance_um > LIFECYCLE.edge_margin_heads * head_um
        measured[i] = has_valid_positions and track.measured and is_clear_of_edge
        coasting[i] = track.miss_count > 0
        confirmed[i] = track.confirmed
        is_recent = track.miss_count <= 1 or track.coasting_s <= LIFECYCLE.max_visible_coasting_s
        visible[i] = track.miss_count == 0 or (is_recent and edge_distance_um > 0)
        if measured[i]:
            swimming_um_s[i, 0], swimming_um_s[i, 1] = _compute_swimming_velocity(track, flow_um_s)
    return ExportedColumns(
        id=ids,
        slot=slots,
        xy_um=xy_um,
        t_s=np.full(count, t_s),
        measured=measured,
        coasting=coasting,
        confirmed=confirmed,
        is_cell=np.ones(count, np.bool_),
        visible=visible,
        swimming_velocity_um_s=swimming_um_s,
        log_contrast=log_contrast,
    )


@inline_kernel
def _compute_swimming_velocity(track: TrackRecord, flow_um_s: complex) -> tuple[float, float]:
    """Return the x and y velocity that is due to swimming, or zeros if it is not significant."""
    vx, vy = track.mean[VELOCITY, 0], track.mean[VELOCITY, 1]
    # A passive object either drifts with the fluid or adheres to the glass. Use the closer one.
    if (vx - flow_um_s.real) ** 2 + (vy - flow_um_s.imag) ** 2 < vx**2 + vy**2:
        vx, vy = vx - flow_um_s.real, vy - flow_um_s.imag
    min_speed = LIFECYCLE.min_swimming_speed_um_s + math.sqrt(track.covariance[VELOCITY, VELOCITY])
    if vx**2 + vy**2 > min_speed**2:
        return vx, vy
    return 0.0, 0.0
