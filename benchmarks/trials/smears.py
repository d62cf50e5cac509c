"""Rendered smears and vitality fields, for tests and benchmarks."""

import cv2
import numpy as np
from PIL import Image

from livetrack_morphology.synthetic.anatomy import SpermAnatomy
from livetrack_morphology.synthetic.appearance import Appearance
from livetrack_morphology.synthetic.canvas import Canvas
from livetrack_morphology.synthetic.smear import render_field

UM_PER_PX = 0.1
SLIDE = np.array([215.0, 205.0, 200.0])
PURPLE = (0.65, 0.88, 0.35)
SIZES_PX = {"normal": (45, 29), "abnormal": (62, 20)}


def render_smear(heads, shape=(140, 140), *, stain=PURPLE, blur_px=1.5, seed=0):
    """Render an RGB smear. Each head is x, y, tail angle, length and width, in pixels."""
    y, x = np.indices(shape)
    absorption = np.zeros(shape)
    for x0, y0, angle, length, width in heads:
        z = (x - x0 + 1j * (y - y0)) * np.exp(-1j * angle)
        inside = np.hypot(2 * z.real / length, 2 * z.imag / width) <= 1
        tail = (z.real > 0) & (z.real < 1.5 * length) & (abs(z.imag) < width / 12)
        absorption = np.maximum(
            absorption, np.where(inside, (0.9 + z.real / length).clip(0.6, 1), 0.35 * tail)
        )
    light = SLIDE * (1 - cv2.GaussianBlur(absorption, (0, 0), blur_px)[..., None] * stain)
    noise = np.random.default_rng(seed).normal(0, 1.5, light.shape)
    return (light + noise).clip(0, 255).astype(np.uint8)


def render_crop(label="normal", angle=0.5, **options):
    return render_smear([(70, 68, angle, *SIZES_PX[label])], **options)


def render_six_heads(**options):
    """Return a field with four normal and two abnormal heads, and their parameters."""
    labels = ["normal", "abnormal", "normal", "normal", "abnormal", "normal"]
    heads = [
        (90 + 150 * (i % 3), 95 + 160 * (i // 3), i, *SIZES_PX[k]) for i, k in enumerate(labels)
    ]
    return render_smear(heads, (352, 480), **options), heads


def write_labelled_crops(directory, count=8):
    """Write a training directory with `count` crops per label."""
    rng = np.random.default_rng(0)
    for label, size in SIZES_PX.items():
        (directory / label).mkdir(parents=True)
        for seed in range(count):
            head = 70, 70, rng.uniform(0, 7), *(size * rng.uniform(0.95, 1.05, 2))
            Image.fromarray(render_smear([head], seed=seed)).save(directory / label / f"{seed}.png")
    return directory


DEFECT_CHANGES = {
    None: {},
    "long": {"length_um": 6.2, "width_um": 3.45},
    "round": {"length_um": 3.8, "width_um": 3.4},
    "small_acrosome": {"acrosome_fraction": 0.2},
    "posterior_vacuole": {"vacuoles": ((0.9 + 0j, 0.55),)},
    "bent_neck": {"insertion_rad": 1.2, "curves": ((2, 8, -1.2),)},
    "thick_midpiece": {"midpiece_width_um": 1.4},
    "excess_cytoplasm": {"droplet": (1.6, 3.8, 2.6)},
    "short_tail": {"flagellum_length_um": 18},
    "bent_tail": {"curves": ((38, 0, 2.0),), "flagellum_length_um": 44},
    "coiled_tail": {"curves": ((14, 40, -17.0),)},
}
"""Changes to a normal cell that give it each defect."""


def render_stained_field(cells, size_um, appearance=None, um_per_px=UM_PER_PX):
    """Render `SpermAnatomy` cells in a field of `size_um`, as width and height."""
    shape = round(size_um[1] / um_per_px), round(size_um[0] / um_per_px)
    canvas, rng = Canvas(shape, um_per_px), np.random.default_rng(0)
    return render_field(cells, canvas, appearance or Appearance(), rng).image


def render_defects(defects, appearance=None, **common_changes):
    """Render a horizontal cell for each key of `DEFECT_CHANGES`, from top to bottom."""
    cells = [
        SpermAnatomy(complex(6, 7 + 10 * index), **DEFECT_CHANGES[defect] | common_changes)
        for index, defect in enumerate(defects)
    ]
    return render_stained_field(cells, (62, 6 + 10 * len(cells)), appearance)


def render_vitality_field(assay, live_count, dead_count, rng, um_per_px=0.3):
    """Return an RGB field with random colours, noise, tails and specks, and its heads' centres."""
    side_px, count = round(160 / um_per_px), live_count + dead_count
    slots = rng.permutation(144)[:count]
    centres_px = (
        np.column_stack(np.divmod(slots, 12)) * 13 + rng.uniform(4, 12, (count, 2))
    ) / um_per_px
    if assay == "fluorescence":
        background, live, dead = np.array([(8, 12, 8), (25, 190, 40), (200, 45, 25)])
    else:
        background, live, dead = np.array([(105, 80, 115), (225, 210, 220), (190, 75, 125)])
    image = np.full((side_px, side_px, 3), background * rng.uniform(0.8, 1.2), np.float32)
    for x_px, y_px in rng.integers(0, side_px, (40, 2)).tolist():
        cv2.circle(
            image,
            (x_px, y_px),
            round(0.5 / um_per_px),
            (background * rng.uniform(0.3, 2)).tolist(),
            -1,
        )
    for index, centre_px in enumerate(centres_px):
        colour = (
            (live if index < live_count else dead)
            * rng.uniform(0.8, 1.1)
            * rng.lognormal(0, 0.05, 3)
        )
        angle_rad = rng.uniform(0, 2 * np.pi)
        end_px = centre_px + 40 / um_per_px * np.array([np.cos(angle_rad), np.sin(angle_rad)])
        cv2.polylines(
            image, [np.int32([centre_px, end_px])], False, ((background * 2 + colour) / 3).tolist()
        )
        size_px = np.array([4.5, 2.9]) * rng.lognormal(0, 0.1, 2) / um_per_px
        cv2.ellipse(image, (centre_px, size_px, np.degrees(angle_rad)), colour.tolist(), -1)
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.2, 0.4) / um_per_px)
    image *= np.linspace(0.8, 1, side_px)[:, None]
    return rng.normal(image, rng.uniform(1, 5)).clip(0, 255).astype(np.uint8), centres_px
