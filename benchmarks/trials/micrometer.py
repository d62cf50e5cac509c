"""Synthetic images of a stage micrometer."""

import cv2
import numpy as np


def render_micrometer(
    spacing_px,
    angle_deg=0.0,
    *,
    shape=(240, 320),
    lines=101,
    duty=0.2,
    blur=0.8,
    noise=3.0,
    contrast=0.6,
    shading=0.5,
    baseline=False,
    clutter=False,
    lengths=(9, 6, 3.5),
    seed=0,
):
    """Return an 8-bit image of a scale whose every fifth and tenth ticks are longer.

    Args:
        spacing_px: Length of one division.
        angle_deg: Direction of the scale, clockwise from the x axis.
        shape: Height and width of the image.
        lines: Number of ticks.
        duty: Width of a tick, in divisions.
        blur: σ of the optical blur, in pixels.
        noise: σ of the noise, in grey levels.
        contrast: Fraction of the light that a tick absorbs; negative for bright ticks.
        shading: Strength of the vignetting.
        baseline: Whether a line joins the ticks.
        clutter: Whether to add dust and numerals.
        lengths: Lengths of the tenth, fifth and other ticks, in divisions.
        seed: Seed of the offset, the clutter and the noise.
    """
    rng = np.random.default_rng(seed)
    y, x = np.indices(shape) - np.reshape(shape, (2, 1, 1)) * rng.uniform(0.45, 0.55, (2, 1, 1))
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    along_px = x * cos + y * sin
    across_px = y * cos - x * sin + 2 * spacing_px
    tick = np.round(along_px / spacing_px)
    length_px = spacing_px * np.select([tick % 10 == 0, tick % 5 == 0], lengths[:2], lengths[2])
    half_width_px = duty * spacing_px / 2 + 0.5
    coverage = np.clip(half_width_px - np.abs(along_px - tick * spacing_px), 0, 1)
    length_coverage = np.clip(across_px, 0, 1) * np.clip(length_px - across_px, 0, 1)
    coverage *= length_coverage * (np.abs(tick) <= lines // 2)
    if baseline:
        coverage = np.maximum(coverage, np.clip(half_width_px - np.abs(across_px), 0, 1))
    if clutter:
        mask = np.zeros(shape, np.uint8)
        for centre in rng.uniform(0, shape[::-1], (25, 2)).astype(int):
            cv2.circle(mask, centre.tolist(), int(rng.integers(1, 6)), 255, -1)
        cv2.putText(mask, "10   20   30", (20, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)
        coverage = np.maximum(coverage, mask / 255)
    illumination = 1 - shading * (((x - 40) / shape[1]) ** 2 + (y / shape[0]) ** 2) * 2
    image = (200 if contrast > 0 else 60) * illumination * (1 - contrast * coverage)
    image = cv2.GaussianBlur(image, (0, 0), blur) + rng.normal(0, noise, shape)
    return np.clip(np.round(image), 0, 255).astype(np.uint8)
