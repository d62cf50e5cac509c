"""Image formation from height maps of transparent bodies: heuristic, not wave optics."""

from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from livetrack.plugin import GreyImage
from livetrack_embryo.synthetic.polar_grid import PolarGrid, blur_image
from livetrack_embryo.synthetic.ranges import ParameterRanges

ContrastMode = Literal["bright-field", "hoffman"]


class OpticalModel:
    """Sums layers at several depths, as the logarithm of the transmitted light."""

    def __init__(
        self, grid: PolarGrid, ranges: ParameterRanges, contrast_mode: ContrastMode
    ) -> None:
        self._grid, self._ranges = grid, ranges
        uniform, hoffman = grid.rng.uniform, contrast_mode == "hoffman"
        self._shadow = grid.sample_direction() * uniform(*(ranges.relief if hoffman else (0, 0.08)))
        self._edges = uniform(0.1, 0.5) if hoffman else uniform(0.3, 0.9)
        self._aperture = uniform(0.8, 2.2)
        self._halo = uniform(0.1, 0.9)
        self._log_light = np.zeros_like(grid.r)

    def add_refracting_layer(
        self,
        height: NDArray[np.floating],
        blur: float,
        strength: NDArray[np.floating] | float = 1.0,
    ) -> None:
        """Add a transparent body, with dark edges, a halo and Hoffman shading.

        Args:
            height: Height map, in embryo radii.
            blur: σ of the defocus, in embryo radii.
            strength: Contrast factor, uniform or per pixel.
        """
        radius_px = self._grid.radius_px
        dx, dy = (
            np.asarray(cv2.Sobel(height, -1, *order, scale=radius_px / 8), np.float32)
            for order in ((1, 0), (0, 1))
        )
        steepness = dx**2 + dy**2
        dark = self._edges * strength * steepness / (steepness + self._aperture**2)
        shadow = strength * np.tanh(dx * self._shadow.real * 3 + dy * self._shadow.imag * 3)
        self._log_light += blur_image(
            shadow * abs(self._shadow) ** 0.5 * 0.6 - dark, blur * radius_px
        )
        self._log_light += self._halo * blur_image(dark, (0.025 + 1.5 * blur) * radius_px)

    def add_absorbing_layer(self, density: NDArray[np.floating], blur: float) -> None:
        """Add optical `density`, which brightens where negative, with a defocus σ of `blur`."""
        self._log_light -= blur_image(density, blur * self._grid.radius_px)

    def render_image(self) -> GreyImage:
        """Return the image with uneven illumination, noise and JPEG compression."""
        grid, ranges, rng = self._grid, self._ranges, self._grid.rng
        lamp = rng.uniform(
            *ranges.light_slope
        ) * grid.x + 0.02 * rng.random() * grid.sample_smooth_noise(1)
        light = blur_image(
            np.exp(self._log_light * rng.uniform(0.6, 1.2) + lamp), rng.uniform(0, 0.8)
        )
        light += rng.uniform(*ranges.noise) * rng.standard_normal(light.shape, np.float32)
        grey = np.clip(light * rng.uniform(90, 180), 0, 255).astype(np.uint8)
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(*ranges.jpeg_quality))]
        return np.asarray(cv2.imdecode(cv2.imencode(".jpg", grey, quality)[1], 0), np.uint8)
