"""Random degradations that rendered and real training images share."""

import cv2
import numpy as np
from numpy.random import Generator

from livetrack.core.arrays import Float32Array
from livetrack.simulate.artefacts import compress_jpeg


def simulate_camera(image: Float32Array, noise: float, peak: float, rng: Generator) -> Float32Array:
    """Return 8-bit values after sampling at another resolution, noise and compression.

    Args:
        image: Intensity as a fraction of full scale, which is the unit of the other arguments.
        noise: Standard deviation of the noise.
        peak: Contrast of a head.
        rng: Generator of the camera's properties and of the noise.
    """
    size = image.shape[::-1]
    if rng.random() < 0.35:
        width, height = np.ceil(np.multiply(size, rng.uniform(0.45, 0.95))).astype(int).tolist()
        image = np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))
    if rng.random() < 0.2:  # Many cameras sharpen.
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 2))
        image = image + rng.uniform(0.3, 1.2) * (image - blurred)
    samples = rng.standard_normal(image.shape, np.float32)
    if rng.random() < 0.4:
        samples = 1.5 * np.asarray(cv2.GaussianBlur(samples, (0, 0), rng.uniform(0.5, 0.9)))
    image = np.clip(image + noise * samples, 0, 1) ** np.float32(np.exp(rng.normal(0, 0.15)))
    pixels = np.rint(255 * image).astype(np.uint8)
    if rng.random() < 0.45:
        # A lower quality would erase heads whose contrast is `peak`.
        pixels = compress_jpeg(pixels, int(rng.uniform(max(100 - 220 * peak, 40), 98)))
    return np.asarray(cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_CUBIC))


def scale_contrast(normalized: Float32Array, gain: float) -> Float32Array:
    """Return the output of `normalize_image` as if its unit of contrast were divided by `gain`."""
    magnitude = np.log1p(np.float32(gain) * np.expm1(np.abs(normalized)))
    return np.asarray(np.copysign(magnitude, normalized))
