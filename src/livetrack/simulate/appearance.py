"""The appearance of each object in each imaging mode: Gaussian spots, discs and a tail.

Contrast is relative to the background, or in fluorescence to the peak of a typical midpiece.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from livetrack.simulate.population import Population
from livetrack.simulate.scene import Optics, Scene

RecordArray = NDArray[Any]


class Primitive(NamedTuple):
    """A Gaussian spot, a disc if it has a radius, or an oval, in its object's coordinates."""

    contrast: float
    length_um: float
    """σ along the object; for a disc, σ of the edge; for an oval, the semi-axis."""
    width_um: float
    x_um: float = 0.0
    y_um: float = 0.0
    radius_um: float = 0.0
    roll_modulation: float = 0.0
    """Fraction by which the spot becomes narrower and stronger when a rolling head is edge-on."""
    is_oval: bool = False
    taper: float = 0.0
    """Oval: relative increase of the width from the centre to the front."""
    dome: float = 0.0
    """Oval: relative decrease of the contrast from the centre to the outline."""
    slope: float = 0.0
    """Oval: relative increase of the contrast from the centre to the front."""


class TailShape(NamedTuple):
    """A flagellum, which is thickest at the midpiece."""

    contrast: float = 0.0
    length_um: float = 0.0
    bend_rad: float = 0.0
    """Resting curvature at the neck, as the angle over the whole length."""
    curl_rad: float = 0.0
    """Additional curvature, which increases towards the tip."""
    rise_um: float = 0.0
    """Height of the tip above the head."""
    wavelength_um: float = 32.0
    sigma_um: float = 0.22
    """σ across the start of the principal piece."""
    midpiece_um: float = 6.0
    """Length of the midpiece."""
    midpiece_gain: float = 1.0
    """Contrast of the midpiece, relative to `contrast`."""
    fade: float = 0.0
    """Fraction of the contrast that is lost at the tip."""


APPEARANCE_RECORD = np.dtype(
    [("primitive_start", np.int64), ("primitive_stop", np.int64)]
    + [(name, np.float64) for name in (*TailShape._fields, "size", "z_um", "beat_hz", "wave_rad")]
)
"""An object's slice of the primitives, its `TailShape`, and the amplitude of its tail's wave."""
PRIMITIVE_RECORD = np.dtype([(name, np.float64) for name in Primitive._fields])


def generate_appearances(
    scene: Scene, population: Population, rng: Generator
) -> tuple[RecordArray, RecordArray]:
    """Return an `APPEARANCE_RECORD` per object, and the `PRIMITIVE_RECORD`s that they index."""
    objects = []
    for row, kind in enumerate(population.kind):
        primitives = list(_DEBRIS_GENERATORS.get(kind, _generate_head)(scene.optics, rng))
        has_tail = row < scene.cells or kind == "loose_tail"
        is_beating = population.beat_hz[row] > 0
        tail = _generate_tail(scene.optics, is_beating, rng) if has_tail else TailShape()
        objects.append((primitives, tail))
    return pack_appearances(objects, population)


def pack_appearances(
    objects: Sequence[tuple[list[Primitive], TailShape]], population: Population | None = None
) -> tuple[RecordArray, RecordArray]:
    """Return the records of `generate_appearances`, given each object's primitives and tail.

    Without a `population`, the size, height, beat frequency and wave amplitude are 0.
    """
    appearances = np.zeros(len(objects), APPEARANCE_RECORD)
    primitives: list[Primitive] = []
    for row, (object_primitives, tail) in enumerate(objects):
        start = len(primitives)
        primitives += object_primitives
        appearances[row] = (start, len(primitives), *tail, 0, 0, 0, 0)
    if population is not None:
        appearances["size"] = population.size
        appearances["z_um"] = population.z_um
        appearances["beat_hz"] = population.beat_hz
        appearances["wave_rad"] = population.wave_rad
    return appearances, np.array(primitives, PRIMITIVE_RECORD)


def _generate_tail(optics: Optics, is_beating: bool, rng: Generator) -> TailShape:
    if optics == "confocal":
        return TailShape()
    # A tail outside the focal plane is almost invisible, which is usual for a motile cell.
    visibility = 0.1 + 0.9 * rng.random() ** (2 if is_beating else 0.7)
    contrast = visibility * (0.85 if optics == "phase_contrast" else 0.3)
    if is_beating:
        bend_rad, curl_rad = rng.normal(0, 0.3, 2)
    else:
        bend_rad = rng.normal(0, 0.9)
        curl_rad = rng.standard_t(3)
    return TailShape(
        contrast=-contrast,
        length_um=rng.uniform(38, 50) if rng.random() < 0.9 else rng.uniform(10, 30),
        bend_rad=bend_rad,
        curl_rad=np.clip(curl_rad, -7, 7),
        rise_um=rng.normal(0, 8 if is_beating else 4),
    )


def _generate_head(optics: Optics, rng: Generator) -> Iterator[Primitive]:
    elongation = rng.uniform(0.88, 1.2)
    if optics == "confocal":
        yield Primitive(1.8, 1.35 * elongation, 0.5)
    elif optics == "bright_field":
        fringe = rng.uniform(0.15, 0.6)
        yield Primitive(-1.15 - fringe, 1.3 * elongation, 0.95 / elongation, roll_modulation=0.2)
        yield Primitive(fringe, 2.1 * elongation, 1.8 / elongation)
        yield from _generate_head_texture(0.35, rng)
    else:
        rim = rng.uniform(0.1, 1.0) ** 2
        scale = rng.uniform(0.8, 1.05)
        yield Primitive(
            2.7 + 2.8 * rim,
            1.15 * scale * elongation,
            0.85 * scale / elongation,
            roll_modulation=0.25,
        )
        yield Primitive(
            -0.5 - 2.3 * rim,
            1.9 * scale * elongation,
            1.45 * scale / elongation,
            roll_modulation=0.1,
        )
        yield Primitive(rng.uniform(0.7, 1.05) + 0.5 * rim, 3.05, 2.8)
        yield Primitive(-rng.uniform(0.2, 0.9), 1.5, 0.5, x_um=-3.6)  # The midpiece.
        yield from _generate_head_texture(0.9, rng)
        if rng.random() < 0.15:  # A cytoplasmic droplet at the neck.
            yield Primitive(-rng.uniform(0.5, 1.2), 1.0, 0.9, x_um=-3.5, y_um=rng.normal(0, 0.5))


def _generate_oval(optics: Optics, rng: Generator) -> Iterator[Primitive]:
    """Yield a head without its midpiece and droplet."""
    return (spot for spot in _generate_head(optics, rng) if abs(spot.x_um) < 3.5)


def _generate_head_texture(contrast: float, rng: Generator) -> Iterator[Primitive]:
    """Yield vacuoles and irregular edges, in symmetric pairs that preserve the head's centroid."""
    for x_um, y_um in rng.normal(0, (1.3, 0.9), (2, 2)):
        spot_contrast = contrast * rng.normal(0, 0.6)
        yield Primitive(spot_contrast, 0.6, 0.5, x_um, y_um)
        yield Primitive(spot_contrast, 0.6, 0.5, -x_um, -y_um)


def _generate_speck(optics: Optics, rng: Generator) -> Iterator[Primitive]:
    sigma_um = 0.3 + 0.65 * rng.random() ** 2
    contrast = rng.uniform(0.4, 1.3)
    if optics == "confocal":
        yield Primitive(0.35 * contrast, 0.6 * sigma_um, 0.6 * sigma_um)
    elif optics == "bright_field":
        # An absorbing granule can be as dark as a head, but not as large.
        sigma_um = 0.2 + 0.6 * sigma_um
        yield Primitive(-1.1 * contrast, sigma_um, sigma_um)
        yield Primitive(0.12 * contrast, 2 * sigma_um, 2 * sigma_um)
    else:
        yield Primitive(-contrast, sigma_um * rng.uniform(1, 1.5), sigma_um)
        yield Primitive(0.14 * contrast * sigma_um, 2.6, 2.6)


def _generate_bead(optics: Optics, rng: Generator) -> Iterator[Primitive]:
    sigma_um = rng.uniform(0.45, 1.0)
    if optics == "confocal":
        yield Primitive(rng.uniform(0.4, 1.4), 0.7 * sigma_um, 0.7 * sigma_um)
    elif optics == "bright_field":
        yield _create_disc(-rng.uniform(0.3, 0.7), 1.6 * sigma_um)
        yield Primitive(rng.uniform(0.2, 0.7), 0.7 * sigma_um, 0.7 * sigma_um)
    else:
        yield Primitive(rng.uniform(2.2, 3.8), 0.85 * sigma_um, 0.85 * sigma_um)
        yield _create_disc(-rng.uniform(0.7, 1.4), 2.2 * sigma_um)
        halo_sigma_um = 1.2 + 1.8 * sigma_um
        yield Primitive(rng.uniform(0.7, 1.3) * sigma_um, halo_sigma_um, halo_sigma_um)


def _generate_round_cell(optics: Optics, rng: Generator) -> Iterator[Primitive]:
    yield from _generate_granular_body(optics, 2.0 + 3.5 * rng.random() ** 2, 0, 0, rng)


def _generate_clump(optics: Optics, rng: Generator) -> Iterator[Primitive]:
    scale_um = rng.uniform(0.8, 2.2)
    centres_um = rng.normal(0, 1.3 * scale_um, (rng.integers(2, 6), 2)).cumsum(axis=0)
    for x_um, y_um in centres_um - centres_um.mean(axis=0):
        radius_um = scale_um * rng.uniform(0.7, 1.4)
        yield from _generate_granular_body(optics, radius_um, x_um, y_um, rng)


def _generate_loose_tail(optics: Optics, rng: Generator) -> Iterator[Primitive]:
    """Yield the thickened end of a flagellum without a head."""
    contrast = {"phase_contrast": -0.7, "bright_field": -0.25, "confocal": 0.1}[optics]
    yield Primitive(contrast * rng.uniform(0.5, 1.2), 1.2, 0.5, x_um=-1.0)


def _generate_granular_body(
    optics: Optics, radius_um: float, x_um: float, y_um: float, rng: Generator
) -> Iterator[Primitive]:
    """Yield a granular body. In phase contrast it is dark, in a halo that grows with its size."""
    grain_contrast = {"phase_contrast": 1.0, "bright_field": 0.15, "confocal": 0.04}[optics]
    grain_contrast *= rng.uniform(0.3, 1)
    if optics == "phase_contrast":
        halo_contrast = rng.uniform(0.15, 0.6) * radius_um
        halo_sigma_um = 1.3 + 0.75 * radius_um
        yield Primitive(halo_contrast, halo_sigma_um, halo_sigma_um, x_um, y_um)
        yield _create_disc(-0.6 * halo_contrast - rng.uniform(0.1, 0.75), radius_um, x_um, y_um)
        centre_contrast = -0.4 * halo_contrast * rng.uniform(0.3, 1)
        yield Primitive(centre_contrast, 0.55 * radius_um, 0.55 * radius_um, x_um, y_um)
    elif optics == "bright_field":
        edge_contrast = rng.uniform(0.1, 0.3)
        yield _create_disc(-edge_contrast, radius_um, x_um, y_um)
        yield _create_disc(edge_contrast * rng.uniform(0.3, 1), 0.7 * radius_um, x_um, y_um)
    else:
        yield _create_disc(rng.uniform(0.03, 0.15), radius_um, x_um, y_um)
    grain_count = int(1.5 * radius_um**2)
    for dx_um, dy_um in rng.uniform(-0.85 * radius_um, 0.85 * radius_um, (grain_count, 2)):
        length_um, width_um = rng.uniform(0.45, 0.9, 2)
        contrast = grain_contrast * rng.normal(0.15, 1)
        yield Primitive(contrast, length_um, width_um, x_um + dx_um, y_um + dy_um)


def _create_disc(contrast: float, radius_um: float, x_um: float = 0, y_um: float = 0) -> Primitive:
    return Primitive(contrast, 0.25, 0.25, x_um, y_um, radius_um)


_DEBRIS_GENERATORS: dict[str, Callable[[Optics, Generator], Iterator[Primitive]]] = {
    "speck": _generate_speck,
    "bead": _generate_bead,
    "round_cell": _generate_round_cell,
    "clump": _generate_clump,
    "loose_tail": _generate_loose_tail,
    "oval": _generate_oval,
}
