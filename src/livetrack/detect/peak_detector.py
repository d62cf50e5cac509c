"""Detection of heads as peaks of a blob filter: the `joint` and `dog` detectors."""

import math
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray, UInt8Array
from livetrack.core.detections import (
    ELONGATION_COS,
    ELONGATION_SIN,
    FEATURE_COUNT,
    LOG_CONTRAST,
    MAX_DETECTIONS,
    Detections,
)
from livetrack.core.frame import Frame
from livetrack.core.jit.decorators import kernel
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background.subtractor import BackgroundSubtractor
from livetrack.detect.cells.schedule import ScheduledNetwork
from livetrack.detect.cells.stationary_heads import StationaryHeads
from livetrack.detect.dog import PEAK_COS, PEAK_HEIGHT, PEAK_SIN, PEAK_X, PEAK_Y
from livetrack.detect.parameters import PEAKS
from livetrack.detect.preprocessing import Preprocessor, mark_moving_peaks
from livetrack.detect.settings import DetectSettings
from livetrack.errors import LimitError


class CandidatePeaks(NamedTuple):
    """Peaks of one sign that may be heads."""

    peaks: FloatArray
    head_height: float
    """Height of a typical head of this sign, which scales the thresholds."""
    reference_height: float
    """Height that has a log contrast of 0. It is common to both signs."""


class PeakDetector:
    """Detector of difference-of-Gaussians peaks, with a lower threshold for moving ones.

    A subclass can replace the source of the peaks by overriding `find_candidates`.
    """

    adds_stationary_heads = True
    """Whether heads that only the network finds are reported too."""

    def __init__(
        self,
        settings: DetectSettings,
        executor: RangeExecutor,
        network: ScheduledNetwork | None = None,
        subtractor: BackgroundSubtractor | None = None,
    ) -> None:
        """Create a detector. It allocates its buffers at the first frame.

        Args:
            settings: The `[detect]` section of the preset.
            executor: Threads for the kernels.
            network: Source of the size, polarities and contrast of heads. If None, the size is
                the configured one, and one polarity is estimated from the peaks.
            subtractor: Source of the foreground mask. If None, every peak counts as stationary.
        """
        self._settings = settings
        self._executor = executor
        self._network = network
        self._subtractor = subtractor
        self._stationary_heads = StationaryHeads()
        self._preprocessor: Preprocessor | None = None
        self._follows_uncertain_frame = False

    def detect(self, frame: Frame) -> Detections:
        """Return the heads in the next frame; none if the frame is uncertain.

        Raises:
            ConfigurationError: The pixel size does not resolve a head.
            LimitError: The frame has more than `MAX_DETECTIONS` objects.
        """
        network = self._network
        evaluation = None if network is None or frame.uncertain else network.process_frame(frame)
        head_um = self._settings.head_um if network is None else network.head_size.head_um
        if self._preprocessor is None:
            self._preprocessor = Preprocessor(
                self._settings, frame, head_um, self._executor, self._subtractor
            )
        preprocessor = self._preprocessor
        if frame.uncertain:
            self._follows_uncertain_frame = True
            return Detections(
                np.empty((0, 2)), np.empty((0, FEATURE_COUNT)), context=preprocessor.get_context()
            )
        has_step = preprocessor.process_frame(frame, head_um, evaluation)
        has_light_changed = has_step and not self._follows_uncertain_frame
        self._follows_uncertain_frame = False
        context = preprocessor.get_context(evaluation)
        xy_um, features = self._select_heads(preprocessor)
        if evaluation is not None and self.adds_stationary_heads:
            self._stationary_heads.add_evaluation(evaluation, xy_um, head_um)
        xy_um, features = self._stationary_heads.append_heads(xy_um, features, context)
        if len(xy_um) > MAX_DETECTIONS:
            raise LimitError(
                f"Frame {frame.index} contains {len(xy_um):,} objects, which exceeds the limit of "
                f"{MAX_DETECTIONS:,}. Check `um_per_px`, or dilute the sample."
            )
        return Detections(xy_um, features, has_light_changed, context=context)

    def find_candidates(self, preprocessor: Preprocessor) -> list[CandidatePeaks]:
        """Return the peaks that may be heads, for each sign that heads have."""
        head_heights = preprocessor.head_heights
        reference_height = preprocessor.contrast_estimator.contrast or min(head_heights.values())
        candidates = []
        for sign, head_height in head_heights.items():
            peaks = preprocessor.find_peaks(sign, PEAKS.min_moving_contrast * head_height)
            if len(head_heights) > 1:
                peaks = preprocessor.reject_halos(peaks, sign)
            candidates.append(CandidatePeaks(peaks, head_height, reference_height))
        return candidates

    def _select_heads(self, preprocessor: Preprocessor) -> tuple[FloatArray, FloatArray]:
        """Return the positions on the sample and the features of the accepted peaks."""
        selections = [
            _select_peaks(preprocessor.foreground_mask, *candidates)
            for candidates in self.find_candidates(preprocessor)
        ]
        xy_px, features = selections[0]
        if len(selections) > 1:
            xy_px, features = map(np.concatenate, zip(*selections, strict=True))
        return preprocessor.binned_image.convert_to_sample_um(xy_px), features


@kernel
def _select_peaks(
    foreground_mask: UInt8Array, peaks: FloatArray, head_height: float, reference_height: float
) -> tuple[FloatArray, FloatArray]:
    """Return the positions in binned pixels and the features of the high or moving peaks.

    Foreground without a peak is ignored, so a cell that resumes swimming leaves no false detection.
    """
    height, width = foreground_mask.shape
    is_moving = mark_moving_peaks(peaks, foreground_mask)
    xy_px = np.empty((len(peaks), 2))
    features = np.empty((len(peaks), FEATURE_COUNT))
    count = 0
    for k, peak in enumerate(peaks):
        x, y = peak[PEAK_X], peak[PEAK_Y]
        if min(x, y, width - 1 - x, height - 1 - y) < PEAKS.edge_margin_px:
            min_contrast = PEAKS.min_edge_contrast
        else:
            min_contrast = 0.0 if is_moving[k] else PEAKS.min_stationary_contrast
        if peak[PEAK_HEIGHT] > min_contrast * head_height:
            xy_px[count, 0], xy_px[count, 1] = x, y
            features[count, LOG_CONTRAST] = math.log(peak[PEAK_HEIGHT] / reference_height)
            features[count, ELONGATION_COS] = peak[PEAK_COS]
            features[count, ELONGATION_SIN] = peak[PEAK_SIN]
            count += 1
    return xy_px[:count], features[:count]
