"""The details that an operator enters for a sample."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from livetrack.core.settings import Settings, apply_overrides, validate_settings
from livetrack.errors import ConfigurationError
from livetrack.motility.settings import CHAMBER_DEPTHS_UM, ChamberSettings
from livetrack.pipeline.preset import Preset
from livetrack.report.method import ANIMAL_PRESET_NAMES

MAX_NAME_LENGTH = 200

SampleKind = Literal["semen", "prepared", "low_count", "beads"]
_Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_LENGTH)
]
_Percentage = Annotated[float, Field(ge=0, le=100)]
_Quantity = Annotated[float, Field(ge=0, le=1_000_000)]
_PositiveQuantity = Annotated[float, Field(ge=1e-6, le=1_000_000)]


class BeadLot(Settings):
    """A lot of counting beads with a certified concentration."""

    name: _Name
    """The lot number."""
    target_million_ml: _PositiveQuantity
    """The certified concentration."""
    tolerance_pct: _Percentage = 10.0
    """Largest deviation from the target that passes."""


class BreedingPlan(Settings):
    """The insemination dose, and the limits that an ejaculate must reach."""

    dose_million: _PositiveQuantity
    """Spermatozoa in a dose."""
    dose_volume_ml: _PositiveQuantity
    """Volume of a dose."""
    basis: Literal["progressive", "motile", "total"] = "progressive"
    """Which spermatozoa count towards `dose_million`."""
    min_motile_pct: _Percentage | None = None
    """Pass limit of total motility."""
    min_progressive_pct: _Percentage | None = None
    """Pass limit of progressive motility."""
    min_concentration_million_ml: _Quantity | None = None
    """Pass limit of the concentration."""
    min_normal_forms_pct: _Percentage | None = None
    """Pass limit of normal forms."""


class SampleRecord(Settings):
    """The identity, preparation and macroscopic findings of a sample."""

    name: _Name
    """The laboratory's identifier of the sample."""
    operator: _Name | None = None
    """Who analysed it."""
    subject_id: _Name | None = None
    """Identifier of the patient, donor or animal."""
    species: _Name | None = None
    """WHO limits apply only if this is empty or `human`, and the preset has them."""
    kind: SampleKind = "semen"
    """`semen`; `prepared` after washing or thawing; `low_count`; or `beads`. WHO limits apply
    only to `semen`."""
    collected_at: datetime | None = None
    """Time of collection, such as `2027-01-07 09:30`. Without a zone it is local."""
    minutes_since_collection: Annotated[float, Field(ge=0)] | None = None
    """Age at analysis. The default is from `collected_at` to the first live capture."""
    abstinence_days: _Quantity | None = None
    """Time since the previous ejaculation."""
    chamber: _Name | None = None
    """As the preset's `chamber.name`."""
    chamber_depth_um: Annotated[float, Field(ge=0.1)] | None = None
    """As the preset's `chamber.depth_um`."""
    chamber_correction: float = Field(1.0, gt=0, le=1000)
    """As the preset's `chamber.correction`."""
    dilution: float = Field(1.0, ge=1, le=1_000_000)
    """Total volume divided by semen volume."""
    temperature_c: float | None = None
    """Temperature during the analysis."""
    volume_ml: Annotated[float, Field(gt=0, le=1_000_000)] | None = None
    """Volume of the whole undiluted sample."""
    ph: Annotated[float, Field(ge=0, le=14)] | None = None
    """The pH."""
    liquefaction: Literal["complete", "incomplete"] | None = None
    """`complete` or `incomplete`."""
    liquefaction_min: _Quantity | None = None
    """Time until liquefaction."""
    viscosity: Literal["normal", "increased"] | None = None
    """`normal` or `increased`."""
    agglutination: Literal["none", "isolated", "moderate", "large", "gross"] | None = None
    """`none`, or WHO's degrees 1 to 4: `isolated`, `moderate`, `large` or `gross`."""
    round_cells_million_ml: _Quantity | None = None
    """Concentration of round cells."""
    vitality_pct: _Percentage | None = None
    """Live spermatozoa, counted by hand. An attached result takes precedence."""
    normal_forms_pct: _Percentage | None = None
    """Normal forms, counted by hand. An attached result takes precedence."""
    comment: Annotated[str, StringConstraints(max_length=2000)] | None = None
    """Free text for the report."""
    bead_lot: BeadLot | None = None
    """The lot of a [bead check](#quality-control)."""
    breeding: BreedingPlan | None = None
    """The [dose and pass limits](#breeding-doses) of an ejaculate for insemination."""

    @field_validator("collected_at")
    @classmethod
    def _assume_local_zone(cls, time: datetime | None) -> datetime | None:
        if time is not None and not 1971 <= time.year <= 2999:
            raise ValueError("expected a date and time such as 2027-01-07 09:30")
        return time.astimezone() if time and time.tzinfo is None else time

    @model_validator(mode="after")
    def _check_chamber_depth(self) -> Self:
        is_known = self.chamber is None or self.chamber.lower() in CHAMBER_DEPTHS_UM
        if not (is_known or self.chamber_depth_um):
            raise ValueError(
                f"the depth of the chamber {self.chamber!r} is unknown; enter it, or use one of: "
                f"{', '.join(CHAMBER_DEPTHS_UM)}"
            )
        return self

    @property
    def is_human(self) -> bool:
        """Whether the species is human, or is left to the preset."""
        return (self.species or "human").casefold() == "human"


class Label(NamedTuple):
    """A technician's name for a key, and its unit."""

    text: str
    unit: str = ""


RECORD_LABELS = {
    "name": Label("Name"),
    "operator": Label("Operator"),
    "subject_id": Label("Subject"),
    "species": Label("Species"),
    "kind": Label("Type of sample"),
    "collected_at": Label("Collected"),
    "minutes_since_collection": Label("Time since collection", "min"),
    "abstinence_days": Label("Abstinence", "days"),
    "chamber": Label("Chamber"),
    "chamber_depth_um": Label("Chamber depth", "µm"),
    "chamber_correction": Label("Chamber correction"),
    "dilution": Label("Dilution"),
    "temperature_c": Label("Temperature", "°C"),
    "volume_ml": Label("Volume", "mL"),
    "ph": Label("pH"),
    "liquefaction": Label("Liquefaction"),
    "liquefaction_min": Label("Liquefaction time", "min"),
    "viscosity": Label("Viscosity"),
    "agglutination": Label("Agglutination"),
    "round_cells_million_ml": Label("Round cells", "million/mL"),
    "vitality_pct": Label("Vitality", "%"),
    "normal_forms_pct": Label("Normal forms", "%"),
    "comment": Label("Comment"),
    "bead_lot": Label("Bead lot"),
    "target_million_ml": Label("Target", "million/mL"),
    "tolerance_pct": Label("Tolerance", "%"),
    "breeding": Label("Breeding"),
    "dose_million": Label("Spermatozoa per dose", "million"),
    "dose_volume_ml": Label("Dose volume", "mL"),
    "basis": Label("Spermatozoa that count"),
    "min_motile_pct": Label("Minimum total motility", "%"),
    "min_progressive_pct": Label("Minimum progressive motility", "%"),
    "min_concentration_million_ml": Label("Minimum concentration", "million/mL"),
    "min_normal_forms_pct": Label("Minimum normal forms", "%"),
}
"""The label of each key of `SampleRecord`, `BeadLot` and `BreedingPlan`."""


def parse_record(values: Mapping[str, Any]) -> SampleRecord:
    """Build a record from the values of a form, in which blank text means no entry.

    Raises:
        ConfigurationError: A value is impossible. The message has labels in place of keys.
    """
    entered_values = {
        key: value for key, value in values.items() if not isinstance(value, str) or value.strip()
    }
    try:
        return validate_settings(SampleRecord, entered_values, "Sample details")
    except ConfigurationError as error:
        message = re.sub(r"(?<=[:;] )([a-z_.]+)(?=: )", lambda key: _get_label(key[0]), str(error))
        raise ConfigurationError(message) from error


def build_record_from_preset(preset: Preset, default_name: str) -> SampleRecord:
    """Return the record that a preset's `sample` and `chamber` sections describe."""

    def shorten_name(name: str | None) -> str | None:
        return (name or "").strip()[:MAX_NAME_LENGTH] or None

    return SampleRecord(
        name=shorten_name(preset.sample.name) or shorten_name(default_name) or "unnamed",
        operator=shorten_name(preset.sample.operator),
        kind="beads" if preset.name == "beads" else "semen",
        minutes_since_collection=preset.sample.minutes_since_collection,
        chamber=shorten_name(preset.chamber.name),
        chamber_depth_um=preset.chamber.depth_um,
        chamber_correction=preset.chamber.correction,
        dilution=preset.sample.dilution,
        temperature_c=preset.sample.temperature_c,
        volume_ml=preset.sample.volume_ml,
    )


def build_new_record(preset: Preset, name: str, operator: str) -> SampleRecord:
    """Return the initial record of a sample that will be analysed with a preset."""
    values = build_record_from_preset(preset, name).model_dump()
    species = preset.name if preset.name in ANIMAL_PRESET_NAMES else None
    return parse_record(values | {"name": name, "operator": operator, "species": species})


def apply_details(record: SampleRecord, assignments: Iterable[str]) -> SampleRecord:
    """Return a record with texts of the form `key=value` applied. An empty value clears its key."""
    pairs = {text: tuple(map(str.strip, text.partition("="))) for text in assignments}
    cleared_keys = {key for key, equals, value in pairs.values() if equals and not value}
    cleared_keys &= SampleRecord.model_fields.keys()
    cleared = parse_record(record.model_dump(exclude=cleared_keys))
    remaining = (text for text, (key, *_) in pairs.items() if key not in cleared_keys)
    return apply_overrides(cleared, remaining, "Sample details")


def apply_record(preset: Preset, record: SampleRecord) -> Preset:
    """Return a preset whose sample details and chamber are those of a record."""
    keys = {
        "name",
        "operator",
        "dilution",
        "volume_ml",
        "temperature_c",
        "minutes_since_collection",
    }
    chamber = ChamberSettings(
        name=record.chamber, depth_um=record.chamber_depth_um, correction=record.chamber_correction
    )
    sample = preset.sample.model_copy(update=record.model_dump(include=keys))
    return preset.model_copy(update={"sample": sample, "chamber": chamber})


def flatten_record(record: SampleRecord) -> dict[str, Any]:
    """Return every value of a record. Nested keys have the form `bead_lot.name`."""
    values = record.model_dump(exclude={"bead_lot", "breeding"})
    for section, model in ("bead_lot", BeadLot), ("breeding", BreedingPlan):
        nested = getattr(record, section)
        values |= {f"{section}.{key}": getattr(nested, key, None) for key in model.model_fields}
    return values


def iter_record_changes(previous: SampleRecord, current: SampleRecord) -> Iterator[str]:
    """Yield a line for the log about each value that differs."""
    previous_values = flatten_record(previous)
    for key, value in flatten_record(current).items():
        if value != previous_values[key]:
            old, new = (format_record_value(key, each) for each in (previous_values[key], value))
            yield f"{_get_label(key)}: {old} to {new}"


def format_record_value(key: str, value: object) -> str:
    """Format a value of `flatten_record` with its unit."""
    if value is None:
        return "no entry"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, float | int):
        return f"{value:.10g} {RECORD_LABELS[key.rpartition('.')[2]].unit}".strip()
    return f"“{value}”"


def _get_label(key: str) -> str:
    return ", ".join(RECORD_LABELS.get(part, Label(part)).text for part in key.split("."))
