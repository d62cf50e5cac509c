"""Non-maximum suppression of bounding boxes."""

import numpy as np

from livetrack.plugin import FloatArray, IntArray, inline_kernel, kernel


@kernel
def suppress_non_maxima(
    xywh: FloatArray, score_order: IntArray, x_order: IntArray, max_iou: float
) -> IntArray:
    """Assign each box to the highest-scoring retained box that overlaps it.

    Args:
        xywh: (n, 4) centres and sizes.
        score_order: Box indices by descending score.
        x_order: Box indices by ascending x, which limits comparisons to a vertical strip.
        max_iou: A box is suppressed if its intersection over union exceeds this.

    Returns:
        For each box, the index of the box that suppresses it, or its own index.
    """
    suppressor = np.full(len(xywh), -1)
    sorted_x = np.empty(len(xywh))
    for rank, box in enumerate(x_order):
        sorted_x[rank] = xywh[box, 0]
    for box in score_order:
        if suppressor[box] >= 0:
            continue
        suppressor[box] = box
        # A box more than 1 / max_iou times as wide cannot exceed the IoU threshold.
        radius = xywh[box, 2] * (1 + 1 / max_iou) / 2
        index = np.searchsorted(sorted_x, xywh[box, 0] - radius)
        while index < len(sorted_x) and sorted_x[index] <= xywh[box, 0] + radius:
            other = x_order[index]
            if suppressor[other] < 0 and _compute_iou(xywh[box], xywh[other]) > max_iou:
                suppressor[other] = box
            index += 1
    return suppressor


@inline_kernel
def _compute_iou(a: FloatArray, b: FloatArray) -> float:
    width = min((a[2] + b[2]) / 2 - abs(a[0] - b[0]), a[2], b[2])
    height = min((a[3] + b[3]) / 2 - abs(a[1] - b[1]), a[3], b[3])
    intersection = max(width, 0.0) * max(height, 0.0)
    return float(intersection / (a[2] * a[3] + b[2] * b[3] - intersection))
