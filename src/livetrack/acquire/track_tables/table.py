"""A validated and calibrated track table."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, repeat
from pathlib import Path

import numpy as np

from livetrack.acquire.files.recording import FPS_RANGE, create_calibration_error
from livetrack.acquire.files.units import (
    convert_to_micrometres,
    convert_to_seconds,
    parse_pixel_size_um,
)
from livetrack.acquire.track_tables.raw import RawTrackTable, check_spot_count
from livetrack.acquire.track_tables.replay import replay_tracks
from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.frame import Capture
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.errors import FileFormatError

_MAX_FRAMES_PER_SPOT = 100
_MAX_ABSOLUTE_VALUE = 1e8
_TIME_TOLERANCE_S = 1e-5
_MAX_UNIT_UM = 1000
_MIN_STAGE_STEP_UM = 0.05
_MIN_FOLLOWING_FRACTION = 0.25
"""The stage was following a cell if it moved in this fraction of the frames between two fields."""


class TrackTable:
    """Imported tracks, created by `read_track_table`. A track continues across missing frames.

    Attributes:
        frame_count: Number of frames from the first spot to the last.
        fps: Mean frame rate.
        um_per_px: Pixel size, if known.
        capture: Settings of every frame, except the stage position. Without a pixel size, one
            pixel is one micrometre.
    """

    def __init__(
        self, path: Path, raw_table: RawTrackTable, fps: float | None, um_per_px: float | None
    ) -> None:
        columns = _validate_columns(raw_table.columns)
        spot_frames = columns["frame"].astype(np.int64)
        frames, frame_starts = np.unique(spot_frames, return_index=True)
        if len(frames) < 2:
            raise FileFormatError(
                "it has no tracks through time; export the spots after linking them."
            )
        frame_step = int(np.gcd.reduce(np.diff(frames)))
        self.frame_count = int(frames[-1] - frames[0]) // frame_step + 1
        if self.frame_count > _MAX_FRAMES_PER_SPOT * len(spot_frames):
            raise FileFormatError(
                f"its frames extend to {frames[-1]:,}, most of them empty; check the frame column."
            )
        self._frame_indices = np.arange(frames[0], frames[-1] + 1, frame_step)
        self._frame_offsets = (spot_frames - frames[0]) // frame_step
        self._track_ids = columns["track"].astype(np.int64)

        times_s = (
            frames / fps
            if fps
            else _compute_frame_times_s(columns.get("t"), raw_table.time_unit, frames, frame_starts)
        )
        unit_um, self.um_per_px = _resolve_scale_um(raw_table, um_per_px)
        if times_s is None or unit_um is None:
            raise create_calibration_error(
                path, has_rate=times_s is not None, has_scale=unit_um is not None
            )
        self.fps = fps or float((frames[-1] - frames[0]) / (times_s[-1] - times_s[0]))
        self.capture = Capture(self.um_per_px or 1.0)
        self._times_s = np.interp(self._frame_indices, frames, times_s)
        self._xy_um = np.column_stack([columns["x"], columns["y"]]) * unit_um
        self._is_measured = columns.get("measured", np.ones(len(spot_frames))) != 0
        self._stage_um = np.zeros((self.frame_count, 2))
        if raw_table.pixel_size and {"x_px", "y_px"} <= columns.keys():
            xy_px = np.column_stack([columns["x_px"], columns["y_px"]])[frame_starts]
            stage_um = (self._xy_um[frame_starts] - xy_px * self.capture.um_per_px).round(2)
            self._stage_um = stage_um[frames.searchsorted(self._frame_indices, "right") - 1]

        self._fields = raw_table.fields
        self._unit_um = unit_um
        # The field intervals are on the table's clock, even if `fps` overrides it.
        table_times = columns.get("t", spot_frames)[frame_starts]
        self._table_times = np.interp(self._frame_indices, frames, table_times)
        _check_track_spans(self._track_ids, self._frame_offsets)

    def get_capture(self, frame_index: int) -> Capture:
        """Return the settings of a frame, with the stage position if the table implies one."""
        x_um, y_um = self._stage_um[self._frame_indices.searchsorted(frame_index)].tolist()
        return replace(self.capture, stage_um=(x_um, y_um)) if x_um or y_um else self.capture

    def iter_frame_tracks(self) -> Iterator[tuple[int, float, Tracks, View]]:
        """Yield the index, time, tracks and view of each frame."""
        tracks_by_frame = replay_tracks(
            track_ids=self._track_ids,
            frame_offsets=self._frame_offsets,
            xy_um=self._xy_um,
            is_measured=self._is_measured,
            frame_times_s=self._times_s,
        )
        for offset, (tracks, view) in enumerate(
            zip(tracks_by_frame, self._iter_views(), strict=True)
        ):
            yield int(self._frame_indices[offset]), float(self._times_s[offset]), tracks, view

    def _iter_views(self) -> Iterator[View]:
        """Yield each frame's view. Tracks are measured while following, but are in no field."""
        steps_um = np.diff(self._stage_um, axis=0, prepend=self._stage_um[:1])
        is_moving = np.hypot(*steps_um.T) > _MIN_STAGE_STEP_UM
        offset = 0
        for view, group in groupby(map(self._build_view, self._table_times)):
            count = sum(1 for _ in group)
            moving_fraction = is_moving[offset : offset + count].mean()
            if not view.settled and moving_fraction >= _MIN_FOLLOWING_FRACTION:
                view = replace(view, settled=True, is_selected=True)
            yield from repeat(view, count)
            offset += count

    def _build_view(self, t_s: float) -> View:
        started_count = bisect_right(
            self._fields, t_s + _TIME_TOLERANCE_S, key=lambda field: field.start_s
        )
        field_index = max(started_count - 1, 0)
        field = self._fields[field_index]
        width, height = field.size
        return View(
            field=field_index,
            settled=bool(started_count and t_s <= field.end_s + _TIME_TOLERANCE_S),
            change=None,
            size_um=(width * self._unit_um, height * self._unit_um),
        )


def _validate_columns(columns: dict[str, FloatArray]) -> dict[str, FloatArray]:
    """Check that the tracks are unbranched and in one plane, and return them sorted by frame."""
    order = np.lexsort((columns["track"], columns["frame"]))
    columns = {name: values[order] for name, values in columns.items()}
    for name in ("track", "frame", "x", "y"):
        values = columns[name]
        is_invalid = ~(np.abs(values) < _MAX_ABSOLUTE_VALUE)
        if name in ("track", "frame"):
            is_invalid |= (values < 0) | (values != np.round(values))
        if is_invalid.any():
            raise FileFormatError(
                f"a spot has the invalid {name} {values[is_invalid][0]:g}; correct it."
            )
    is_duplicate = (np.diff(columns["track"]) == 0) & (np.diff(columns["frame"]) == 0)
    if is_duplicate.any():
        track_id, frame = (columns[name][is_duplicate.argmax()] for name in ("track", "frame"))
        raise FileFormatError(
            f"track {track_id:.0f} has two spots in frame {frame:.0f}; "
            "track again without splitting or merging, and use one table per recording."
        )
    if len(np.unique(columns.get("z", ()))) > 1:
        raise FileFormatError("its spots are at several depths; use tracks in one X-Y plane.")
    return columns


def _check_track_spans(track_ids: IntArray, frame_offsets: IntArray) -> None:
    """Apply the spot limit to the tracks with their gaps filled."""
    first_offsets = frame_offsets[np.unique(track_ids, return_index=True)[1]]
    last_offsets = frame_offsets[::-1][np.unique(track_ids[::-1], return_index=True)[1]]
    check_spot_count(int((last_offsets - first_offsets + 1).sum()))


def _compute_frame_times_s(
    spot_times: FloatArray | None, time_unit: str | None, frames: IntArray, frame_starts: IntArray
) -> FloatArray | None:
    """Return the time of each frame that has spots, or None if the table has no real times."""
    unit_s = convert_to_seconds(1, time_unit)
    if spot_times is None or unit_s is None:
        return None
    times = np.minimum.reduceat(spot_times, frame_starts)
    interval = (times[-1] - times[0]) / (frames[-1] - frames[0])
    if interval == 0 or math.isclose(interval, 1):  # ImageJ's values for an unknown interval.
        return None
    if not (np.diff(times) > 0).all() or not FPS_RANGE[0] <= 1 / interval / unit_s <= FPS_RANGE[1]:
        raise FileFormatError("its times do not increase plausibly with its frames; specify `fps`.")
    return times * unit_s


def _resolve_scale_um(
    raw_table: RawTrackTable, um_per_px: float | None
) -> tuple[float | None, float | None]:
    """Return the size in micrometres of one unit of x, and of one pixel. Unknown is None."""
    if (unit_um := convert_to_micrometres(1, raw_table.space_unit)) is None:
        unit_um = um_per_px or parse_pixel_size_um(raw_table.pixel_size)
        return unit_um, unit_um
    if raw_table.pixel_size is None:
        # Inches and centimetres come from the print resolution of an uncalibrated TIFF.
        if unit_um > _MAX_UNIT_UM:
            raise FileFormatError(
                f"its unit, {raw_table.space_unit}, is that of a print resolution; set the pixel "
                "size in Fiji's Image > Properties, and track again."
            )
        return unit_um, um_per_px
    pixel_um = um_per_px or parse_pixel_size_um(raw_table.pixel_size, raw_table.space_unit)
    return pixel_um and pixel_um / raw_table.pixel_size, pixel_um
