"""Random access to a dataset's frames, with the classifications and grades of its tables."""

import math
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate

import numpy as np

from livetrack.acquire.files import Recording
from livetrack.analysis.datasets import ReviewDataset
from livetrack.core.arrays import BoolArray, IntArray
from livetrack.core.findings import Finding
from livetrack.core.frame import Frame
from livetrack.core.summary import AddedCellEntry, CorrectionEntry, FieldEntry, Summary
from livetrack.errors import InputError
from livetrack.motility.grades import GRADES, UNGRADED
from livetrack.pipeline.result import Result
from livetrack.store.run.reader import Run
from livetrack.viewer.display_frame import (
    HISTORY_DURATION_S,
    CellPositions,
    DisplayFrame,
    ImageLayer,
    SensorRegion,
    TrackHistory,
)
from livetrack.viewer.flagellum_data import read_stored_centrelines
from livetrack.viewer.review.track_table import TrackRows

_VIDEO_CACHE_BYTES = 100e6
_SEEK_MARGIN_FRAMES = 24
"""A seek starts this far before its target, so that stepping backwards needs few seeks."""
_MAX_SEQUENTIAL_FRAMES = 4 * _SEEK_MARGIN_FRAMES
"""Up to this distance ahead, frames are decoded in sequence instead of by seeking."""
_MAX_PRELOADED_FRAMES = 1000
_TIME_TOLERANCE_S = 1e-5
_MAX_CONFIRMATION_FRAMES = 12
"""Number of frames within which a track that continues is confirmed."""


class _CachedVideoReader:
    """A video with a cache of the last decoded frames, since seeking is slower than decoding."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._cache: OrderedDict[int, Frame] = OrderedDict()
        self._frames: Iterator[Frame] = recording.frames()
        self._next_index = 0
        plane_bytes = math.prod(recording.shape) * recording.dtype.itemsize
        self._capacity = max(int(_VIDEO_CACHE_BYTES / plane_bytes / len(recording.channels)), 1)

    def read_frame(self, index: int, should_continue: Callable[[], bool]) -> Frame | None:
        if index not in self._cache and not 0 <= index - self._next_index <= _MAX_SEQUENTIAL_FRAMES:
            self._next_index = max(index - min(_SEEK_MARGIN_FRAMES, self._capacity - 1), 0)
            self._frames = self._recording.frames(self._next_index)
        while index not in self._cache and index >= self._next_index and should_continue():
            if (frame := next(self._frames, None)) is None:
                return None
            self._cache[frame.index] = frame
            self._next_index = frame.index + 1
            if len(self._cache) > self._capacity:
                self._cache.popitem(last=False)
        return self._cache.get(index)


class FrameProvider:
    """The frames of a dataset's fields, concatenated and indexed from 0 to `frame_count - 1`.

    Except for `find_field_at`, its methods read files and belong on a background thread.
    """

    def __init__(self, dataset: ReviewDataset) -> None:
        self._exit_stack = ExitStack()
        self._run = self._exit_stack.enter_context(Run(dataset.run_directory))
        self._results_directory = dataset.directory
        self._frame_ranges = dataset.frame_ranges or [self._run.frames]
        self._range_offsets = [0, *accumulate(map(len, self._frame_ranges))]
        self.frame_count = self._range_offsets.pop()
        self.video_error: str | None = None
        """Error message, if the dataset's video cannot be opened."""
        self.channels: list[str] = []
        """Channels of the last frame that was read, other than the tracked one."""
        self._video: _CachedVideoReader | None = None
        if dataset.manifest.video is not None:
            try:
                recording = self._exit_stack.enter_context(dataset.open_video())
                self._video = _CachedVideoReader(recording)
            except InputError as error:
                self.video_error = str(error)
        self.has_pixels = self._video is not None or bool(self._run.recorded)
        self._interrupted_ids = self._find_interrupted_ids()
        self._history = TrackHistory()
        self._findings: dict[str, Finding] = {}
        self._cell_ids = np.empty(0, np.int64)
        self._grades = np.empty(0, np.uint8)
        self._candidate_ids = np.empty(0, np.int64)
        self._fields: list[FieldEntry] = []
        self._corrections: list[CorrectionEntry] = []
        self._fps: float | None = None

    def set_results(self, rows: TrackRows, summary: Summary) -> None:
        """Classify the tracks in `rows` as cells, and all others as candidates or debris."""
        grades = {row["track_id"]: GRADES.index(row["grade"]) for row in rows}
        cell_ids = sorted(grades)
        self._cell_ids = np.array(cell_ids, np.int64)
        self._grades = np.array([grades[track_id] for track_id in cell_ids], np.uint8)
        candidate_ids = [entry["track_id"] for entry in summary.get("candidates", ())]
        self._candidate_ids = np.array(candidate_ids, np.int64)
        self._fields = summary["fields"]
        self._corrections = summary["corrections"]
        self._fps = summary["fps"]
        self._history = TrackHistory()

    def find_index_at(self, t_s: float) -> int:
        """Return the index of the first frame at or after `t_s`, or else of the last frame."""
        index = bisect_left(
            range(self.frame_count),
            t_s - _TIME_TOLERANCE_S,
            key=lambda index: self._read_result(index).t_s,
        )
        return min(index, self.frame_count - 1)

    def find_indices(self, frames: range) -> range:
        """Return the indices of some frames of the run, which are all in one field."""
        for frame_range, offset in zip(self._frame_ranges, self._range_offsets, strict=True):
            if frames.start in frame_range:
                shift = offset - frame_range.start
                return range(frames.start + shift, min(frames.stop, frame_range.stop) + shift)
        return range(0)

    def find_field_at(self, t_s: float) -> int | None:
        """Return the counted field that contains `t_s`, if any."""
        for field in self._fields:
            elapsed_s = t_s - field["start_s"]
            if -_TIME_TOLERANCE_S <= elapsed_s <= field["duration_s"] + _TIME_TOLERANCE_S:
                return field["field"]
        return None

    def read_display_frame(
        self, index: int, channel: str | None, should_continue: Callable[[], bool]
    ) -> DisplayFrame:
        """Read a frame with its history.

        Args:
            index: Index among this provider's frames.
            channel: Channel name; None for the tracked channel.
            should_continue: Polled while a video is decoded. If it returns False, the result has
                no image.
        """
        result = self._read_result(index)
        self._extend_history(result.frame, self._find_range_and_offset(index)[1])
        tracks = result.tracks
        capture = result.capture
        is_candidate = tracks.visible & np.isin(tracks.id, self._candidate_ids)
        is_debris = tracks.confirmed & tracks.visible & ~np.isin(tracks.id, self._cell_ids)
        width_px, height_px = (round(size / capture.um_per_px) for size in result.view.size_um)
        history = self._history.get_frames_until(result.frame)
        return DisplayFrame(
            history=history or (self._build_cell_positions(result),),
            um_per_px=capture.um_per_px,
            box_px=SensorRegion.from_roi(capture.roi_px, width_px, height_px),
            image=self._read_image_layer(result, channel, should_continue),
            debris=self._build_positions(result, is_debris & ~is_candidate),
            candidates=self._build_positions(result, is_candidate),
            flagella_px=read_stored_centrelines(
                self._results_directory, result.frame, capture.um_per_px
            ),
            findings=tuple(
                finding for finding in self._findings.values() if finding.field == result.view.field
            ),
        )

    def close(self) -> None:
        """Close the run and the video."""
        self._exit_stack.close()

    def _find_range_and_offset(self, index: int) -> tuple[range, int]:
        range_index = bisect_right(self._range_offsets, index) - 1
        return self._frame_ranges[range_index], index - self._range_offsets[range_index]

    def _read_result(self, index: int) -> Result:
        frame_range, offset = self._find_range_and_offset(index)
        return self._run.result(frame_range[offset])

    def _extend_history(self, frame_index: int, offset: int) -> None:
        """Load the history up to a frame of the run, which is `offset` frames into its field."""
        history_length = round(HISTORY_DURATION_S * (self._fps or 1))
        start_index = frame_index - min(history_length, _MAX_PRELOADED_FRAMES, offset)
        latest = self._history.latest
        if latest is not None and start_index <= latest.frame <= frame_index:
            start_index = latest.frame + 1
        else:
            self._history = TrackHistory()
            self._findings = {}
        for result in self._run.results(start_index, frame_index + 1):
            self._history.add_frame(self._build_cell_positions(result))
            self._findings |= {finding.analyser: finding for finding in result.findings}

    def _read_image_layer(
        self, result: Result, channel: str | None, should_continue: Callable[[], bool]
    ) -> ImageLayer | None:
        if self._video is None:
            frame = self._run.frame(result.frame)
        else:
            frame = self._video.read_frame(result.frame, should_continue)
        if frame is None:
            return None
        planes = dict(zip(frame.channel_names, frame.planes, strict=True))
        self.channels = [name for name in planes if name != frame.channel_names[frame.tracked]]
        pixels = frame.pixels if channel is None else planes.get(channel)
        if pixels is None:
            return None
        return ImageLayer.from_roi(pixels, result.capture.roi_px, result.capture.binning)

    def _build_cell_positions(self, result: Result) -> CellPositions:
        added_cells = [
            entry
            for entry in self._corrections
            if entry["action"] == "added"
            and entry["applied"]
            and entry["field"] == self.find_field_at(result.t_s)
        ]
        is_cell = result.tracks.visible & np.isin(result.tracks.id, self._cell_ids)
        is_interrupted = result.tracks.measured & np.isin(result.tracks.id, self._interrupted_ids)
        return self._build_positions(result, is_cell | is_interrupted, added_cells)

    def _find_interrupted_ids(self) -> IntArray:
        """Return the tracks of the run's first frame that end before they are confirmed.

        Some videos start with a few frames from another time. Their swimmers are in no table, and
        are marked as too brief to grade.
        """
        start_index = self._run.frames.start
        results = list(self._run.results(start_index, start_index + _MAX_CONFIRMATION_FRAMES))
        if not results:
            return np.empty(0, np.int64)
        confirmed_ids = [result.tracks.id[result.tracks.confirmed] for result in results]
        return np.setdiff1d(results[0].tracks.id, np.concatenate(confirmed_ids))

    def _build_positions(
        self, result: Result, row_mask: BoolArray, added_cells: Sequence[AddedCellEntry] = ()
    ) -> CellPositions:
        capture = result.capture
        added_ids = [cell["track_id"] for cell in added_cells]
        added_xy_px = [(cell["x_px"], cell["y_px"]) for cell in added_cells]
        track_ids = np.array([*result.tracks.id[row_mask], *added_ids], np.int64)
        xy_px = np.vstack([capture.sample_to_sensor(result.tracks.xy_um[row_mask]), *added_xy_px])
        # The extra element covers ids above the last cell id.
        grades = np.append(self._grades, np.uint8(0))[self._cell_ids.searchsorted(track_ids)]
        grades[~np.isin(track_ids, self._cell_ids)] = UNGRADED
        return CellPositions.from_unsorted(
            result.frame, result.t_s, track_ids, xy_px, grades, capture.stage_um
        )
