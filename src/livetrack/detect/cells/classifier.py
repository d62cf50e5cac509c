"""Classification of tracks by the whole-cell network, the debris model and their motility."""

import math

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.detections import Detections
from livetrack.core.tracks import MAX_TRACKS, CellEvidence, TrackFeatures, Tracks
from livetrack.detect.cells.decision import REFERENCE_SUM_COUNT, classify_evidence
from livetrack.detect.cells.evidence import (
    TrackSnapshot,
    accumulate_displacement,
    accumulate_evaluation,
    create_evidence,
)
from livetrack.detect.cells.schedule import ScheduledNetwork
from livetrack.detect.debris.network import DebrisNetwork
from livetrack.detect.debris.scoring import accumulate_shape_scores
from livetrack.detect.protocols import TrackClasses


class CellClassifier:
    """`TrackClassifier` for the detections of a `PeakDetector` that has the same network."""

    def __init__(self, network: ScheduledNetwork, debris_network: DebrisNetwork) -> None:
        self._debris_network = debris_network
        self._network = network
        self._evidence = create_evidence(MAX_TRACKS)
        self._reference_sums = np.zeros(REFERENCE_SUM_COUNT)
        self._snapshots: dict[float, TrackSnapshot] = {}
        """By time, the tracks of the frames whose evaluation has not yet been received."""
        self._previous_t_s = math.inf

    def classify_tracks(
        self, tracks: Tracks, features: TrackFeatures, detections: Detections, t_s: float
    ) -> TrackClasses:
        """Return the class of each track, as `TrackClassifier` specifies."""
        context, evidence = detections.context, self._evidence
        assert context is not None
        dt_s = float(max(t_s - self._previous_t_s, 0.0))
        self._previous_t_s = t_s
        velocity_um_s = features.swimming_velocity_um_s
        accumulate_displacement(evidence, tracks.id, tracks.slot, velocity_um_s, dt_s)
        accumulate_shape_scores(evidence, self._debris_network, tracks, context, float(t_s))
        self.accumulate_detections(tracks, detections, dt_s)
        if self._network.evaluated_t_s == t_s:
            rows = np.flatnonzero(~tracks.coasting)
            self._snapshots[t_s] = TrackSnapshot(
                tracks.id[rows], tracks.slot[rows], tracks.xy_um[rows]
            )
        if (evaluation := context.evaluation) is not None:
            snapshot = self._snapshots.pop(evaluation.t_s)
            accumulate_evaluation(evidence, evaluation, snapshot, context.head_um)
        is_cell, is_candidate, self._network.needs_evidence = classify_evidence(
            evidence, self._reference_sums, tracks.slot, tracks.visible, features.log_contrast, dt_s
        )
        return TrackClasses(is_cell, is_candidate if is_candidate.any() else None)

    def accumulate_detections(self, tracks: Tracks, detections: Detections, dt_s: float) -> None:
        """Add further evidence from a frame's detections. A subclass overrides this."""

    def get_directions(self, tracks: Tracks) -> FloatArray:
        """Return `CellEvidence.direction_rad` alone."""
        return np.asarray(self._evidence["direction_rad"][tracks.slot])

    def get_cell_evidence(self, tracks: Tracks) -> CellEvidence:
        """Return the accumulated evidence of the tracks of the latest frame."""
        records = self._evidence[tracks.slot]
        head_score = np.where(records["evaluation_count"] > 0, records["head_score"], np.nan)
        has_head = head_score > 0
        return CellEvidence(
            evaluation_count=records["evaluation_count"],
            head_score=head_score,
            tail_score=records["cell_score"] / np.where(has_head, head_score, np.nan),
            length_um=np.where(has_head, records["length_um"], np.nan),
            direction_rad=records["direction_rad"],
            direction_t_s=records["direction_t_s"],
        )
