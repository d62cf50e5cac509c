"""Model inputs, derived from the cutout of a head."""

import cv2
import numpy as np

from livetrack.plugin import Float32Array, FloatArray, UInt8Array
from livetrack_morphology.heads import CUTOUT_HEAD_PX, CUTOUT_SHAPE, CUTOUT_WHITE, SegmentedHead

INPUT_SHAPE = 96, 64
"""Rows and columns of the network's input."""
INPUT_ZOOM = 1.15
INPUT_TAILWARD_SHIFT_PX = 5
"""Shift of the input region towards the midpiece."""

_rows, _columns = np.ogrid[-17:18, -9:10]
ELLIPSE = np.hypot(_rows / 17.5, _columns / 9.5) <= 1
"""The pixels of 35 rows and 19 columns that LVQ uses (Sánchez, Biehl et al. 2006)."""


def build_network_input(cutout: UInt8Array) -> Float32Array:
    """Return the absorbed fraction of light, of shape (3, *INPUT_SHAPE)."""
    image = _resample_cutout(
        cutout, INPUT_SHAPE, (1 / INPUT_ZOOM, 1 / INPUT_ZOOM), INPUT_TAILWARD_SHIFT_PX / INPUT_ZOOM
    )
    return 1 - image.transpose(2, 0, 1) / np.float32(CUTOUT_WHITE)


def extract_ellipse_pixels(head: SegmentedHead) -> FloatArray:
    """Return the grey levels within `ELLIPSE`, with mean 0 and variance 1.

    The aspect ratio is preserved, so a narrow or pyriform head does not fill the ellipse.
    """
    step = CUTOUT_HEAD_PX / np.sqrt(ELLIPSE.size) * 1.2
    grey = cv2.GaussianBlur(cv2.cvtColor(head.cutout, cv2.COLOR_RGB2GRAY), (0, 0), step / 2)
    levels = _resample_cutout(grey, ELLIPSE.shape, (step, step))[ELLIPSE].astype(float)
    return np.asarray((levels - levels.mean()) / max(levels.std(), 1e-6))


def _resample_cutout(
    cutout: np.ndarray, shape: tuple[int, ...], steps: tuple[float, float], down_px: float = 0
) -> Float32Array:
    top, left = (np.subtract(CUTOUT_SHAPE, 1) - np.subtract(shape, 1) * steps) / 2
    matrix = np.array([[steps[1], 0, left], [0, steps[0], top + down_px]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(cutout.astype(np.float32), matrix, shape[::-1], flags=flags))
