"""The imaging modes of a scene that are rendered with `wave_optics`."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.fft import next_fast_len

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.simulate.appearance import RecordArray, pack_appearances
from livetrack.simulate.population import Population
from livetrack.simulate.render import render_objects
from livetrack.simulate.scene import Scene
from livetrack.simulate.specimens import Species, generate_object
from livetrack.simulate.tiling import VisibleObjects
from livetrack.simulate.wave_optics import ImageFormer, WaveOptics

_MARGIN_PX = 16
"""Rendered outside the view, since wave optics wraps around at the edges."""
_LAYER_HEIGHTS = np.array([-0.5, 0.15, 0.5])
"""Heights of the layers, relative to `Scene.depth_um`. None is 0, where a phase object vanishes."""


class WaveMode(NamedTuple):
    """An imaging mode."""

    optics: WaveOptics
    thickness_gain: float
    """Factor on the optical thickness, which depends on the medium's refractive index."""


WAVE_MODES = {
    "positive_phase": WaveMode(WaveOptics(direct_amplitude=-0.5j), 0.3),
    "negative_phase": WaveMode(WaveOptics(direct_amplitude=0.5j, stray_light=0.1), 0.35),
    "transparent": WaveMode(WaveOptics(absorption=0.04), 0.8),
    "dark_field": WaveMode(WaveOptics(direct_amplitude=0, halo_um=1.5, stray_light=0.02), 0.6),
    "relief": WaveMode(WaveOptics(shear_um=0.5 + 0.5j), 0.5),
}


def generate_wave_appearances(
    scene: Scene, population: Population, rng: Generator
) -> tuple[RecordArray, RecordArray]:
    """Return records as `generate_appearances` does, with optical thickness as the contrast."""
    objects = [
        generate_object("cell" if row < scene.cells else kind, Species(), beat_hz > 0, rng)
        for row, (kind, beat_hz) in enumerate(zip(population.kind, population.beat_hz, strict=True))
    ]
    return pack_appearances(objects, population)


def render_wave_contrast(
    scene: Scene,
    appearances: RecordArray,
    primitives: RecordArray,
    objects: VisibleObjects,
    gains: FloatArray,
    defocus_um: float,
    smear_s: float,
) -> Float32Array:
    """Return the contrast image of a scene, with each object in the layer nearest its height."""
    mode = WAVE_MODES[scene.optics]
    height, width = (
        next_fast_len(side + 2 * _MARGIN_PX) for side in (scene.height_px, scene.width_px)
    )
    layers_um = scene.depth_um * _LAYER_HEIGHTS
    z_um = appearances["z_um"][objects.population_index]
    layer_indices = np.abs(z_um[:, None] - layers_um).argmin(axis=1)
    focused = appearances.copy()
    focused["z_um"] = 0
    layers = np.zeros((len(layers_um), height, width), np.float32)
    for index, layer in enumerate(layers):
        rows = np.flatnonzero(layer_indices == index)
        render_objects(
            layer,
            focused,
            primitives,
            objects.population_index[rows],
            objects.position_px[rows] + _MARGIN_PX * (1 + 1j),
            objects.pose.select_rows(rows),
            mode.thickness_gain * gains[rows],
            scene.um_per_px,
            0.0,
            0.0,
            smear_s,
        )
    optics = mode.optics._replace(blur_um=scene.blur_um)
    former = ImageFormer(
        optics, (height, width), scene.um_per_px, (layers_um - defocus_um).tolist()
    )
    contrast = former.compute_contrast(layers)[_MARGIN_PX:, _MARGIN_PX:]
    return np.ascontiguousarray(contrast[: scene.height_px, : scene.width_px])
