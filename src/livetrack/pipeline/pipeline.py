"""The analysis of a frame: detect, track, classify, measure. It uses no queue, socket or clock."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from livetrack.core.arrays import UInt8Array
from livetrack.core.detections import DetectionContext, Detections
from livetrack.core.frame import Frame
from livetrack.core.jit.compilation import COMPILATION_MONITOR
from livetrack.core.threads import RangeExecutor
from livetrack.core.tracks import CellEvidence, TrackFeatures, Tracks
from livetrack.core.view import View, ViewFault
from livetrack.detect.cells.classifier import CellClassifier
from livetrack.errors import ConfigurationError
from livetrack.measure.exposure import ExposureMonitor
from livetrack.measure.fluorescence import FluorescenceMeter
from livetrack.measure.image_quality import QualityMonitor
from livetrack.measure.mask import ImageMask
from livetrack.measure.observed_area import AreaMonitor
from livetrack.measure.thumbnail import ThumbnailSampler
from livetrack.motility.flags import MAX_FRAME_INTERVAL_S, RollingFlags
from livetrack.motility.records import FieldStats, MotilityUpdate
from livetrack.motility.tail_probe import TailProbe
from livetrack.pipeline.components import create_components
from livetrack.pipeline.motility_stage import MotilityStage
from livetrack.pipeline.preset import PresetLike, resolve_preset
from livetrack.pipeline.result import Result
from livetrack.pipeline.warm_up import (
    compile_conditional_kernels,
    compile_image_kernels,
    create_warm_up_preset,
    iter_warm_up_frames,
    schedule_parallel_compilation,
)
from livetrack.track.field_monitor import FieldState
from livetrack.track.scaled import create_tracking_stages


class Pipeline:
    """Analysis of one recording or live run. The same frames always give the same results."""

    def __init__(
        self, preset: PresetLike | None = None, threads: int | None = None, *, is_live: bool = False
    ) -> None:
        """Create the stages, and load their plugins and models.

        Args:
            preset: Analysis settings, or their name or path. The default is for human semen.
            threads: Number of threads per frame. The default is one per core, up to 8.
            is_live: Trace flagella on another thread, and fewer of them if it falls behind. Only
                the flagella then depend on the load.
        """
        self.preset = preset = resolve_preset(preset)
        head_um = preset.detect.head_um
        self._executor = RangeExecutor(threads)
        components = create_components(preset, self._executor)
        self.associator = components.associator
        """The preset's associator, if it comes from a plugin."""
        self._plugin_descriptions = components.plugin_descriptions
        self._detector = components.detector
        self._tracker, self._field_monitor = create_tracking_stages(
            preset.track, preset.detect.core_um, self.associator, MAX_FRAME_INTERVAL_S
        )
        self._quality_monitor = QualityMonitor(preset.quality, preset.detect.core_um)
        self._classifier = components.classifier
        self._exposure_monitor = ExposureMonitor()
        self._mask = ImageMask(preset.mask)
        self._area_monitor = AreaMonitor(preset.quality, head_um, self._mask)
        self._network = components.network
        self._rolling_flags = RollingFlags(preset.motility)
        are_only_stained_cells_visible = preset.sample.seen != "all"
        self._fluorescence_meter = FluorescenceMeter(
            preset.fluorescence, head_um, are_only_stained_cells_visible
        )
        self._thumbnail_sampler = ThumbnailSampler(preset.motility.min_track_s / 2)
        self._tail_probe = TailProbe()
        self._motility_stage = MotilityStage(preset.motility)
        self._flagellum_stage = None
        if preset.flagellum.enabled:
            from livetrack.pipeline.flagellum_stage import FlagellumStage

            self._flagellum_stage = FlagellumStage(preset, is_live=is_live)
        self._detection_context: DetectionContext | None = None
        self._previous_t_s = -math.inf
        if threads != 1:
            schedule_parallel_compilation(preset)

    def step(self, frame: Frame) -> Result:
        """Analyse the next frame, whose time must be later than that of the previous one."""
        self._advance_time(frame)
        detections = self._detector.detect(frame)
        self._detection_context = detections.context
        is_masked = not (self._mask.is_empty or frame.uncertain)
        if is_masked:
            find_masked_points = partial(self._mask.find_excluded_points, frame)
            detections = detections.select_rows(~find_masked_points(detections.xy_um))
        tracking = self._tracker.update_tracks(detections, frame)
        field = self._field_monitor.update_field(frame, detections, tracking)
        if is_masked:
            self._tracker.delete_hidden_tracks(find_masked_points)
        tracks, features = self._tracker.export_tracks(frame, field)
        length_ratio = math.nan if self._network is None else self._network.head_size.length_ratio
        quality = self._quality_monitor.measure_quality(
            frame, detections, field.is_stationary, length_ratio
        )
        is_in_focus = not self._quality_monitor.is_out_of_focus
        view = self._field_monitor.create_view(field, is_in_focus=is_in_focus)
        tracks = self._classify_tracks(tracks, features, detections, frame.t_s)
        if fault := self._find_view_fault(frame, len(detections), tracks, field):
            view = replace(view, settled=False, fault=fault)
        view = self._add_observed_area(frame, view, tracks)
        if frame.t_s >= self._tail_probe.next_t_s and view.settled and not frame.uncertain:
            tracks = self._probe_tails(tracks, detections.context, frame.t_s)
        # Late frames are included, so that a low frame rate is flagged.
        is_steady = field.is_stationary and fault in (None, "slow")
        self._rolling_flags.add_frame(frame, tracks, view, is_steady)
        result = self._motility_stage.build_result(
            frame.index,
            frame.t_s,
            frame.capture,
            view,
            tracks,
            image_quality=quality,
            readings=self._fluorescence_meter.measure_fluorescence(frame, tracks, view.settled),
            thumbnail=self._thumbnail_sampler.sample_thumbnail(frame, view),
            intensities=self._fluorescence_meter.get_latest_intensities(tracks),
            plugin_descriptions=self._plugin_descriptions,
            repeat_count=frame.repeat_count,
        )
        if self._flagellum_stage is None:
            return result
        return self._flagellum_stage.attach_flagella(result, frame, self.get_cell_evidence(tracks))

    def get_field_statistics(self) -> FieldStats:
        """Return the field's rolling statistics without flags, fast enough for every frame."""
        return self._motility_stage.get_field_statistics()

    def stats(self) -> FieldStats:
        """Return the field's rolling statistics with the current quality flags."""
        statistics = self.get_field_statistics()
        if not self.preset.motility.enabled:
            return statistics
        flags = (
            *self._quality_monitor.get_flags(),
            *(self._flagellum_stage.get_flags() if self._flagellum_stage else ()),
            *self._rolling_flags.get_flags(statistics.drift_um_s or 0.0),
        )
        return replace(statistics, flags=flags)

    def get_foreground_mask(self) -> tuple[UInt8Array, float] | None:
        """Return the latest foreground mask and its pixel size in µm, if the detector has one."""
        context = self._detection_context
        return None if context is None else (context.foreground_mask, context.um_per_binned_px)

    def get_cell_evidence(self, tracks: Tracks) -> CellEvidence | None:
        """Return the network's evidence for the `tracks` of the latest result, if it is in use."""
        if not isinstance(self._classifier, CellClassifier):
            return None
        return self._classifier.get_cell_evidence(tracks)

    def continue_numbering(self, previous: Pipeline) -> None:
        """Use none of the track ids and field indices of `previous`. Call it before `step`."""
        self._tracker.continue_numbering(previous._tracker)
        self._field_monitor.continue_numbering(previous._field_monitor)

    def finish(self) -> MotilityUpdate:
        """Stop the worker threads, end every track and return the final records."""
        COMPILATION_MONITOR.cancel_jobs()
        self._executor.close()
        if self._network is not None:
            self._network.close()
        if self._flagellum_stage is not None:
            self._flagellum_stage.close()
        return self._motility_stage.finish_tracks()

    def compile_kernels(self, dtype: DTypeLike) -> None:
        """Compile or load every kernel for pixels of `dtype`, so that no frame is delayed by it."""
        preset = create_warm_up_preset(self.preset)
        compile_conditional_kernels()
        if COMPILATION_MONITOR.has_workers:
            compile_image_kernels(preset, dtype)
        pipeline = Pipeline(preset, threads=1)
        for frame in iter_warm_up_frames(self.preset.detect.head_um, dtype):
            pipeline.step(frame)
            pipeline.stats()
        pipeline.finish()
        if self._flagellum_stage is not None:
            self._flagellum_stage.compile_kernels()

    def _find_view_fault(
        self, frame: Frame, detection_count: int, tracks: Tracks, field: FieldState
    ) -> ViewFault | None:
        """Return the property of the frame that prevents its measurement, if any."""
        # A smear or an embryo may have a white background.
        if self.preset.motility.enabled and (
            fault := self._exposure_monitor.find_fault(frame, detection_count, tracks)
        ):
            return fault
        if self._quality_monitor.is_out_of_focus:
            return "focus"
        return "slow" if field.is_frame_late else None

    def _add_observed_area(self, frame: Frame, view: View, tracks: Tracks) -> View:
        """Return `view` with the part of the frame that represents the sample."""
        if not self.preset.motility.enabled:
            return view
        excluded_um2 = self._area_monitor.measure_excluded_area(frame, view, tracks)
        if excluded_um2 or frame.is_selected:
            return replace(view, excluded_um2=excluded_um2, is_selected=frame.is_selected)
        return view

    def _advance_time(self, frame: Frame) -> None:
        if not self._previous_t_s < frame.t_s < math.inf:
            raise ConfigurationError(
                f"The time of frame {frame.index}, {frame.t_s} s, is not after the previous frame. "
                "Pass finite, increasing times, or create a new Pipeline."
            )
        self._previous_t_s = frame.t_s

    def _probe_tails(self, tracks: Tracks, context: DetectionContext | None, t_s: float) -> Tracks:
        """Return `tracks` with their axes and tail states, if the detector provides images."""
        if context is None or not self.preset.motility.enabled:
            return tracks
        if isinstance(self._classifier, CellClassifier):
            direction_rad = self._classifier.get_directions(tracks)
        else:
            direction_rad = np.full(len(tracks), np.nan)
        axis_rad, tail_state = self._tail_probe.probe_tracks(
            t_s, tracks, direction_rad, self._tracker.get_elongations(), context
        )
        return replace(tracks, axis_rad=axis_rad, tail_state=tail_state)

    def _classify_tracks(
        self, tracks: Tracks, features: TrackFeatures, detections: Detections, t_s: float
    ) -> Tracks:
        """Return `tracks` with the classes that the classifier assigns, if debris is rejected."""
        if self._classifier is None:
            return tracks
        is_cell, is_candidate = self._classifier.classify_tracks(tracks, features, detections, t_s)
        if self._quality_monitor.has_only_undersized_objects:
            is_cell, is_candidate = np.zeros_like(is_cell), None
        return replace(tracks, is_cell=is_cell, is_candidate=is_candidate)
