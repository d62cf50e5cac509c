"""The detector that `detect.detector = "neural"` selects."""

import numpy as np
from scipy.spatial import KDTree

from livetrack.plugin import (
    BoolArray,
    CellNetwork,
    Detections,
    Detector,
    FloatArray,
    Frame,
    Preset,
    create_cell_network,
    load_cell_model,
)
from livetrack_neural import NEUTRAL_HEAD_SCORE
from livetrack_neural.boxes import BoxDetector
from livetrack_neural.options import NeuralOptions

_MIN_HEAD_SCORE = 0.15
_SECOND_OPINION_MIN_HEAD_SCORE = 0.7
"""The second opinion's peaks find the other heads, with fewer false detections."""
_SECOND_OPINION_SCORE_WEIGHT = 0.25
"""The second opinion runs the same network, so a weight of 1 would count its evidence twice."""
_MIN_DISTANCE_HEADS = 0.7
"""Of two peaks that are closer than this, in head lengths, the weaker is a duplicate."""
_SIDE_PEAK_DISTANCE_HEADS = 1.2
_SIDE_PEAK_SCORE_RATIO = 0.5
"""Within `_SIDE_PEAK_DISTANCE_HEADS`, a peak below this fraction of the other is a duplicate."""


class NeuralDetector(Detector):
    """The whole-cell network on every frame, or your own YOLO export."""

    Options = NeuralOptions
    options: NeuralOptions

    def __init__(self, options: NeuralOptions, preset: Preset) -> None:
        super().__init__(options, preset)
        model = load_cell_model(options, preset)
        self.about = str(model)
        self._min_head_score = options.head_score or (
            _SECOND_OPINION_MIN_HEAD_SCORE if preset.detect.second_opinion else _MIN_HEAD_SCORE
        )
        self._backend = create_cell_network(model) or BoxDetector(
            model, options, preset.detect.head_um
        )

    def detect(self, frame: Frame) -> Detections:
        """Return the objects whose centres are inside the frame."""
        if not isinstance(self._backend, CellNetwork):
            return self._backend.detect_boxes(frame)
        um_per_px = frame.capture.um_per_image_px
        head_px = self.preset.detect.head_um / um_per_px
        heads = self._backend.detect_cells(frame.pixels, head_px, self._min_head_score)
        rows = select_distinct_heads(heads.xy_px / head_px, heads.head_score)
        return Detections.of(
            frame.capture.image_to_sample(heads.xy_px[rows]),
            confidence=self._compute_confidence(heads.head_score[rows]),
            size_um=np.column_stack([heads.head_length_px[rows] * um_per_px] * 2),
        )

    def _compute_confidence(self, head_score: FloatArray) -> FloatArray:
        """Map head scores linearly, so that the neutral one equals `detect.cell_confidence`."""
        settings = self.preset.detect
        weight = _SECOND_OPINION_SCORE_WEIGHT if settings.second_opinion else 1
        return np.clip(settings.cell_confidence + weight * (head_score - NEUTRAL_HEAD_SCORE), 0, 1)


def select_distinct_heads(xy_heads: FloatArray, scores: FloatArray) -> BoolArray:
    """Return a mask without the duplicate peaks of a head, each of which would start a track.

    Args:
        xy_heads: (n, 2) positions in head lengths, by descending score.
        scores: (n,) head scores.
    """
    pairs = KDTree(xy_heads).query_pairs(_SIDE_PEAK_DISTANCE_HEADS, output_type="ndarray")
    stronger, weaker = pairs.T
    is_close = np.linalg.norm(xy_heads[stronger] - xy_heads[weaker], axis=1) < _MIN_DISTANCE_HEADS
    is_faint = scores[weaker] < _SIDE_PEAK_SCORE_RATIO * scores[stronger]
    return ~np.isin(np.arange(len(scores)), weaker[is_close | is_faint])
