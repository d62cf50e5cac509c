"""Scores against reference masks."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from livetrack.plugin import BoolArray
from livetrack_embryo.ensemble import SegmentationEnsemble, compute_jaccard_index
from livetrack_embryo.labelled import LabelledImage
from livetrack_embryo.segment import segment_image

METRIC_NAMES = ("Jaccard", "Dice", "Precision", "Recall", "Accuracy")


class SegmentationScores(NamedTuple):
    """Scores of an ensemble on labelled images."""

    means_pct: dict[str, float]
    """Mean of each of `METRIC_NAMES` over the blastocysts. A rejection counts as an empty mask."""
    blastocyst_count: int
    rejected_count: int
    negative_count: int
    """Number of images with no blastocyst."""
    false_positive_count: int


def evaluate_ensemble(
    ensemble: SegmentationEnsemble, images: Iterable[LabelledImage]
) -> SegmentationScores:
    """Segment each image as `livetrack embryo segment` does, and score the masks."""
    scores, rejected_count, negative_results = [], 0, []
    for image, truth in images:
        prediction = segment_image(ensemble, image)
        if truth.any():
            scores.append(compute_overlap_metrics(prediction.ring, truth))
            rejected_count += prediction.reason is not None
        else:
            negative_results.append(prediction.reason is None)
    means = dict(zip(METRIC_NAMES, 100 * np.mean(scores, 0), strict=True)) if scores else {}
    return SegmentationScores(
        means, len(scores), rejected_count, len(negative_results), sum(negative_results)
    )


def compute_overlap_metrics(prediction: BoolArray, truth: BoolArray) -> tuple[float, ...]:
    """Return the values of `METRIC_NAMES` for one predicted and one true mask, from 0 to 1."""
    intersection_px, predicted_px, true_px = (
        int(mask.sum()) for mask in (prediction & truth, prediction, truth)
    )
    dice, precision, recall = (
        2 * intersection_px / (predicted_px + true_px),
        intersection_px / max(predicted_px, 1),
        intersection_px / true_px,
    )
    return (
        compute_jaccard_index(prediction, truth),
        dice,
        precision,
        recall,
        float(np.mean(prediction == truth)),
    )
