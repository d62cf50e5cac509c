"""The stage that adds motility to the result of a frame, for every source of tracks."""

from dataclasses import replace
from typing import TypedDict, Unpack

import numpy as np

from livetrack.core.arrays import Float32Array
from livetrack.core.frame import Capture
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.measure.fluorescence import LatestIntensities
from livetrack.measure.records import FluorescenceReading, ImageQuality, Thumbnail
from livetrack.motility.monitor import MotilityMonitor
from livetrack.motility.records import FieldStats, MotilityUpdate
from livetrack.motility.settings import MotilitySettings
from livetrack.pipeline.result import Result


class ImageMeasurements(TypedDict, total=False):
    """The fields of a `Result` that exist only if the tracks come from images."""

    image_quality: ImageQuality | None
    readings: tuple[FluorescenceReading, ...]
    thumbnail: Thumbnail | None
    intensities: dict[str, Float32Array]
    plugin_descriptions: dict[str, str]
    repeat_count: int


class MotilityStage:
    """The motility of one sequence of frames, which must be passed in order of time."""

    def __init__(self, settings: MotilitySettings) -> None:
        self._monitor = MotilityMonitor(settings)
        self._latest_intensities = LatestIntensities()
        self._pending_update: MotilityUpdate | None = None

    def build_result(
        self,
        frame_index: int,
        t_s: float,
        capture: Capture,
        view: View,
        tracks: Tracks,
        **measurements: Unpack[ImageMeasurements],
    ) -> Result:
        """Update motility with the tracks of the next frame and return the frame's result.

        Args:
            frame_index: Index of the frame in its recording or run.
            t_s: Time of the frame.
            capture: Acquisition settings of the frame.
            view: State of the field of view. Nothing is measured unless it is settled.
            tracks: All live tracks.
            **measurements: Further fields of the result.
        """
        return Result(
            frame_index,
            t_s,
            capture,
            view,
            tracks,
            motility=self._update_motility(t_s, tracks, view),
            kinematics=self._monitor.get_latest_kinematics(tracks),
            **measurements,
        )

    def recompute_result(self, result: Result) -> Result:
        """Return a stored or edited result with its per-row fields recomputed.

        Motility and kinematics are computed from the tracks, and intensities from the readings.
        """
        for reading in result.readings:
            self._latest_intensities.store_reading(reading, result.tracks)
        return replace(
            result,
            motility=self._update_motility(result.t_s, result.tracks, result.view),
            kinematics=self._monitor.get_latest_kinematics(result.tracks),
            intensities=self._latest_intensities.get_intensities(result.tracks),
        )

    def split_tracks(self) -> None:
        """End every track at a discontinuity. The next result includes the final records."""
        self._pending_update = self.finish_tracks()

    def finish_tracks(self) -> MotilityUpdate:
        """End every track and return the final records."""
        return self._merge_pending_update(self._monitor.finish_tracks())

    def get_field_statistics(self) -> FieldStats:
        """Return the rolling statistics of the current field, without quality flags."""
        return self._monitor.get_field_statistics()

    def _update_motility(self, t_s: float, tracks: Tracks, view: View) -> MotilityUpdate:
        return self._merge_pending_update(self._monitor.update_motility(t_s, tracks, view))

    def _merge_pending_update(self, update: MotilityUpdate) -> MotilityUpdate:
        if (pending := self._pending_update) is None:
            return update
        self._pending_update = None
        # Without `dtype`, concatenation would drop the alignment of the records.
        windows = np.concatenate([pending.windows, update.windows], dtype=update.windows.dtype)
        ended_tracks = np.concatenate(
            [pending.ended_tracks, update.ended_tracks], dtype=update.ended_tracks.dtype
        )
        return replace(update, windows=windows, ended_tracks=ended_tracks)
