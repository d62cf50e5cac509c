"""Published baseline detectors, which report the connected components of a binary mask."""

from typing import override

import cv2
import numpy as np

from livetrack.core.arrays import Float32Array
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background.subtractor import BackgroundSubtractor
from livetrack.detect.cells.schedule import ScheduledNetwork
from livetrack.detect.dog import PEAK_COLUMN_COUNT, PEAK_HEIGHT, PEAK_X, PEAK_Y
from livetrack.detect.parameters import PEAKS
from livetrack.detect.peak_detector import CandidatePeaks, PeakDetector
from livetrack.detect.preprocessing import Preprocessor
from livetrack.detect.settings import DetectSettings

_ELLIPSE_ELEMENT = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
_CROSS_ELEMENT = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))
_BLOB_HEIGHT = 1.0
"""Peak height of every component, since a mask has no contrast."""


class MotionDetector(PeakDetector):
    """Gaussian blur, background subtraction, opening and closing (Masdiyasa et al. 2018)."""

    adds_stationary_heads = False

    def __init__(
        self,
        settings: DetectSettings,
        executor: RangeExecutor,
        network: ScheduledNetwork | None = None,
    ) -> None:
        subtractor = BackgroundSubtractor(settings.background, executor, prefilter=_blur_image)
        super().__init__(settings, executor, network, subtractor)

    @override
    def find_candidates(self, preprocessor: Preprocessor) -> list[CandidatePeaks]:
        opened = cv2.morphologyEx(preprocessor.foreground_mask, cv2.MORPH_OPEN, _ELLIPSE_ELEMENT)
        closed = cv2.morphologyEx(opened, cv2.MORPH_CLOSE, _ELLIPSE_ELEMENT)
        return [_find_blob_centroids(closed)]


class OtsuDetector(PeakDetector):
    """Otsu's threshold, closing and hole filling (Arboleya et al. 2021)."""

    adds_stationary_heads = False

    @override
    def find_candidates(self, preprocessor: Preprocessor) -> list[CandidatePeaks]:
        estimator = preprocessor.contrast_estimator
        if not estimator.contrast:  # Otsu's threshold would split the noise of an empty image.
            return [CandidatePeaks(np.empty((0, PEAK_COLUMN_COUNT)), _BLOB_HEIGHT, _BLOB_HEIGHT)]
        image = preprocessor.binned_image.pixels * estimator.sign
        grey = cv2.normalize(image, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        _, mask = cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _CROSS_ELEMENT)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        filled = cv2.drawContours(mask, contours, -1, (1,), cv2.FILLED)
        return [_find_blob_centroids(filled)]


def _blur_image(image: Float32Array) -> Float32Array:
    return np.asarray(cv2.GaussianBlur(image, (5, 5), 0), np.float32)


def _find_blob_centroids(mask: cv2.typing.MatLike) -> CandidatePeaks:
    """Return the connected components of a mask as a table of round peaks."""
    _, _, statistics, centroids = cv2.connectedComponentsWithStats(mask)
    centroids = centroids[1:][statistics[1:, cv2.CC_STAT_AREA] >= PEAKS.min_blob_area_px]
    peaks = np.zeros((len(centroids), PEAK_COLUMN_COUNT))
    peaks[:, [PEAK_X, PEAK_Y]] = centroids
    peaks[:, PEAK_HEIGHT] = _BLOB_HEIGHT
    return CandidatePeaks(peaks, _BLOB_HEIGHT, _BLOB_HEIGHT)
