"""Whole rendered fields of a stained smear."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from livetrack.plugin import UInt8Array
from livetrack_morphology.channels import WORKING_UM_PER_PX
from livetrack_morphology.synthetic.anatomy import SpermAnatomy, sample_anatomy
from livetrack_morphology.synthetic.appearance import Appearance, form_image, sample_appearance
from livetrack_morphology.synthetic.canvas import Canvas
from livetrack_morphology.synthetic.cells import draw_flagellum, draw_head
from livetrack_morphology.synthetic.debris import draw_debris, paste_cutout


class RenderedField(NamedTuple):
    """An image and its ground truth."""

    image: UInt8Array
    """RGB."""
    labels: Any
    """For each pixel, a bit for each `Channel`."""


class RealCutout(NamedTuple):
    """The cutout of a real object, without masks."""

    pixels: UInt8Array
    is_sperm: bool


def render_field(
    cells: Sequence[SpermAnatomy],
    canvas: Canvas,
    appearance: Appearance,
    rng: np.random.Generator,
    cutouts: Sequence[RealCutout] = (),
) -> RenderedField:
    """Render `cells`, debris and real `cutouts` on an empty `canvas`."""
    for draw_part in draw_flagellum, draw_head:
        for cell in cells:
            draw_part(canvas, cell, appearance, rng)
    draw_debris(canvas, appearance, rng)
    for cutout in cutouts:
        paste_cutout(canvas, cutout.pixels, rng, is_sperm=cutout.is_sperm)
    return RenderedField(
        form_image(canvas.density, appearance, canvas.um_per_px, rng), canvas.labels
    )


def generate_training_field(
    rng: np.random.Generator, side_px: int, cutouts: Sequence[RealCutout]
) -> RenderedField:
    """Render a random square field at the network's scale, with some of `cutouts`."""
    canvas = Canvas((side_px, side_px), WORKING_UM_PER_PX)
    is_human = rng.random() < 0.82
    cells: list[SpermAnatomy] = []
    for margin_um in [0] * rng.integers(1, 7 if is_human else 4) + [22] * rng.integers(0, 6):
        centre_um = canvas.sample_point(rng, margin_um)
        if cells and rng.random() < 0.18:
            distance_um = cells[-1].width_um * rng.uniform(0.9, 1.6)
            centre_um = cells[-1].centre_um + distance_um * np.exp(2j * np.pi * rng.random())
        if all(abs(centre_um - cell.centre_um) > 0.85 * cell.width_um for cell in cells):
            cells.append(sample_anatomy(rng, centre_um, is_human=is_human))
    if is_human and rng.random() < 0.05:
        cells = [_disperse_chromatin(cell, rng) for cell in cells]
    chosen = rng.integers(0, len(cutouts), rng.poisson(0.8)) if cutouts else []
    image, labels = render_field(
        cells, canvas, sample_appearance(rng, is_human=is_human), rng, [cutouts[i] for i in chosen]
    )
    pixels: Any = image
    if rng.random() < 0.15:  # A camera with larger pixels than the network's.
        coarse_px = round(side_px * rng.uniform(0.42, 0.9))
        pixels = cv2.resize(pixels, (coarse_px, coarse_px), interpolation=cv2.INTER_AREA)
        pixels = cv2.resize(pixels, (side_px, side_px), interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.15:
        pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return RenderedField(pixels, labels)


def _disperse_chromatin(cell: SpermAnatomy, rng: np.random.Generator) -> SpermAnatomy:
    return replace(
        cell,
        width_um=cell.length_um * rng.uniform(0.65, 1),
        acrosome_fraction=0,
        vacuoles=(),
        halo_um=cell.length_um * rng.uniform(0.85, 1.8),
    )
