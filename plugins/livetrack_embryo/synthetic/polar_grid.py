"""Coordinates centred on an embryo, and the primitives that its regions are drawn from."""

import cv2
import numpy as np

from livetrack.plugin import Float32Array, FloatArray
from livetrack_embryo.synthetic.ranges import ParameterRanges

ANGLE_COUNT = 1024


def blur_image(image: Float32Array | FloatArray, sigma_px: float) -> Float32Array:
    """Apply a Gaussian blur."""
    return np.asarray(cv2.GaussianBlur(image, (0, 0), max(sigma_px, 0.1)), np.float32)


def compute_clipped_sqrt(squared: Float32Array) -> Float32Array:
    """Return the square root, or 0 for negative values."""
    return np.asarray(np.sqrt(np.maximum(squared, 0)))


class PolarGrid:
    """Per-pixel coordinates in embryo radii: `r` is 1 on the embryo's irregular oval edge."""

    def __init__(self, rng: np.random.Generator, ranges: ParameterRanges) -> None:
        self.rng, self.size_px = rng, ranges.size_px
        self.radius_px = rng.uniform(*ranges.radius) * self.size_px
        margin_px = max(self.size_px / 2 - 1.4 * self.radius_px, 0)
        x_px, y_px = np.arange(self.size_px) - rng.normal(self.size_px / 2, margin_px / 3, (2, 1))
        rotated = (x_px + 1j * y_px[:, None]) / self.radius_px * self.sample_direction()
        axis_ratio = rng.uniform(*ranges.elongation) ** 0.5
        self.x = (rotated.real / axis_ratio).astype(np.float32)
        self.y = (rotated.imag * axis_ratio).astype(np.float32)
        turns = np.arctan2(self.y, self.x) / (2 * np.pi) + 0.5
        self.angle = (turns * ANGLE_COUNT).astype(np.intp) % ANGLE_COUNT
        """Index of each pixel into an angular profile of `ANGLE_COUNT` values."""
        self.r = np.hypot(self.x, self.y) * (
            1 + self.sample_angular_noise(5) * rng.uniform(0, 0.015)
        )

    def sample_direction(self) -> complex:
        """Return a random unit vector, as x + iy."""
        return complex(np.exp(2j * np.pi * self.rng.random()))

    def sample_angular_noise(self, harmonics: int) -> Float32Array:
        """Return a smooth random function of the angle, with variance 1."""
        profile = np.fft.irfft([0, *(self.rng.normal(size=(harmonics, 2)) @ (1, 1j))], ANGLE_COUNT)
        return np.asarray((profile / profile.std()).astype(np.float32)[self.angle])

    def sample_smooth_noise(self, grain: float) -> Float32Array:
        """Return smooth noise with variance about 1 and correlation length `grain`."""
        knot_count = int(np.clip(self.size_px / (grain * self.radius_px), 2, self.size_px))
        coarse = self.rng.standard_normal((knot_count, knot_count), np.float32)
        return np.asarray(cv2.resize(coarse, self.r.shape, interpolation=cv2.INTER_CUBIC))

    def compute_coverage(self, depth: Float32Array) -> Float32Array:
        """Return the antialiased mask of the pixels where `depth` is positive."""
        return np.clip(depth * self.radius_px + 0.5, 0, 1)

    def compute_distance(self, centre: complex) -> Float32Array:
        """Return each pixel's distance from `centre` (x + iy)."""
        return np.asarray(np.hypot(self.x - centre.real, self.y - centre.imag))

    def compute_hemisphere_height(self, centre: complex, radius: float) -> Float32Array:
        """Return the height map of a hemisphere at `centre` (x + iy)."""
        squared = radius**2 - (self.x - centre.real) ** 2 - (self.y - centre.imag) ** 2
        return compute_clipped_sqrt(squared)

    def sample_packed_hemispheres(self, spacing: float, radius: float) -> Float32Array:
        """Return the height map of hemispheres on a jittered lattice of pitch `spacing`."""
        step_px = spacing * self.radius_px
        lattice = np.mgrid[0 : self.size_px : step_px, 0 : self.size_px : step_px].reshape(2, -1)
        seeds = (lattice + self.rng.normal(0, 0.35 * step_px, lattice.shape)).astype(
            int
        ) % self.size_px
        is_background = np.ones(self.r.shape, np.uint8)
        is_background[*seeds] = 0
        seed_distance = (
            cv2.distanceTransform(is_background, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
            / self.radius_px
        )
        return compute_clipped_sqrt(np.asarray(radius**2 - seed_distance**2, np.float32))

    def project_onto_sphere(self, flat: Float32Array) -> Float32Array:
        """Wrap a pattern onto the embryo, so that it is foreshortened towards the edge."""
        r = np.clip(self.r, 0.01, 1)
        scale = np.arcsin(r) / r * self.radius_px * 0.85
        x, y = (axis * scale + self.size_px / 2 for axis in (self.x, self.y))
        wrapped = cv2.remap(flat, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        return np.asarray(wrapped * np.clip((1 - r) * 8, 0, 1), np.float32)
