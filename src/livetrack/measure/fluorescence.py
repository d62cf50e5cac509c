"""Fluorescence of each cell in each plane, at the cell's position at the time of that plane."""

from collections import deque
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, GreyImage, IntArray
from livetrack.core.frame import Frame
from livetrack.core.jit.decorators import kernel
from livetrack.core.tracks import MAX_TRACKS, Tracks
from livetrack.errors import ConfigurationError, LimitError
from livetrack.measure.neighbours import count_neighbours
from livetrack.measure.parameters import FLUORESCENCE
from livetrack.measure.photometry import (
    create_read_only_view,
    get_saturation_level,
    measure_apertures,
)
from livetrack.measure.records import CROWDED, OK, UNPLACED, FluorescenceReading
from livetrack.measure.settings import FluorescenceSettings

MAX_CHANNELS = 64
_MAX_HISTORY_FRAMES = 256


class LatestIntensities:
    """The most recent valid intensity of each track in each channel."""

    def __init__(self) -> None:
        self._ids_and_values: dict[str, tuple[IntArray, Float32Array]] = {}
        """For each channel, the track id and the intensity by slot."""

    def store_intensities(
        self, channel: str, tracks: Tracks, rows: IntArray, intensities: Float32Array
    ) -> None:
        """Store valid `intensities`, one for each of the `rows` of `tracks`.

        Raises:
            LimitError: There are more than `MAX_CHANNELS` channels.
        """
        if channel not in self._ids_and_values:
            if len(self._ids_and_values) == MAX_CHANNELS:
                raise LimitError(
                    f"Channel {channel!r} exceeds the limit of {MAX_CHANNELS} measured channels. "
                    "List the channels to measure in fluorescence.channels."
                )
            self._ids_and_values[channel] = (
                np.full(MAX_TRACKS, -1),
                np.zeros(MAX_TRACKS, np.float32),
            )
        ids, values = self._ids_and_values[channel]
        slots = tracks.slot[rows]
        ids[slots] = tracks.id[rows]
        values[slots] = intensities

    def store_reading(self, reading: FluorescenceReading, tracks: Tracks) -> None:
        """Store the valid intensities of a reading, matched to the rows of `tracks` by id."""
        is_valid = reading.status == OK
        _, rows, indices = np.intersect1d(tracks.id, reading.id[is_valid], return_indices=True)
        self.store_intensities(reading.channel, tracks, rows, reading.intensity[is_valid][indices])

    def get_intensities(self, tracks: Tracks) -> dict[str, Float32Array]:
        """Return the intensity of each row by channel, or NaN for a track that has had none."""
        return {
            channel: np.where(ids[tracks.slot] == tracks.id, values[tracks.slot], np.nan)
            for channel, (ids, values) in self._ids_and_values.items()
        }


class _HistoryEntry(NamedTuple):
    t_s: float
    tracks: Tracks


class FluorescenceMeter:
    """Photometry of the tracked objects in the planes of consecutive frames.

    Args:
        settings: The channels to measure and the aperture radius.
        head_um: Length of a head.
        is_stained: Whether the tracked plane itself shows fluorescence.
    """

    def __init__(self, settings: FluorescenceSettings, head_um: float, is_stained: bool) -> None:
        self._channels = settings.channels
        self._is_stained = is_stained
        self._first_channel: tuple[str, ...] | None = None
        self._radius_um = settings.radius_um or head_um
        self._crowding_radius_um = self._radius_um + FLUORESCENCE.crowding_margin_heads * head_um
        self._history: deque[_HistoryEntry] = deque(maxlen=_MAX_HISTORY_FRAMES)
        self._latest_intensities = LatestIntensities()

    def measure_fluorescence(
        self, frame: Frame, tracks: Tracks, settled: bool
    ) -> tuple[FluorescenceReading, ...]:
        """Return a reading of each selected plane of the next frame, or none unless `settled`."""
        history = self._history
        tracked_channel = frame.channels[frame.tracked : frame.tracked + 1]
        if self._first_channel is None:
            self._first_channel = tracked_channel
        if not settled:
            history.clear()
            return ()
        history.append(_HistoryEntry(frame.t_s, tracks))
        while len(history) > 2 and history[1].t_s < frame.t_s - FLUORESCENCE.max_plane_lead_s:
            history.popleft()
        channels = self._channels
        may_be_fluorescent = self._is_stained or tracked_channel != self._first_channel
        if frame.uncertain or (
            channels is None and len(frame.planes) == 1 and not may_be_fluorescent
        ):
            return ()
        return tuple(
            self._measure_plane(frame, tracks, channel, pixels, t_s)
            for channel, pixels, t_s in zip(
                frame.channel_names, frame.planes, frame.times_s, strict=True
            )
            if channels is None or channel in channels
        )

    def get_latest_intensities(self, tracks: Tracks) -> dict[str, Float32Array]:
        """Return each row's latest valid intensity by channel, or NaN if it has had none."""
        return self._latest_intensities.get_intensities(tracks)

    def _measure_plane(
        self, frame: Frame, tracks: Tracks, channel: str, pixels: GreyImage, t_s: float
    ) -> FluorescenceReading:
        if pixels.shape != frame.pixels.shape:
            raise ConfigurationError(
                f"Channel {channel!r} of frame {frame.index} differs in size from the tracked "
                f"channel: {pixels.shape} and {frame.pixels.shape}. Use the same ROI and binning "
                "for all channels."
            )
        capture = frame.capture
        um_per_px = capture.um_per_image_px
        xy_um, is_located = self._interpolate_positions(tracks, t_s)
        xy_px = capture.sample_to_image(xy_um)
        rows = np.flatnonzero(~tracks.coasting)
        status = np.where(is_located[rows], np.uint8(OK), np.uint8(UNPLACED))
        centres_px = xy_px.take(rows, axis=0)
        intensity, background = measure_apertures(
            create_read_only_view(pixels),
            centres_px,
            radius=self._radius_um / um_per_px,
            search_margin=self._compute_search_margin_um(t_s) / um_per_px,
            saturation_level=get_saturation_level(pixels, capture.bit_depth),
            status=status,
        )
        # Unconfirmed tracks may be noise, so neither they nor lost tracks count as neighbours.
        xy_px[~(tracks.confirmed & (tracks.visible | ~tracks.coasting))] = np.inf
        crowding_radius_px = self._crowding_radius_um / um_per_px
        has_neighbours = count_neighbours(centres_px, xy_px, crowding_radius_px, rows) > 0
        status[(has_neighbours | ~tracks.measured[rows]) & (status == OK)] = CROWDED
        is_valid = status == OK
        intensity[~is_valid] = np.nan
        self._latest_intensities.store_intensities(
            channel, tracks, rows[is_valid], intensity[is_valid]
        )
        return FluorescenceReading(
            channel, float(t_s), tracks.id[rows], intensity, background, status
        )

    def _interpolate_positions(self, tracks: Tracks, t_s: float) -> tuple[FloatArray, BoolArray]:
        """Return the (n, 2) position of each row at `t_s`, and a mask of the valid positions."""
        history = self._history
        now_s = history[-1].t_s
        if abs(t_s - now_s) < FLUORESCENCE.time_tolerance_s:
            return tracks.xy_um, np.ones(len(tracks), np.bool_)
        if len(history) < 2 or t_s < history[0].t_s - FLUORESCENCE.time_tolerance_s:
            return tracks.xy_um, np.zeros(len(tracks), np.bool_)
        # Extrapolation uses the velocity over an equally long interval before the latest frame.
        reference_s = min(t_s, 2 * now_s - t_s)
        start_index = max(sum(entry.t_s <= reference_s for entry in history) - 1, 0)
        start = history[start_index]
        end = history[start_index + 1 if t_s < now_s else -1]
        fraction = (t_s - start.t_s) / (end.t_s - start.t_s)
        max_lag_s = max(FLUORESCENCE.max_plane_lag_s, now_s - history[-2].t_s)
        if t_s > now_s + max_lag_s or fraction > FLUORESCENCE.max_interpolation_fraction:
            return tracks.xy_um, np.zeros(len(tracks), np.bool_)
        start_um, end_um = (
            _gather_past_positions(tracks.id, tracks.slot, past.id, past.slot, past.xy_um)
            for past in (start.tracks, end.tracks)
        )
        xy_um = start_um + fraction * (end_um - start_um)
        # Across a long interval, only stationary cells can be located.
        max_interval_s = FLUORESCENCE.max_plane_lead_s + FLUORESCENCE.max_plane_lag_s
        max_distance_um = np.inf if end.t_s - start.t_s <= max_interval_s else self._radius_um
        is_located = np.hypot(*(end_um - start_um).T) < max_distance_um
        return np.where(is_located[:, None], xy_um, tracks.xy_um), is_located

    def _compute_search_margin_um(self, t_s: float) -> float:
        """Return how far the beat may have displaced a head since the nearest tracked frame."""
        if abs(t_s - self._history[-1].t_s) < FLUORESCENCE.time_tolerance_s:
            return 0.0
        unobserved_s = min(abs(t_s - entry.t_s) for entry in self._history)
        return min(
            FLUORESCENCE.beat_speed_um_s * unobserved_s,
            FLUORESCENCE.max_search_margin_factor * self._radius_um,
        )


@kernel
def _gather_past_positions(
    ids: IntArray, slots: IntArray, past_ids: IntArray, past_slots: IntArray, past_xy: FloatArray
) -> FloatArray:
    """Return each current track's position in an earlier frame, or NaN if it did not exist."""
    xy = np.full((len(ids), 2), np.nan)
    rows_by_slot = np.full(max(slots) + 1 if len(slots) else 0, -1)
    for row, slot in enumerate(slots):
        rows_by_slot[slot] = row
    for past_row, slot in enumerate(past_slots):
        row = rows_by_slot[slot] if slot < len(rows_by_slot) else -1
        if row >= 0 and ids[row] == past_ids[past_row]:
            xy[row, 0], xy[row, 1] = past_xy[past_row, 0], past_xy[past_row, 1]
    return xy
