"""Segmentation and measurement of one head, and its cutout with the acrosome up."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from livetrack.plugin import Float32Array, FloatArray, GreyImage, UInt8Array

CUTOUT_SHAPE = 128, 96
"""Rows and columns of a cutout."""
CUTOUT_HEAD_PX = 36
"""Geometric mean of the head's length and width in a cutout, at any magnification."""
CUTOUT_WHITE = 200
"""Level of the empty slide in a cutout, at any illumination."""

_MAX_WORKING_SIZE_PX = 280
_EDGE_THRESHOLD = 0.28
"""Fraction of the peak absorption. It is below a half, since the acrosome stains weakly."""
_NECK_FRACTION = 0.55
"""Parts narrower than this fraction of the head's width are midpiece or tail."""
_MIN_STAINED_ABSORPTION = 0.55
"""Minimum peak absorption of green light by a stained head."""
_MIN_CONTRAST = 0.02
_MIN_PIXEL_COUNT = 6


@dataclass(frozen=True, slots=True)
class SegmentedHead:
    """A candidate head. Coordinates are pixels of the source image."""

    cutout: UInt8Array
    """RGB image of shape `CUTOUT_SHAPE`."""
    centre_px: FloatArray
    tailward: FloatArray
    """Unit vector towards the tail."""
    outline_px: FloatArray
    length_px: float
    width_px: float
    area_px: float
    contrast: float
    """Fraction of the light that the darkest part absorbs."""
    grain: float
    """Pixel noise, relative to `contrast`."""
    sharpness: float
    """Gradient at the edge per pixel, relative to `contrast`."""

    @property
    def diameter_px(self) -> float:
        """Diameter of a circle of equal area."""
        return math.sqrt(4 * self.area_px / math.pi)


def segment_head(
    crop: GreyImage, corner_px: Any = (0, 0), position_px: Any = None
) -> SegmentedHead | None:
    """Segment one object, or return None if there is none.

    Args:
        crop: Grey or RGB image.
        corner_px: Position of the crop in a larger image, as x and y.
        position_px: Position of the object in the crop. By default, near the centre.
    """
    downsampling = math.ceil(max(crop.shape[:2]) / _MAX_WORKING_SIZE_PX)
    if min(crop.shape[:2]) < 8 * downsampling or not crop.any():
        return None
    light = _compute_transmittance(crop, downsampling)
    stain = _blur_image(absorption := 1 - light[..., 1], 1)
    noise = float(abs(absorption - stain).mean())
    if unstained := stain.max() < _MIN_STAINED_ABSORPTION:
        # Such a head has bright parts as well as dark, within a rim that is seldom closed.
        stain = _blur_image(abs(stain), min(stain.shape) / 60)
    seed, contrast = _find_seed(
        stain, None if position_px is None else np.divide(position_px, downsampling)
    )
    if contrast < _MIN_CONTRAST:
        return None
    stained = stain > _EDGE_THRESHOLD * contrast
    body = _extract_body(_fill_convex_hulls(stained) if unstained else stained, seed)
    edge = _trace_outline(body if unstained else body & _threshold_at_half_maximum(stain, body))
    if body.sum() < _MIN_PIXEL_COUNT or len(edge) < _MIN_PIXEL_COUNT:
        return None
    centre, tailward, size = _estimate_pose(stain / contrast, body)
    rotation = np.array([[tailward[1], tailward[0]], [-tailward[0], tailward[1]]])
    width, length = np.ptp(edge @ rotation, axis=0) + 0.5
    slope = np.hypot(*(gradient[edge[:, 1], edge[:, 0]] for gradient in np.gradient(stain)))
    origin = np.add(corner_px, (downsampling - 1) / 2)
    return SegmentedHead(
        cutout=_extract_cutout(light, centre, rotation * size / CUTOUT_HEAD_PX),
        centre_px=centre * downsampling + origin,
        tailward=tailward,
        outline_px=edge * downsampling + origin,
        length_px=float(length * downsampling),
        width_px=float(width * downsampling),
        # The outline runs through the centres of the outermost pixels.
        area_px=(cv2.contourArea(edge) + len(edge) / 2 + 1) * downsampling**2,
        contrast=contrast,
        grain=noise / contrast,
        sharpness=float(slope.mean() / contrast / downsampling),
    )


def _compute_transmittance(crop: GreyImage, downsampling: int) -> Float32Array:
    """Return three channels, each relative to the empty slide."""
    rows, columns = (n // downsampling for n in crop.shape[:2])
    light: Any = crop[: rows * downsampling, : columns * downsampling].astype(np.float32)
    light = cv2.resize(light, (columns, rows), interpolation=cv2.INTER_AREA)
    if light.ndim == 2:
        light = cv2.cvtColor(light, cv2.COLOR_GRAY2RGB)
    subsample = light[::3, ::3].reshape(-1, 3)
    slide = np.median(subsample[subsample[:, 1].argsort()[len(subsample) * 3 // 10 :]], axis=0)
    return np.asarray(cv2.transform(light, np.diag(1 / slide.clip(1))))


def _find_seed(stain: Float32Array, position_px: Any) -> tuple[tuple[int, int], float]:
    """Return a row and column within the object, and its contrast."""
    side = min(stain.shape)
    if position_px is None:
        near = _build_gaussian_window(
            stain.shape, (stain.shape[0] / 2, stain.shape[1] / 2), side / 4.5
        )
    else:
        near = _build_gaussian_window(stain.shape, position_px[::-1], side / 14)
    row, column = _find_maximum(_blur_image(stain, side / 40) * near)
    radius = max(side // 12, 1)
    around = stain[max(row - radius, 0) : row + radius, max(column - radius, 0) : column + radius]
    return (row, column), float(np.percentile(around, 95))


def _extract_body(stained: Any, seed: tuple[int, int]) -> Any:
    """Return the thick part of a mask near `seed`, with its vacuoles filled."""
    mask, side = stained.astype(np.uint8), min(stained.shape)
    contours = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    for contour in contours:
        if cv2.contourArea(contour) < (side / 12) ** 2:
            cv2.fillPoly(mask, [contour], 1)
    depth = compute_distance_transform(mask)
    deepest = _find_maximum(depth * _build_gaussian_window(mask.shape, seed, side / 6))
    neck_px = _NECK_FRACTION * depth[deepest]
    cores = cv2.connectedComponents((depth > neck_px).astype(np.uint8))[1]
    from_core = cv2.distanceTransform((cores != cores[deepest]).astype(np.uint8), cv2.DIST_L2, 5)
    return (from_core <= neck_px + 1) & (mask > 0)


def _fill_convex_hulls(mask: Any) -> Any:
    hulls = mask.astype(np.uint8)
    for contour in cv2.findContours(hulls, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(hulls, cv2.convexHull(contour), 1)
    return hulls


def _threshold_at_half_maximum(stain: Float32Array, body: Any) -> Any:
    """Return the pixels above half the local maximum, whose edge is invariant to blur."""
    radius = 2 * round(math.sqrt(body.sum()) / 7) + 1
    return 2 * stain >= cv2.dilate(stain, np.ones((radius, radius), np.uint8))


def _trace_outline(mask: Any) -> Any:
    contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    return max(contours, key=cv2.contourArea, default=np.zeros((0, 1, 2), np.int32))[:, 0]


def _estimate_pose(stain: Float32Array, body: Any) -> tuple[FloatArray, FloatArray, float]:
    """Return the centre, the unit vector towards the tail, and the mean diameter."""
    inside = np.argwhere(body)[:, ::-1]
    centre = inside.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(inside.T) + np.eye(2) / 12)
    (width, length), (across, along) = 4 * np.sqrt(variances), axes.T
    # The tail's end stains darker than the acrosome, and has the midpiece beyond it.
    darker = np.average((inside - centre) @ along / length, weights=stain[body].clip(1e-3))
    beyond = np.multiply.outer(np.linspace(0.5, 0.85, 9), along * length)[:, None]
    aside = np.outer(np.linspace(-0.3, 0.3, 9), across * width)
    end_regions = ((centre + sign * beyond + aside).astype(np.float32) for sign in (1, -1))
    ahead, behind = (cv2.remap(stain, end, None, cv2.INTER_LINEAR).mean() for end in end_regions)
    return centre, math.copysign(1, 8 * darker + ahead - behind) * along, math.sqrt(width * length)


def _extract_cutout(light: Float32Array, centre: FloatArray, steps: FloatArray) -> UInt8Array:
    """Resample a cutout. The columns of `steps` are its x and y unit steps in `light`."""
    rows, columns = CUTOUT_SHAPE
    if (stride := np.hypot(*steps[0])) > 1.5:
        light = _blur_image(light, stride / 2.5)
    corner = centre - steps @ ((columns - 1) / 2, (rows - 1) / 2)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    matrix = np.column_stack([steps, corner])
    cutout = cv2.warpAffine(light, matrix, (columns, rows), flags=flags, borderValue=(1, 1, 1))
    return np.asarray(cv2.convertScaleAbs(cutout, alpha=CUTOUT_WHITE))


def compute_distance_transform(mask: Any) -> Any:
    """Return each mask pixel's distance from the background or the image's edge."""
    return cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]


def _blur_image(image: Any, sigma_px: float) -> Any:
    return cv2.GaussianBlur(image, (0, 0), sigma_px)


def _build_gaussian_window(
    shape: tuple[int, ...], centre: tuple[float, float], sigma_px: float
) -> Any:
    rows, columns = ((np.arange(n) - at) / sigma_px for n, at in zip(shape, centre, strict=True))
    return np.outer(np.exp(-(rows**2) / 2), np.exp(-(columns**2) / 2))


def _find_maximum(image: Any) -> tuple[int, int]:
    return divmod(int(image.argmax()), int(image.shape[1]))
