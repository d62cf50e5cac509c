"""Detection of whole organisms of any shape as connected regions: the `region` detector."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.core.detections import FEATURE_COUNT, MAX_DETECTIONS, Detections
from livetrack.core.frame import Frame
from livetrack.core.threads import RangeExecutor
from livetrack.detect.cells.schedule import ScheduledNetwork
from livetrack.detect.settings import DetectSettings
from livetrack.errors import ConfigurationError, LimitError


class RegionParameters(NamedTuple):
    """Tuned constants. A `_lengths` suffix denotes a multiple of the object's length."""

    max_length_px: float = 24.0
    """An image in which an object is longer is reduced to this."""
    min_length_px: float = 2.0
    smoothing_lengths: float = 0.06
    """Standard deviation of the blur, which joins the interior of an outlined object."""
    background_lengths: float = 4.0
    """Side of the window whose median is the background."""
    min_snr: float = 6.0
    """Minimum contrast of an object's peak, in standard deviations of the background."""
    edge_snr: float = 3.0
    """Minimum contrast of its edge."""
    edge_fraction: float = 0.45
    """An object's edge is at this fraction of a typical object's peak."""
    min_area_lengths2: float = 0.05
    """A smaller region is debris."""
    polarity_time_constant_s: float = 1.0


REGION = RegionParameters()
_MEDIAN_SIDE = 5
"""The largest window for which OpenCV computes the median of floats."""
_MAD_TO_SIGMA = 1.4826
_MIN_NOISE = 0.05


class RegionDetector:
    """Thresholds the difference from the local background, and reports each region's centroid.

    A blob filter has several peaks on an elongated object, whereas a region has one centroid.
    """

    def __init__(
        self,
        settings: DetectSettings,
        executor: RangeExecutor,
        network: ScheduledNetwork | None = None,
    ) -> None:
        self._length_um = settings.head_um
        self._is_sign_fixed = settings.heads != "auto"
        self._skew = -1.0 if settings.heads == "dark" else 1.0
        self._previous_t_s = -math.inf

    def detect(self, frame: Frame) -> Detections:
        """Return the objects in the next frame; none if the frame is uncertain.

        Raises:
            ConfigurationError: The pixel size does not resolve an object.
            LimitError: The frame has more than `MAX_DETECTIONS` objects.
        """
        if frame.uncertain:
            return Detections.of(())
        height, width = frame.pixels.shape
        length_px = self._length_um / frame.capture.um_per_image_px
        if not REGION.min_length_px <= length_px <= min(height, width):
            raise ConfigurationError(
                f"An object of {self._length_um:g} µm is {length_px:.3g} pixels long, but must "
                f"have at least {REGION.min_length_px:g} and fit in the image. Check `um_per_px` "
                "and detect.head_um."
            )
        reduction = max(length_px / REGION.max_length_px, 1.0)
        size = round(width / reduction), round(height / reduction)
        image = cv2.resize(frame.pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        length_px /= reduction
        contrast = self._orient_contrast(_subtract_background(image, length_px), frame.t_s)
        xy_px, features = _find_regions(contrast, length_px)
        if len(xy_px) > MAX_DETECTIONS:
            raise LimitError(
                f"Frame {frame.index} contains {len(xy_px):,} objects, which exceeds the limit of "
                f"{MAX_DETECTIONS:,}. Check `um_per_px` and detect.head_um."
            )
        xy_px = (xy_px + 0.5) * (width / size[0], height / size[1]) - 0.5
        return Detections.of(frame.capture.image_to_sample(xy_px), features=features)

    def _orient_contrast(self, difference: Float32Array, t_s: float) -> Float32Array:
        """Return the difference with the sign that makes the objects positive."""
        if not self._is_sign_fixed:
            # The third moment has the sign of the objects, even if they have a halo or a shadow.
            rate = min((t_s - self._previous_t_s) / REGION.polarity_time_constant_s, 1.0)
            self._previous_t_s = t_s
            self._skew += rate * (float(np.mean(difference * difference * difference)) - self._skew)
        return difference if self._skew >= 0 else -difference


def _subtract_background(image: cv2.typing.MatLike, length_px: float) -> Float32Array:
    height, width = image.shape
    smoothed = cv2.GaussianBlur(image, (0, 0), max(REGION.smoothing_lengths * length_px, 0.6))
    # Two medians of 5×5 at successive scales approximate the median of the whole window.
    step_px = REGION.background_lengths * length_px / _MEDIAN_SIDE
    background = smoothed
    for spacing_px in (max(step_px / 3, 1), step_px):
        size = math.ceil(width / spacing_px), math.ceil(height / spacing_px)
        background = cv2.resize(background, size, interpolation=cv2.INTER_AREA)
        background = cv2.medianBlur(background, _MEDIAN_SIDE)
    # The outer half of each edge cell is extrapolated, or a gradient would leave a false rim.
    x_scale, y_scale = background.shape[1] / width, background.shape[0] / height
    background = np.pad(background, 1, "reflect", reflect_type="odd")
    matrix = np.array([[x_scale, 0, (1 + x_scale) / 2], [0, y_scale, (1 + y_scale) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    background = cv2.warpAffine(background, matrix, (width, height), flags=flags)
    return np.asarray(smoothed - background, np.float32)


def _find_regions(contrast: Float32Array, length_px: float) -> tuple[FloatArray, FloatArray]:
    """Return the centroids in pixels and the features of the regions of high contrast."""
    noise = max(_MAD_TO_SIGMA * float(np.median(np.abs(contrast[::3, ::3]))), _MIN_NOISE)
    min_area_px = REGION.min_area_lengths2 * length_px**2
    regions = _Regions(contrast, REGION.edge_snr * noise)
    is_object = (regions.area_px >= min_area_px) & (regions.peak >= REGION.min_snr * noise)
    if not is_object.any():
        return np.empty((0, 2)), np.empty((0, FEATURE_COUNT))
    typical_peak = float(np.median(regions.peak[is_object]))
    if (threshold := REGION.edge_fraction * typical_peak) > REGION.edge_snr * noise:
        regions = _Regions(contrast, threshold)
        is_object = (regions.area_px >= min_area_px) & (regions.peak >= REGION.min_snr * noise)
    xy_px, elongation = regions.compute_moments()
    features = np.column_stack([np.log(regions.peak / typical_peak), elongation])
    return xy_px[is_object], features[is_object]


class _Regions:
    """The connected components above a threshold, with their area and peak contrast."""

    def __init__(self, contrast: Float32Array, threshold: float) -> None:
        mask = contrast > threshold
        count, labels = cv2.connectedComponents(mask.view(np.uint8))
        self._count = count - 1
        self._y, self._x = mask.nonzero()
        self._labels = labels[self._y, self._x].astype(np.intp) - 1
        values = contrast[self._y, self._x]
        # A weight that vanishes at the edge keeps the centroid steady as pixels cross it.
        self._weights = values.astype(np.float64) - threshold + 1e-6
        self.area_px = np.bincount(self._labels, minlength=self._count)
        self.peak = np.zeros(self._count, np.float32)
        np.maximum.at(self.peak, self._labels, values)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the centroids, and the elongations as `Detections.features` defines them."""
        total = np.bincount(self._labels, self._weights, self._count)

        def compute_mean(values: FloatArray) -> FloatArray:
            return np.bincount(self._labels, self._weights * values, self._count) / total

        x, y = self._x.astype(float), self._y.astype(float)
        centre_x, centre_y = compute_mean(x), compute_mean(y)
        dx, dy = x - centre_x[self._labels], y - centre_y[self._labels]
        xx, yy, xy = compute_mean(dx * dx), compute_mean(dy * dy), compute_mean(dx * dy)
        elongation = np.column_stack([xx - yy, 2 * xy]) / (xx + yy + 1)[:, np.newaxis]
        return np.column_stack([centre_x, centre_y]), elongation
