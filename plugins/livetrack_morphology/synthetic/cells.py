"""Rendering of one sperm, with the labels of its parts."""

from typing import Any

import cv2
import numpy as np

from livetrack_morphology.channels import ORIENTATION_COUNT, Channel
from livetrack_morphology.synthetic.anatomy import ARC_STEP_UM, SpermAnatomy
from livetrack_morphology.synthetic.appearance import Appearance, sample_texture
from livetrack_morphology.synthetic.canvas import Canvas, Region

_RIM_UM = 0.45
_ORIENTATION_LINE_UM = 0.45
_MIN_KINK_RAD = 1.0


def draw_head(
    canvas: Canvas, cell: SpermAnatomy, appearance: Appearance, rng: np.random.Generator
) -> None:
    """Draw the head of `cell` over any earlier heads."""
    outline_um = cell.to_field(cell.build_outline())
    if cell.halo_um:
        _draw_halo(canvas, cell, appearance, rng)
    if not (region := canvas.get_region(outline_um, 1)):
        return
    coverage = canvas.compute_coverage(region, outline_um[None])
    head = coverage > 0.5
    transmittance, acrosome, vacuoles = _shade_head(canvas, region, cell, appearance, rng)
    canvas.density[:, *region.slices] -= np.log(
        1 - coverage * (1 - transmittance.clip(0.005, 1.05))
    )
    # The plasma membrane stains like the flagellum.
    membrane = cv2.GaussianBlur(coverage, (0, 0), 0.15 / canvas.um_per_px)
    strength = appearance.variation * rng.uniform(0, 1.3) ** 3
    canvas.add_density(
        region, 4 * strength * membrane * (1 - membrane) * ~acrosome, appearance.flagellum
    )

    rim_px = _RIM_UM / canvas.um_per_px
    inside, outside = (
        cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5) for mask in (head, ~head)
    )
    labels = canvas.labels[region.slices]
    labels[outside < rim_px] &= ~(1 << Channel.CORE)
    for channel in (
        Channel.ACROSOME,
        Channel.VACUOLE,
        Channel.MIDPIECE,
        Channel.TAIL,
        Channel.CYTOPLASM,
    ):
        labels[head] &= ~(1 << channel)
    canvas.add_label(region, Channel.HEAD, head)
    canvas.add_label(region, Channel.CORE, inside > rim_px)
    canvas.add_label(region, Channel.ACROSOME, head & acrosome)
    canvas.add_label(region, Channel.VACUOLE, head & vacuoles)


def _shade_head(
    canvas: Canvas,
    region: Region,
    cell: SpermAnatomy,
    appearance: Appearance,
    rng: np.random.Generator,
) -> tuple[Any, Any, Any]:
    """Return the RGB transmittance of the head's material, and the acrosome and vacuole masks."""
    local_um = (region.points_um - cell.centre_um) * np.exp(-1j * cell.tailward_rad)
    along_um, across_um, variation = local_um.real, local_um.imag, appearance.variation

    def sample_factor(deviation: float, *shape: int) -> Any:
        return rng.lognormal(0, deviation * variation, shape)

    def sample_grain(grain_um: float) -> Any:
        return variation * sample_texture(rng, local_um.shape, grain_um / canvas.um_per_px)

    depth_um = _compute_acrosome_depth(cell, local_um, variation, rng)
    depth_um += rng.uniform(0, 0.2) * sample_grain(0.9)
    # The acrosome fades towards the tip, and the nucleus darkens towards the base.
    fading = np.exp(-variation * rng.uniform(0, 0.75) * (depth_um - 0.8).clip(-0.8, 2.2))
    darkening = np.exp(variation * rng.uniform(-0.05, 0.35, (3, 1, 1)) * along_um.clip(-2, 2))
    flattening = (
        1 - variation * rng.uniform(0, 0.45) * (2 * across_um / cell.width_um).clip(-1, 1) ** 2
    )
    common = sample_factor(0.2) * sample_factor(0.12, 3, 1, 1)
    common = common * np.exp(rng.uniform(0.02, 0.1) * sample_grain(0.45))
    nucleus, acrosome = (
        np.exp(-np.reshape(density, (3, 1, 1)) * common * sample_factor(0.15) * profile)
        for density, profile in (
            (appearance.nucleus, darkening),
            (appearance.acrosome, fading * flattening),
        )
    )
    softness_um = 0.2 * sample_factor(0.5) * sample_factor(0.2, 3, 1, 1)
    shift_um = variation * rng.normal([0.15, 0, 0], [0.2, 0.05, 0.2])[:, None, None]
    weight = (1 + np.tanh((depth_um + shift_um) / softness_um / 2)) / 2
    transmittance = nucleus + (acrosome - nucleus) * weight
    vacuoles = np.zeros(local_um.shape, bool)
    for centre_um, radius_um in cell.vacuoles:
        offset_um, stretch = local_um - centre_um, sample_factor(0.2)
        distance = np.hypot(offset_um.real * stretch, offset_um.imag / stretch) / radius_um
        clearing = 0.7 - variation * rng.uniform(-0.2, 0.5)
        cover = clearing * (1 + np.tanh((1 - distance) * 3)) / 2
        transmittance += cover * (np.maximum(transmittance, 0.3) ** 0.3 - transmittance)
        vacuoles |= distance < 1
    return transmittance, depth_um > 0, vacuoles


def _compute_acrosome_depth(
    cell: SpermAnatomy, local_um: Any, variation: float, rng: np.random.Generator
) -> Any:
    """Return the signed distance into the acrosome, whose border is curved and oblique."""
    if not cell.acrosome_fraction:
        return np.full(local_um.shape, -3.0)
    slope, curvature = variation * rng.normal([0, 0.08], [0.2, 0.17])

    def compute_height(points_um: Any) -> Any:
        return -points_um.real + slope * points_um.imag + curvature * points_um.imag**2

    outline_um = cell.build_outline()
    radii = np.sqrt((np.arange(12) + 0.5) / 12)
    sector_areas = abs((outline_um.conj() * np.roll(outline_um, 1)).imag)
    border = np.quantile(
        compute_height(np.outer(radii, outline_um)).ravel(),
        1 - cell.acrosome_fraction,
        weights=np.tile(sector_areas, len(radii)),
        method="inverted_cdf",
    )
    return compute_height(local_um) - border


def _draw_halo(
    canvas: Canvas, cell: SpermAnatomy, appearance: Appearance, rng: np.random.Generator
) -> None:
    if region := canvas.get_region(cell.centre_um, 1.5 * cell.halo_um):
        distance = abs(region.points_um - cell.centre_um) / cell.halo_um
        grain = sample_texture(rng, distance.shape, 0.4 / canvas.um_per_px)
        amount = np.exp(-(distance ** rng.uniform(3, 8))) * np.exp(rng.uniform(0, 0.3) * grain)
        canvas.add_density(region, amount * rng.uniform(0.35, 1.2), appearance.acrosome)
        canvas.add_label(region, Channel.HALO, distance < 1)


def draw_flagellum(
    canvas: Canvas, cell: SpermAnatomy, appearance: Appearance, rng: np.random.Generator
) -> None:
    """Draw the midpiece, the tail and any droplet of `cell`."""
    if not cell.flagellum_length_um:
        return
    points_um, widths_um = cell.build_centreline()
    variation = appearance.variation
    colour = np.multiply(appearance.flagellum, rng.lognormal(0, 0.2 * variation))
    widths_um *= np.exp(0.06 * variation * sample_texture(rng, (1, len(widths_um)), 6)[0])
    # Start within the head, so that an oblique midpiece leaves no gap.
    extended_um = np.concatenate([[2 * points_um[0] - points_um[1]], points_um])
    tangents = np.gradient(extended_um)[1:]
    normals_um = 0.5j * widths_um * tangents / abs(tangents)
    left, right = points_um + normals_um, points_um - normals_um
    quads = np.stack([left[:-1], left[1:], right[1:], right[:-1]], axis=1)
    quads[0, [0, 3]] -= tangents[0]
    split = round(cell.midpiece_length_um / ARC_STEP_UM)
    midpiece_colour = (
        colour * 1.6 * rng.lognormal(0, 0.3 * variation) * rng.lognormal(0, 0.12 * variation, 3)
    )
    for channel, part_quads, part_colour in (
        (Channel.MIDPIECE, quads[:split], midpiece_colour),
        (Channel.TAIL, quads[split:], colour),
    ):
        if len(part_quads) and (region := canvas.get_region(part_quads, 0.3)):
            coverage = canvas.compute_coverage(region, part_quads)
            grain = sample_texture(rng, coverage.shape, rng.uniform(0.8, 4) / canvas.um_per_px)
            amount = coverage * np.exp(variation * rng.uniform(0.05, 0.3) * grain)
            if channel == Channel.MIDPIECE:
                distance_um = abs(region.points_um - points_um[0])
                # The stain of a midpiece often fades to that of the tail.
                fading = min(variation * rng.uniform(0, 1.5), 1) * np.log(
                    colour.sum() / part_colour.sum()
                )
                amount *= np.exp(fading * (distance_um / cell.midpiece_length_um).clip(0, 1))
                distance_um /= rng.uniform(0.6, 2.5)
                amount *= 1 + variation * rng.uniform(0, 1.7) ** 3 * np.exp(-(distance_um**2))
            canvas.add_density(region, amount, part_colour)
            canvas.add_label(region, channel, coverage > 0.5)
    if cell.droplet:
        index = min(round(cell.droplet[0] / ARC_STEP_UM), len(points_um) - 1)
        _draw_droplet(
            canvas, cell, points_um[index], tangents[index], midpiece_colour, variation, rng
        )
    _label_centreline(canvas, cell, points_um)


def _draw_droplet(
    canvas: Canvas,
    cell: SpermAnatomy,
    centre_um: complex,
    tangent: complex,
    colour: Any,
    variation: float,
    rng: np.random.Generator,
) -> None:
    assert cell.droplet
    _, length_um, width_um = cell.droplet
    if region := canvas.get_region(centre_um, length_um):
        local_um = (region.points_um - centre_um) * abs(tangent) / tangent
        grain = variation * sample_texture(rng, local_um.shape, 1 / canvas.um_per_px)
        across_um = local_um.imag + variation * rng.normal(0, 0.15) * width_um
        distance = np.hypot(2 * local_um.real / length_um, 2 * across_um / width_um) + 0.07 * grain
        amount = (1 + np.tanh((1 - distance) * 10)) / 2 * np.exp(0.2 * grain)
        canvas.add_density(region, amount * rng.lognormal(0, 0.35 * variation), colour)
        canvas.add_label(region, Channel.CYTOPLASM, distance < 1)


def _label_centreline(canvas: Canvas, cell: SpermAnatomy, points_um: Any) -> None:
    canvas.add_point_label(points_um[0], Channel.NECK, 0.55)
    canvas.add_point_label(points_um[-1], Channel.END, 0.8)
    for start_um, length_um, angle_rad in cell.curves:
        index = round((start_um + length_um / 2) / ARC_STEP_UM)
        if length_um < 0.8 and abs(angle_rad) > _MIN_KINK_RAD and index < len(points_um):
            canvas.add_point_label(points_um[index], Channel.KINK, 0.8)
    points_px = points_um[::2] / canvas.um_per_px
    segments = np.stack([points_px[:-1], points_px[1:]], axis=1)
    vertices = (np.stack([segments.real, segments.imag], axis=-1) * 16).astype(np.int32)
    bins = np.angle(np.diff(points_px)) / np.pi * ORIENTATION_COUNT
    thickness_px = max(round(_ORIENTATION_LINE_UM / canvas.um_per_px) - 1, 1)
    for orientation in range(ORIENTATION_COUNT):
        difference = (bins - orientation + ORIENTATION_COUNT / 2) % ORIENTATION_COUNT
        if (selected := abs(difference - ORIENTATION_COUNT / 2) < 1).any():
            mask = np.zeros(canvas.shape, np.uint8)
            cv2.polylines(mask, list(vertices[selected]), False, 1, thickness_px, cv2.LINE_8, 4)
            canvas.labels[mask.view(bool)] |= 1 << (Channel.ORIENTATION + orientation)
