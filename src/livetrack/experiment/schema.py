"""The schema of an experiment file. The attribute docstrings are the manual's key table."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from livetrack.core.settings import Settings, create_pattern_validator, validate_settings
from livetrack.rules import actions
from livetrack.rules.action_tables import ActionField
from livetrack.rules.actions import AnyAction, DurationSeconds, NameString
from livetrack.rules.sequences import inline_sequence_files, read_document

DIRECTORY_NAME_PATTERN = r"\w([\w .+-]{0,58}\w)?"
DIRECTORY_NAME_DESCRIPTION = "up to 60 letters and digits, with spaces or _.+- between them"
_DirectoryName = Annotated[
    str, create_pattern_validator(DIRECTORY_NAME_PATTERN, DIRECTORY_NAME_DESCRIPTION)
]
_Actions = Annotated[tuple[ActionField, ...], Field(max_length=actions.MAX_ACTIONS)]
_RESERVED_ACTIONS = (actions.SurveyFields, actions.StartPhase)
"""The experiment itself selects the fields and starts the phases."""


class Phase(Settings):
    """Some actions, and the measurement that follows them."""

    name: _DirectoryName
    """A unique name. The first phase is the baseline of the others."""
    do_once: _Actions = ()
    """Actions that run once for the whole plate, before this phase starts in any well."""
    do: _Actions = ()
    """Actions that run in each well before it is measured, such as a dispenser's pulse."""
    duration_s: DurationSeconds
    """Settled time for which each field of the well is measured."""


class Condition(Settings):
    """The wells that receive one treatment."""

    name: NameString
    """A unique name."""
    wells: tuple[NameString, ...] = Field(min_length=1)
    """Names of wells or positions, such as `A1`."""
    dose: NonNegativeFloat | None = None
    """The dose, in `dose_unit`."""
    compound: NameString | None = None
    """Separates the dose series of several compounds."""
    control: bool = False
    """The others are compared with this condition. By default it is the first whose dose is 0."""
    do: dict[str, _Actions] = Field(default_factory=dict)
    """By phase name, actions for these wells that precede the phase's own."""


class Experiment(Settings):
    """The contents of an experiment file."""

    name: NameString = "Experiment"
    """The title of the report."""
    sequence: actions.SequenceTable = Field(default_factory=dict)
    """A useq-schema `MDASequence` or the name of its file. By default the stage does not move."""
    phases: tuple[Phase, ...] = Field(min_length=1, max_length=20)
    """The phases, in order."""
    order: Literal["wells", "phases"] = "wells"
    """With `wells`, a well has all its phases before the next well. With `phases`, all wells have
    one phase before the next phase."""
    conditions: tuple[Condition, ...] = Field((), max_length=400)
    """The treatments."""
    dose_unit: str = Field("", max_length=20)
    """The unit of the doses."""
    samples: dict[str, tuple[NameString, ...]] = Field(default_factory=dict)
    """The wells of each donor or preparation. If set, intervals are between samples."""
    settle_s: float = Field(1.0, ge=0, le=3600)
    """Time from the arrival at a field to its first action or measurement."""
    channel_interval_s: DurationSeconds = 1.0
    """Interval between the images in each of the sequence's channels, during a measurement."""
    save_images: bool = False
    """Whether those images are saved as well as measured."""

    def get_condition(self, well: str) -> Condition | None:
        """Return the condition of a well, if it has one."""
        return next((condition for condition in self.conditions if well in condition.wells), None)

    def get_control(self) -> Condition | None:
        """Return the condition with which the others are compared, if there is one."""
        controls = [condition for condition in self.conditions if condition.control]
        controls += [condition for condition in self.conditions if condition.dose == 0]
        return next(iter(controls), None)

    def list_well_actions(self, well: str, phase: Phase) -> tuple[AnyAction, ...]:
        """Return the actions of a phase in one well."""
        condition = self.get_condition(well)
        return (condition.do.get(phase.name, ()) if condition else ()) + phase.do

    def list_actions(self) -> list[AnyAction]:
        """Return the actions of all phases and conditions."""
        groups = [phase.do_once + phase.do for phase in self.phases]
        groups += [group for condition in self.conditions for group in condition.do.values()]
        return [action for group in groups for action in group]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        conditions = self.conditions
        _check_unique("phase", (phase.name.casefold() for phase in self.phases))
        _check_unique("condition", (condition.name for condition in conditions))
        _check_unique("conditions' well", (well for each in conditions for well in each.wells))
        _check_unique("samples' well", (well for wells in self.samples.values() for well in wells))
        if sum(condition.control for condition in conditions) > 1:
            raise ValueError("only one condition can have control = true")
        for condition in conditions:
            if unknown := condition.do.keys() - {phase.name for phase in self.phases}:
                raise ValueError(f"the do of {condition.name!r} names no phase: {min(unknown)!r}")
        for action in self.list_actions():
            if isinstance(action, _RESERVED_ACTIONS):
                raise ValueError(f"{action.action} cannot be an action of a phase; remove it")
            if actions.needs_cell(action):
                raise ValueError(f"{action.action} has no cell to act on; put it in a rule")
        return self


def load_experiment(path: Path | str) -> Experiment:
    """Read an experiment from a YAML, TOML or JSON file, or raise `ConfigurationError`."""
    path = Path(path)
    values = {"name": path.stem} | inline_sequence_files(read_document(path), path.parent)
    return validate_settings(Experiment, values, path)


def _check_unique(label: str, names: Iterable[str]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"the {label} {duplicates[0]!r} occurs twice; remove or rename one")
