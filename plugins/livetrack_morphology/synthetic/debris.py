"""Everything on a rendered smear other than rendered sperm."""

from typing import Any

import cv2
import numpy as np

from livetrack.plugin import UInt8Array
from livetrack_morphology.channels import Channel
from livetrack_morphology.heads import CUTOUT_HEAD_PX, CUTOUT_WHITE
from livetrack_morphology.synthetic.appearance import Appearance, sample_texture
from livetrack_morphology.synthetic.canvas import UNLABELLED, Canvas

_REFERENCE_AREA_UM2 = 1000


def draw_debris(canvas: Canvas, appearance: Appearance, rng: np.random.Generator) -> None:
    """Draw stained seminal plasma, granules, clumps, bacteria and round cells."""
    if not appearance.debris:
        return
    rate = appearance.debris * canvas.labels.size * canvas.um_per_px**2 / _REFERENCE_AREA_UM2
    pale_colour = np.divide(appearance.flagellum, max(appearance.flagellum))
    nuclear_colour = np.divide(appearance.acrosome, max(appearance.acrosome))

    def sample_colour() -> Any:
        weight = rng.random() ** 2
        return (weight * nuclear_colour + (1 - weight) * pale_colour) * rng.lognormal(0, 0.15, 3)

    def sample_grain(low_um: float, high_um: float, shape: tuple[int, ...] = canvas.shape) -> Any:
        return sample_texture(rng, shape, rng.uniform(low_um, high_um) / canvas.um_per_px)

    for grain_um in (0.25, 0.6), (0.5, 2):
        plasma = (sample_grain(*grain_um) + 0.6 * sample_grain(2, 10) - rng.uniform(0, 2)).clip(0)
        strength = appearance.debris * rng.uniform(0, 0.09)
        canvas.density += plasma * (strength * sample_colour()).astype(np.float32)[:, None, None]

    def draw_blob(centre_um: complex, radius_um: float, colour: Any, roughness: float) -> None:
        if region := canvas.get_region(centre_um, 2.2 * radius_um):
            local = (region.points_um - centre_um) * np.exp(1j * rng.uniform(0, np.pi)) / radius_um
            stretch = rng.uniform(1, 1.15 + roughness)
            distance = np.hypot(local.real / stretch, local.imag * stretch)
            distance += 0.5 * roughness * sample_grain(0.4 * radius_um, radius_um, local.shape)
            grain = np.exp((0.08 + roughness) * sample_grain(0.3, 0.9, local.shape))
            cover = ((1 - distance) * rng.uniform(2, 12)).clip(0, 1)
            canvas.add_density(region, cover * grain, colour)

    for _ in range(rng.poisson(14 * rate)):  # Granules.
        colour = sample_colour() * rng.lognormal(-1.8, 0.7)
        draw_blob(canvas.sample_point(rng), rng.lognormal(-0.8, 0.5), colour, rng.uniform(0, 0.5))
    for _ in range(rng.poisson(1.5 * rate)):  # Clumps.
        colour = sample_colour() * rng.lognormal(-1.5, 0.6)
        draw_blob(canvas.sample_point(rng), rng.uniform(1, 4.5), colour, rng.uniform(0.2, 0.7))
    for _ in range(rng.poisson(0.4 + 1.2 * rate)):  # Round cells and cytoplasmic bodies.
        colour = sample_colour() * rng.lognormal(-0.3, 0.75)
        draw_blob(canvas.sample_point(rng), rng.uniform(0.8, 3), colour, rng.uniform(0, 0.1))
    for _ in range(rng.poisson(1.2 * rate)):  # Bacteria, alone and in colonies.
        centre_um, count = canvas.sample_point(rng), rng.choice([1, 2, 2, 3, 6, 25])
        colour = sample_colour() * rng.uniform(0.8, 3)
        for offset_um in rng.normal(0, 0.35 * count**0.5, (count, 2)):
            draw_blob(centre_um + complex(*offset_um), rng.uniform(0.35, 0.6), colour, 0.15)


def paste_cutout(
    canvas: Canvas, cutout: UInt8Array, rng: np.random.Generator, *, is_sperm: bool
) -> None:
    """Paste the cutout of a real object, in a random pose.

    A real sperm has no masks, so only the centre of its head is labelled, and its surroundings are
    `UNLABELLED`. It is pasted only where no rendered head is.
    """
    cutout_um_per_px = rng.uniform(3.2, 4.6) / CUTOUT_HEAD_PX
    rows, columns = cutout.shape[:2]
    centre_um = canvas.sample_point(rng)
    if not (region := canvas.get_region(centre_um, rows * cutout_um_per_px / 2)):
        return
    local_px = (region.points_um - centre_um) * np.exp(2j * np.pi * rng.random()) / cutout_um_per_px
    distance = np.hypot(2 * local_px.real / columns, 2 * local_px.imag / rows)
    labels = canvas.labels[region.slices]
    if (labels[distance < 0.9] & (1 << Channel.HEAD | 1 << UNLABELLED)).any():
        return
    x_px, y_px = (local_px.real + columns / 2, local_px.imag + rows / 2)
    levels = cv2.remap(cutout, x_px.astype(np.float32), y_px.astype(np.float32), cv2.INTER_LINEAR)
    density = -np.log((levels / np.float32(CUTOUT_WHITE)).clip(0.03)).transpose(2, 0, 1)
    canvas.density[:, *region.slices] += density * ((0.95 - distance) * 4).clip(0, 1)
    if is_sperm:
        centre = np.hypot(local_px.real, local_px.imag / 1.6) < CUTOUT_HEAD_PX / 7
        canvas.add_label(region, UNLABELLED, distance < 0.9)
        canvas.add_label(region, Channel.HEAD, centre)
        canvas.add_label(region, Channel.CORE, centre)
