"""The optical thickness of cells and debris, in radians, as input for `wave_optics`.

Every species is drawn with a head of `HEAD_LENGTH_UM`, and scaled by its object's size.
"""

from collections.abc import Iterator
from math import exp, log
from typing import NamedTuple, Self

from numpy.random import Generator

from livetrack.simulate.appearance import Primitive, TailShape

HEAD_LENGTH_UM = 4.5


class Species(NamedTuple):
    """The mean shape of a sample's cells. The defaults are human."""

    head_width_um: float = 3.0
    head_thickness_rad: float = 1.5
    taper: float = 0.05
    dome: float = 0.6
    slope: float = -0.4
    """Negative, as the acrosome is thinner than the base of the head."""
    roll_modulation: float = 0.2
    has_hook: bool = False
    tail_length_um: float = 45.0
    tail_thickness_rad: float = 0.4
    tail_sigma_um: float = 0.22
    midpiece_um: float = 5.0
    midpiece_gain: float = 1.5
    abnormal_fraction: float = 0.0
    """Fraction of the cells with a misshapen head. Half as many have a distal droplet."""

    @classmethod
    def sample(cls, rng: Generator) -> Self:
        """Return a random species with oval, paddle-shaped, hooked or round heads."""
        uniform = rng.uniform
        species = cls(
            head_width_um=uniform(2.3, 3.6),
            head_thickness_rad=uniform(1.0, 2.2),
            taper=uniform(-0.12, 0.25),
            dome=uniform(0.15, 0.85),
            slope=uniform(-0.7, 0),
            roll_modulation=uniform(0.05, 0.3),
            tail_length_um=uniform(32, 52),
            tail_thickness_rad=sample_log_uniform(0.15, 0.7, rng),
            tail_sigma_um=uniform(0.17, 0.3),
            midpiece_um=uniform(3.5, 8),
            midpiece_gain=uniform(0.8, 2.4),
            abnormal_fraction=uniform(0, 0.5),
        )
        family = rng.random()
        if family < 0.35:  # Bull, boar, ram, rabbit and stallion.
            return species._replace(
                head_width_um=uniform(1.6, 2.3),
                head_thickness_rad=uniform(0.6, 1.3),
                taper=uniform(0.05, 0.4),
                dome=uniform(0, 0.4),
                slope=uniform(-0.55, 0.05),
                roll_modulation=uniform(0.2, 0.45),
                tail_length_um=uniform(18, 34),
                tail_sigma_um=uniform(0.13, 0.24),
                midpiece_um=uniform(5, 8.5),
            )
        if family < 0.4:  # Rodents.
            return species._replace(
                head_width_um=uniform(1.4, 2.2),
                taper=uniform(-0.4, 0),
                has_hook=True,
                tail_length_um=uniform(55, 70),
                midpiece_um=uniform(10, 16),
            )
        if family < 0.43:  # Fish.
            return species._replace(head_width_um=uniform(3.7, 4.4), taper=0, midpiece_um=2)
        return species


def sample_log_uniform(low: float, high: float, rng: Generator) -> float:
    """Return a number whose logarithm is uniformly distributed."""
    return exp(rng.uniform(log(low), log(high)))


def generate_object(
    kind: str, species: Species, is_beating: bool, rng: Generator
) -> tuple[list[Primitive], TailShape]:
    """Return the body and the tail of an object whose kind is "cell" or a key of `DebrisMix`."""
    if kind == "cell":
        primitives = [*_generate_head(species, rng), *_generate_neck(species, rng)]
    else:
        primitives = list(_generate_debris(kind, species, rng))
    has_tail = kind in ("cell", "loose_tail")
    return primitives, _generate_tail(species, is_beating, rng) if has_tail else TailShape()


def _generate_head(species: Species, rng: Generator) -> Iterator[Primitive]:
    """Yield a head, whose front is towards positive x."""
    thickness_rad = species.head_thickness_rad
    yield Primitive(
        thickness_rad,
        HEAD_LENGTH_UM / 2,
        species.head_width_um / 2 * rng.uniform(0.85, 1.15),
        roll_modulation=species.roll_modulation,
        is_oval=True,
        taper=species.taper + rng.uniform(-0.1, 0.1),
        dome=species.dome,
        slope=species.slope * rng.uniform(0.6, 1.3),
    )
    if species.abnormal_fraction and rng.random() < species.abnormal_fraction:
        lobe = _create_body(thickness_rad * rng.uniform(0.2, 0.6), rng.uniform(0.6, 1.4), 1.4, rng)
        yield lobe._replace(x_um=rng.uniform(-1.5, 1), y_um=rng.normal(0, 0.5))
    if species.has_hook:
        yield Primitive(0.6 * thickness_rad, 0.4, 0.6, 2.0, 0.7)
    if rng.random() < 0.4:  # A vacuole, or a denser region.
        contrast = thickness_rad * rng.uniform(-0.4, 0.4)
        yield Primitive(contrast, 0.5, 0.5, rng.uniform(-1.3, 1.3), rng.uniform(-0.5, 0.5))


def _generate_neck(species: Species, rng: Generator) -> Iterator[Primitive]:
    """Yield the cytoplasm that some cells retain behind the head."""
    if rng.random() < 0.25:
        yield Primitive(
            species.head_thickness_rad * rng.uniform(0.25, 0.7),
            rng.uniform(0.7, 2.0),
            species.head_width_um * rng.uniform(0.2, 0.4),
            x_um=-rng.uniform(3.2, 5.5),
            y_um=rng.normal(0, 0.3),
            is_oval=True,
            dome=0.7,
        )
    if species.abnormal_fraction and rng.random() < species.abnormal_fraction / 2:
        droplet = _create_body(rng.uniform(0.6, 2.4), rng.uniform(0.45, 0.9), 1.2, rng)
        x_um = -HEAD_LENGTH_UM / 2 - min(species.midpiece_um, 6) * rng.uniform(0.5, 1)
        yield droplet._replace(x_um=x_um, y_um=rng.normal(0, 0.5))


def _generate_tail(species: Species, is_beating: bool, rng: Generator) -> TailShape:
    """Return a tail, which for some immotile cells is coiled or short."""
    length_um = species.tail_length_um * rng.uniform(0.85, 1.1)
    bend_rad, curl_rad = rng.normal(0, 0.4 if is_beating else 0.9, 2)
    if not is_beating and rng.random() < 0.2:
        length_um *= rng.uniform(0.35, 0.9)
        curl_rad = rng.uniform(-11, 11)
    return TailShape(
        contrast=species.tail_thickness_rad * rng.uniform(0.6, 1.3),
        length_um=length_um,
        bend_rad=bend_rad,
        curl_rad=curl_rad,
        rise_um=rng.normal(0, 9 if is_beating else 3),
        wavelength_um=species.tail_length_um * rng.uniform(0.45, 1.3),
        sigma_um=species.tail_sigma_um,
        midpiece_um=species.midpiece_um,
        midpiece_gain=species.midpiece_gain,
        fade=rng.uniform(0, 0.9),
    )


def _generate_debris(kind: str, species: Species, rng: Generator) -> Iterator[Primitive]:
    """Yield an object of a kind in `DebrisMix`."""
    match kind:
        case "speck":
            radius_um = 0.3 + 0.9 * rng.random() ** 2
            yield _create_body(sample_log_uniform(0.25, 2.2, rng), radius_um, 1.7, rng)
        case "bead":
            radius_um = sample_log_uniform(0.6, 3.2, rng)
            yield _create_body(sample_log_uniform(0.4, 2.8, rng), radius_um, 1.1, rng)
        case "round_cell":
            yield from _generate_granular_body(2.0 + 7 * rng.random() ** 2, 0, 0, rng)
        case "clump":
            scale_um = sample_log_uniform(0.6, 2.4, rng)
            centres_um = rng.normal(0, scale_um, (rng.integers(2, 7), 2)).cumsum(axis=0)
            for x_um, y_um in centres_um - centres_um.mean(axis=0):
                radius_um = scale_um * rng.uniform(0.6, 1.4)
                yield from _generate_granular_body(radius_um, x_um, y_um, rng)
        case "loose_tail" if rng.random() < 0.6:  # The neck, or a droplet, at its end.
            neck = _create_body(rng.uniform(0.2, 0.9), rng.uniform(0.4, 0.9), 2.0, rng)
            yield neck._replace(x_um=-2.2)
        case "oval":
            yield from _generate_head(species, rng)


def _generate_granular_body(
    radius_um: float, x_um: float, y_um: float, rng: Generator
) -> Iterator[Primitive]:
    thickness_rad = sample_log_uniform(0.25, 1.2, rng) * radius_um**0.5
    yield _create_body(thickness_rad, radius_um, 1.3, rng)._replace(x_um=x_um, y_um=y_um)
    grain_rad = rng.uniform(0.1, 0.8)
    grains = rng.uniform(-1, 1, (min(int(1.2 * radius_um**2), 30), 4)).tolist()
    for dx, dy, contrast, size in grains:
        sigma_um = 0.55 + 0.25 * size
        centre_um = x_um + 0.75 * radius_um * dx, y_um + 0.75 * radius_um * dy
        yield Primitive(grain_rad * (contrast + 0.3), sigma_um, sigma_um, *centre_um)


def _create_body(
    thickness_rad: float, radius_um: float, max_elongation: float, rng: Generator
) -> Primitive:
    length_um = radius_um * rng.uniform(1, max_elongation)
    return Primitive(thickness_rad, length_um, radius_um, is_oval=True, dome=rng.uniform(0.2, 0.9))
