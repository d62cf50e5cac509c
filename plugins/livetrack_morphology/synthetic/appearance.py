"""The stain and the optics of a rendered smear."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from livetrack.plugin import Float32Array, UInt8Array

Density = tuple[float, float, float]
"""Optical density for red, green and blue, in natural-log units."""


@dataclass(frozen=True, slots=True)
class Appearance:
    """One slide under one microscope. The defaults resemble a Romanowsky stain in focus."""

    nucleus: Density = (1.4, 2.8, 0.16)
    acrosome: Density = (0.42, 0.8, 0.04)
    flagellum: Density = (0.2, 0.18, 0.02)
    slide_rgb: tuple[float, float, float] = (222, 224, 228)
    blur_um: float = 0.12
    aberration_um: float = 0.0
    """Standard deviation of each colour channel's shift and additional blur."""
    sharpening: float = 0.0
    black_level: float = 0.0
    gamma: float = 1.0
    noise: float = 0.006
    jpeg_quality: int | None = None
    debris: float = 0.0
    """Amount of debris, where 1 is a dirty smear."""
    variation: float = 0.0
    """Differences of staining between and within cells, where 1 is a real smear."""


_STAINS: tuple[tuple[Density, Density, Density], ...] = (
    ((1.4, 3.2, 0.15), (0.4, 0.78, 0.04), (0.14, 0.13, 0.005)),  # Romanowsky.
    ((1.3, 1.2, 0.45), (0.45, 0.38, 0.13), (0.2, 0.2, 0.08)),  # Papanicolaou.
    ((1.1, 1.5, 1.0), (0.4, 0.7, 0.35), (0.15, 0.25, 0.15)),  # Haematoxylin and eosin.
    ((1.5, 0.9, 0.3), (0.6, 0.35, 0.1), (0.4, 0.25, 0.08)),  # Aniline blue.
)
_PALE_HEAD_STAIN = (0.75, 0.55, 0.03), (0.6, 0.42, 0.0), (1.0, 0.65, 0.08)


def sample_appearance(rng: np.random.Generator, *, is_human: bool) -> Appearance:
    """Return a random stain, focus, camera and amount of debris."""
    stain = np.array(_STAINS[rng.choice(len(_STAINS), p=[0.6, 0.15, 0.12, 0.13])])
    if not is_human and rng.random() < 0.7:
        stain = np.array(_PALE_HEAD_STAIN)
        stain[1] *= rng.uniform(0.7, 1.6)
    stain *= rng.lognormal(0, 0.25) * rng.lognormal(0, 0.15, 3) * rng.lognormal(0, 0.1, (3, 3))
    stain[2] *= rng.lognormal(0, 0.35)
    if rng.random() < 0.1:
        stain = stain[:, rng.permutation(3)]
    nucleus, acrosome, flagellum = map(tuple, stain)
    return Appearance(
        nucleus,
        acrosome,
        flagellum,
        slide_rgb=tuple((rng.uniform(110, 235) * rng.lognormal(0, 0.06, 3)).clip(0, 245)),
        blur_um=rng.uniform(0.15, 0.36) if rng.random() < 0.25 else rng.uniform(0.07, 0.19),
        aberration_um=rng.uniform(0, 0.07),
        sharpening=rng.uniform(0, 0.5) * (rng.random() < 0.6),
        black_level=rng.uniform(-0.06, 0.1),
        gamma=rng.lognormal(0, 0.12),
        noise=rng.uniform(0.01, 0.03) if rng.random() < 0.15 else rng.uniform(0.002, 0.01),
        jpeg_quality=int(rng.integers(65, 99)) if rng.random() < 0.4 else None,
        debris=rng.uniform(0, 1.25) ** 2,
        variation=1.0,
    )


def sample_texture(rng: np.random.Generator, shape: tuple[int, ...], grain_px: float) -> Any:
    """Return smooth noise of `shape` with a variance near 1 and features of about `grain_px`."""
    coarse_shape = [int(side / max(grain_px, 1)) + 2 for side in shape]
    coarse = rng.standard_normal(coarse_shape, np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def form_image(
    density: Float32Array, appearance: Appearance, um_per_px: float, rng: np.random.Generator
) -> UInt8Array:
    """Return the RGB image of optical densities of shape (3, rows, columns)."""
    shape = density.shape[1:]
    lamp = 1 + 0.02 * appearance.variation * sample_texture(rng, shape, 40 / um_per_px)
    planes = []
    for plane, level in zip(np.exp(-density), appearance.slide_rgb, strict=True):
        x_px, y_px, blur_px = rng.normal(0, appearance.aberration_um / um_per_px, 3)
        light = cv2.warpAffine(
            plane,
            np.array([[1, 0, x_px / 2], [0, 1, y_px / 2]]),
            shape[::-1],
            borderMode=cv2.BORDER_REPLICATE,
        )
        light = cv2.GaussianBlur(light, (0, 0), np.hypot(appearance.blur_um / um_per_px, blur_px))
        light += appearance.sharpening * (light - cv2.GaussianBlur(light, (0, 0), 0.35 / um_per_px))
        light = ((light - appearance.black_level) / (1 - appearance.black_level)).clip(1e-4)
        planes.append(light ** float(appearance.gamma) * lamp * float(level))
        planes[-1] += rng.standard_normal(shape, np.float32) * float(appearance.noise * level)
    image: Any = np.dstack(planes).round().clip(0, 255).astype(np.uint8)
    if appearance.jpeg_quality:
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, appearance.jpeg_quality])
        image = cv2.imdecode(encoded[1], cv2.IMREAD_COLOR)
    return np.asarray(image)
