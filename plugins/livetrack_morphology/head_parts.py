"""Separation of the heads in a field, and measurement of each from the masks of its parts."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from livetrack.errors import LimitError
from livetrack.plugin import BoolArray, UInt8Array
from livetrack_morphology.channels import WORKING_UM_PER_PX, Channel
from livetrack_morphology.head_detection import MAX_OBJECTS
from livetrack_morphology.part_network import PartMaps

_OVERSAMPLING = 3
_CORE_LEVEL = 60
_SPLIT_LEVELS = 130, 190, 230
_PART_LEVELS = {Channel.HEAD: 70, Channel.ACROSOME: 90, Channel.VACUOLE: 127}
"""Thresholds, where 255 is a probability of 1. They were chosen on the development fields."""
_MIN_CORE_AREA_UM2 = 0.8
_MIN_SPLIT_AREA_UM2 = 2.2
_MIN_HEAD_SCORE = 0.4
"""Minimum mean probability of a core."""
_MAX_RIM_UM = 0.9
"""Maximum distance of a head's pixel from its core."""
_MIN_ACROSOME_AREA_UM2 = 1.0
_MIN_VACUOLE_AREA_UM2 = 0.12
_OPENING_ELEMENT = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))


class HeadMasks(NamedTuple):
    """The parts of one head, in a rectangle around it."""

    head: BoolArray
    acrosome: BoolArray
    vacuoles: BoolArray
    origin_um: complex
    """Position of the first pixel's centre, as x + iy."""
    um_per_px: float

    def trace_outlines(self, mask: BoolArray) -> list[Any]:
        """Return the outer contours of one of the masks, as points x + iy in µm."""
        contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[
            0
        ]
        return [self.origin_um + contour[:, 0] @ (1, 1j) * self.um_per_px for contour in contours]


class HeadMeasurements(NamedTuple):
    """The sizes of one head. Field names are columns of the results table."""

    length_um: float
    width_um: float
    area_um2: float
    ellipticity: float
    regularity_pct: float
    """Intersection over union of the head and the ellipse with its centre, axes and area."""
    acrosome_pct: float
    vacuole_count: int
    vacuole_pct: float
    largest_vacuole_pct: float
    posterior_vacuole_count: int


class HeadPose(NamedTuple):
    """The position of a head, as x + iy."""

    centre_um: complex
    axis: complex
    """Unit vector along its length, in either direction."""


def separate_heads(maps: PartMaps) -> list[HeadMasks]:
    """Return each head of a field. Where heads touch, a pixel belongs to the nearest core.

    Raises:
        LimitError: There are more than `MAX_OBJECTS`.
    """
    core = maps.probabilities[Channel.CORE]
    is_core = _split_cores(core)
    labels, stats = cv2.connectedComponentsWithStats(is_core.view(np.uint8), connectivity=4)[1:3]
    areas_px = stats[:, cv2.CC_STAT_AREA]
    scores = (
        np.bincount(labels[is_core].astype(np.intp), core[is_core], len(stats))
        / 255
        / areas_px.clip(1)
    )
    is_head = (areas_px * WORKING_UM_PER_PX**2 >= _MIN_CORE_AREA_UM2) & (scores >= _MIN_HEAD_SCORE)
    if is_head.sum() > MAX_OBJECTS:
        raise LimitError(f"over {MAX_OBJECTS:,} heads; use a thinner smear or a smaller field")
    labels = labels * is_head[labels]
    heads = (
        _extract_masks(maps, labels, i, stats[i, :4]) for i in np.flatnonzero(is_head).tolist()
    )
    return [masks for masks in heads if masks.head.sum() * masks.um_per_px**2 >= _MIN_CORE_AREA_UM2]


def _split_cores(core: UInt8Array) -> BoolArray:
    """Threshold the core map, at a higher level wherever that divides a core into large parts."""
    is_core = core > _CORE_LEVEL
    for level in _SPLIT_LEVELS:
        count, labels = cv2.connectedComponents(is_core.view(np.uint8), connectivity=4)
        is_peak = is_core & (core > level)
        peaks, stats = cv2.connectedComponentsWithStats(is_peak.view(np.uint8), connectivity=4)[1:3]
        parents = np.zeros(len(stats), np.intp)
        parents[peaks[is_peak].astype(np.intp)] = labels[is_peak]
        is_large = stats[:, cv2.CC_STAT_AREA] * WORKING_UM_PER_PX**2 >= _MIN_SPLIT_AREA_UM2
        is_split = np.bincount(parents[is_large], minlength=count) > 1
        is_core &= is_peak | ~is_split[labels.astype(np.intp)]
    return is_core


def _extract_masks(maps: PartMaps, labels: Any, label: int, box_px: Any) -> HeadMasks:
    rim_px = _MAX_RIM_UM / WORKING_UM_PER_PX
    margin_px = 2 * math.ceil(rim_px)
    left, top = np.maximum(box_px[:2] - margin_px, 0)
    right, bottom = box_px[:2] + box_px[2:] + margin_px
    cores = labels[top:bottom, left:right]
    to_own, to_other = (
        cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5).clip(0, margin_px)
        for mask in (cores == label, (cores != label) & (cores > 0))
    )

    def upsample_map(values: Any) -> Any:
        return cv2.resize(values, None, fx=_OVERSAMPLING, fy=_OVERSAMPLING)

    head, acrosome, vacuoles = (
        upsample_map(maps.probabilities[channel, top:bottom, left:right]) > level
        for channel, level in _PART_LEVELS.items()
    )
    head &= upsample_map(np.minimum(to_other, rim_px) - to_own) > 0
    head = _fill_largest_component(head)
    acrosome = _fill_largest_component(acrosome & head)
    um_per_px = WORKING_UM_PER_PX / _OVERSAMPLING
    origin_um = (
        complex(left, top) * WORKING_UM_PER_PX - (1 + 1j) * (WORKING_UM_PER_PX - um_per_px) / 2
    )
    acrosome &= acrosome.sum() * um_per_px**2 >= _MIN_ACROSOME_AREA_UM2
    return HeadMasks(head, acrosome, vacuoles & head, origin_um, um_per_px)


def _fill_largest_component(mask: BoolArray) -> BoolArray:
    """Return the largest component of a mask, without thin protrusions and holes."""
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _OPENING_ELEMENT)
    contours = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    filled = np.zeros(mask.shape, np.uint8)
    if contours:
        cv2.fillPoly(filled, [max(contours, key=cv2.contourArea)], 1)
    return filled.view(bool)


def measure_head(masks: HeadMasks) -> tuple[HeadMeasurements, HeadPose]:
    """Measure a head. Its length and width are its extents along its principal axes."""
    points_px = np.argwhere(masks.head)[:, ::-1]
    area_px, centre_px = len(points_px), points_px.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(points_px.T) + np.eye(2) / 12)
    aligned_px = (points_px - centre_px) @ axes
    width_um, length_um = (np.ptp(aligned_px, axis=0) + 0.5) * masks.um_per_px
    semi_axes_px = np.sqrt(variances * area_px / np.pi / np.sqrt(variances.prod()))
    intersection_px = (np.hypot(*(aligned_px / semi_axes_px).T) <= 1).sum()

    labels, stats = cv2.connectedComponentsWithStats(masks.vacuoles.view(np.uint8))[1:3]
    areas_px = stats[:, cv2.CC_STAT_AREA]
    is_vacuole = areas_px * masks.um_per_px**2 >= _MIN_VACUOLE_AREA_UM2
    is_vacuole[0] = False
    acrosomal_px = np.bincount(labels[masks.acrosome].astype(np.intp), minlength=len(stats))
    measurements = HeadMeasurements(
        length_um=float(length_um),
        width_um=float(width_um),
        area_um2=area_px * masks.um_per_px**2,
        ellipticity=float(length_um / width_um),
        regularity_pct=float(100 * intersection_px / (2 * area_px - intersection_px)),
        acrosome_pct=float(100 * masks.acrosome.sum() / area_px),
        vacuole_count=int(is_vacuole.sum()),
        vacuole_pct=float(100 * areas_px[is_vacuole].sum() / area_px),
        largest_vacuole_pct=float(100 * areas_px[is_vacuole].max(initial=0) / area_px),
        posterior_vacuole_count=int((is_vacuole & (2 * acrosomal_px < areas_px)).sum()),
    )
    centre_um = masks.origin_um + complex(*centre_px) * masks.um_per_px
    return measurements, HeadPose(centre_um, complex(*axes[:, 1]))
