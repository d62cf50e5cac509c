"""Rendering of an embryo's regions.

Each function adds layers to `optics` on `grid`. Lengths and `blur` (a Gaussian's σ) are in embryo
radii. A returned array is the region's coverage of each pixel, from 0 to 1.
"""

import numpy as np

from livetrack.plugin import Float32Array
from livetrack_embryo.synthetic.optics import OpticalModel
from livetrack_embryo.synthetic.polar_grid import ANGLE_COUNT, PolarGrid, compute_clipped_sqrt


def draw_zona(grid: PolarGrid, optics: OpticalModel, thickness: float, blur: float) -> Float32Array:
    """Draw the zona pellucida, with a gap inside it for an embryo that is not fully expanded."""
    rng = grid.rng
    gap = (
        np.maximum(grid.sample_angular_noise(2) + 0.5, 0)
        * rng.uniform(0, 0.06)
        * (rng.random() < 0.25)
    )
    above_inner = grid.r - 1 - gap
    below_outer = thickness * (1 + 0.12 * grid.sample_angular_noise(3)) - above_inner
    shell = grid.compute_coverage(above_inner) * grid.compute_coverage(below_outer)
    optics.add_refracting_layer(
        _compute_band_height(above_inner, below_outer), blur, rng.uniform(0.1, 0.7)
    )
    fibres = rng.uniform(0, 0.04) * grid.sample_smooth_noise(0.02) + rng.uniform(
        0, 0.04
    ) * grid.sample_angular_noise(40)
    optics.add_absorbing_layer(
        shell * (rng.uniform(-0.04, 0.2) * (1 - 3 * above_inner) + fibres), blur
    )
    if thickness < 0.07:  # A thin zona appears as a dark line.
        optics.add_absorbing_layer(
            shell * rng.uniform(0, 0.5) * (1 + 0.3 * grid.sample_angular_noise(3)), blur
        )
    return shell


def draw_trophectoderm(
    grid: PolarGrid, optics: OpticalModel, cell_count: int, blur: float
) -> Float32Array:
    """Draw the equatorial ring of `cell_count` cells, and two defocused rings."""
    rng = grid.rng
    thickness = rng.uniform(0.09, 0.17) if rng.random() < 0.7 else rng.uniform(0.17, 0.28)
    ring = _draw_cell_ring(grid, optics, 1.0, thickness, cell_count, blur, 1.0)
    for radius in rng.uniform((0.95, 0.8), (1.0, 0.95)):
        defocus_blur = blur + rng.uniform(0.008, 0.025)
        _draw_cell_ring(
            grid, optics, radius, thickness, cell_count, defocus_blur, rng.uniform(0.1, 0.6)
        )
    rim = np.clip(1 - (1 - grid.r) / rng.uniform(0.02, 0.08), 0, 1) * ring
    optics.add_absorbing_layer(
        rim * rng.uniform(0, 0.5) * (1 + 0.4 * grid.sample_angular_noise(4)), blur
    )
    return ring


def draw_defocused_wall(grid: PolarGrid, optics: OpticalModel) -> None:
    """Draw the mostly defocused cells above and below the cavity."""
    rng, body = grid.rng, grid.compute_coverage(1 - grid.r)
    for blur in rng.uniform((0.003, 0.02), (0.03, 0.045)):
        spacing = rng.uniform(0.2, 0.42)
        height = grid.project_onto_sphere(
            grid.sample_packed_hemispheres(spacing, spacing * rng.uniform(0.4, 0.9))
        )
        patchy = np.clip(1 + 0.6 * grid.sample_smooth_noise(0.3), 0, 2)
        optics.add_refracting_layer(height, blur, patchy * rng.uniform(0.2, 0.9))
        grains = 1 + rng.uniform(0, 0.6) * grid.sample_smooth_noise(0.025)
        optics.add_absorbing_layer(
            height * patchy * grains * rng.uniform(-0.15, 0.3) / spacing, blur
        )
    clouds = grid.sample_smooth_noise(rng.uniform(0.07, 0.2)) * rng.uniform(0.01, 0.11)
    limb = grid.r**4 * rng.uniform(0, 0.25) + rng.uniform(-0.15, 0.08)
    optics.add_absorbing_layer(body * (clouds + limb), 0.01)
    if rng.random() < 0.3:
        specks = grid.sample_packed_hemispheres(rng.uniform(0.1, 0.3), rng.uniform(0.015, 0.05))
        optics.add_absorbing_layer(
            body * specks * grid.sample_smooth_noise(0.3).clip(-0.3) * 12,
            rng.uniform(0.003, 0.02),
        )


def draw_cell_mass(
    grid: PolarGrid, optics: OpticalModel, centre: complex, radius: float, clip_mask: Float32Array
) -> Float32Array:
    """Draw a compact mass of granular cells at `centre` (x + iy), limited to `clip_mask`."""
    rng = grid.rng
    cell_heights = grid.sample_packed_hemispheres(
        spacing := rng.uniform(0.3, 0.6) * radius, 0.7 * spacing
    )
    depth = (
        radius * (1 + 0.1 * grid.sample_smooth_noise(radius))
        - grid.compute_distance(centre)
        + 0.5 * cell_heights
    )
    depth -= 0.25 * spacing
    coverage, blur = grid.compute_coverage(depth) * clip_mask, rng.uniform(0.003, 0.025)
    height = _compute_band_height(
        depth, np.subtract(2 * radius, depth)
    ) * 0.6 + cell_heights * coverage * rng.uniform(0.2, 1)
    optics.add_refracting_layer(height, blur, clip_mask * rng.uniform(0.4, 1))
    grains = grid.sample_smooth_noise(rng.uniform(0.02, 0.05)) * rng.uniform(0.03, 0.15)
    optics.add_absorbing_layer(coverage * (rng.uniform(0.02, 0.45) + grains), blur)
    return coverage


def draw_blastomeres(grid: PolarGrid, optics: OpticalModel, count: int) -> None:
    """Draw the `count` blastomeres of a cleavage-stage embryo, or one for an egg."""
    rng, start = grid.rng, grid.sample_direction()
    for cell in range(count):
        radius = rng.uniform(0.8, 0.97) / count ** (1 / 3)
        distance = (1 - radius) * (rng.uniform(0.85, 1) if cell < 6 else rng.random())
        ball = grid.compute_hemisphere_height(
            distance * start * np.exp(2j * np.pi * cell / min(count, 6)), radius
        )
        blur = rng.uniform(0.003, 0.025)
        optics.add_refracting_layer(ball, blur, rng.uniform(0.5, 1))
        grains = grid.sample_smooth_noise(rng.uniform(0.02, 0.06)) * rng.uniform(0.02, 0.12)
        optics.add_absorbing_layer(ball / radius * (rng.uniform(0, 0.25) + grains), blur)


def _draw_cell_ring(
    grid: PolarGrid,
    optics: OpticalModel,
    radius: float,
    thickness: float,
    cell_count: int,
    blur: float,
    strength: float,
) -> Float32Array:
    """Draw lens-shaped cells that bulge inwards between thin junctions."""
    rng = grid.rng
    widths = rng.uniform(0.45, 1.55, cell_count)
    boundaries = np.cumsum([0, *widths]) / widths.sum()
    position = np.interp(
        (np.arange(ANGLE_COUNT) / ANGLE_COUNT + rng.random()) % 1, boundaries, range(cell_count + 1)
    )
    cell, along = position.astype(int) % cell_count, position % 1
    bulge = (4 * along * (1 - along)) ** rng.uniform(0.5, 1.2) * rng.uniform(0.5, 1.5, cell_count)[
        cell
    ]
    neck = rng.uniform(0.25, 0.7)
    # Limit each bulge by the width of its cell, to avoid spikes.
    bulge *= np.minimum(thickness * (1 - neck) / bulge.mean(), 2 * np.diff(boundaries))[cell]
    profile = (thickness * neck + bulge).astype(np.float32)
    below_outer = radius - grid.r
    above_inner = profile[grid.angle] * (1 + 0.12 * grid.sample_angular_noise(3)) - below_outer
    ring = grid.compute_coverage(below_outer) * grid.compute_coverage(above_inner)

    def sample_per_cell(low: float, high: float) -> Float32Array:
        return np.asarray(rng.uniform(low, high, cell_count).astype(np.float32)[cell][grid.angle])

    height = _compute_band_height(above_inner, below_outer)
    sharpness = sample_per_cell(0.5, 1.4) * np.clip(
        1 + 0.3 * grid.sample_smooth_noise(0.15), 0.2, 2
    )
    optics.add_refracting_layer(height, blur, strength * sharpness)
    junctions = np.exp(-((np.minimum(along, 1 - along) / 0.04) ** 2), dtype=np.float32)
    density = (
        rng.uniform(-0.12, 0.2)
        + sample_per_cell(-0.1, 0.1)
        + height / thickness * sample_per_cell(-0.5, 0.2) * rng.random()
        + junctions[grid.angle] * rng.uniform(0, 0.3)
        + grid.sample_smooth_noise(rng.uniform(0.015, 0.04)) * rng.uniform(0.01, 0.12)
        + grid.sample_smooth_noise(0.07) * rng.uniform(0, 0.12)
    )
    membrane = np.exp(-((above_inner / rng.uniform(0.008, 0.02)) ** 2)) * sample_per_cell(0, 1) ** 2
    optics.add_absorbing_layer(
        (ring * density + membrane * sharpness * rng.uniform(0, 0.7)) * strength, blur
    )
    return ring


def _compute_band_height(
    inner_distance: Float32Array, outer_distance: Float32Array
) -> Float32Array:
    """Return the height of a band with a semicircular cross-section."""
    return compute_clipped_sqrt(inner_distance * np.maximum(outer_distance, 0))
