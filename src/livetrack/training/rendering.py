"""Rendered training examples, with randomized optics, artefacts and cameras."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.detect.cells.network import HEAD_LENGTH_PX, normalize_image, resample_image
from livetrack.simulate.artefacts import Artefacts
from livetrack.simulate.motion import ComplexArray
from livetrack.simulate.scene import DebrisMix, Mix, Optics, Scene
from livetrack.simulate.simulation import Simulation
from livetrack.simulate.specimens import sample_log_uniform
from livetrack.simulate.wave_optics import ImageFormer, WaveOptics
from livetrack.training.degradation import scale_contrast, simulate_camera
from livetrack.training.examples import (
    EXAMPLE_SIDE_PX,
    Examples,
    RenderedHeads,
    build_rendered_example,
    map_in_processes,
    stack_examples,
)
from livetrack.training.fields import FIELD_SIDE_PX, LAYER_COUNT, UM_PER_PX, RandomField

_SCENE_FRACTION = 0.2
"""Fraction of the examples that are images of a `Simulation`."""
_MODE_WEIGHTS = {
    "positive_phase": 0.17,
    "reversed_phase": 0.22,
    "negative_phase": 0.12,
    "bright_field": 0.19,
    "absorption": 0.15,
    "dark_field": 0.05,
    "relief": 0.05,
    "fluorescence": 0.05,
}
_SHAPE = (FIELD_SIDE_PX, FIELD_SIDE_PX)
_MARGIN_PX = (FIELD_SIDE_PX - EXAMPLE_SIDE_PX) // 2
_CROP = (slice(_MARGIN_PX, -_MARGIN_PX),) * 2
_MIN_HEAD_CONTRAST_TO_NOISE = 2.5


def render_examples(count: int, seed: int, process_count: int = 1) -> Examples:
    """Return `count` rendered examples, which do not depend on `process_count`."""
    render = partial(render_example, seed)
    return stack_examples(map_in_processes(render, range(count), process_count), count)


def render_example(seed: int, index: int) -> Examples:
    """Return the single example with an index in the sequence of a seed."""
    rng = np.random.default_rng([seed, index])
    return _render_scene(rng) if rng.random() < _SCENE_FRACTION else _render_random_field(rng)


def _render_random_field(rng: Generator) -> Examples:
    field = RandomField(rng)
    mode = str(rng.choice(list(_MODE_WEIGHTS), p=list(_MODE_WEIGHTS.values())))
    form_image = _sample_image_former(mode, rng)
    # Only some stains show the tail.
    tail_gain = float(mode != "fluorescence" or rng.random() < 0.4)
    if mode == "reversed_phase":
        tail_gain = rng.uniform(0.35, 0.9)
    bodies = field.render_bodies()
    body_contrast = form_image(bodies)
    contrast = form_image(bodies + tail_gain * field.render_tails())
    tail_signal = np.abs(contrast - body_contrast)
    if rng.random() < 0.15:  # Interlacing, whose period depends on the resampling.
        first, second = (
            form_image(field.render_bodies(t_s) + tail_gain * field.render_tails(t_s))
            for t_s in np.array([-1, 1]) * rng.uniform(0.004, 0.013)
        )
        rows = np.arange(FIELD_SIDE_PX, dtype=np.float32)[:, None]
        comb = rng.uniform(0.1, 0.5) * np.cos(rows * rng.uniform(1.8, np.pi))
        contrast = first + (0.5 + comb) * (second - first)

    heads_px = field.positions_px[: field.head_count]
    head_signal = np.abs(body_contrast)
    peaks = _sample_local_maxima(head_signal, heads_px)
    typical_peak = max(float(np.median(peaks) if len(peaks) else head_signal.max() / 2), 1e-4)
    if mode in ("dark_field", "fluorescence"):
        level, peak = rng.uniform(0.01, 0.15), sample_log_uniform(0.15, 1.5, rng)
    else:
        is_bright = rng.random() < (0.1 if mode == "reversed_phase" else 0.45)
        level = rng.uniform(0.5, 0.85) if is_bright else rng.uniform(0.2, 0.55)
        peak = level * typical_peak * sample_log_uniform(0.35, 1.4, rng)
        peak = max(peak, sample_log_uniform(0.04, 0.25, rng))
    gain = peak / typical_peak
    noise = max(min(peak, 0.6) / sample_log_uniform(9, 130, rng), 0.002)
    texture = noise * sample_log_uniform(0.1, 1.5, rng)

    artefacts = _sample_artefacts(min(peak / level, 1.0), rng)
    image = np.maximum(level + gain * contrast, 0) * _sample_illumination(rng)
    image += texture * _sample_texture(rng)
    pixels = simulate_camera(artefacts.apply(image, 1.0), noise, peak, rng)

    # The last term stands for the error of the compression.
    clutter = float(np.hypot(noise, 0.6 * texture)) + 0.01 * min(peak, 0.6)
    signal_to_noise = gain * np.minimum(artefacts.transmission, 1) / clutter
    tail_signal = cv2.dilate(tail_signal * signal_to_noise, np.ones((3, 3), np.uint8))
    tail_visibility = np.clip(tail_signal - 0.6, 0, 1)
    length_px = HEAD_LENGTH_PX * field.sizes[: field.head_count]
    direction_rad = field.direction_rad[: field.head_count]
    necks_px = heads_px - 1.05 * length_px * np.exp(1j * direction_rad)
    head_visibility = _sample_local_maxima(head_signal * signal_to_noise, heads_px)
    heads = RenderedHeads(
        xy_px=np.column_stack([heads_px.real, heads_px.imag]) - _MARGIN_PX,
        direction_rad=direction_rad,
        length_px=length_px,
        tail_visibility=field.has_tail[: field.head_count]
        * _sample_local_maxima(tail_visibility, necks_px),
        is_visible=head_visibility > _MIN_HEAD_CONTRAST_TO_NOISE,
    )
    tail_mask = field.render_tail_mask() * tail_visibility
    return build_rendered_example(_normalize_crop(pixels[_CROP], rng), heads, tail_mask[_CROP])


def _sample_image_former(mode: str, rng: Generator) -> Callable[[Float32Array], Float32Array]:
    """Return a function from layers of thickness to contrast, for a key of `_MODE_WEIGHTS`."""
    uniform = rng.uniform
    optics = WaveOptics(
        halo_um=sample_log_uniform(1.2, 7, rng),
        blur_um=sample_log_uniform(0.08, 0.65, rng),
        blur_per_defocus=uniform(0.08, 0.25),
        absorption=uniform(0, 0.08),
    )
    defocus_um = rng.normal(0, rng.exponential(1.0), LAYER_COUNT) * (0.5, 1, 1.5)
    thickness_gain = uniform(0.15, 0.6)
    ring_amplitude = uniform(0.35, 0.7) * np.exp(1j * rng.normal(np.pi / 2, 0.2))
    match mode:
        case "positive_phase" | "reversed_phase":
            optics = optics._replace(
                direct_amplitude=complex(ring_amplitude).conjugate(), stray_light=uniform(0, 0.2)
            )
            if mode == "reversed_phase":
                thickness_gain = uniform(1.0, 1.9)
                optics = optics._replace(blur_um=uniform(0.15, 0.7))
        case "negative_phase":
            optics = optics._replace(direct_amplitude=complex(ring_amplitude), stray_light=0.1)
        case "bright_field":
            defocus_um = rng.normal(0, uniform(0.7, 4), LAYER_COUNT) + rng.normal(0, 1.5)
            thickness_gain = uniform(0.3, 1.1)
            optics = optics._replace(
                blur_um=sample_log_uniform(0.05, 0.4, rng), absorption=uniform(0.005, 0.12)
            )
        case "absorption":
            defocus_um = rng.normal(uniform(-2, 2), uniform(0.3, 2.5), LAYER_COUNT)
            optics = optics._replace(absorption=sample_log_uniform(0.2, 1.5, rng))
        case "dark_field":
            optics = optics._replace(direct_amplitude=uniform(0, 0.15) * 1j, stray_light=0.02)
            optics = optics._replace(halo_um=sample_log_uniform(0.5, 3, rng))
            thickness_gain = uniform(0.5, 1.2)
        case "relief":
            optics = optics._replace(shear_um=uniform(0.2, 0.8) * 1j ** uniform(0, 4))
        case "fluorescence":
            sigma_px = 0.3 + optics.blur_um / UM_PER_PX
            return lambda layers: np.asarray(cv2.GaussianBlur(layers.sum(0), (0, 0), sigma_px))
    former = ImageFormer(optics, _SHAPE, UM_PER_PX, defocus_um.clip(-8, 8).tolist())
    has_glow = mode.endswith("phase") and rng.random() < (0.8 if mode == "reversed_phase" else 0.3)
    glow_gain = sample_log_uniform(0.35, 1.8, rng) * has_glow
    glow_sigma_px = uniform(2, 5)

    def form_image(layers: Float32Array) -> Float32Array:
        thickness_rad = thickness_gain * layers
        contrast = former.compute_contrast(thickness_rad)
        if has_glow:
            contrast += glow_gain * _compute_glow(thickness_rad.sum(axis=0), glow_sigma_px)
        return contrast

    return form_image


def _compute_glow(thickness_rad: Float32Array, sigma_px: float) -> Float32Array:
    """Return the soft halo that thick objects have in the partly coherent light of a phase ring."""
    scattered = np.minimum(thickness_rad, 2.5) ** 2
    shadow = cv2.GaussianBlur(np.minimum(2 * thickness_rad, 1), (0, 0), 0.8)
    return np.asarray(cv2.GaussianBlur(scattered, (0, 0), sigma_px) * (1 - 0.85 * shadow))


def _sample_artefacts(head_contrast: float, rng: Generator) -> Artefacts:
    artefacts = Artefacts(_SHAPE, UM_PER_PX, rng)
    for add, probability, max_count in (
        (artefacts.add_scratch, 0.22, 6),
        (artefacts.add_fibre, 0.12, 2),
        (artefacts.add_dust, 0.2, 4),
        (partial(artefacts.add_ruling, rng.uniform(25, 100)), 0.06, 1),
    ):
        for _ in range(rng.integers(1, max_count + 1) if rng.random() < probability else 0):
            add(head_contrast * sample_log_uniform(0.06, 0.8, rng) * (-1) ** int(rng.integers(2)))
    if rng.random() < 0.07:
        artefacts.add_bubble()
    if rng.random() < 0.04:
        radius_px = rng.uniform(100, 400)
        angle_rad = rng.uniform(0, 2 * np.pi)
        offset_px = (radius_px - 40) * np.array([np.cos(angle_rad), np.sin(angle_rad)])
        artefacts.add_field_stop(FIELD_SIDE_PX / 2 + offset_px, radius_px)
    if rng.random() < 0.06:
        artefacts.add_caption()
    return artefacts


def _sample_illumination(rng: Generator) -> Float32Array:
    coarse = np.exp(rng.normal(0, min(rng.exponential(0.03), 0.15), (3, 3))).astype(np.float32)
    return np.asarray(cv2.resize(coarse, _SHAPE, interpolation=cv2.INTER_CUBIC))


def _sample_texture(rng: Generator) -> Float32Array:
    """Return smooth, possibly streaked noise of unit variance, as from a dirty slide."""
    width, height = (
        FIELD_SIDE_PX / sample_log_uniform(2, 7, rng) / rng.uniform(1, 1.5, 2)
    ).tolist()
    height /= rng.uniform(1.5, 4) if rng.random() < 0.2 else 1
    coarse = rng.standard_normal((int(height), int(width)), np.float32)
    return np.asarray(cv2.resize(coarse, _SHAPE, interpolation=cv2.INTER_CUBIC))


def _render_scene(rng: Generator) -> Examples:
    """Render an example with the simulator's spot-based optics."""
    modes: tuple[Optics, ...] = ("phase_contrast", "bright_field", "confocal")
    optics = modes[rng.choice(len(modes), p=[0.55, 0.3, 0.15])]
    side_px = int(EXAMPLE_SIDE_PX * (1 if rng.random() < 0.6 else rng.uniform(0.45, 1.4)))
    size = float(np.exp(rng.normal(0, 0.18)).clip(0.6, 1.6))
    scene = Scene(
        seed=int(rng.integers(10**6, 2**32)),
        optics=optics,
        width_px=side_px,
        height_px=side_px,
        um_per_px=UM_PER_PX * EXAMPLE_SIDE_PX / side_px,
        size=size,
        cells=int(sample_log_uniform(2, 30, rng)) * int(rng.random() > 0.08),
        debris=int(sample_log_uniform(4, 50, rng)),
        debris_mix=DebrisMix(speck=50, bead=18, round_cell=9, clump=13, loose_tail=7, oval=3),
        mix=Mix(slp=2, ssp=1, nsp=1, np=1, hyperactivated=0.5, immotile=rng.uniform(1, 8)),
        blur_um=0.15 + rng.exponential(0.18),
        depth_um=2 + min(rng.exponential(5), 18),
        noise=sample_log_uniform(0.003, 0.06, rng),
        photons=sample_log_uniform(15, 300, rng),
        exposure_ms=1 + min(rng.exponential(4), 15),
        scan_share=0,
    )
    simulation = Simulation(scene)
    t_s = rng.uniform(0, 5)
    pixels = simulation.image(t_s, defocus_um=rng.exponential(0.8))
    scale = EXAMPLE_SIDE_PX / side_px
    cells, debris = simulation.truth(t_s), simulation.debris(t_s)
    is_oval = debris.kind == "oval"
    sizes = np.append(cells.on_paper.size, debris.on_paper.size[is_oval])
    heads = RenderedHeads(
        xy_px=(np.vstack([cells.xy_px, debris.xy_px[is_oval]]) + 0.5) * scale - 0.5,
        direction_rad=np.append(cells.angle_rad, debris.angle_rad[is_oval]),
        length_px=HEAD_LENGTH_PX * sizes,
        tail_visibility=np.where(np.arange(len(sizes)) < len(cells), optics != "confocal", 0.0),
        is_visible=np.ones(len(sizes), np.bool_),
    )
    tail_mask = resample_image(simulation.render_tail_mask(t_s), HEAD_LENGTH_PX / scale)
    image = resample_image(pixels, HEAD_LENGTH_PX / scale)
    return build_rendered_example(_normalize_crop(image, rng), heads, tail_mask.clip(0, 1))


def _normalize_crop(image: Float32Array, rng: Generator) -> Float32Array:
    """Normalize a crop as if it were part of a larger image, which is usually sparser."""
    return scale_contrast(normalize_image(image), np.exp(rng.normal(0.25, 0.4)))


def _sample_local_maxima(image: NDArray[Any], points_px: ComplexArray) -> FloatArray:
    """Return the maximum of an image within 2 pixels of each point x + iy."""
    x, y = np.rint([points_px.real, points_px.imag]).astype(int).clip(0, FIELD_SIDE_PX - 1)
    return np.asarray(cv2.dilate(image, np.ones((5, 5), np.uint8))[y, x], np.float64)
