"""The analyser that `analysers = ["classes"]` selects."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livetrack.plugin import (
    Analyser,
    AnalyserInput,
    AnalyserOptions,
    Finding,
    FindingValue,
    ModelOptions,
    Preset,
    ResultsReader,
)
from livetrack_classes import WEIGHTS
from livetrack_classes.model import (
    EMBEDDING_COLUMNS,
    ENCODER,
    MACHINE,
    SegmentEncoder,
    SvmClassifier,
)
from livetrack_classes.report import render_section
from livetrack_classes.segments import ELIA_CLASSES, IMMOTILE, SEGMENT_DURATION_S, TrackSegment

_HISTORY_TIMEOUT_S = 30.0
"""Time after which the class counts of a track without new segments are discarded."""


class ClassesOptions(AnalyserOptions, ModelOptions):
    """`[plugins.classes]`. The model is a directory written by `livetrack classes train`."""


class _ClassHistory(NamedTuple):
    last_update_s: float
    class_counts: Counter[str]


class TrackClasses(Analyser):
    """Elia's four motility classes, or your own, for each second of each track."""

    Options = ClassesOptions
    values = ("moving_cells", *(f"{name.lower()}_pct" for name in ELIA_CLASSES))
    columns = (
        "class",
        "track_class",
        "by_thresholds",
        "weight",
        "vsl_um_s",
        "vcl_um_s",
        *EMBEDDING_COLUMNS,
    )
    trail_s = 0.95 * SEGMENT_DURATION_S  # The timestamps of a 1 s clip span one frame less.

    def __init__(self, options: ClassesOptions, preset: Preset) -> None:
        super().__init__(options, preset)
        model_directory = options.model or WEIGHTS
        self._encoder = SegmentEncoder(model_directory / ENCODER, options.device, options.threads)
        self._estimator = SvmClassifier.from_file(model_directory / MACHINE).build_estimator()
        self.about = str(self._encoder.model)
        self._history_by_id: dict[int, _ClassHistory] = {}
        # Compile the kernels before the first frame.
        TrackSegment(np.arange(2.0), np.zeros(2, complex)).classify_by_thresholds(preset.motility)

    def analyse(self, analyser_input: AnalyserInput) -> Finding:
        """Classify each cell that was in the field of view for most of the last second."""
        segment_by_id = {
            track_id: segment
            for track_id, t_s, xy_um in analyser_input.trails.iter_tracks()
            if (segment := TrackSegment.from_xy(t_s, xy_um)).is_classifiable
        }
        track_ids = list(segment_by_id)
        segments = list(segment_by_id.values())
        embeddings = self._encoder.embed_segments(segments)
        predictions = self._estimator.predict(embeddings) if segments else ()
        threshold_classes = [
            segment.classify_by_thresholds(self.preset.motility) for segment in segments
        ]
        classes = [
            IMMOTILE if threshold_class == IMMOTILE else str(prediction)
            for threshold_class, prediction in zip(threshold_classes, predictions, strict=True)
        ]
        weights = [segment.compute_weight(analyser_input.size_um) for segment in segments]
        columns: dict[str, Sequence[FindingValue]] = {
            "class": classes,
            "track_class": self._update_track_classes(analyser_input.t_s, track_ids, classes),
            "by_thresholds": threshold_classes,
            "weight": weights,
            "vsl_um_s": [segment.vsl_um_s for segment in segments],
            "vcl_um_s": [segment.vcl_um_s for segment in segments],
            **dict(zip(EMBEDDING_COLUMNS, embeddings.T.tolist(), strict=True)),
        }
        return Finding(values=self._compute_values(classes, weights), id=track_ids, cells=columns)

    @classmethod
    def report(cls, results: ResultsReader, name: str) -> str:
        """Render class percentages, embedding plots, subpopulations and confusion matrices."""
        model_directory = results.summary["preset"]["plugins"].get(name, {}).get("model")
        return render_section(results, name, Path(model_directory or WEIGHTS) / MACHINE)

    def _compute_values(self, classes: list[str], weights: list[float]) -> dict[str, FindingValue]:
        """Return the number of motile cells, and the weighted percentage in each Elia class."""
        motile_count = len(classes) - classes.count(IMMOTILE)
        weight_by_class = defaultdict[str, float](float)
        for name, weight in zip(classes, weights, strict=True):
            if name != IMMOTILE:
                weight_by_class[name] += weight
        total_weight = sum(weight_by_class.values())
        percentages = {
            f"{name.lower()}_pct": 100 * weight_by_class[name] / total_weight
            for name in ELIA_CLASSES
            if motile_count and name in self._estimator.classes_
        }
        return {"moving_cells": motile_count, **percentages}

    def _update_track_classes(
        self, t_s: float, track_ids: list[int], classes: list[str]
    ) -> list[str]:
        """Count each track's new class, and return its most frequent class so far."""
        track_classes = []
        for track_id, name in zip(track_ids, classes, strict=True):
            history = self._history_by_id.get(track_id)
            class_counts = history.class_counts if history else Counter[str]()
            class_counts[name] += 1
            self._history_by_id[track_id] = _ClassHistory(t_s, class_counts)
            track_classes.append(class_counts.most_common(1)[0][0])
        self._history_by_id = {
            track_id: history
            for track_id, history in self._history_by_id.items()
            if t_s - history.last_update_s < _HISTORY_TIMEOUT_S
        }
        return track_classes
