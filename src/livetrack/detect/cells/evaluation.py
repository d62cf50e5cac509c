"""Evaluation of one frame by the whole-cell network, in sample coordinates."""

import cv2
import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.detections import CellEvaluation
from livetrack.core.frame import Frame
from livetrack.core.threads import RangeExecutor
from livetrack.detect.binning import BinnedImage
from livetrack.detect.cells.head_size import HeadSizeEstimator
from livetrack.detect.cells.network import CellNetwork
from livetrack.detect.dog import DifferenceOfGaussians
from livetrack.detect.parameters import EVIDENCE, HEAD_SIZE, ILLUMINATION

_SERIAL_EXECUTOR = RangeExecutor(1)
_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)


def evaluate_frame(
    network: CellNetwork, frame: Frame, head_um: float, symmetry_index: int = 0
) -> CellEvaluation:
    """Return the heads that the network finds in a frame, at the scale of `head_um`.

    `symmetry_index` is passed to `CellNetwork.detect_cells`.

    Raises:
        ConfigurationError: The pixel size does not resolve a head.
    """
    binned_image = BinnedImage(frame, head_um)
    um_per_px = frame.capture.um_per_image_px
    heads = network.detect_cells(frame.pixels, head_um / um_per_px, symmetry_index=symmetry_index)
    confidence = heads.head_score * heads.tail_score
    return CellEvaluation(
        t_s=frame.t_s,
        xy_um=np.ascontiguousarray(frame.capture.image_to_sample(heads.xy_px)),
        head_score=heads.head_score,
        tail_score=heads.tail_score,
        is_confirmed=confidence >= EVIDENCE.min_confirmed_score,
        direction_rad=heads.direction_rad,
        length_um=heads.head_length_px * um_per_px,
        peak_heights=_measure_peak_heights(binned_image, frame, heads.xy_px),
    )


def evaluate_first_frame(
    network: CellNetwork, frame: Frame, head_size: HeadSizeEstimator
) -> CellEvaluation:
    """Evaluate a frame again while that changes `head_size`, and return the last evaluation."""
    for _ in range(HEAD_SIZE.max_initial_evaluations):
        evaluation = evaluate_frame(network, frame, head_size.head_um)
        if not head_size.add_evaluation(evaluation):
            break
    return evaluation


def _measure_peak_heights(image: BinnedImage, frame: Frame, xy_px: FloatArray) -> FloatArray:
    """Return `CellEvaluation.peak_heights` for (n, 2) positions in the pixels of `frame`."""
    image.load_frame(frame, _SERIAL_EXECUTOR)
    dog_filter = DifferenceOfGaussians(image)
    dog_filter.compute_response(_SERIAL_EXECUTOR)
    response = dog_filter.response
    binned_xy_px = ((xy_px + 0.5) / image.bin_factor).astype(np.int64)
    x, y = np.minimum(binned_xy_px, np.subtract(response.shape[::-1], 1)).T
    bright_heights = cv2.dilate(response, _NEIGHBOURHOOD)[y, x]
    dark_heights = -cv2.erode(response, _NEIGHBOURHOOD)[y, x]
    level = max(image.background_level, ILLUMINATION.min_background_level)
    return np.column_stack([bright_heights, dark_heights]).clip(0).astype(np.float64) / level
