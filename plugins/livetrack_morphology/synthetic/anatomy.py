"""The geometry of a rendered sperm. Points are complex numbers, x + iy, in micrometres."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

ARC_STEP_UM = 0.25
"""Distance between the points of a centreline."""


@dataclass(frozen=True, slots=True)
class SpermAnatomy:
    """One cell. The defaults are a normal human sperm with a straight tail."""

    centre_um: complex
    tailward_rad: float = 0.0
    length_um: float = 4.4
    width_um: float = 2.85
    taper: float = 0.08
    """Relative widening towards the acrosome."""
    waist: float = 0.0
    """Relative narrowing of the posterior half, which makes the head pyriform."""
    squareness: float = 0.0
    """0 for an ellipse, and about 0.2 for the paddle of a boar or a bull."""
    harmonics: tuple[complex, ...] = ()
    """Relative amplitudes of the outline's radial harmonics, from the third."""
    acrosome_fraction: float = 0.52
    vacuoles: tuple[tuple[complex, float], ...] = ()
    """Centre and radius of each. The real axis points from the head's centre to the tail."""
    neck_offset_um: float = 0.0
    insertion_rad: float = 0.0
    midpiece_length_um: float = 4.5
    midpiece_width_um: float = 0.7
    neck_flare_um: float = 0.0
    """Additional width of the midpiece at the head."""
    flagellum_length_um: float = 49.0
    """Of midpiece and tail together. 0 for a free head."""
    tail_width_um: float = 0.45
    curves: tuple[tuple[float, float, float], ...] = ()
    """Start (µm), length (µm) and angle (rad) of each arc. A length of 0 is a kink."""
    droplet: tuple[float, float, float] | None = None
    """Position on the flagellum, length and width of residual cytoplasm, in µm."""
    halo_um: float = 0.0
    """Radius of dispersed chromatin."""

    def to_field(self, points_um: Any) -> Any:
        """Convert points from the head's coordinates to the field's."""
        return self.centre_um + points_um * np.exp(1j * self.tailward_rad)

    def build_outline(self) -> Any:
        """Return the head's outline in the head's coordinates."""
        angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
        along, across = (
            np.sign(value) * abs(value) ** (1 - self.squareness)
            for value in (np.cos(angles), np.sin(angles))
        )
        across *= (1 - self.taper * along) * (
            1 - self.waist * np.exp(-((along - 0.65) ** 2) / 0.25)
        )
        outline = along + 1j * across
        for order, amplitude in enumerate(self.harmonics, 3):
            outline *= 1 + (amplitude * np.exp(1j * order * angles)).real
        along, across = (
            ((value - value.min()) / np.ptp(value) - 0.5) * size
            for value, size in ((outline.real, self.length_um), (outline.imag, self.width_um))
        )
        return along + 1j * across

    def build_centreline(self) -> tuple[Any, Any]:
        """Return the flagellum's points in the field's coordinates, and its width at each."""
        arc_um = np.arange(0, self.flagellum_length_um, ARC_STEP_UM)
        heading = np.full(len(arc_um), self.insertion_rad)
        for start_um, length_um, angle_rad in self.curves:
            heading += angle_rad * ((arc_um - start_um) / max(length_um, 1e-6)).clip(0, 1)
        outline = self.build_outline()
        posterior = outline[outline.real > 0]
        neck = posterior[abs(posterior.imag - self.neck_offset_um).argmin()]
        steps = ARC_STEP_UM * np.exp(1j * heading)
        widths_um = np.interp(
            arc_um,
            [max(self.midpiece_length_um - 2, 0), self.midpiece_length_um + 0.4, 38, 52],
            [self.midpiece_width_um, *np.multiply(self.tail_width_um, [1, 0.8, 0.5])],
        )
        widths_um += self.neck_flare_um * np.exp(-((arc_um / 1.6) ** 2))
        return self.to_field(neck + np.cumsum(steps) - steps), widths_um


def sample_anatomy(rng: np.random.Generator, centre_um: complex, *, is_human: bool) -> SpermAnatomy:
    """Return a random cell, with each defect at a frequency that suits training."""
    cell = _sample_head(rng, centre_um) if is_human else _sample_paddle_head(rng, centre_um)
    midpiece_um = rng.normal(5, 0.6) if is_human else rng.uniform(7, 13)
    tail_width_um = rng.uniform(0.35, 0.62)
    thickening_um = rng.uniform(0.4, 1.2) if rng.random() < 0.18 else rng.uniform(0, 0.3)
    length_um = rng.choice([0, rng.uniform(8, 38), rng.normal(50, 4)], p=[0.01, 0.2, 0.79])
    droplet = None
    if length_um and rng.random() < (0.18 if is_human else 0.35):
        width_um = rng.uniform(1.4, 3.2)
        along_um = width_um * rng.uniform(1, 1.7 if is_human else 1.2)
        position_um = along_um * 0.4 if rng.random() < 0.65 else rng.uniform(2, midpiece_um)
        droplet = position_um, along_um, width_um
    return replace(
        cell,
        tailward_rad=rng.uniform(0, 2 * np.pi),
        neck_offset_um=rng.normal(0, 0.6 if rng.random() < 0.15 else 0.12),
        insertion_rad=float(np.clip(rng.normal(0, 0.9 if rng.random() < 0.2 else 0.15), -1.7, 1.7)),
        midpiece_length_um=midpiece_um,
        midpiece_width_um=tail_width_um + thickening_um,
        neck_flare_um=rng.uniform(0, 0.9) * (rng.random() < 0.5),
        flagellum_length_um=float(length_um),
        tail_width_um=tail_width_um,
        curves=_sample_curves(rng),
        droplet=droplet,
    )


def _sample_head(rng: np.random.Generator, centre_um: complex) -> SpermAnatomy:
    diameter_um = 3.9 * rng.lognormal(0, 0.28 if rng.random() < 0.15 else 0.13)
    ratio = float(np.clip(1.58 * rng.lognormal(0, 0.3 if rng.random() < 0.25 else 0.12), 1, 3))
    length_um, width_um = diameter_um * ratio**0.5, diameter_um / ratio**0.5
    roughness = rng.uniform(0.02, 0.07) if rng.random() < 0.25 else rng.uniform(0.003, 0.02)
    acrosome_fraction = rng.choice(
        [0, rng.uniform(0.08, 0.8), rng.normal(0.43, 0.1)], p=[0.05, 0.3, 0.65]
    )
    vacuoles = tuple(
        (
            complex(rng.normal(-0.2, 0.13) * length_um, rng.normal(0, 0.17) * width_um),
            rng.uniform(0.45, 0.95) if rng.random() < 0.15 else rng.uniform(0.2, 0.45),
        )
        for _ in range(rng.poisson(0.9))
    )
    return SpermAnatomy(
        centre_um,
        length_um=length_um,
        width_um=width_um,
        taper=rng.normal(0.06, 0.11),
        waist=rng.uniform(0.1, 0.55) * (rng.random() < 0.3),
        squareness=rng.normal(0, 0.06),
        harmonics=tuple(complex(*rng.normal(0, roughness * 3 / order, 2)) for order in range(3, 8)),
        acrosome_fraction=float(np.clip(acrosome_fraction, 0, 0.85)),
        vacuoles=vacuoles,
    )


def _sample_paddle_head(rng: np.random.Generator, centre_um: complex) -> SpermAnatomy:
    length_um = rng.uniform(6, 10.5)
    return SpermAnatomy(
        centre_um,
        length_um=length_um,
        width_um=length_um / rng.uniform(1.6, 2.3),
        taper=rng.uniform(-0.03, 0.2),
        squareness=rng.uniform(0.05, 0.25),
        harmonics=tuple(complex(*rng.normal(0, 0.008, 2)) for _ in range(4)),
        acrosome_fraction=rng.uniform(0.45, 0.65),
    )


def _sample_curves(rng: np.random.Generator) -> tuple[tuple[float, float, float], ...]:
    curves = [(rng.uniform(-2, 48), rng.uniform(4, 16), rng.normal(0, 0.55)) for _ in range(6)]
    curves += [(rng.uniform(2, 50), rng.uniform(0.8, 3), rng.normal(0, 0.2)) for _ in range(12)]
    sign = rng.choice([-1, 1])
    if (draw := rng.random()) < 0.2:  # A kink.
        start_um = rng.uniform(1, 13) if rng.random() < 0.6 else rng.uniform(13, 40)
        curves.append((start_um, float(rng.choice([0, 0.75])), sign * rng.uniform(1.1, 2.8)))
    elif draw < 0.4:  # A loop.
        angle_rad = rng.uniform(2, 5.5)
        curves.append((rng.uniform(4, 40), angle_rad * rng.uniform(0.9, 4), sign * angle_rad))
    elif draw < 0.48:  # A coil.
        start_um = rng.uniform(0, 3) if rng.random() < 0.6 else rng.uniform(5, 28)
        curves.append((start_um, 55, sign * 55 / rng.uniform(1.5, 4.2)))
    return tuple(curves)
