"""Random crops of labelled images, for training."""

from collections.abc import Iterable

import numpy as np

from livetrack.plugin import Float32Array, UInt8Array, convert_to_uint8
from livetrack_embryo.crop import CropWindow, compute_convex_hull_mask, standardise_crop
from livetrack_embryo.labelled import LabelledImage

_STORED_SIZE_PX = 288


class BatchSampler:
    """Samples augmented crops. It stores only a downscaled region around each embryo."""

    def __init__(self, images: Iterable[LabelledImage], seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._examples = [_prepare_example(image) for image in images]

    def sample_batch(
        self, count: int, size: int, loose_fraction: float
    ) -> tuple[Float32Array, Float32Array]:
        """Sample one batch.

        Args:
            count: Batch size.
            size: Side of each crop, in pixels.
            loose_fraction: Fraction of crops with a small or off-centre embryo, as in the search.

        Returns:
            Images of shape (count, 1, size, size), and targets of shape (count, 2, size, size).
        """
        indices = self._rng.integers(len(self._examples), size=count)
        crops = np.stack(
            [self._sample_crop(i, size, self._rng.random() < loose_fraction) for i in indices]
        )
        return crops[:, :1], crops[:, 1:]

    def _sample_crop(self, index: int, size: int, is_loose: bool) -> Float32Array:
        rng, (layers, window) = self._rng, self._examples[index]
        side_px = window.side_px * (rng.uniform(0.8, 1.9) if is_loose else rng.uniform(0.92, 1.1))
        x_px, y_px = window[:2] + rng.normal(0, 0.13 if is_loose else 0.025, 2) * side_px
        crop = CropWindow(x_px, y_px, side_px).crop_image(layers, size, rng.uniform(0, 360)) / 255
        grey, ring, body = np.moveaxis(crop[:, :: rng.choice([1, -1])], 2, 0)
        grey = standardise_crop(grey ** rng.uniform(0.5, 1.8))
        grey += rng.uniform(0, 0.08) * rng.standard_normal(grey.shape, np.float32)
        return np.stack([grey, ring, body])


def _prepare_example(labelled: LabelledImage) -> tuple[UInt8Array, CropWindow]:
    image, ring = convert_to_uint8(labelled.image), labelled.ring
    body, (height, width) = compute_convex_hull_mask(ring), image.shape
    window = (
        CropWindow.from_mask(body)
        if ring.any()
        else CropWindow(width / 2, height / 2, 0.8 * height)
    )
    layers = np.dstack([image, ring.view(np.uint8) * 255, body.view(np.uint8) * 255])
    if max(height, width) <= _STORED_SIZE_PX:
        return layers, window
    stored = window._replace(side_px=1.3 * window.side_px).crop_image(layers, _STORED_SIZE_PX)
    return stored.round().astype(np.uint8), CropWindow(
        _STORED_SIZE_PX / 2, _STORED_SIZE_PX / 2, _STORED_SIZE_PX / 1.3
    )
