"""The tracker: its table of tracks, and the order of the operations on it in each frame."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray
from livetrack.core.detections import ELONGATION_COS, ELONGATION_SIN, DetectionContext, Detections
from livetrack.core.frame import Frame
from livetrack.core.jit.decorators import kernel
from livetrack.core.tracks import MAX_TRACKS, TrackFeatures, Tracks
from livetrack.track import gating, global_motion, lifecycle, spatial_index, update
from livetrack.track.association import BUILTIN_ASSOCIATORS, compute_pair_probabilities
from livetrack.track.association.candidates import CandidatePairs
from livetrack.track.association.protocol import ExternalAssociator, PredictedTracks
from livetrack.track.field_monitor import FieldState, TrackingUpdate
from livetrack.track.gating import Measurements
from livetrack.track.global_motion import GlobalMotion, StageMotionFilter
from livetrack.track.parameters import (
    GATING,
    LIFECYCLE,
    NO_BEAT_MODEL,
    MotionModel,
    TrackerParameters,
)
from livetrack.track.settings import TrackSettings
from livetrack.track.state import TRACK_STATE, Bounds, TrackStateArray

_FIRST_INTERVAL_S = 1.0
"""Nominal interval before the first frame, which has no tracks to predict."""


class Tracker:
    """Multi-object tracker. For each frame, call `update_tracks` and then `export_tracks`."""

    def __init__(
        self,
        settings: TrackSettings,
        head_um: float,
        associator: ExternalAssociator | None = None,
    ) -> None:
        """Create a tracker with no tracks.

        Args:
            settings: The `[track]` section of the preset.
            head_um: Length of a head, until the context of a detection gives another.
            associator: A plugin's associator, used in place of `settings.associator`.
        """
        self._associator = associator
        motion_model = MotionModel() if settings.beat else NO_BEAT_MODEL
        self._motion_model = motion_model.scale_to_head(float(head_um))
        self._parameters = TrackerParameters(
            head_um=float(head_um),
            max_speed_um_s=float(settings.top_speed_um_s),
            max_coasting_s=float(settings.memory_s),
            associator_index=-1 if associator else BUILTIN_ASSOCIATORS.index(settings.associator),
        )
        self._states: TrackStateArray = np.zeros(0, TRACK_STATE)
        self._track_count = 0
        self._next_id = 0
        self._flow_um_s = 0j
        self._stage_motion_filter = StageMotionFilter()
        self._bounds: Bounds | None = None
        self._previous_t_s: float | None = None
        self._gap_s = 0.0
        """Time since the previous frame with known settings."""
        self._previous_gap_s = math.inf

    def continue_numbering(self, previous: Tracker) -> None:
        """Start at the first id that `previous` has not used. Call it before the first frame."""
        self._next_id = previous._next_id

    def update_tracks(self, detections: Detections, frame: Frame) -> TrackingUpdate:
        """Advance the tracks to a frame. If the frame is uncertain, they are only predicted."""
        previous_t_s = self._previous_t_s
        dt_s = _FIRST_INTERVAL_S if previous_t_s is None else float(frame.t_s - previous_t_s)
        self._previous_t_s = frame.t_s
        if self._bounds is None or not frame.uncertain:
            self._bounds = _compute_bounds(frame)
        gap_s = self._gap_s = self._gap_s + dt_s
        follows_pause = gap_s > max(
            self._parameters.max_coasting_s, LIFECYCLE.pause_interval_factor * self._previous_gap_s
        )
        if (context := detections.context) is not None:
            self._follow_detector(context, follows_pause=follows_pause)
        if follows_pause:
            # Only stationary objects can be identified after a pause.
            self._track_count = lifecycle.delete_motile_tracks(self._tracks, self._flow_um_s)
        self._ensure_capacity(min(self._track_count + len(detections), MAX_TRACKS))

        plugin = _PluginCalls(self._associator, detections, frame) if self._associator else None
        run_step = _run_compiled_step if plugin is None else _run_tracking_step
        first_new_id = self._next_id
        self._track_count, self._next_id, motion = run_step(
            self._states,
            self._track_count,
            first_new_id,
            detections.xy_um,
            detections.features,
            dt_s,
            0.0 if frame.uncertain else gap_s,
            self._bounds,
            self._motion_model,
            self._parameters,
            plugin,
        )
        motion = self._stage_motion_filter.filter_motion(motion)
        if motion.is_aligned:
            self._flow_um_s = motion.flow_um_s
        if not frame.uncertain:
            self._previous_gap_s = gap_s
            self._gap_s = 0.0
        return TrackingUpdate(
            motion, self._bounds, gap_s, follows_pause, self._tracks, first_new_id
        )

    def delete_hidden_tracks(self, is_hidden: Callable[[FloatArray], BoolArray]) -> None:
        """Delete the coasting tracks for whose (n, 2) positions `is_hidden` returns true."""
        tracks = self._tracks
        xy_um = np.column_stack([tracks["x"], tracks["y"]])
        self._track_count = lifecycle.delete_tracks(
            tracks, (tracks["miss_count"] > 0) & is_hidden(xy_um)
        )

    def export_tracks(self, frame: Frame, field: FieldState) -> tuple[Tracks, TrackFeatures]:
        """Return the tracks of a frame, all classified as cells.

        Args:
            frame: The frame of the latest `update_tracks`.
            field: State of the field in that frame. If it requires so, all tracks are deleted.
        """
        assert self._bounds is not None
        if field.should_delete_tracks:
            self._track_count = 0
        columns = lifecycle.export_columns(
            self._tracks,
            self._bounds,
            self._flow_um_s,
            field.has_valid_positions,
            self._parameters.head_um,
            float(frame.t_s),
        )
        if not field.are_tracks_matched:
            columns.coasting.fill(True)
        if not field.are_tracks_visible:
            columns.visible.fill(False)
        t_s = columns.t_s
        if frame.capture.line_time_s:
            t_s += frame.capture.sample_to_image(columns.xy_um)[:, 1] * frame.capture.line_time_s
        tracks = Tracks(
            id=columns.id,
            slot=columns.slot,
            xy_um=columns.xy_um,
            t_s=t_s,
            measured=columns.measured,
            coasting=columns.coasting,
            confirmed=columns.confirmed,
            is_cell=columns.is_cell,
            visible=columns.visible,
        )
        return tracks, TrackFeatures(columns.swimming_velocity_um_s, columns.log_contrast)

    def get_elongations(self) -> FloatArray:
        """Return the (n, 2) mean elongation of the rows of the latest `export_tracks`."""
        return np.array(self._tracks["features"][:, ELONGATION_COS : ELONGATION_SIN + 1], order="C")

    @property
    def _tracks(self) -> TrackStateArray:
        return self._states[: self._track_count]

    def _follow_detector(self, context: DetectionContext, *, follows_pause: bool) -> None:
        if context.head_um != self._parameters.head_um:
            self._parameters = self._parameters._replace(head_um=float(context.head_um))
        if context.has_selection_changed and not follows_pause:
            # Without reference tracks, the loss of detections is not taken for a stage move.
            self._tracks["measured"] = False

    def _ensure_capacity(self, row_count: int) -> None:
        capacity = len(self._states)
        if row_count > capacity:
            states = np.zeros(min(2 * row_count, MAX_TRACKS), TRACK_STATE)
            states[:capacity] = self._states
            states["slot"][capacity:] = np.arange(capacity, len(states))
            self._states = states


class _PluginCalls(NamedTuple):
    """A plugin's associator, bound to one frame."""

    associator: ExternalAssociator
    detections: Detections
    frame: Frame

    def estimate_shift_um(self) -> complex:
        return complex(self.associator.shift_um(self.detections, self.frame))

    def estimate_noise_um2(self) -> FloatArray:
        return self.associator.noise_um2(self.detections)

    def compute_probabilities(self, pairs: CandidatePairs, tracks: TrackStateArray) -> FloatArray:
        predicted_tracks = PredictedTracks(
            id=tracks["id"].copy(),
            slot=tracks["slot"].copy(),
            confirmed=tracks["confirmed"].copy(),
            xy_um=np.column_stack([tracks["x"], tracks["y"]]),
        )
        return self.associator.associate(pairs, predicted_tracks, self.detections, self.frame)


def _run_tracking_step(
    states: TrackStateArray,
    track_count: int,
    next_id: int,
    xy_um: FloatArray,
    features: FloatArray,
    dt_s: float,
    gap_s: float,
    bounds: Bounds,
    model: MotionModel,
    parameters: TrackerParameters,
    plugin: _PluginCalls | None,
) -> tuple[int, int, GlobalMotion]:
    """Predict, align, gate, associate, correct, delete and initiate tracks.

    With a plugin, this function runs in the interpreter. Without one it runs as a single kernel,
    from which numba removes the `plugin` branches: in a sparse field, separate calls would cost as
    much as the computation. The arguments are not grouped, because numba unboxes them faster.

    Args:
        states: Table of tracks, updated in place. It has free rows for the new tracks.
        track_count: Number of active tracks at the start of `states`.
        next_id: First unused track id.
        xy_um: (n, 2) positions of the detections.
        features: (n, 3) features of the detections.
        dt_s: Time since the previous frame.
        gap_s: Time since the previous frame with detections, or 0 to predict only.
        bounds: Edges of the image.
        model: Noise model of the Kalman filters.
        parameters: Values from the preset.
        plugin: Replacement for the built-in associator.

    Returns:
        The new `track_count`, the new `next_id`, and the motion of the whole image.
    """
    tracks = states[:track_count]
    plugin_shift_um = 0j
    if plugin is not None and gap_s:
        plugin_shift_um = plugin.estimate_shift_um()
        global_motion.translate_tracks(tracks, plugin_shift_um)
    gating.predict_tracks(tracks, dt_s, model, bounds)
    if not gap_s:
        return track_count, next_id, global_motion.create_unaligned_motion(plugin_shift_um)

    grid = spatial_index.build_grid(xy_um, bounds)
    is_aligned, shift_um = global_motion.align_tracks(tracks, xy_um, grid, gap_s)
    if not is_aligned:
        return track_count, next_id, global_motion.create_unaligned_motion(plugin_shift_um)

    gating.apply_stationary_prior(tracks, xy_um, grid, gap_s)
    crowding = gating.compute_crowding(xy_um, grid, parameters.head_um)
    noise_um2 = GATING.crowding_variance_um2 * crowding * crowding
    if plugin is not None:
        noise_um2 += plugin.estimate_noise_um2()
    measurements = Measurements(xy_um, features, crowding, noise_um2)
    pairs = gating.build_candidate_pairs(tracks, measurements, grid, gap_s, parameters)

    if plugin is None:
        probability = compute_pair_probabilities(parameters.associator_index, pairs)
    else:
        probability = plugin.compute_probabilities(pairs, tracks)
    assignment = update.assign_detections(
        tracks, pairs, probability, xy_um, grid, parameters.head_um
    )
    motion = global_motion.estimate_global_motion(
        tracks, assignment.detection_indices, features, shift_um + plugin_shift_um
    )
    update.correct_tracks(tracks, pairs, probability, assignment, measurements, gap_s, model)

    remaining_count = lifecycle.confirm_and_delete_tracks(tracks, bounds, parameters)
    new_count = lifecycle.initiate_tracks(
        states[remaining_count:], next_id, assignment.track_counts, measurements, model
    )
    return remaining_count + new_count, next_id + new_count, motion


_run_compiled_step = kernel(_run_tracking_step)


def _compute_bounds(frame: Frame) -> Bounds:
    height_px, width_px = frame.pixels.shape
    um_per_px = frame.capture.um_per_image_px
    x_um, y_um = frame.capture.origin_um
    left, top = x_um - um_per_px / 2, y_um - um_per_px / 2
    return Bounds(left, top, left + width_px * um_per_px, top + height_px * um_per_px)
