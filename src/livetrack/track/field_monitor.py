"""Decision whether a frame can be measured, and which field of the sample it shows."""

import math
from typing import NamedTuple

import numpy as np

from livetrack.core.detections import Detections
from livetrack.core.frame import Frame
from livetrack.core.view import View, ViewChange
from livetrack.track.global_motion import GlobalMotion
from livetrack.track.parameters import FIELD, GLOBAL_MOTION
from livetrack.track.state import Bounds, TrackStateArray


class TrackingUpdate(NamedTuple):
    """Result of `Tracker.update_tracks`, which is the input of `FieldMonitor`."""

    motion: GlobalMotion
    bounds: Bounds
    """Edges of the latest frame with known settings."""
    gap_s: float
    """Time since the previous frame with known settings."""
    follows_pause: bool
    """Whether that time is too long to track motile cells across."""
    tracks: TrackStateArray
    """Active tracks. The next call of the tracker overwrites them."""
    first_new_id: int
    """Tracks from this id onwards began in this frame."""


class FieldState(NamedTuple):
    """State of the field as inferred from motion, before the image quality is known."""

    field_index: int
    change: ViewChange | None
    size_um: tuple[float, float]
    is_stationary: bool
    """Whether the settling time has elapsed since the last disturbance."""
    is_frame_late: bool
    """Whether the interval before this frame is too long to measure motility across."""
    has_valid_positions: bool
    """Whether the detections are valid for kinematics."""
    are_tracks_matched: bool
    """If false, all tracks coast."""
    are_tracks_visible: bool
    """If false, no track is published."""
    should_delete_tracks: bool
    """Whether the tracks belong to a previous field."""


class FieldMonitor:
    """State machine of the field of view, and the pipeline's only producer of `View`.

    A disturbance (a shift, fast flow, a change of focus or illumination, a pause) restarts a
    settling timer. A long move, a new pixel size or a loss of all tracks also starts a new field.
    Further moves before the timer expires delete the tracks again, but do not increment the index.
    """

    def __init__(self, max_frame_interval_s: float = math.inf) -> None:
        """Create a monitor that marks a frame as unsettled after `max_frame_interval_s`."""
        self._max_frame_interval_s = max_frame_interval_s
        self._stage_monitor = _StageMonitor()
        self._field_index = 0
        self._is_changing_field = False
        self._pending_change: ViewChange | None = None
        self._settling_remaining_s = 0.0
        self._holdoff_remaining_s = 0.0
        self._unmatched_duration_s = 0.0
        self._travelled_distance_um = 0.0
        self._recent_shift_um = 0j
        self._channel: tuple[str, ...] | None = None
        self._um_per_px: float | None = None
        self._previous_t_s = math.inf

    def continue_numbering(self, previous: FieldMonitor) -> None:
        """Start at the field index after that of `previous`. Call it before the first frame."""
        self._field_index = previous._field_index + 1

    def update_field(
        self, frame: Frame, detections: Detections, tracking: TrackingUpdate
    ) -> FieldState:
        """Advance the state machine by one frame, given its detections and the tracker's result."""
        motion = tracking.motion
        is_frame_late = frame.t_s - self._previous_t_s > self._max_frame_interval_s
        self._previous_t_s = frame.t_s
        if frame.uncertain:
            are_tracks_visible = tracking.gap_s <= FIELD.settling_time_s
            is_new_field = False
        else:
            are_tracks_visible = motion.is_aligned
            self._update_channel(frame)
            self._update_motion_state(motion, len(detections), tracking.gap_s)
            is_new_field = self._update_field_index(frame, len(detections), tracking)
        if tracking.follows_pause or not are_tracks_visible:
            self._settling_remaining_s = FIELD.settling_time_s
        if detections.has_light_changed:
            self._record_change("light")
        is_stationary = self._settling_remaining_s <= 0
        if is_stationary:
            self._is_changing_field = False
            self._travelled_distance_um = 0.0
        change = "light" if detections.has_light_changed else self._pending_change
        self._pending_change = None
        return FieldState(
            field_index=self._field_index,
            change=change,
            size_um=tracking.bounds.size_um,
            is_stationary=is_stationary,
            is_frame_late=is_frame_late,
            has_valid_positions=is_stationary and motion.is_aligned and not motion.shift_um,
            are_tracks_matched=motion.is_aligned,
            are_tracks_visible=are_tracks_visible,
            should_delete_tracks=is_new_field,
        )

    @staticmethod
    def create_view(state: FieldState, *, is_in_focus: bool) -> View:
        """Return the view of a frame. It is settled if it is stationary, in focus and not late."""
        is_settled = state.is_stationary and is_in_focus and not state.is_frame_late
        return View(state.field_index, is_settled, state.change, state.size_um)

    def _update_channel(self, frame: Frame) -> None:
        """Suspend focus detection when the tracked channel changes, since the contrast does too."""
        channel = frame.channels[frame.tracked : frame.tracked + 1]
        if self._channel not in (None, channel):
            self._holdoff_remaining_s = FIELD.channel_holdoff_s
        self._channel = channel

    def _update_motion_state(self, motion: GlobalMotion, detection_count: int, dt_s: float) -> None:
        """Advance the timers by `dt_s`, and record any disturbance that `motion` indicates."""
        self._settling_remaining_s -= dt_s
        self._holdoff_remaining_s -= dt_s
        self._unmatched_duration_s = 0.0 if motion.is_aligned else self._unmatched_duration_s + dt_s
        decay = math.exp(-dt_s / FIELD.shift_time_constant_s)
        self._recent_shift_um = self._recent_shift_um * decay + motion.shift_um
        self._travelled_distance_um += abs(motion.shift_um)
        is_blank = _is_blank(detection_count)
        if abs(motion.shift_um) > GLOBAL_MOTION.alignment_tolerance_um or not motion.is_aligned:
            self._record_change("focus" if is_blank else "jump")
        if not motion.is_aligned:
            return
        velocity_um_s = motion.flow_um_s + self._recent_shift_um / FIELD.shift_time_constant_s
        has_contrast_changed = abs(motion.log_contrast_change) > FIELD.refocus_log_contrast_change
        has_few_matches = FIELD.max_detections_per_match * motion.matched_count < detection_count
        if abs(velocity_um_s) > GLOBAL_MOTION.min_stage_speed_um_s:
            self._travelled_distance_um += abs(motion.flow_um_s) * dt_s
            self._record_change("jump")
        elif has_contrast_changed and self._holdoff_remaining_s < 0:
            self._record_change("focus")
        elif self._is_changing_field and (
            motion.is_moving_in_unison or (has_few_matches and not is_blank)
        ):
            self._record_change("jump")

    def _update_field_index(
        self, frame: Frame, detection_count: int, tracking: TrackingUpdate
    ) -> bool:
        """Start a new field and return True if the frame shows another part of the sample."""
        is_new_objective = self._um_per_px not in (None, frame.capture.um_per_px)
        self._um_per_px = frame.capture.um_per_px
        is_new_stage_field = self._stage_monitor.update_position(frame, tracking)
        timeout_s = max(
            FIELD.blank_timeout_s if _is_blank(detection_count) else FIELD.unmatched_timeout_s,
            FIELD.min_timeout_intervals * tracking.gap_s,
        )
        max_travel_um = FIELD.max_travel_fraction * min(tracking.bounds.size_um)
        if not (
            is_new_stage_field
            or is_new_objective
            or self._unmatched_duration_s > timeout_s
            or self._travelled_distance_um >= max_travel_um
        ):
            return False
        if not self._is_changing_field:
            self._field_index += 1
        self._is_changing_field = True
        self._unmatched_duration_s = 0.0
        self._travelled_distance_um = 0.0
        self._record_change("jump")
        return True

    def _record_change(self, change: ViewChange) -> None:
        """Restart the settling timer. Only a change that ends a settled period is reported."""
        if self._settling_remaining_s <= 0:
            self._pending_change = change
        self._settling_remaining_s = FIELD.settling_time_s


class _StageMonitor:
    """Detector of reported stage moves that leave the field and do not follow a cell."""

    def __init__(self) -> None:
        self._field_position_um: tuple[float, float] | None = None
        self._previous_position_um = (0.0, 0.0)
        self._field_width_um = self._field_height_um = 0.0
        self._last_motion_s = -math.inf
        self._first_id_of_move = 0
        self._is_following = False
        """The current move has kept a cell centred over a whole field. It stays set until the
        stage stops, even if that track is lost."""

    def update_position(self, frame: Frame, tracking: TrackingUpdate) -> bool:
        """Record the stage position of a frame, and return True if it starts a new field."""
        position_um = frame.capture.stage_um
        width_um, height_um = tracking.bounds.size_um
        self._field_width_um = max(self._field_width_um, width_um)
        self._field_height_um = max(self._field_height_um, height_um)
        if self._field_position_um is None:
            self._field_position_um = self._previous_position_um = position_um
        was_idle = frame.t_s - self._last_motion_s > FIELD.stage_idle_s
        if was_idle:
            self._is_following = False
        if position_um != self._previous_position_um:
            if was_idle:
                self._first_id_of_move = tracking.first_new_id
            self._last_motion_s = frame.t_s
            self._previous_position_um = position_um
        offset_fraction = max(
            abs(position_um[0] - self._field_position_um[0]) / self._field_width_um,
            abs(position_um[1] - self._field_position_um[1]) / self._field_height_um,
        )
        if self._is_following or offset_fraction < FIELD.min_stage_offset_fraction:
            return False
        earlier_tracks = tracking.tracks[tracking.tracks["id"] < self._first_id_of_move]
        off_centre_fraction = _compute_min_centre_distance(earlier_tracks, tracking.bounds)
        if off_centre_fraction < FIELD.near_centre_fraction:
            self._is_following = off_centre_fraction < FIELD.centred_fraction
            return False
        self._field_position_um = position_um
        return True


def _is_blank(detection_count: int) -> bool:
    return detection_count < GLOBAL_MOTION.min_reference_tracks


def _compute_min_centre_distance(tracks: TrackStateArray, bounds: Bounds) -> float:
    """Return the smallest Chebyshev distance from the centre, as a fraction of the image size."""
    width_um, height_um = bounds.size_um
    x_fraction = (tracks["x"] - bounds.left) / width_um
    y_fraction = (tracks["y"] - bounds.top) / height_um
    return float(np.maximum(abs(x_fraction - 0.5), abs(y_fraction - 0.5)).min(initial=1.0))
