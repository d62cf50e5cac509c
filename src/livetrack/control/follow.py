"""The routine that keeps one cell at the centre of the image. Positions are x + iy in µm."""

import math
import time
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrack.control.stage import StageController
from livetrack.core.tracks import Tracks
from livetrack.errors import StateError
from livetrack.pipeline.result import Result
from livetrack.rules.triggers import select_target_cell

SMOOTHING_TIME_CONSTANT_S = 0.25
"""Long enough that the stage follows the average path and not the beat of the head."""
PREDICTION_HORIZON_S = 0.05
"""Approximate latency from a frame to the resulting stage motion."""
CENTRING_SPEED_UM_S = 200.0
"""Speed of the initial centring, low enough that every frame can still be measured."""

MIN_SLOW_READ_DURATION_S = 0.004
"""A stage whose position takes longer to read is moved at intervals, and rests in between. Its
position during a move is unknown, so continuous motion would leave no frame to measure."""

_READS_PER_MOVE_INTERVAL = 20
"""Interval between the moves of a slow stage, in read durations. A move takes about four."""
_MIN_MOVE_INTERVAL_S = 0.5
_MAX_MOVE_INTERVAL_S = 1.0
_MAX_COMPENSATED_DELAY_S = 0.75
_MAX_MOVE_FRACTION = 0.3
"""A slow stage is moved early once its move reaches this fraction of the view's shorter side."""
_UNCERTAIN_HISTORY_S = 0.75
"""Length of the latest part of the path, which may belong to another object."""
_REFERENCE_VELOCITY_INTERVAL_S = 0.5
"""Length of the path before the uncertain part, which gives the reference velocity."""
_RECENT_VELOCITY_INTERVAL_S = 0.2
_MIN_TARGET_SPEED_UM_S = 15.0
"""A slower cell cannot be identified by its velocity."""
_STALL_SPEED_FRACTION = 0.65
"""A track below this fraction of the reference speed is suspect. A turn preserves the speed."""
_MAX_VELOCITY_ERROR_FRACTION = 0.8
"""Maximum velocity error of a successor, as a fraction of the reference speed."""
_CONTACT_RADIUS_UM = 7.0
_TRACK_INITIATION_DELAY_S = 0.2


class FollowRoutine:
    """Steers the stage to a smoothed prediction of a cell's position.

    Args:
        stage: The stage to steer.
        track_id: The cell, which must be in `result`.
        result: The latest result.
        duration_s: Time after which following ends, or None for no limit.
    """

    def __init__(
        self, stage: StageController, track_id: int, result: Result, duration_s: float | None
    ) -> None:
        if track_id not in result.cells.id:
            raise StateError(f"There is no cell {track_id} in view; select a visible cell.")
        self._stage = stage
        self._reidentifier = TargetReidentifier(track_id)
        self._previous_t_s = result.t_s
        self._last_move_s = -math.inf
        self._last_view_um = 0j
        self._min_clock_offset_s = time.perf_counter() - result.t_s
        self._deadline_s = result.t_s + (duration_s or math.inf)
        position_um = self._reidentifier.locate_target(result.t_s, result.tracks) or 0j
        self._smoothed_um = self._double_smoothed_um = position_um
        self._centre_offset_um = position_um - _compute_view_centre_um(result)

    @property
    def track_id(self) -> int:
        """The id of the cell's current track."""
        return self._reidentifier.track_id

    def process_result(self, result: Result) -> str | None:
        """Update the stage's target from a result. Return the reason if following has ended."""
        if (position_um := self._reidentifier.locate_target(result.t_s, result.tracks)) is None:
            return f"Cell {self.track_id} was lost."
        if result.t_s >= self._deadline_s:
            return f"Cell {self.track_id} was followed for the requested time."
        dt_s = result.t_s - self._previous_t_s
        self._previous_t_s = result.t_s
        # Double exponential smoothing: the lag between the two averages gives the velocity.
        gain = -math.expm1(-dt_s / SMOOTHING_TIME_CONSTANT_S)
        self._smoothed_um += gain * (position_um - self._smoothed_um)
        self._double_smoothed_um += gain * (self._smoothed_um - self._double_smoothed_um)
        lag_um = self._smoothed_um - self._double_smoothed_um
        move_interval_s = self._get_move_interval_s()
        # The cell crosses the centre halfway between two moves.
        horizon_s = PREDICTION_HORIZON_S + self._measure_delay_s(result.t_s) + move_interval_s / 2
        predicted_um = self._smoothed_um + lag_um * (1 + horizon_s / SMOOTHING_TIME_CONSTANT_S)
        if distance_um := abs(self._centre_offset_um):
            self._centre_offset_um *= max(1 - CENTRING_SPEED_UM_S * dt_s / distance_um, 0)
        centre_to_origin_um = complex(*result.capture.stage_um) - _compute_view_centre_um(result)
        view_um = predicted_um - self._centre_offset_um + centre_to_origin_um
        if result.t_s >= self._last_move_s + move_interval_s or abs(
            view_um - self._last_view_um
        ) > _MAX_MOVE_FRACTION * min(result.view.size_um):
            self._stage.set_target(self._stage.view_to_stage(view_um))
            self._last_move_s = result.t_s
            self._last_view_um = view_um
        return None

    def build_details(self) -> dict[str, object]:
        """Return the `details` of the routine's events."""
        return {"cell": self.track_id}

    def _get_move_interval_s(self) -> float:
        if (read_duration_s := self._stage.read_duration_s) < MIN_SLOW_READ_DURATION_S:
            return 0.0
        interval_s = _READS_PER_MOVE_INTERVAL * read_duration_s
        return min(max(interval_s, _MIN_MOVE_INTERVAL_S), _MAX_MOVE_INTERVAL_S)

    def _measure_delay_s(self, t_s: float) -> float:
        """Return how much later than the fastest result so far this one is, as after a backlog."""
        offset_s = time.perf_counter() - t_s
        self._min_clock_offset_s = min(self._min_clock_offset_s, offset_s)
        return min(offset_s - self._min_clock_offset_s, _MAX_COMPENSATED_DELAY_S)


def find_fastest_cell(result: Result) -> int:
    """Return the id of the detected cell with the highest VAP that is not about to leave."""
    cells = result.cells
    rows = np.flatnonzero(~cells.coasting & ~np.isnan(result.latest("vap_um_s")))
    if not len(rows):
        raise StateError("No cell has been measured yet; try again in a second.")
    return int(cells.id[select_target_cell(result, rows)])


class _Observation(NamedTuple):
    t_s: float
    position_um: complex
    tracks: Tracks


class TargetReidentifier:
    """Follows one cell across changes of track id, by the continuity of its velocity."""

    def __init__(self, track_id: int) -> None:
        self.track_id = track_id
        self._history: deque[_Observation] = deque()
        self._last_detected_s = 0.0

    def locate_target(self, t_s: float, tracks: Tracks) -> complex | None:
        """Return the cell's position on the sample at `t_s`, or None if it is lost."""
        position_um = next(map(complex, _get_track_position_um(tracks, self.track_id)), None)
        if not tracks.coasting[tracks.id == self.track_id].all():
            self._last_detected_s = t_s
        history = self._history
        trusted_s = t_s - _UNCERTAIN_HISTORY_S
        while len(history) > 1 and history[1].t_s <= trusted_s - _REFERENCE_VELOCITY_INTERVAL_S:
            history.popleft()
        if history and history[0].t_s <= trusted_s - _REFERENCE_VELOCITY_INTERVAL_S / 2:
            position_um = self._reassess_target(t_s, tracks, position_um)
        if position_um is not None:
            self._history.append(_Observation(t_s, position_um, tracks))
        return position_um

    def _reassess_target(
        self, t_s: float, tracks: Tracks, position_um: complex | None
    ) -> complex | None:
        """Return the position of a successor, an extrapolated position, or `position_um`."""
        oldest = self._history[0]
        trusted = self._get_observation_at(t_s - _UNCERTAIN_HISTORY_S)
        recent = self._get_observation_at(t_s - _RECENT_VELOCITY_INTERVAL_S)
        if trusted.t_s == oldest.t_s:
            return position_um
        velocity_um_s = (trusted.position_um - oldest.position_um) / (trusted.t_s - oldest.t_s)
        if (speed_um_s := abs(velocity_um_s)) < _MIN_TARGET_SPEED_UM_S:
            return position_um
        current_um = _get_track_position_um(tracks, self.track_id)
        distances_um = abs(current_um - _get_track_position_um(recent.tracks, self.track_id))
        is_stalled = (distances_um < _STALL_SPEED_FRACTION * speed_um_s * (t_s - recent.t_s)).any()
        undetected_s = t_s - self._last_detected_s
        if is_stalled or undetected_s > _RECENT_VELOCITY_INTERVAL_S / 2:
            successor_id = self._find_successor(t_s, tracks, velocity_um_s)
            if successor_id is not None:
                return self._switch_track(successor_id, t_s, tracks)
        if position_um is None and undetected_s < _UNCERTAIN_HISTORY_S:
            return trusted.position_um + velocity_um_s * (t_s - trusted.t_s)
        return position_um

    def _find_successor(self, t_s: float, tracks: Tracks, velocity_um_s: complex) -> int | None:
        """Return the track that best matches the velocity, if it is better than the current one."""
        trusted = self._get_observation_at(t_s - _UNCERTAIN_HISTORY_S)
        recent = self._get_observation_at(t_s - _RECENT_VELOCITY_INTERVAL_S)
        track_ids, rows, recent_rows = np.intersect1d(
            tracks.id, recent.tracks.id, assume_unique=True, return_indices=True
        )
        speed_um_s = abs(velocity_um_s)
        positions_um = tracks.xy_um[rows] @ (1, 1j)
        recent_positions_um = recent.tracks.xy_um[recent_rows] @ (1, 1j)
        recent_um_s = (positions_um - recent_positions_um) / (t_s - recent.t_s)
        implied_um_s = (positions_um - trusted.position_um) / (t_s - trusted.t_s)
        errors = (abs(implied_um_s - velocity_um_s) + abs(recent_um_s - velocity_um_s)) / speed_um_s
        errors[tracks.coasting[rows]] = np.inf
        max_error = errors[track_ids == self.track_id].min(initial=_MAX_VELOCITY_ERROR_FRACTION)
        candidates = [
            index
            for index in np.flatnonzero(errors < max_error)
            if self._was_adjacent(track_ids[index], trusted.t_s, speed_um_s)
        ]
        return int(track_ids[min(candidates, key=errors.item)]) if candidates else None

    def _switch_track(self, track_id: int, t_s: float, tracks: Tracks) -> complex:
        """Adopt a track, and replace the uncertain path by a straight line to its position."""
        trusted = self._get_observation_at(t_s - _UNCERTAIN_HISTORY_S)
        position_um = complex(_get_track_position_um(tracks, track_id)[0])
        self.track_id = track_id
        self._last_detected_s = t_s
        velocity_um_s = (position_um - trusted.position_um) / (t_s - trusted.t_s)
        self._history = deque(
            observation._replace(
                position_um=trusted.position_um + velocity_um_s * (observation.t_s - trusted.t_s)
            )
            if observation.t_s > trusted.t_s
            else observation
            for observation in self._history
        )
        return position_um

    def _was_adjacent(self, track_id: int, since_s: float, speed_um_s: float) -> bool:
        """Return True if a track touched the cell or started beside it, as an id switch needs."""
        radius_um = _CONTACT_RADIUS_UM
        for observation in self._history:
            if observation.t_s < since_s:
                continue
            positions_um = _get_track_position_um(observation.tracks, track_id)
            if (abs(positions_um - observation.position_um) < radius_um).any():
                return True
            radius_um = _CONTACT_RADIUS_UM
            if not len(positions_um):
                radius_um += _TRACK_INITIATION_DELAY_S * speed_um_s
        return False

    def _get_observation_at(self, t_s: float) -> _Observation:
        """Return the latest observation at or before `t_s`, or else the oldest."""
        earlier = (observation for observation in reversed(self._history) if observation.t_s <= t_s)
        return next(earlier, self._history[0])


def _get_track_position_um(tracks: Tracks, track_id: int) -> NDArray[np.complex128]:
    """Return a track's position in an array of length 1, or of length 0 if it is absent."""
    return np.asarray(tracks.xy_um[tracks.id == track_id] @ (1, 1j))


def _compute_view_centre_um(result: Result) -> complex:
    capture = result.capture
    half_pixel_um = capture.um_per_image_px / 2 * (1 + 1j)
    return complex(*capture.origin_um) - half_pixel_um + complex(*result.view.size_um) / 2
