"""StrongSORT association (Du et al. 2023), on livetrack's filter, gates and assignment solver."""

import numpy as np
from pydantic import Field

from livetrack.plugin import (
    MAX_TRACKS,
    Associator,
    CandidatePairs,
    Detections,
    FloatArray,
    Frame,
    ModelOptions,
    PredictedTracks,
    Preset,
    TrackEndpoints,
    associate_gnn,
)
from livetrack_neural import WEIGHTS
from livetrack_neural.appearance import AppearanceEmbedder, normalize_rows
from livetrack_neural.registration import FrameRegistration

_NEUTRAL_COSINE = 0.5
"""Cosine similarity that leaves the odds of a pair unchanged."""
_LINK_SD_UM = 3.0
"""Standard deviation of the residual between two endpoints of a stationary cell."""
_LINK_RELATIVE_SD = 0.3
"""Additional standard deviation, as a fraction of the extrapolated distance."""
_LINK_AREA_UM2 = 2000.0
"""Area in which about one unrelated track starts during a gap."""


class StrongSortOptions(ModelOptions):
    """`[plugins.strongsort]`. The model maps n images to n embeddings, as an OSNet export does."""

    appearance: float = Field(4.0, ge=0, le=50)
    """Log odds added to a pair per unit of cosine similarity between the embeddings of its
    detection and its track. 0 disables appearance, and no model is loaded."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """Fraction of a track's running embedding that is retained in each frame."""
    noise_um: float = Field(1.0, ge=0, le=20)
    """Position uncertainty of a detection with zero confidence. Each detection's variance
    increases by the square of this, times 1 − confidence."""
    camera_motion: bool = True
    """Register each frame to the previous one by phase correlation, with the heads masked, and
    shift the tracks with the image."""
    longest_gap_s: float = Field(1.0, ge=0, le=10)
    """In `analyze`, the maximum gap across which two tracks are linked by their motion. The cell
    keeps its ID, and the gap is interpolated linearly."""


class StrongSort(Associator):
    """StrongSORT: association by motion and by a learned appearance."""

    Options = StrongSortOptions
    options: StrongSortOptions

    def __init__(self, options: StrongSortOptions, preset: Preset) -> None:
        super().__init__(options, preset)
        self.longest_gap_s = options.longest_gap_s
        self._registration = FrameRegistration(preset.detect.head_um)
        self._embedder: AppearanceEmbedder | None = None
        if options.appearance:
            model = options.load(WEIGHTS / "embedding.onnx")
            self.about = str(model)
            self._embedder = AppearanceEmbedder(model, preset.detect.head_um)
            self._embedding_by_slot = np.zeros((MAX_TRACKS, self._embedder.length), np.float32)
            self._track_id_by_slot = np.full(MAX_TRACKS, -1)

    def shift_um(self, detections: Detections, frame: Frame) -> complex:
        """Return the translation of the image since the previous frame."""
        if not self.options.camera_motion:
            return 0j
        return self._registration.estimate_shift_um(frame, detections.xy_um)

    def noise_um2(self, detections: Detections) -> FloatArray:
        """Return a variance that rises as confidence falls (the paper's NSA Kalman filter)."""
        if detections.confidence is None:
            return np.zeros(len(detections))
        return np.asarray(self.options.noise_um**2 * (1 - detections.confidence.clip(0, 1)))

    def associate(
        self, pairs: CandidatePairs, tracks: PredictedTracks, detections: Detections, frame: Frame
    ) -> FloatArray:
        """Solve one global assignment on the product of the motion and appearance odds."""
        if self._embedder is None:
            return associate_gnn(pairs)
        embeddings = self._embedder.embed_heads(frame, detections.xy_um)[pairs.detection]
        track_indices = np.repeat(np.arange(len(tracks.id)), np.diff(pairs.start))
        slots = tracks.slot[track_indices]
        track_ids = tracks.id[track_indices]
        has_embedding = self._track_id_by_slot[slots] == track_ids
        cosine = (self._embedding_by_slot[slots] * embeddings).sum(axis=1)
        log_odds = self.options.appearance * np.where(has_embedding, cosine - _NEUTRAL_COSINE, 0)
        probability = associate_gnn(pairs._replace(odds=pairs.odds * np.exp(log_odds)))

        assigned = np.flatnonzero(probability)
        momentum = (self.options.momentum * has_embedding[assigned, None]).astype(np.float32)
        slots = slots[assigned]
        self._embedding_by_slot[slots] = normalize_rows(
            momentum * self._embedding_by_slot[slots] + (1 - momentum) * embeddings[assigned]
        )
        self._track_id_by_slot[slots] = track_ids[assigned]
        return probability

    def link(self, ends: TrackEndpoints, starts: TrackEndpoints) -> FloatArray:
        """Score pairs by motion alone, as AFLink does, extrapolated to the middle of the gap."""
        half_gap_s = (starts.t_s - ends.t_s)[:, None] / 2
        forward_um = half_gap_s * ends.velocity_um_s
        backward_um = half_gap_s * starts.velocity_um_s
        residual_um2 = ((starts.xy_um - ends.xy_um - (forward_um + backward_um)) ** 2).sum(axis=1)
        distance_um = np.linalg.norm(forward_um, axis=1) + np.linalg.norm(backward_um, axis=1)
        variance_um2 = _LINK_SD_UM**2 + (_LINK_RELATIVE_SD * distance_um) ** 2
        return np.asarray(
            _LINK_AREA_UM2 * np.exp(-residual_um2 / (2 * variance_um2)) / (2 * np.pi * variance_um2)
        )
