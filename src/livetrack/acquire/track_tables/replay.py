"""Conversion of complete tracks to the per-frame output of a tracker."""

from collections.abc import Iterator

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.core.tracks import MAX_TRACKS, Tracks
from livetrack.errors import LimitError


def replay_tracks(
    *,
    track_ids: IntArray,
    frame_offsets: IntArray,
    xy_um: FloatArray,
    is_measured: BoolArray,
    frame_times_s: FloatArray,
    spot_times_s: FloatArray | None = None,
) -> Iterator[Tracks]:
    """Yield the live tracks of each frame. A track coasts in the frames where it has no spot.

    Args:
        track_ids: (n,) track of each spot.
        frame_offsets: (n,) index of each spot's frame in `frame_times_s`, in ascending order.
        xy_um: (n, 2) position of each spot.
        is_measured: (n,) False for a spot whose position is an estimate.
        frame_times_s: Time of every frame, including those without spots.
        spot_times_s: (n,) time of each spot if it differs from the frame's, as in a scanned image.
    """
    unique_ids, track_indices = np.unique(track_ids, return_inverse=True)
    last_offsets = np.zeros(len(unique_ids), np.int64)
    np.maximum.at(last_offsets, track_indices, frame_offsets)
    frame_starts = frame_offsets.searchsorted(np.arange(len(frame_times_s) + 1))
    latest_xy_um = np.empty((len(unique_ids), 2))
    slots = np.full(len(unique_ids), -1)
    free_slots = list(range(MAX_TRACKS - 1, -1, -1))
    live_indices = np.empty(0, np.int64)
    for offset, t_s in enumerate(frame_times_s.tolist()):
        spots = slice(frame_starts[offset], frame_starts[offset + 1])
        detected_indices = track_indices[spots]
        new_indices = detected_indices[slots[detected_indices] < 0]
        if len(new_indices) > len(free_slots):
            raise LimitError(f"More than {MAX_TRACKS:,} tracks exist at once; crop the table.")
        slots[new_indices] = [free_slots.pop() for _ in new_indices]
        live_indices = np.sort(np.append(live_indices, new_indices))
        latest_xy_um[detected_indices] = xy_um[spots]

        rows = live_indices.searchsorted(detected_indices)
        all_true = np.ones(len(live_indices), np.bool_)
        measured = ~all_true
        measured[rows] = is_measured[spots]
        coasting = all_true.copy()
        coasting[rows] = False
        times_s = np.full(len(live_indices), t_s)
        if spot_times_s is not None:
            times_s[rows] = spot_times_s[spots]
        yield Tracks(
            id=unique_ids[live_indices],
            slot=slots[live_indices],
            xy_um=latest_xy_um[live_indices],
            t_s=times_s,
            measured=measured,
            coasting=coasting,
            confirmed=all_true,
            is_cell=all_true,
            visible=all_true,
        )
        has_ended = last_offsets[live_indices] == offset
        free_slots += slots[live_indices[has_ended]].tolist()
        live_indices = live_indices[~has_ended]
