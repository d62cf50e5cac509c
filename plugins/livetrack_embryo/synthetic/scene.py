"""Composition of a synthetic image: an embryo or another subject, in a dish."""

from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from livetrack.plugin import Float32Array, GreyImage
from livetrack_embryo.synthetic import anatomy
from livetrack_embryo.synthetic.optics import ContrastMode, OpticalModel
from livetrack_embryo.synthetic.polar_grid import PolarGrid
from livetrack_embryo.synthetic.ranges import TRAINING, ParameterRanges

Subject = Literal["blastocyst", "cleavage", "morula", "empty zona", "bubble", "empty dish"]
NEGATIVE_SUBJECTS: tuple[Subject, ...] = (
    "cleavage",
    "morula",
    "empty zona",
    "bubble",
    "empty dish",
)


class RegionLabel(IntEnum):
    """Values of `SyntheticImage.parts`."""

    NONE = 0
    ZONA = 1
    TROPHECTODERM = 2
    INNER_CELL_MASS = 3
    CAVITY = 4


class SyntheticImage(NamedTuple):
    """An image, and the `RegionLabel` of each pixel."""

    image: GreyImage
    parts: GreyImage


def generate_image(
    rng: np.random.Generator,
    subject: Subject = "blastocyst",
    ranges: ParameterRanges = TRAINING,
    contrast_mode: ContrastMode | None = None,
) -> SyntheticImage:
    """Render a random image.

    Args:
        rng: Source of all randomness.
        subject: The object to render.
        ranges: Ranges of the random parameters.
        contrast_mode: None for a random mode.
    """
    grid = PolarGrid(rng, ranges)
    optics = OpticalModel(
        grid, ranges, contrast_mode or ("hoffman" if rng.random() < 0.4 else "bright-field")
    )
    blur = 0.003 + 0.016 * rng.random() ** 2
    coverages: dict[RegionLabel, Float32Array] = {}
    if subject not in ("bubble", "empty dish"):
        min_thickness, max_thickness = ranges.zona
        thickness = (
            min_thickness + (max_thickness - min_thickness) * rng.random() ** 2
        )  # Most are expanded.
        coverages[RegionLabel.ZONA] = anatomy.draw_zona(grid, optics, thickness, blur)
    body = grid.compute_coverage(1 - grid.r)
    match subject:
        case "blastocyst":
            ring = anatomy.draw_trophectoderm(
                grid, optics, int(rng.uniform(*ranges.ring_cells)), blur
            )
            anatomy.draw_defocused_wall(grid, optics)
            radius = rng.uniform(0.2, 0.42)
            centre = grid.sample_direction() * (1 - radius) * rng.random() ** 0.4
            coverages[RegionLabel.CAVITY] = body
            coverages[RegionLabel.INNER_CELL_MASS] = anatomy.draw_cell_mass(
                grid, optics, centre, radius, body - ring * rng.uniform(0.5, 1)
            )
            coverages[RegionLabel.TROPHECTODERM] = ring
        case "cleavage":
            anatomy.draw_blastomeres(grid, optics, int(rng.choice([1, 2, 3, 4, 6, 8, 12])))
        case "morula":
            anatomy.draw_cell_mass(grid, optics, 0j, rng.uniform(0.7, 0.95), body)
        case "bubble":
            optics.add_refracting_layer(
                grid.compute_hemisphere_height(0j, 1.0), blur, rng.uniform(0.5, 3)
            )
    _draw_dish(grid, optics, 1 - body, crowded=subject == "empty dish")
    parts = np.zeros(body.shape, np.uint8)
    for part, coverage in coverages.items():
        parts[coverage > 0.5] = part
    return SyntheticImage(optics.render_image(), parts)


def _draw_dish(
    grid: PolarGrid, optics: OpticalModel, outside: Float32Array, *, crowded: bool
) -> None:
    """Draw an embryo's surroundings: loose cells, dirt and the wall of a well."""
    rng = grid.rng
    for _ in range(rng.poisson(1.2)):
        radius = rng.uniform(0.04, 0.25)
        ball = grid.compute_hemisphere_height(
            grid.sample_direction() * (rng.uniform(1, 1.4) + radius / 2), radius
        )
        optics.add_refracting_layer(ball, rng.uniform(0.004, 0.03), outside * rng.uniform(0.4, 1.3))
    if crowded or rng.random() < 0.4:
        dirt = (
            grid.sample_packed_hemispheres(rng.uniform(0.1, 1), size := rng.uniform(0.015, 0.06))
            / size
        )
        dirt *= grid.sample_smooth_noise(0.4) * rng.uniform(0, 0.5)
        optics.add_absorbing_layer(dirt if crowded else dirt * outside, rng.uniform(0.003, 0.02))
    if rng.random() < (0.6 if crowded else 0.3):
        radius = rng.uniform(0.8 if crowded else 1.3, 2.2)
        beyond = (
            grid.compute_distance(grid.sample_direction() * (radius - 1.25) * rng.random()) - radius
        )
        wall = grid.compute_coverage(beyond) * np.exp(-np.abs(beyond) / rng.uniform(0.03, 1))
        grooves = 1 + rng.uniform(0, 0.4) * np.sin(beyond * rng.uniform(20, 80))
        optics.add_absorbing_layer(wall * grooves * rng.uniform(0.1, 1.5), rng.uniform(0.004, 0.04))
