"""Square crops for the networks, in training and inference."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from livetrack.plugin import BoolArray, Float32Array, FloatArray, GreyImage

EMBRYO_FRACTION = 0.8
"""Embryo diameter over the side of its fitted window. The margin contains the zona."""


class CropWindow(NamedTuple):
    """A square, by its centre and side in image pixels. It may extend beyond the image."""

    x_px: float
    y_px: float
    side_px: float

    @classmethod
    def from_mask(cls, body: BoolArray) -> Self:
        """Return the window fitted to an embryo mask."""
        left, top, width, height = cv2.boundingRect(body.view(np.uint8))
        return cls(
            left + (width - 1) / 2, top + (height - 1) / 2, max(width, height) / EMBRYO_FRACTION
        )

    def to_image_coordinates(self, outer: CropWindow, size: int) -> CropWindow:
        """Convert this window from crop coordinates to image coordinates.

        Args:
            outer: The window from which the crop was taken.
            size: Side of that crop, in pixels.
        """
        x_px, y_px = outer._compute_transform(size) @ (self.x_px, self.y_px, 1)
        return CropWindow(x_px, y_px, self.side_px * outer.side_px / size)

    def crop_image(self, image: GreyImage, size: int, angle_deg: float = 0.0) -> Float32Array:
        """Resample the window of an image.

        Args:
            image: Array of shape (height, width) or (height, width, channels).
            size: Side of the result, in pixels.
            angle_deg: Rotation of the window about its centre.
        """
        # Oversample and then average, to avoid aliasing.
        oversampled_size = size * int(np.clip(np.ceil(self.side_px / size - 0.25), 1, 12))
        sampled = cv2.warpAffine(
            image,
            self._compute_transform(oversampled_size, angle_deg),
            (oversampled_size, oversampled_size),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        ).astype(np.float32)
        return np.asarray(cv2.resize(sampled, (size, size), interpolation=cv2.INTER_AREA))

    def paste_crop(self, crop: Float32Array, shape: tuple[int, ...]) -> Float32Array:
        """Resample `crop` into an image of `shape` that is 0 outside the window."""
        flags = cv2.INTER_CUBIC
        return np.asarray(
            cv2.warpAffine(crop, self._compute_transform(len(crop)), shape[::-1], flags=flags)
        )

    def _compute_transform(self, size: int, angle_deg: float = 0.0) -> FloatArray:
        centre_px = (size - 1) / 2
        rotation = cv2.getRotationMatrix2D((centre_px, centre_px), angle_deg, self.side_px / size)
        matrix = np.asarray(rotation, np.float64)
        matrix[:, 2] += self.x_px - centre_px, self.y_px - centre_px
        return matrix


def standardise_crop(crop: Float32Array) -> Float32Array:
    """Scale to mean 0 and variance 1, which removes the effect of exposure and bit depth."""
    return np.asarray((crop - crop.mean()) / max(float(crop.std()), 1e-3), np.float32)


def compute_convex_hull_mask(ring: BoolArray) -> BoolArray:
    """Return the filled convex hull of a mask, which closes any gap in the ring."""
    body = np.zeros(ring.shape, np.uint8)
    if ring.any():
        cv2.fillConvexPoly(body, cv2.convexHull(cv2.findNonZero(ring.view(np.uint8))), 1)
    return body.view(bool)


def select_largest_component(mask: BoolArray) -> BoolArray:
    """Return the largest connected component of a mask."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return np.asarray(labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()) if count > 1 else mask
