"""Segmentation of one image, with the criteria for rejecting it."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from livetrack.plugin import BoolArray, Float32Array, GreyImage
from livetrack_embryo.crop import EMBRYO_FRACTION, CropWindow, compute_convex_hull_mask
from livetrack_embryo.ensemble import EnsemblePrediction, SegmentationEnsemble
from livetrack_embryo.measure import EmbryoMeasurements, compute_angular_coverage, is_solid
from livetrack_embryo.search import find_blastocysts

SOLID_REASON = "the object is solid, with no cavity inside a ring of cells"

_CHECK_SIZE_PX = 256
_ZONA_PX = 14
"""Typical thickness of the zona in a crop of `_CHECK_SIZE_PX`."""
_MIN_INNER_EDGE_RATIO = 0.2
"""Mean gradient at the ring's inner edge, relative to its outer edge."""
_MIN_DIAMETER_PX = 80
_MIN_AGREEMENT = 0.75
_MIN_ANGULAR_COVERAGE = 0.85
_MIN_COMPONENT_FRACTION = 0.02
"""Minimum area of a component or a hole, relative to the ring's."""
_MAX_EDGE_CONTACT = 0.4
"""Maximum length of the image's edge that an embryo may touch, in diameters."""


class Segmentation(NamedTuple):
    """The trophectoderm of the blastocyst nearest an image's centre."""

    ring: BoolArray
    """Mask of the image's shape. Empty if there is a `reason`."""
    blastocyst_count: int
    agreement: float | None
    """Agreement between the networks, from 0 to 1."""
    reason: str | None


def segment_image(ensemble: SegmentationEnsemble, image: GreyImage) -> Segmentation:
    """Locate the most central blastocyst in a grey image, and segment it with the ensemble.

    The networks were trained on embryos that are darker than their surroundings. Unless they find
    such an embryo, they also get the inverted image, and the result with more agreement is used.
    """
    result = _segment_one_polarity(ensemble, image)
    if result.reason is None and _is_darker_than_surroundings(image, result.ring):
        return result
    inverted_result = _segment_one_polarity(ensemble, image.max() - image)
    return max(result, inverted_result, key=lambda candidate: candidate.agreement or 0)


def _segment_one_polarity(ensemble: SegmentationEnsemble, image: GreyImage) -> Segmentation:
    empty = np.zeros(image.shape, bool)
    if not (windows := find_blastocysts(ensemble.members[0], image)):
        return Segmentation(empty, 0, None, "no blastocyst was found")
    prediction = ensemble.predict_mask(image, windows[0])
    ring = _remove_small_components(windows[0].paste_crop(prediction.ring, image.shape) > 0.5)
    reason = _find_rejection_reason(prediction, windows[0], ring) or find_ring_defect(ring)
    if reason is None and not _has_inner_edge(image, ring):
        reason = SOLID_REASON
    return Segmentation(empty if reason else ring, len(windows), prediction.agreement, reason)


def _remove_small_components(ring: BoolArray) -> BoolArray:
    """Remove small components, and then fill small holes."""
    min_area_px = _MIN_COMPONENT_FRACTION * ring.sum()
    for _ in range(2):
        labels, stats = cv2.connectedComponentsWithStats(ring.view(np.uint8))[1:3]
        ring = ~(ring & (stats[:, cv2.CC_STAT_AREA] >= min_area_px)[np.asarray(labels, np.intp)])
    return ring


def _find_rejection_reason(
    prediction: EnsemblePrediction, window: CropWindow, ring: BoolArray
) -> str | None:
    diameter_px = EMBRYO_FRACTION * window.side_px
    edges = map(np.flatnonzero, (ring[0], ring[-1], ring[:, 0], ring[:, -1]))
    if diameter_px < _MIN_DIAMETER_PX:
        return f"the embryo is under {_MIN_DIAMETER_PX} pixels across; magnify it more"
    if any(len(edge) and np.ptp(edge) > _MAX_EDGE_CONTACT * diameter_px for edge in edges):
        return "the embryo is cut by the image's edge; centre it"
    if prediction.agreement < _MIN_AGREEMENT:
        return "the networks disagree; focus on the embryo's equator, or train on such images"
    return None


def find_ring_defect(ring: BoolArray) -> str | None:
    """Return why a mask is not a closed ring around a cavity, or None."""
    if compute_angular_coverage(ring) < _MIN_ANGULAR_COVERAGE:
        return "no closed ring of trophectoderm was found"
    if is_solid(ring):
        return SOLID_REASON
    return None


def _crop_depths(image: GreyImage, ring: BoolArray) -> tuple[Float32Array, Any, float]:
    """Return an embryo's crop, each pixel's signed depth in it, and the ring's thickness there."""
    window = CropWindow.from_mask(ring)
    cropped_ring = window.crop_image(ring * np.uint8(255), _CHECK_SIZE_PX) > 127
    body = compute_convex_hull_mask(cropped_ring)
    inside, outside = (
        cv2.distanceTransform(m.view(np.uint8), cv2.DIST_L2, 5) for m in (body, ~body)
    )
    thickness_px = EmbryoMeasurements.from_mask(cropped_ring).thickness
    return window.crop_image(image, _CHECK_SIZE_PX), inside - outside, thickness_px


def _is_darker_than_surroundings(image: GreyImage, ring: BoolArray) -> bool:
    crop, depth_px, _ = _crop_depths(image, ring)
    is_embryo = depth_px > -_ZONA_PX
    return bool(crop[is_embryo].mean() < np.median(crop[~is_embryo]))


def _has_inner_edge(image: GreyImage, ring: BoolArray) -> bool:
    """Return True if the image shows the ring's inner edge, which a solid object lacks."""
    crop, depth_px, thickness_px = _crop_depths(image, ring)
    slope = np.hypot(*np.gradient(cv2.GaussianBlur(crop, (0, 0), 2)))
    start_px = max(thickness_px - 3, 9)  # Beyond the blur of the outer edge.
    inner = slope[(depth_px > start_px) & (depth_px < start_px + 10)]
    return bool(inner.mean() > _MIN_INNER_EDGE_RATIO * slope[abs(depth_px) <= 4].mean())
