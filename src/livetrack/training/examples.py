"""Training examples: normalized crops with their target maps."""

import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from enum import IntEnum
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.detect.cells.network import (
    HEAD_LENGTH_PX,
    OUTPUT_STRIDE,
    normalize_image,
    resample_image,
)
from livetrack.training.degradation import scale_contrast, simulate_camera

EXAMPLE_SIDE_PX = 160
MAP_SIDE = EXAMPLE_SIDE_PX // OUTPUT_STRIDE

_MAX_CHUNK_SIZE = 32
_CROPS_PER_IMAGE = 4
_PEAK_SIGMA_PX = 2.0
"""Extent around a rendered head in which a high score is penalized less."""
_ATTRIBUTE_RADIUS_PX = 2.6
_LABEL_TOLERANCE_PX = 6.0
"""Radius around a labelled head in which a high score is not penalized."""
_IGNORED_RADIUS_PX = 1.5 * HEAD_LENGTH_PX
_MAP_CENTRES_PX = (np.arange(MAP_SIDE, dtype=np.float32) + 0.5) * OUTPUT_STRIDE - 0.5


class TargetMap(IntEnum):
    """The channels of `Examples.targets`. Those named as in `OutputMap` are its targets."""

    HEAD = 0
    """1 in the map pixel that contains a head's centre."""
    BACKGROUND_WEIGHT = 1
    """Weight of the loss that lowers the head score."""
    TAIL = 2
    ATTRIBUTE_WEIGHT = 3
    """Weight of the loss of the following channels."""
    ATTACHED_TAIL = 4
    LOG_LENGTH = 5
    DIRECTION_X = 6
    DIRECTION_Y = 7
    OFFSET_X = 8
    OFFSET_Y = 9


class Examples(NamedTuple):
    """Arrays with one row per example, or without that axis for a single example."""

    images: NDArray[np.float16]
    """(n, 1, `EXAMPLE_SIDE_PX`, `EXAMPLE_SIDE_PX`) output of `normalize_image`."""
    targets: NDArray[np.float16]
    """(n, `TargetMap`, `MAP_SIDE`, `MAP_SIDE`)."""


class LabelledImage(NamedTuple):
    """A real image in which every head is labelled, to within a third of its length."""

    pixels: NDArray[Any]
    head_length_px: float
    heads_xy_px: FloatArray
    """(n, 2) centres of the heads."""
    ignored_xy_px: FloatArray
    """(m, 2) centres of objects that are neither heads nor background, such as clusters."""


class RenderedHeads(NamedTuple):
    """Columns with the ground truth of the heads in and around a rendered example."""

    xy_px: FloatArray
    direction_rad: FloatArray
    length_px: FloatArray
    tail_visibility: FloatArray
    """From 0, for a missing or invisible tail, to 1."""
    is_visible: NDArray[np.bool_]
    """False for a head that is too faint to be either a head or background."""


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], process_count: int
) -> Iterator[Result]:
    """Yield the result for each item in order, computed by `process_count` processes."""
    if process_count == 1:
        yield from map(function, items)
        return
    context = multiprocessing.get_context("spawn")
    chunk_size = min(max(len(items) // process_count, 1), _MAX_CHUNK_SIZE)
    with ProcessPoolExecutor(process_count, context, cv2.setNumThreads, (1,)) as executor:
        yield from executor.map(function, items, chunksize=chunk_size)


def stack_examples(examples: Iterable[Examples], count: int) -> Examples:
    """Return the first `count` single examples as one set."""
    images = np.empty((count, 1, EXAMPLE_SIDE_PX, EXAMPLE_SIDE_PX), np.float16)
    targets = np.empty((count, len(TargetMap), MAP_SIDE, MAP_SIDE), np.float16)
    for index, example in zip(range(count), examples, strict=False):
        images[index], targets[index] = example
    return Examples(images, targets)


def build_rendered_example(
    image: Float32Array, heads: RenderedHeads, tail_mask: Float32Array
) -> Examples:
    """Return a single example with all targets.

    Args:
        image: Normalized image with a side of `EXAMPLE_SIDE_PX`.
        heads: Its heads.
        tail_mask: Image with 1 on the centre lines of the visible tails.
    """
    targets = _create_empty_targets()
    tail_map = cv2.resize(tail_mask, (MAP_SIDE, MAP_SIDE), interpolation=cv2.INTER_AREA)
    targets[TargetMap.TAIL] = np.minimum(1.5 * tail_map, 1)
    nearest_px = np.full((MAP_SIDE, MAP_SIDE), _ATTRIBUTE_RADIUS_PX, np.float32)
    for xy_px, direction_rad, length_px, tail_visibility, is_visible in zip(*heads, strict=True):
        window, dx_px, dy_px = _select_window(xy_px, HEAD_LENGTH_PX)
        if not dx_px.size:
            continue
        local = targets[:, *window]
        distance_px = np.hypot(dx_px, dy_px)
        if not is_visible or not _mark_head(targets, xy_px):
            local[TargetMap.BACKGROUND_WEIGHT] *= distance_px > _LABEL_TOLERANCE_PX
            continue
        peak = np.exp(-0.5 * (distance_px / _PEAK_SIGMA_PX) ** 2)
        local[TargetMap.BACKGROUND_WEIGHT] *= (1 - peak) ** 4
        is_nearest = distance_px < nearest_px[window]
        nearest_px[window][is_nearest] = distance_px[is_nearest]
        local[TargetMap.ATTRIBUTE_WEIGHT, is_nearest] = peak[is_nearest]
        local[TargetMap.ATTACHED_TAIL : TargetMap.OFFSET_X, is_nearest] = [
            [tail_visibility],
            [np.log(length_px / HEAD_LENGTH_PX)],
            [np.cos(direction_rad)],
            [np.sin(direction_rad)],
        ]
        local[TargetMap.OFFSET_X, is_nearest] = dx_px[is_nearest] / OUTPUT_STRIDE
        local[TargetMap.OFFSET_Y, is_nearest] = dy_px[is_nearest] / OUTPUT_STRIDE
    return Examples(image[None].astype(np.float16), targets.astype(np.float16))


def crop_labelled_images(images: Sequence[LabelledImage], count: int, seed: int) -> Examples:
    """Return `count` randomly scaled, rotated and degraded crops, with head targets only."""
    rng = np.random.default_rng(seed)
    crops = (
        crop
        for index in itertools.cycle(rng.permutation(len(images)))
        for crop in _generate_crops(images[index], rng)
    )
    return stack_examples(crops, count)


def _generate_crops(labelled: LabelledImage, rng: np.random.Generator) -> Iterator[Examples]:
    """Yield `_CROPS_PER_IMAGE` crops, which share one scale and camera."""
    image = resample_image(labelled.pixels, labelled.head_length_px * np.exp(rng.normal(0, 0.16)))
    image = np.maximum(image / max(float(image.max()), 1e-12), 0)
    if rng.random() < 0.3:
        image = np.asarray(cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.2)), np.float32)
    if rng.random() < 0.5:
        peak = max(float(np.ptp(image)) / 2, 0.1)
        image = simulate_camera(image, peak * rng.exponential(0.01), peak, rng)
    image = normalize_image(np.maximum(image, 0) ** np.float32(np.exp(rng.normal(0, 0.25))))
    image = scale_contrast(image, np.exp(rng.normal(0, 0.25)))
    for _ in range(_CROPS_PER_IMAGE):
        yield _sample_crop(image, labelled, rng)


def _sample_crop(
    image: Float32Array, labelled: LabelledImage, rng: np.random.Generator
) -> Examples:
    """Return a crop of `image`, which is the resampled and normalized `labelled.pixels`."""
    scale_xy = np.divide(image.shape, labelled.pixels.shape)[::-1]
    centre_px = rng.uniform(0.08, 0.92, 2) * image.shape[::-1]
    matrix = np.asarray(cv2.getRotationMatrix2D(centre_px.tolist(), rng.uniform(0, 360), 1), float)
    matrix[:, 2] += EXAMPLE_SIDE_PX / 2 - centre_px
    crop = cv2.warpAffine(image, matrix, (EXAMPLE_SIDE_PX,) * 2, flags=cv2.INTER_CUBIC)
    crop = crop + rng.exponential(0.06) * rng.standard_normal(crop.shape, np.float32)

    targets = _create_empty_targets()
    for points_px, radius_px, is_head in (
        (labelled.heads_xy_px, _LABEL_TOLERANCE_PX, True),
        (labelled.ignored_xy_px, _IGNORED_RADIUS_PX, False),
    ):
        resampled_px = (np.reshape(points_px, (-1, 2)) + 0.5) * scale_xy - 0.5
        for xy_px in resampled_px @ matrix[:, :2].T + matrix[:, 2]:
            window, dx_px, dy_px = _select_window(xy_px, radius_px)
            targets[TargetMap.BACKGROUND_WEIGHT, *window] *= np.hypot(dx_px, dy_px) > radius_px
            if is_head:
                _mark_head(targets, xy_px)
    return Examples(crop[None].astype(np.float16), targets.astype(np.float16))


def _create_empty_targets() -> Float32Array:
    targets = np.zeros((len(TargetMap), MAP_SIDE, MAP_SIDE), np.float32)
    targets[TargetMap.BACKGROUND_WEIGHT] = 1
    return targets


def _mark_head(targets: Float32Array, xy_px: FloatArray) -> bool:
    """Set the head target at a point, and return False if the point is outside the example."""
    column, row = (int((value + 0.5) // OUTPUT_STRIDE) for value in xy_px)
    is_inside = 0 <= column < MAP_SIDE and 0 <= row < MAP_SIDE
    if is_inside:
        targets[TargetMap.HEAD, row, column] = 1
    return is_inside


def _select_window(
    xy_px: FloatArray, radius_px: float
) -> tuple[tuple[slice, slice], FloatArray, FloatArray]:
    """Return the map pixels around a point, and the x and y offsets from them to the point."""
    columns, rows = (
        slice(*np.searchsorted(_MAP_CENTRES_PX, [value - radius_px, value + radius_px]))
        for value in xy_px
    )
    dx_px, dy_px = xy_px[0] - _MAP_CENTRES_PX[columns], xy_px[1] - _MAP_CENTRES_PX[rows, None]
    offsets_px = dx_px + 1j * dy_px
    return (rows, columns), offsets_px.real, offsets_px.imag
