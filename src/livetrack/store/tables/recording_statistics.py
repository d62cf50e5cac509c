"""The statistics of a recording: counts by field, the time course and the image quality."""

from collections.abc import Iterable
from dataclasses import replace

from livetrack.core.flags import QualityFlag
from livetrack.core.summary import Summary, SummaryMetadata
from livetrack.measure.image_quality import QualityAggregator
from livetrack.motility.aggregation import (
    FieldAggregator,
    FieldCount,
    compute_cells_per_frame,
)
from livetrack.motility.flags import OVEREXPOSED_FLAG, iter_recording_flags
from livetrack.motility.overlap import OverlapEstimator
from livetrack.motility.records import RecordArray
from livetrack.motility.selection import SelectedFrames
from livetrack.motility.time_course import TimeCourse, compute_slopes_per_minute
from livetrack.motility.timeline import Timeline
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.store.summary import build_summary
from livetrack.store.summary_schema import encode_fast_cell
from livetrack.store.tables.candidates import CandidateCollector, create_candidates_flag


class RecordingStatistics:
    """Accumulator of a recording's summary.

    Add every result and every ended track first, and then the windows of the cells.

    Args:
        preset: The settings of the analysis.
        fps: Frame rate to report; None for the mean rate of the frames. A recording with gaps or
            repeated images always reports the rate of its new frames.
        recording_name: Name to report.
        has_pixels: False for tracks given only in micrometres, so that no pixel size is reported.
    """

    def __init__(
        self, preset: Preset, *, fps: float | None, recording_name: str | None, has_pixels: bool
    ) -> None:
        self._preset = preset
        self._fps = fps
        self._recording_name = recording_name
        self._has_pixels = has_pixels
        self.frame_count = 0
        self.field_aggregator = FieldAggregator(preset.motility)
        self.trailing_repeat_count = 0
        """Number of repeated images after the last frame. Set it before `build_summary`."""
        self._timeline = Timeline()
        self._time_course = TimeCourse()
        self._selected_frames = SelectedFrames()
        self._overlap_estimator = OverlapEstimator()
        self._quality_aggregator = QualityAggregator()
        self._candidate_collector = CandidateCollector()
        self._is_out_of_focus = False
        self._out_of_focus_s = 0.0
        self._first_result: Result | None = None
        self._last_result: Result | None = None

    @property
    def plugin_descriptions(self) -> dict[str, str]:
        """The plugins that were in use for the last frame."""
        return {} if self._last_result is None else self._last_result.plugin_descriptions

    def add_result(self, result: Result) -> None:
        """Add the next frame."""
        self.frame_count += 1
        if self._last_result is None:
            self._first_result = result
        elif self._is_out_of_focus:
            self._out_of_focus_s += result.t_s - self._last_result.t_s
        self._last_result = result
        self._timeline.add_frame(result.frame, result.t_s, result.repeat_count, result.view)
        if result.image_quality is not None:
            self._quality_aggregator.add_quality(result.image_quality)
            self._is_out_of_focus = result.image_quality.is_out_of_focus
        if self._preset.motility.enabled:
            self.field_aggregator.add_frame(
                result.t_s, result.view, result.motility.drift_um_s, result.tracks.coasting
            )
            view = result.view
            self._overlap_estimator.add_frame(result.t_s, result.capture, view, result.tracks)
            if view.settled:
                self._selected_frames.add_frame(is_selected=view.is_selected)
                if not view.is_selected:
                    self._time_course.add_frame(result.t_s)

    def add_corrected_result(self, result: Result) -> None:
        """Add the same frame as `add_result`, with a reviewer's corrections applied."""
        self._candidate_collector.add_result(result)

    def add_tracks(self, ended_tracks: RecordArray) -> None:
        """Add `TRACK_RECORD` rows of cells and debris."""
        self.field_aggregator.add_tracks(ended_tracks)

    def add_windows(self, windows: RecordArray) -> RecordArray:
        """Add `WINDOW_RECORD` rows of cells, and return them without the selected frames."""
        windows = self._selected_frames.remove_from_windows(windows)
        self.field_aggregator.add_windows(windows)
        self._time_course.add_windows(windows)
        return windows

    def build_time_course(self) -> list[dict[str, float | None]]:
        """Return the rows of time_course.csv."""
        return self._time_course.build_rows(self.field_aggregator.get_late_entry_counts())

    def build_summary(
        self, extra_flags: Iterable[QualityFlag], *, lost_count: int, complete: bool
    ) -> Summary:
        """Return the summary's keys for the recording, its motility and its image quality.

        Args:
            extra_flags: Flags to list after those of the counts, the recording and the images.
            lost_count: Number of frames that were not analysed.
            complete: False if the analysis ended before the recording did.
        """
        self._timeline.finish_intervals(self.trailing_repeat_count, self._fps)
        fields = self.field_aggregator.build_field_counts(self._recording_name)
        weights = self._overlap_estimator.compute_weights([field.field for field in fields])
        fields = [replace(field, weight=weights[field.field]) for field in fields]
        candidate_count, candidates = self._candidate_collector.finish_candidates(
            {field.field for field in fields}
        )
        metadata = self._build_metadata(fields, lost_count, complete, candidate_count)
        flags = [
            *([create_candidates_flag(candidate_count)] if candidate_count else ()),
            *iter_recording_flags(metadata, self._preset.motility),
            *(self._quality_aggregator.get_flags() if self._preset.motility.enabled else ()),
            *extra_flags,
        ]
        if "overexposed" in metadata["excluded_s"]:
            # The recording's flag replaces the milder one about clipped heads.
            flags = [flag for flag in flags if flag.code != "saturated"] + [OVEREXPOSED_FLAG]
        image_quality = self._quality_aggregator.compute_means()
        return build_summary(metadata, fields, flags, self._preset) | {
            "change_per_minute": compute_slopes_per_minute(self.build_time_course()),
            "fastest_cells": list(map(encode_fast_cell, self.field_aggregator.fastest_cells)),
            "image": {**image_quality, "out_of_focus_s": self._out_of_focus_s},
            "candidates": candidates,
        }

    def _build_metadata(
        self, fields: list[FieldCount], lost_count: int, complete: bool, candidate_count: int
    ) -> SummaryMetadata:
        timeline = self._timeline
        is_irregular = timeline.repeat_count or timeline.gap_count
        fps = (timeline.fps or self._fps) if is_irregular else (self._fps or timeline.fps)
        excluded_s = timeline.excluded_s | self.field_aggregator.compute_excluded_times(fields)
        duration_s = um_per_px = size_px = None
        first, last = self._first_result, self._last_result
        if first is not None and last is not None:
            duration_s = last.t_s - first.t_s
            um_per_px = first.capture.um_per_px
            if all(first.view.size_um):
                size_px = [round(side_um / um_per_px) for side_um in first.view.size_um]
        return {
            "recording": self._recording_name,
            "complete": complete,
            "frames": self.frame_count,
            "lost_frames": lost_count,
            "repeated_frames": timeline.repeat_count,
            "fps": fps,
            "duration_s": duration_s,
            "excluded_s": {cause: time_s for cause, time_s in excluded_s.items() if time_s},
            "um_per_px": um_per_px if self._has_pixels else None,
            "size_px": size_px,
            "cells_per_frame": compute_cells_per_frame(fields),
            "candidate_count": candidate_count,
        }
