"""Search of an image for regions that may hide cells: field stops, opaque objects and bubbles."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, GreyImage, IntArray
from livetrack.core.view import AreaCause
from livetrack.measure.parameters import OBSTRUCTION


class SuspectRegion(NamedTuple):
    """A part of an image in which cells may be invisible."""

    cause: AreaCause
    mask: BoolArray
    """True inside the region, with the shape of the reduced image."""
    is_distinct: bool
    """Whether its outline alone identifies it, without evidence from the cell count."""


def reduce_image(pixels: GreyImage, head_px: float) -> tuple[Float32Array, int]:
    """Return the image at the resolution of the search, and the factor by which it is reduced."""
    factor = max(
        round(head_px / OBSTRUCTION.reduced_head_px),
        math.ceil(max(pixels.shape) / OBSTRUCTION.max_side_px),
    )
    factor = min(factor, min(pixels.shape))
    height, width = (side // factor for side in pixels.shape)
    cropped = pixels[: height * factor, : width * factor]
    reduced = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
    return reduced.astype(np.float32), factor


def iter_suspect_regions(image: Float32Array) -> Iterator[SuspectRegion]:
    """Yield the dark regions of a reduced image, and then the compartments between its edges."""
    samples = image[:: OBSTRUCTION.sample_stride, :: OBSTRUCTION.sample_stride].ravel()
    lit_rank = int(OBSTRUCTION.lit_quantile * len(samples))
    lit_level = float(np.partition(samples, lit_rank)[lit_rank])
    if lit_level < OBSTRUCTION.min_lit_level:
        return
    yield from _iter_dark_regions(image, lit_level)
    yield from _iter_compartments(image, lit_level)


def _iter_dark_regions(image: Float32Array, lit_level: float) -> Iterator[SuspectRegion]:
    is_dark = (image < OBSTRUCTION.max_dark_fraction * lit_level).view(np.uint8)
    if cv2.countNonZero(is_dark) < OBSTRUCTION.min_region_px:
        return
    # Opening removes dark heads and lines. Closing then fills the captions on a black bar.
    kernel = _create_square_kernel(OBSTRUCTION.min_dark_width_px)
    opened = cv2.morphologyEx(is_dark, cv2.MORPH_OPEN, kernel)
    closed = cv2.morphologyEx(opened, cv2.MORPH_CLOSE, kernel)
    edge_kernel = _create_square_kernel(OBSTRUCTION.max_edge_width_px)
    nearby_maximum = cv2.dilate(cv2.medianBlur(image, 5), edge_kernel)
    min_outside_level = OBSTRUCTION.min_edge_fraction * lit_level
    for mask in _iter_components(closed):
        x, y = _trace_outline(mask, cv2.RETR_LIST).T
        is_sharp = len(x) > 0 and bool(np.median(nearby_maximum[y, x]) > min_outside_level)
        touches_border = mask[[0, -1]].any() or mask[:, [0, -1]].any()
        yield SuspectRegion("unlit" if touches_border else "obstructed", mask, is_sharp)


def _iter_compartments(image: Float32Array, lit_level: float) -> Iterator[SuspectRegion]:
    stride = OBSTRUCTION.sample_stride
    background = cv2.medianBlur(np.ascontiguousarray(image[::stride, ::stride]), 5)
    deviation = cv2.absdiff(image, cv2.resize(background, image.shape[::-1]))
    is_open = (deviation < OBSTRUCTION.min_wall_contrast * lit_level).view(np.uint8)
    masks = list(_iter_components(is_open))
    if len(masks) > 1:
        kernel = _create_square_kernel(OBSTRUCTION.max_wall_width_px)
        for mask in masks:
            with_wall = cv2.dilate(mask.view(np.uint8), kernel).view(np.bool_)
            yield SuspectRegion("obstructed", with_wall, _is_circular(mask))


def _iter_components(image: GreyImage) -> Iterator[BoolArray]:
    """Yield the masks of the largest connected regions of non-zero pixels."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(image, connectivity=4)
    areas_px = statistics[1:, cv2.CC_STAT_AREA]
    for index in np.argsort(-areas_px, kind="stable")[: OBSTRUCTION.max_region_count]:
        if areas_px[index] >= OBSTRUCTION.min_region_px:
            yield labels == index + 1


def _trace_outline(mask: BoolArray, retrieval_mode: int) -> IntArray:
    """Return the (n, 2) pixels of a region's boundary that are not on the image's border."""
    contours, _ = cv2.findContours(mask.view(np.uint8), retrieval_mode, cv2.CHAIN_APPROX_NONE)
    xy = np.concatenate(contours, dtype=np.int64).reshape(-1, 2)
    return np.asarray(xy[((xy > 0) & (xy < np.subtract(mask.shape[::-1], 1))).all(axis=1)])


def _is_circular(mask: BoolArray) -> bool:
    """Return True if a region is the inside of a circle, which the image's border may cut."""
    xy = _trace_outline(mask, cv2.RETR_EXTERNAL).astype(float)
    if len(xy) < math.sqrt(OBSTRUCTION.min_region_px):
        return False
    centre, radius_px = _fit_circle(xy)
    errors_px = abs(np.linalg.norm(xy - centre, axis=1) - radius_px)
    inside_xy = np.argwhere(mask)[:, ::-1]
    return bool(
        np.quantile(errors_px, OBSTRUCTION.circle_error_quantile) < OBSTRUCTION.max_circle_error_px
        and len(xy) ** 2 / (8 * radius_px) > OBSTRUCTION.min_sagitta_px
        and np.mean(np.linalg.norm(inside_xy - centre, axis=1) < radius_px) > 0.5
    )


def _fit_circle(xy: FloatArray) -> tuple[FloatArray, float]:
    """Return the centre and radius of the algebraic least-squares circle (Kåsa 1976)."""
    design = np.column_stack([2 * xy, np.ones(len(xy))])
    centre = np.linalg.lstsq(design, np.square(xy).sum(axis=1))[0][:2]
    return centre, float(np.linalg.norm(xy - centre, axis=1).mean())


def _create_square_kernel(side_px: int) -> GreyImage:
    return np.ones((side_px, side_px), np.uint8)
