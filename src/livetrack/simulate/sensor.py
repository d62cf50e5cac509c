"""Conversion of contrast to pixels: illumination, noise and quantization."""

from math import exp, sqrt

import cv2
import numpy as np

from livetrack.core.arrays import Float32Array, GreyImage, IntArray
from livetrack.core.jit.decorators import fastmath_kernel
from livetrack.simulate.scene import Scene

BACKGROUND_LEVELS = {
    "phase_contrast": 0.34,
    "bright_field": 0.62,
    "positive_phase": 0.55,
    "negative_phase": 0.3,
    "transparent": 0.62,
    "dark_field": 0.05,
    "relief": 0.5,
}
"""Background of each imaging mode, as a fraction of full scale."""
MIDPIECE_LEVEL = 0.45
"""Peak of a typical midpiece, as a fraction of full scale."""
CONFOCAL_BACKGROUND_FRACTION = 0.01
"""Background of a confocal image, as a fraction of the peak of a typical midpiece."""
_NOISE_TABLE_SIZE = 1 << 18
_NORMAL_APPROXIMATION_PHOTONS = 30


class SimulatedSensor:
    """A camera, or the photon counter of a confocal microscope."""

    def __init__(self, scene: Scene, rng: np.random.Generator) -> None:
        self._scene = scene
        self.dtype = np.dtype(np.uint8 if scene.bit_depth == 8 else np.uint16)
        centre_x, centre_y = rng.uniform(0.3, 0.7, 2)
        x = np.linspace(-centre_x, 1 - centre_x, scene.width_px, dtype=np.float32)
        y = np.linspace(-centre_y, 1 - centre_y, scene.height_px, dtype=np.float32)
        falloff = x**2 + y[:, None] ** 2
        dust = cv2.GaussianBlur(rng.standard_normal(falloff.shape, np.float32), (0, 0), 2.5)
        shading = falloff / falloff.max() + 0.06 * dust / dust.std()
        self._illumination = (1 - scene.uneven_light * shading).clip(0).astype(np.float32)
        # New random numbers for every pixel would cost more than all the rendering, so each row
        # reads these tables from a random offset.
        sample_count = _NOISE_TABLE_SIZE + scene.width_px
        self._normal_samples = rng.standard_normal(sample_count, np.float32)
        self._uniform_samples = rng.random(sample_count, np.float32)
        self._background_counts = rng.poisson(
            CONFOCAL_BACKGROUND_FRACTION * scene.photons, sample_count
        ).astype(np.float32)

    def read_image(
        self, contrast_image: Float32Array, relative_intensity: float, rng: np.random.Generator
    ) -> GreyImage:
        """Return the pixels that the sensor measures.

        Args:
            contrast_image: (height, width) output of `render_objects`.
            relative_intensity: Illumination relative to the nominal.
            rng: Generator of this image's noise.
        """
        scene = self._scene
        image = np.empty(contrast_image.shape, self.dtype)
        row_offsets = rng.integers(_NOISE_TABLE_SIZE, size=scene.height_px)
        max_value = 2.0**scene.bit_depth - 1
        if scene.optics == "confocal":
            _render_photon_counts(
                image,
                contrast_image,
                self._illumination,
                self._normal_samples,
                self._uniform_samples,
                self._background_counts,
                row_offsets,
                peak_photons=scene.photons * relative_intensity,
                gain=MIDPIECE_LEVEL * max_value / scene.photons,
                max_value=max_value,
            )
        else:
            nominal_level = BACKGROUND_LEVELS[scene.optics] * max_value
            _render_transmitted_light(
                image,
                contrast_image,
                self._illumination,
                self._normal_samples,
                row_offsets,
                background_level=nominal_level * relative_intensity,
                noise_gain=scene.noise**2 * nominal_level,
                max_value=max_value,
            )
        return image


@fastmath_kernel
def _render_transmitted_light(
    image: GreyImage,
    contrast_image: Float32Array,
    illumination: Float32Array,
    normal_samples: Float32Array,
    row_offsets: IntArray,
    background_level: float,
    noise_gain: float,
    max_value: float,
) -> None:
    """Fill an image with transmitted light and Gaussian noise.

    Args:
        image: (height, width) output.
        contrast_image: (height, width) contrast relative to the background.
        illumination: (height, width) relative intensity of the lamp.
        normal_samples: Table of standard normal samples.
        row_offsets: (height,) index in the table of each row's first sample.
        background_level: Pixel value at zero contrast and full illumination.
        noise_gain: Ratio of the noise variance to the signal.
        max_value: Pixel value at saturation.
    """
    one, half, zero = np.float32(1), np.float32(0.5), np.float32(0)
    for y in range(image.shape[0]):
        noise = normal_samples[row_offsets[y] :]
        for x in range(image.shape[1]):
            # The transmission of overlapping dark objects tends to 0 and is never negative.
            dark = min(contrast_image[y, x], zero)
            transmission = max(contrast_image[y, x], zero) + one / (one - dark + dark * dark)
            signal = np.float32(background_level) * illumination[y, x] * transmission
            value = signal + sqrt(np.float32(noise_gain) * signal) * noise[x] + half
            image[y, x] = np.int32(min(max(value, zero), np.float32(max_value)))


@fastmath_kernel
def _render_photon_counts(
    image: GreyImage,
    contrast_image: Float32Array,
    illumination: Float32Array,
    normal_samples: Float32Array,
    uniform_samples: Float32Array,
    background_counts: Float32Array,
    row_offsets: IntArray,
    peak_photons: float,
    gain: float,
    max_value: float,
) -> None:
    """Fill an image with Poisson-distributed fluorescence.

    Args:
        image: (height, width) output.
        contrast_image: (height, width) intensity relative to the peak of a typical midpiece.
        illumination: (height, width) relative intensity of the excitation.
        normal_samples: Table of standard normal samples.
        uniform_samples: Table of samples from [0, 1).
        background_counts: Table of background photon counts.
        row_offsets: (height,) index in the tables of each row's first sample.
        peak_photons: Mean count at a contrast of 1.
        gain: Pixel value per photon.
        max_value: Pixel value at saturation.
    """
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            index = np.uint64(row_offsets[y] + x)
            count = float(background_counts[index])
            if contrast_image[y, x] > 0:
                mean = peak_photons * illumination[y, x] * contrast_image[y, x]
                count += _sample_poisson(mean, uniform_samples[index], normal_samples[index])
            image[y, x] = np.int32(min(count * gain + 0.5, max_value))


@fastmath_kernel
def _sample_poisson(mean: float, uniform: float, normal: float) -> float:
    """Return a Poisson sample by inverting the CDF, or for a large mean from the normal sample."""
    if mean > _NORMAL_APPROXIMATION_PHOTONS:
        return max(float(np.rint(mean + sqrt(mean) * normal)), 0.0)
    count = 0.0
    probability = exp(-mean)
    remainder = uniform - probability
    while remainder > 0:
        count += 1
        probability *= mean / count
        remainder -= probability
    return count
