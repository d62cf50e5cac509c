"""Classification of the tracks of a plugin's detector, with or without the whole-cell network."""

import math
from dataclasses import replace
from typing import override

import numpy as np
from scipy.spatial import KDTree

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.detections import LOG_CONTRAST, Detections
from livetrack.core.frame import Frame
from livetrack.core.threads import RangeExecutor
from livetrack.core.tracks import MAX_TRACKS, TrackFeatures, Tracks
from livetrack.detect.builtin import create_joint_detector
from livetrack.detect.cells.classifier import CellClassifier
from livetrack.detect.cells.evidence import EvidenceArray, accumulate_displacement, create_evidence
from livetrack.detect.cells.matching import match_points
from livetrack.detect.cells.schedule import ScheduledNetwork
from livetrack.detect.debris.network import DebrisNetwork
from livetrack.detect.parameters import CONFIDENCE
from livetrack.detect.protocols import Detector, TrackClasses
from livetrack.detect.settings import DetectSettings


class ConfidenceClassifier:
    """`TrackClassifier` by the mean confidence of a track's detections and by its motility."""

    def __init__(self, min_confidence: float) -> None:
        self._min_confidence = min_confidence
        self._evidence = create_evidence(MAX_TRACKS)
        self._previous_t_s = math.inf

    def classify_tracks(
        self, tracks: Tracks, features: TrackFeatures, detections: Detections, t_s: float
    ) -> TrackClasses:
        """Return the class of each track, as `TrackClassifier` specifies."""
        evidence, slots = self._evidence, tracks.slot
        dt_s = float(max(t_s - self._previous_t_s, 0.0))
        self._previous_t_s = t_s
        accumulate_displacement(evidence, tracks.id, slots, features.swimming_velocity_um_s, dt_s)
        _accumulate_confidence(evidence, tracks, detections, dt_s, self._min_confidence)
        reduction = (1 - CONFIDENCE.motile_threshold_fraction) * evidence["motion_score"][slots]
        return TrackClasses(
            evidence["excess_confidence"][slots] >= -self._min_confidence * reduction
        )


class PeakMatchingDetector:
    """`Detector` that merges the output of another with the peaks of the `joint` detector."""

    def __init__(
        self,
        detector: Detector,
        settings: DetectSettings,
        executor: RangeExecutor,
        network: ScheduledNetwork,
    ) -> None:
        self._detector = detector
        self._peak_detector = create_joint_detector(settings, executor, network)
        self._missed_confidence = max(settings.cell_confidence - CONFIDENCE.missed_peak_deficit, 0)

    def detect(self, frame: Frame) -> Detections:
        """Return the wrapped detector's objects, and then the peaks that it has missed.

        An object takes the features of its peak. Unless it has a close neighbour, it also takes
        the peak's position, which has less jitter.
        """
        detections = self._detector.detect(frame)
        peaks = self._peak_detector.detect(frame)
        assert peaks.context is not None
        head_um = peaks.context.head_um
        xy_um = detections.xy_um.copy()
        peak_rows = match_points(xy_um, peaks.xy_um, CONFIDENCE.match_radius_heads * head_um)
        has_peak = peak_rows >= 0
        features = np.zeros_like(detections.features)
        features[:, LOG_CONTRAST] = CONFIDENCE.log_contrast_without_peak
        features[has_peak] = peaks.features[peak_rows[has_peak]]
        neighbour_distance_um = KDTree(xy_um).query(xy_um, [2])[0][:, 0]
        is_moved = has_peak & (neighbour_distance_um > CONFIDENCE.isolation_heads * head_um)
        xy_um[is_moved] = peaks.xy_um[peak_rows[is_moved]]
        missed_rows = np.setdiff1d(np.arange(len(peaks)), peak_rows)

        def append_missed(column: FloatArray | None, value: float) -> FloatArray | None:
            if column is None:
                return None
            return np.concatenate([column, np.full((len(missed_rows), *column.shape[1:]), value)])

        return replace(
            peaks,
            xy_um=np.concatenate([xy_um, peaks.xy_um[missed_rows]]),
            features=np.concatenate([features, peaks.features[missed_rows]]),
            confidence=append_missed(detections.confidence, self._missed_confidence),
            size_um=append_missed(detections.size_um, head_um),
        )


class FusedClassifier(CellClassifier):
    """`TrackClassifier` that adds the confidence of a plugin's detector to the network's evidence.

    It requires the output of a `PeakMatchingDetector`.
    """

    def __init__(
        self, network: ScheduledNetwork, debris_network: DebrisNetwork, neutral_confidence: float
    ) -> None:
        super().__init__(network, debris_network)
        self._neutral_confidence = neutral_confidence

    @override
    def accumulate_detections(self, tracks: Tracks, detections: Detections, dt_s: float) -> None:
        _accumulate_confidence(self._evidence, tracks, detections, dt_s, self._neutral_confidence)


def _accumulate_confidence(
    evidence: EvidenceArray,
    tracks: Tracks,
    detections: Detections,
    dt_s: float,
    neutral_confidence: float,
) -> None:
    """Update each detected track's mean excess of the confidence over `neutral_confidence`."""
    if detections.confidence is None or not len(detections):
        return
    counts, means = evidence["confidence_count"], evidence["excess_confidence"]
    slots = tracks.slot[~tracks.coasting]
    nearest = _find_nearest_detections(detections, tracks.xy_um[~tracks.coasting])
    counts[slots] += 1
    rate = np.maximum(1 / counts[slots], min(dt_s / CONFIDENCE.time_constant_s, 1))
    means[slots] += rate * (detections.confidence[nearest] - neutral_confidence - means[slots])


def _find_nearest_detections(detections: Detections, xy_um: FloatArray) -> IntArray:
    return np.asarray(KDTree(detections.xy_um).query(xy_um)[1], np.int64)
