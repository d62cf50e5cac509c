"""Conversion of frames to network inputs."""

import cv2
import numpy as np

from livetrack.plugin import Float32Array, FloatArray, Frame

PATCH_SIDE_HEADS = 24 / 9
"""Side of a patch, in head lengths."""

_MIN_MEAN_LEVEL = 16.0
_MAX_RELATIVE_NOISE = 0.07
_MAX_REMAP_ROWS = 32_000
"""`cv2.remap` requires fewer than 2¹⁵ output rows."""


def scale_to_unit_range(frame: Frame) -> Float32Array:
    """Return the tracked plane scaled to 0..1. A 16-bit plane is divided by its maximum."""
    pixels = frame.pixels
    white_level = 255 if pixels.dtype == np.uint8 else max(int(pixels.max()), 1)
    return np.asarray(pixels * np.float32(1 / white_level), np.float32)


def prepare_detector_image(frame: Frame) -> Float32Array:
    """Return the tracked plane for the native detector, which divides it by its mean.

    A dark plane gets an offset, because that division would amplify its noise into false heads.
    """
    image = frame.pixels.astype(np.float32)
    sampled_rows = image[::8]
    noise_level = float(abs(np.diff(sampled_rows)).mean())
    min_mean = max(_MIN_MEAN_LEVEL, noise_level / _MAX_RELATIVE_NOISE)
    image += max(min_mean - float(sampled_rows.mean()), 0.0)
    return image


def extract_patches(
    image: Float32Array, xy_px: FloatArray, side_px: float, shape: tuple[int, int]
) -> Float32Array:
    """Resample a square around each point.

    Args:
        image: Grey image, which is reflected at its borders.
        xy_px: (n, 2) centres.
        side_px: Side of the square in `image`.
        shape: Height and width of each output patch.

    Returns:
        (n, height, width) patches.
    """
    height, width = shape
    x_offsets, y_offsets = (((np.arange(n) + 0.5) / n - 0.5) * side_px for n in (width, height))
    grid = np.stack(np.meshgrid(x_offsets, y_offsets), axis=-1).astype(np.float32)
    patches = np.empty((len(xy_px), height, width), np.float32)
    batch_size = _MAX_REMAP_ROWS // height
    for start in range(0, len(xy_px), batch_size):
        rows = slice(start, start + batch_size)
        coordinates = (grid + xy_px[rows, None, None].astype(np.float32)).reshape(-1, width, 2)
        destination = patches[rows].reshape(-1, width)
        cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, destination, cv2.BORDER_REFLECT)
    return patches
