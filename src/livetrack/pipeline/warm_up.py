"""A preset and a short synthetic clip that together execute every kernel of the pipeline."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from livetrack.core.frame import Capture, Frame
from livetrack.core.jit.compilation import COMPILATION_MONITOR
from livetrack.core.threads import RangeExecutor
from livetrack.core.tracks import TrackFeatures
from livetrack.detect.cells.stationary_heads import select_visible_heads
from livetrack.detect.dog import PEAK_COLUMN_COUNT
from livetrack.detect.polarity import reject_halo_peaks
from livetrack.detect.settings import BUILTIN_DETECTORS
from livetrack.measure.fluorescence import FluorescenceMeter
from livetrack.measure.image_quality import QualityMonitor
from livetrack.measure.settings import FluorescenceSettings, MaskSettings, QualitySettings
from livetrack.motility.tail_probe import TailProbe
from livetrack.motility.warm_up import compile_motility_kernels, create_cell_tracks
from livetrack.pipeline.components import create_components
from livetrack.pipeline.preset import Preset
from livetrack.track.association import BUILTIN_ASSOCIATORS
from livetrack.track.warm_up import compile_tracker_kernels

_FRAME_COUNT = 50
_SECOND_FIELD_START = 35
_FPS = 10
_SIDE_PX = 96
_HEAD_PX = 5
_LANE_PX = 16


def create_warm_up_preset(preset: Preset) -> Preset:
    """Return `preset` with every optional measurement enabled and with a built-in detector."""
    changes: dict[str, object] = {
        "fluorescence": FluorescenceSettings(),
        "mask": MaskSettings(),
        "quality": QualitySettings(),
    }
    # A plugin's detector might reject the synthetic heads, and later stages would then not run.
    if preset.detect.detector not in BUILTIN_DETECTORS:
        changes["detect"] = preset.detect.model_copy(update={"detector": "joint"})
    return preset.model_copy(update=changes)


def schedule_parallel_compilation(preset: Preset) -> None:
    """Compile the tracker and the motility stage in worker processes, if the cache lacks a kernel.

    Each of them takes about as long as all other stages together.
    """
    jobs = [compile_motility_kernels]
    if preset.track.associator in BUILTIN_ASSOCIATORS:
        jobs.append(compile_tracker_kernels)
    COMPILATION_MONITOR.schedule_jobs(jobs)


def compile_image_kernels(preset: Preset, dtype: DTypeLike) -> None:
    """Execute the stages that read pixels, with a track for each detection.

    `Pipeline.step` would reach most of them only after it has waited for the tracker's kernel.

    Args:
        preset: Result of `create_warm_up_preset`.
        dtype: Pixel type of the camera.
    """
    head_um = preset.detect.head_um
    components = create_components(preset, RangeExecutor(1))
    quality_monitor = QualityMonitor(preset.quality, preset.detect.core_um)
    fluorescence_meter = FluorescenceMeter(preset.fluorescence, head_um, False)
    tail_probe = TailProbe()
    for frame in iter_warm_up_frames(head_um, dtype):
        detections = components.detector.detect(frame)
        quality_monitor.measure_quality(frame, detections, True, math.nan)
        tracks = create_cell_tracks(frame.t_s, detections.xy_um)
        zeros, zero_vectors = np.zeros(len(tracks)), np.zeros((len(tracks), 2))
        if components.classifier is not None:
            features = TrackFeatures(zero_vectors, zeros)
            components.classifier.classify_tracks(tracks, features, detections, frame.t_s)
        if detections.context is not None:
            tail_probe.probe_tracks(frame.t_s, tracks, zeros, zero_vectors, detections.context)
        fluorescence_meter.measure_fluorescence(frame, tracks, True)
    if components.network is not None:
        components.network.close()


def compile_conditional_kernels() -> None:
    """Execute the kernels that run only after certain results of the whole-cell network."""
    xy = np.empty((0, 2))
    select_visible_heads(xy, xy, xy, np.zeros((2, 2), np.uint8), 1.0)
    reject_halo_peaks(np.empty((0, PEAK_COLUMN_COUNT)), np.zeros((2, 2), np.float32), 1, 1.0)


def iter_warm_up_frames(head_um: float, dtype: DTypeLike) -> Iterator[Frame]:
    """Yield two-channel frames of three stationary and three motile heads, one in each lane.

    The clip ends with a second field, which also contains a line of a counting chamber.

    Args:
        head_um: Head length of the preset, which determines the pixel size.
        dtype: Pixel type of the camera.
    """
    capture = Capture(head_um / _HEAD_PX)
    y, x = np.indices((_SIDE_PX, _SIDE_PX))
    lane = y // _LANE_PX
    speed_px_per_frame = np.maximum(lane - 2, 0) / 2
    dy = y % _LANE_PX - _LANE_PX // 2
    for index in range(_FRAME_COUNT):
        is_second_field = index >= _SECOND_FIELD_START
        start_x = 70 - 10 * (lane % 3) if is_second_field else 20
        dx = x - start_x - speed_px_per_frame * (index % _SECOND_FIELD_START)
        intensity = np.exp(-(dx**2 + dy**2) / 8)
        if is_second_field:
            intensity[:, 8] += 0.5
        image = np.asarray(50 + 150 * intensity, dtype)
        t_s = index / _FPS
        yield Frame(index, (image, image), (t_s, t_s + 0.5 / _FPS), capture)
