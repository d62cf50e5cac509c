"""Strict criteria: the limits of a normal human sperm, and the defects of a cell outside them."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from livetrack.plugin import Settings

Stain = Literal["unspecified", "papanicolaou", "diff-quik"]
PARTS = ("head", "midpiece", "tail", "cytoplasm")
"""The four categories of the teratozoospermia index."""


class Limits(Settings):
    """A `[plugins.morphology.limits.STAIN]` table. The defaults are for an unspecified stain."""

    min_length_um: float = Field(3.7, ge=0)
    """A shorter head is `short`."""
    max_length_um: float = Field(5.5, ge=0)
    """A longer head is `long`."""
    min_width_um: float = Field(2.5, ge=0)
    """A narrower head is `narrow`."""
    max_width_um: float = Field(3.5, ge=0)
    """A wider head is `wide`."""
    min_ellipticity: float = Field(1.3, ge=0)
    """A head with a lower ratio of length to width is `round`."""
    max_ellipticity: float = Field(1.8, ge=0)
    """A head with a higher ratio is `tapered`."""
    min_regularity_pct: float = Field(90, ge=0, le=100)
    """A head that overlaps its ellipse less is `irregular`."""
    min_acrosome_pct: float = Field(40, ge=0, le=100)
    """Below this percentage of the head's area: `small_acrosome`."""
    max_acrosome_pct: float = Field(70, ge=0, le=100)
    """Above this: `large_acrosome`."""
    max_vacuole_count: float = Field(2, ge=0)
    """A head with more vacuoles is `vacuolated`."""
    max_vacuole_pct: float = Field(20, ge=0, le=100)
    """A head with a higher percentage of its area in vacuoles is `vacuolated`."""
    max_largest_vacuole_pct: float = Field(10, ge=0, le=100)
    """Above this percentage for one vacuole: `large_vacuole`."""
    max_posterior_vacuole_count: float = Field(0, ge=0)
    """With more vacuoles behind the acrosome: `posterior_vacuole`."""
    max_insertion_deg: float = Field(45, ge=0, le=180)
    """Above this angle between the midpiece and the head's axis: `bent_neck`."""
    max_insertion_offset_um: float = Field(0.7, ge=0)
    """With the neck further from the head's axis: `asymmetric_insertion`."""
    min_midpiece_length_um: float = Field(2.5, ge=0)
    """Below this: `short_midpiece`. A midpiece under 2.5 µm cannot be told from the tail, and has
    no length."""
    max_midpiece_length_um: float = Field(8, ge=0)
    """Above this: `long_midpiece`."""
    min_midpiece_width_um: float = Field(0.3, ge=0)
    """Below this median width: `thin_midpiece`."""
    max_midpiece_width_um: float = Field(1, ge=0)
    """Above this median width: `thick_midpiece`."""
    max_midpiece_bend_deg: float = Field(60, ge=0, le=180)
    """With a sharper angle: `bent_midpiece`."""
    max_cytoplasm_pct: float = Field(33.3, ge=0)
    """Above this percentage of the head's area: `excess_cytoplasm`."""
    min_tail_length_um: float = Field(30, ge=0)
    """Below this, if its end is seen: `short_tail`."""
    max_tail_bend_deg: float = Field(75, ge=0, le=180)
    """With a sharper angle: `bent_tail`."""
    max_coil_deg: float = Field(360, ge=0)
    """With more rotation within 30 µm: `coiled_tail`."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        values = self.model_dump()
        for key, minimum in values.items():
            maximum = values.get(max_key := key.replace("min_", "max_", 1), minimum)
            if minimum > maximum:
                raise ValueError(f"{key} is {minimum:g}, which is above {max_key}, {maximum:g}")
        return self


STAIN_LIMITS: dict[Stain, Limits] = {
    "unspecified": Limits(),
    "papanicolaou": Limits(max_length_um=4.7, max_width_um=3.2),
    "diff-quik": Limits(min_length_um=5, max_length_um=6, min_ellipticity=1.5, max_ellipticity=2),
}
STAIN_TITLES = {
    "unspecified": "Unspecified",
    "papanicolaou": "Papanicolaou",
    "diff-quik": "Diff-Quik",
}


class _Defect(NamedTuple):
    name: str
    part: str


_DEFECT_BY_LIMIT = {
    "min_length_um": _Defect("short", "head"),
    "max_length_um": _Defect("long", "head"),
    "min_width_um": _Defect("narrow", "head"),
    "max_width_um": _Defect("wide", "head"),
    "min_ellipticity": _Defect("round", "head"),
    "max_ellipticity": _Defect("tapered", "head"),
    "min_regularity_pct": _Defect("irregular", "head"),
    "min_acrosome_pct": _Defect("small_acrosome", "head"),
    "max_acrosome_pct": _Defect("large_acrosome", "head"),
    "max_vacuole_count": _Defect("vacuolated", "head"),
    "max_vacuole_pct": _Defect("vacuolated", "head"),
    "max_largest_vacuole_pct": _Defect("large_vacuole", "head"),
    "max_posterior_vacuole_count": _Defect("posterior_vacuole", "head"),
    "max_insertion_deg": _Defect("bent_neck", "midpiece"),
    "max_insertion_offset_um": _Defect("asymmetric_insertion", "midpiece"),
    "min_midpiece_length_um": _Defect("short_midpiece", "midpiece"),
    "max_midpiece_length_um": _Defect("long_midpiece", "midpiece"),
    "min_midpiece_width_um": _Defect("thin_midpiece", "midpiece"),
    "max_midpiece_width_um": _Defect("thick_midpiece", "midpiece"),
    "max_midpiece_bend_deg": _Defect("bent_midpiece", "midpiece"),
    "max_cytoplasm_pct": _Defect("excess_cytoplasm", "cytoplasm"),
    "min_tail_length_um": _Defect("short_tail", "tail"),
    "max_tail_bend_deg": _Defect("bent_tail", "tail"),
    "max_coil_deg": _Defect("coiled_tail", "tail"),
}
_PART_BY_DEFECT = dict(_DEFECT_BY_LIMIT.values()) | {part: part for part in PARTS}
_ANIMAL_DEFECTS = ("bent_neck", "bent_midpiece", "bent_tail", "coiled_tail")
_MIN_DROPLET_PCT = 3
_MAX_PROXIMAL_DROPLET_UM = 4


def find_defects(measurements: Mapping[str, Any], limits: Limits) -> list[str]:
    """Return the defects of a human sperm. A measurement that is None or absent is skipped."""
    defects = []
    for key, defect in _DEFECT_BY_LIMIT.items():
        bound, _, column = key.partition("_")
        value, limit = measurements.get(column), getattr(limits, key)
        if value is not None and (value < limit if bound == "min" else value > limit):
            defects.append(defect.name)
    return list(dict.fromkeys(defects))


def find_animal_defects(measurements: Mapping[str, Any], limits: Limits) -> list[str]:
    """Return the bends, coils and droplets of a cell, which do not depend on its species."""
    defects = [name for name in find_defects(measurements, limits) if name in _ANIMAL_DEFECTS]
    if (measurements.get("cytoplasm_pct") or 0) >= _MIN_DROPLET_PCT:
        is_proximal = measurements["droplet_position_um"] <= _MAX_PROXIMAL_DROPLET_UM
        defects.append("proximal_droplet" if is_proximal else "distal_droplet")
    return defects


def get_part(defect: str) -> str:
    """Return which of `PARTS` has a human defect. The classifier's shapes are the head's."""
    return _PART_BY_DEFECT.get(defect, "head")
