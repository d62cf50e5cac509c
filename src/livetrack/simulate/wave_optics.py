"""Image formation from optical thickness, by scalar diffraction.

One model gives phase contrast of both signs with its halo and its reversal in thick objects,
bright field through focus, dark field and relief contrast.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from livetrack.core.arrays import Float32Array

WAVELENGTH_UM = 0.55


class WaveOptics(NamedTuple):
    """A transmitted-light microscope. The defaults are bright field."""

    direct_amplitude: complex = 1
    """Factor on the undiffracted light: imaginary in phase contrast, and 0 in dark field.
    Thin objects are dark if it is negative imaginary."""
    halo_um: float = 3.0
    """σ of the structures above which diffracted light also passes the phase ring."""
    stray_light: float = 0.0
    """Uniform intensity, relative to the illumination."""
    absorption: float = 0.0
    """Loss of log amplitude per radian of thickness."""
    shear_um: complex = 0
    """Relief contrast: direction and length, as x + iy, of the derivative of the thickness."""
    blur_um: float = 0.0
    """σ of the point spread function at best focus."""
    blur_per_defocus: float = 0.12
    """Increase of that σ per unit of defocus, which grows with the condenser's aperture."""


class ImageFormer:
    """Converts layers of optical thickness to contrast. The image wraps around at its edges.

    Args:
        optics: The microscope.
        shape: Height and width of the images.
        um_per_px: Pixel size.
        defocus_um: Distance of each layer from the focal plane.
    """

    def __init__(
        self,
        optics: WaveOptics,
        shape: tuple[int, int],
        um_per_px: float,
        defocus_um: Sequence[float],
    ) -> None:
        self._optics = optics
        y, x = (fft.fftfreq(side, um_per_px).astype(np.float32) for side in shape)
        y = y[:, None]
        frequency_squared = x**2 + y**2
        ring = np.exp(-2 * np.pi**2 * optics.halo_um**2 * frequency_squared)
        pupil = 1 + (optics.direct_amplitude - 1) * ring
        pupil = pupil + 2 * np.pi * (optics.shear_um.real * x + optics.shear_um.imag * y)
        self._transfer_functions = []
        for z_um in defocus_um:
            variance = optics.blur_um**2 + (optics.blur_per_defocus * z_um) ** 2
            exponent = complex(-2 * np.pi**2 * variance, -np.pi * WAVELENGTH_UM * z_um)
            self._transfer_functions.append(pupil * _exponentiate(exponent, frequency_squared))

    def compute_contrast(self, thickness_rad: Float32Array) -> Float32Array:
        """Return the intensity relative to the background's, minus 1.

        Args:
            thickness_rad: (layers, height, width) phase delay. Layers scatter independently.
        """
        optics = self._optics
        spectrum = sum(
            fft.fft2(_exponentiate(complex(-optics.absorption, 1), layer) - 1) * transfer_function
            for layer, transfer_function in zip(
                thickness_rad, self._transfer_functions, strict=True
            )
        )
        field = fft.ifft2(spectrum) + optics.direct_amplitude
        direct_intensity = abs(optics.direct_amplitude) ** 2
        difference = field.real**2 + field.imag**2 - direct_intensity
        return np.asarray(difference / (direct_intensity + optics.stray_light), np.float32)


def _exponentiate(factor: complex, values: NDArray[Any]) -> NDArray[np.complex64]:
    """Return exp(factor × values) through real functions, which NumPy vectorizes."""
    magnitude = np.exp(np.maximum(factor.real * values, -30))
    phase_rad = factor.imag * values
    result = np.empty(values.shape, np.complex64)
    result.real = magnitude * np.cos(phase_rad)
    result.imag = magnitude * np.sin(phase_rad)
    return result
