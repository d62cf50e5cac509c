"""The schema of a rules file. The attribute docstrings are the manual's key tables."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from livetrack.core.events import EventKind
from livetrack.core.settings import Settings, read_toml, validate_settings
from livetrack.errors import ConfigurationError, InputError
from livetrack.motility.records import FieldStats
from livetrack.pipeline.preset import Preset
from livetrack.plugin.scheduler import check_finding_name
from livetrack.rules.action_tables import ActionField
from livetrack.rules.actions import (
    MAX_ACTIONS,
    AnyAction,
    DurationSeconds,
    MarkText,
    NameString,
    RunAnalyser,
    needs_cell,
)
from livetrack.rules.cell_measures import CELL_MEASURES, FLAGELLUM_PREFIX, GRADE_NAMES
from livetrack.rules.sequences import inline_sequence_files
from livetrack.stream.converters import encode_statistics

STATISTIC_NAMES = tuple(encode_statistics(FieldStats()))
EVENT_NAMES = tuple(kind for kind in get_args(EventKind.__value__) if kind != "stopped")
MAX_RULES = 100
MAX_CONDITIONS = 50
"""Limit for one rule, including nested conditions."""

_CONDITION_TYPE_KEYS = (
    *("stat", "cell", "elapsed_s", "every_s"),
    *("event", "mark", "phase", "all", "any"),
)
_THRESHOLD_KEYS = {"above", "below", "off_below", "off_above", "confident"}


class CellFilter(Settings):
    """The tests that one cell must pass. With no keys, every cell passes."""

    faster_than_um_s: NonNegativeFloat | None = None
    """The cell's VAP in its latest window exceeds this."""
    grade: tuple[str, ...] | None = Field(None, min_length=1)
    """The cell's latest grade is this or one of these. `motile`, `progressive`, `non_progressive`
    and `immotile` apply in every scheme."""
    measure: str | None = None
    """A measure of the cell's latest window, such as `vcl_um_s`. It needs `above` or `below`."""
    hyperactivated: bool | None = None
    """The cell is hyperactivated or, with false, is not."""
    brighter_than: float | None = None
    """The cell's latest intensity in `channel` exceeds this, in summed grey levels above the
    background."""
    channel: NameString | None = None
    """The channel that `brighter_than` applies to."""
    inside_px: tuple[float, float, NonNegativeFloat, NonNegativeFloat] | None = None
    """The cell lies within `[left, top, width, height]`, in sensor pixels."""
    finding: NameString | None = None
    """An analyser's column, such as `classes.class`. It needs `equals`, `above` or `below`."""
    equals: NameString | None = None
    """The cell's `finding` is this text."""
    above: float | None = None
    """The cell's `measure` or `finding` is above this number."""
    below: float | None = None
    """The cell's `measure` or `finding` is below this number."""

    @field_validator("grade", mode="before")
    @classmethod
    def _wrap_single_grade(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for grade in self.grade or ():
            _check_name("grade", grade, GRADE_NAMES)
        if self.measure is not None:
            _check_name("measure", self.measure, CELL_MEASURES)
        return self

    @model_validator(mode="after")
    def _check_channel(self) -> Self:
        if (self.brighter_than is None) != (self.channel is None):
            raise ValueError("specify brighter_than and channel together")
        return self

    @model_validator(mode="after")
    def _check_comparison(self) -> Self:
        has_bound = self.above is not None or self.below is not None
        if self.measure is not None:
            if self.finding is not None or self.equals is not None or not has_bound:
                raise ValueError("specify measure with above or below, and without a finding")
        elif has_bound + (self.equals is not None) != (self.finding is not None):
            raise ValueError(
                "specify finding together with one of equals, above and below, or measure with "
                "above or below"
            )
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError(f"no value is above {self.above:g} and below {self.below:g}")
        if self.finding is not None:
            _validate_finding_name(self.finding, "columns")
        return self


class ConditionSpec(Settings):
    """A condition on a statistic, a cell, the time or an event, or a combination of conditions."""

    stat: str | None = None
    """A statistic of the stream, such as `motile_pct`, or an analyser's value, such as
    `classes.slp_pct`. It needs `above` or `below`."""
    above: float | None = None
    """Holds when `stat` is above this."""
    below: float | None = None
    """Holds when `stat` is below this."""
    off_below: float | None = None
    """Hysteresis for `above`: once on, the condition holds until `stat` is below this."""
    off_above: float | None = None
    """Hysteresis for `below`: once on, the condition holds until `stat` is above this."""
    confident: bool = False
    """The condition comes on only when the whole 95% interval is past the threshold: Wilson's for
    a percentage of the graded cells, Student's for a mean over the motile cells, and Poisson's for
    `cells`."""
    cell: CellFilter | None = None
    """Holds when some cell passes every test in this table."""
    elapsed_s: NonNegativeFloat | None = None
    """Holds from this time after the first frame."""
    every_s: DurationSeconds | None = None
    """Comes on at each multiple of this period, and holds until the rule fires."""
    event: str | None = None
    """Comes on at each event of this kind, and holds until the rule fires."""
    mark: MarkText | None = None
    """Comes on at each mark with this text, and holds until the rule fires."""
    phase: NameString | None = None
    """Holds during the phase with this name."""
    all: tuple[ConditionSpec, ...] | None = Field(None, min_length=1, max_length=MAX_CONDITIONS)
    """Holds when all of these conditions do. Conditions on cells must hold for the same cell."""
    any: tuple[ConditionSpec, ...] | None = Field(None, min_length=1, max_length=MAX_CONDITIONS)
    """Holds when any of these conditions does."""
    for_s: NonNegativeFloat = 0.0
    """Time for which the condition must be true without a break. Each cell is timed separately."""

    def iter_conditions(self) -> Iterator[ConditionSpec]:
        """Yield this condition and all nested conditions."""
        yield self
        for operand in self.all or self.any or ():
            yield from operand.iter_conditions()

    @property
    def has_target_cell(self) -> bool:
        """Whether the condition always identifies a cell when it holds."""
        if self.any:
            return all(operand.has_target_cell for operand in self.any)
        return self.cell is not None or any(operand.has_target_cell for operand in self.all or ())

    @model_validator(mode="after")
    def _check_condition_type(self) -> Self:
        if sum(getattr(self, key) is not None for key in _CONDITION_TYPE_KEYS) != 1:
            raise ValueError(f"specify exactly one of: {', '.join(_CONDITION_TYPE_KEYS)}")
        if self.event is not None:
            _check_name("event", self.event, EVENT_NAMES)
        if self.stat is not None:
            self._check_thresholds(self.stat)
        elif unexpected_keys := self.model_dump(include=_THRESHOLD_KEYS, exclude_defaults=True):
            raise ValueError(f"{min(unexpected_keys)} applies to a stat; specify one")
        return self

    def _check_thresholds(self, name: str) -> None:
        if "." in name:
            _validate_finding_name(name, "values")
        else:
            _check_name("stat", name, STATISTIC_NAMES)
        if (self.above is None) == (self.below is None):
            raise ValueError("specify either above or below; for a range, combine two with all")
        max_value = 1 if name == "lin" else 100 if name.endswith("_pct") else math.inf
        if max(self.above or 0, self.below or 0) > max_value:
            raise ValueError(f"{name} is never over {max_value}; use a threshold on that scale")
        if self.off_below is not None and (self.above is None or self.off_below > self.above):
            raise ValueError("off_below requires above, and must not be higher")
        if self.off_above is not None and (self.below is None or self.off_above < self.below):
            raise ValueError("off_above requires below, and must not be lower")
        if self.confident and (name == "drift_um_s" or name not in STATISTIC_NAMES):
            raise ValueError(f"{name} has no interval; omit confident")


class Rule(Settings):
    """A condition and its actions, or a Python function that replaces both."""

    name: NameString
    """A name that is unique among the rules."""
    when: ConditionSpec | None = None
    """The condition."""
    do: tuple[ActionField, ...] = Field((), max_length=MAX_ACTIONS)
    """Up to 20 actions, run in order, each to its end. If one fails, the rest are not run."""
    when_off: tuple[ActionField, ...] = Field((), max_length=MAX_ACTIONS)
    """Actions for when the condition goes off after the rule has fired. They do not run if the
    rule is disabled or replaced first, so give a light a `for_s` as well."""
    python: Path | None = None
    """Instead of `when` and `do`: a file that defines `rule(sample)`, relative to the rules
    file."""
    timeout_s: float = Field(1.0, ge=0.01, le=60)
    """Maximum duration of one call of the Python rule. A slower rule is disabled."""
    cooldown_s: NonNegativeFloat = 0.0
    """Minimum time from one firing to the next."""
    repeat: bool = False
    """Fire again after each cooldown, for as long as the condition holds."""
    max_fires: PositiveInt | None = None
    """Maximum number of firings in a run. By default there is no limit."""
    min_cells: int | None = Field(None, ge=0)
    """Minimum number of cells in view. By default, motility statistics and Python rules need 10,
    and other conditions need none."""
    enabled: bool = True
    """With false, the rule is inactive until `livetrack ctl rules --on NAME`."""

    @property
    def actions(self) -> tuple[AnyAction, ...]:
        """The actions of `do` and `when_off`. It is empty for a Python rule."""
        return self.do + self.when_off

    @property
    def needs_flagella(self) -> bool:
        """Whether a condition uses a measure of the flagellar waveform."""
        filters = (spec.cell for spec in self.when.iter_conditions()) if self.when else ()
        return any((each.measure or "").startswith(FLAGELLUM_PREFIX) for each in filters if each)

    def list_required_analysers(self) -> set[str]:
        """Return the names of the analysers that the rule's conditions and actions use."""
        analysers = {action.analyser for action in self.actions if isinstance(action, RunAnalyser)}
        for spec in self.when.iter_conditions() if self.when else ():
            name = spec.stat or (spec.cell and spec.cell.finding) or ""
            if "." in name:
                analysers.add(name.partition(".")[0])
        return analysers

    @model_validator(mode="after")
    def _check_definition(self) -> Self:
        if self.python is not None:
            if self.when or self.actions:
                raise ValueError(
                    "a Python rule defines the condition and actions; omit when and do"
                )
            return self
        if self.when is None or not self.do:
            raise ValueError("specify when and do, or else python")
        if sum(1 for _ in self.when.iter_conditions()) > MAX_CONDITIONS:
            raise ValueError(f"a rule has at most {MAX_CONDITIONS} conditions; split it")
        if self.repeat and not self.cooldown_s:
            raise ValueError("a rule that repeats needs a cooldown_s")
        for action in self.when_off if self.when.has_target_cell else self.actions:
            if needs_cell(action):
                raise ValueError(f"{action.action} has no cell to act on; add a cell condition")
        return self


class RuleSet(Settings):
    """The contents of a rules file."""

    rule: tuple[Rule, ...] = Field((), max_length=MAX_RULES)
    """Up to 100 `[[rule]]` tables."""
    warm_up_s: float = Field(1.0, ge=0.5)
    """No rule fires for this long after the first frame, a pause or a new sample."""
    stale_ms: float = Field(250.0, gt=0, le=60_000)
    """No rule fires on a frame that arrived longer ago than this."""

    @property
    def actions(self) -> list[AnyAction]:
        """The actions of all TOML rules."""
        return [action for rule in self.rule for action in rule.actions]

    def check_preset(self, preset: Preset) -> None:
        """Raise `ConfigurationError` if a rule needs an analyser or a stage that is not active."""
        for rule in self.rule:
            if rule.needs_flagella and not preset.flagellum.enabled:
                raise ConfigurationError(
                    f"Rule {rule.name!r} needs the flagellar waveform. Enable it in the preset, as "
                    "with `set` flagellum.enabled=true."
                )
            if missing := rule.list_required_analysers().difference(preset.analysers):
                raise ConfigurationError(
                    f"Rule {rule.name!r} needs the analyser {min(missing)!r}. Add it to the "
                    f"preset's analysers, as with `set` analysers={min(missing)}."
                )

    @model_validator(mode="after")
    def _check_unique_names(self) -> Self:
        names = [rule.name for rule in self.rule]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two rules are named {duplicates[0]!r}; rename one")
        return self


def load_rules(path: Path | str) -> RuleSet:
    """Read a .toml file of rules, or create one Python rule from a .py file."""
    path = Path(path)
    is_python = path.suffix.lower() == ".py"
    values = {"rule": [{"name": path.stem, "python": path.name}]} if is_python else read_toml(path)
    rules = validate_settings(RuleSet, inline_sequence_files(values, path.parent), path)
    resolved_rules = tuple(_resolve_script_path(rule, path.parent) for rule in rules.rule)
    return rules.model_copy(update={"rule": resolved_rules})


def _check_name(key: str, name: str, valid_names: Collection[str]) -> None:
    if name not in valid_names:
        raise ValueError(f"there is no {key} {name!r:.60}; use one of: {', '.join(valid_names)}")


def _validate_finding_name(name: str, attribute: Literal["values", "columns"]) -> None:
    try:
        check_finding_name(name, attribute)
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from error


def _resolve_script_path(rule: Rule, directory: Path) -> Rule:
    if rule.python is None:
        return rule
    script_path = (directory / rule.python).absolute()
    if not script_path.is_file():
        raise ConfigurationError(
            f"Rule {rule.name!r}: there is no file {script_path}. Check the path."
        )
    return rule.model_copy(update={"python": script_path})
