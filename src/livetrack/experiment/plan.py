"""Expansion of an experiment into the measurements of each well, in the order in which they run."""

import re
from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

import useq

from livetrack.acquire.device_errors import format_error
from livetrack.errors import ConfigurationError
from livetrack.experiment.schema import (
    DIRECTORY_NAME_DESCRIPTION,
    DIRECTORY_NAME_PATTERN,
    Experiment,
)
from livetrack.rules.actions import AcquireSnapshot, AnyAction, RunAutofocus
from livetrack.rules.image_requests import build_image_request
from livetrack.rules.sequences import parse_sequence

MAX_MEASUREMENTS = 10_000
_SEQUENCE_KEYS = (
    *("stage_positions", "grid_plan", "autofocus_plan"),
    *("time_plan", "channels", "axis_order"),
)

type FieldActions = tuple[AnyAction, ...]
"""The moves and the autofocus that bring one field into view."""


class Step(NamedTuple):
    """One measurement."""

    well: str
    phase_index: int
    time_index: int = 0
    """Above 0 for the repeats of the last phase's measurement."""


class ExperimentPlan(NamedTuple):
    """The parts of an experiment that its sequence determines."""

    fields: dict[str, list[FieldActions]]
    """By well name."""
    snapshots: tuple[AcquireSnapshot, ...]
    """One for each of the sequence's channels."""
    delays_s: list[float]
    """For each time index, the time since the well's first measurement of the last phase."""
    steps: list[Step]

    def list_visits(self) -> list[list[Step]]:
        """Group the consecutive steps through which a well is observed without a break."""
        groups = groupby(self.steps, lambda step: (step.well, step.time_index))
        return [list(steps) for _, steps in groups]


def build_plan(experiment: Experiment) -> ExperimentPlan:
    """Return the plan of an experiment, or raise `ConfigurationError`."""
    try:
        sequence = parse_sequence(experiment.sequence, _SEQUENCE_KEYS)
        fields = _build_fields(sequence)
        time_plan = sequence.time_plan
        time_count = 1 if time_plan is None else time_plan.num_timepoints()
        if len(fields) * (len(experiment.phases) + time_count - 1) > MAX_MEASUREMENTS:
            raise ValueError(f"it has over {MAX_MEASUREMENTS:,} measurements")
        delays_s = [0.0] if time_plan is None else list(time_plan)
        snapshots = tuple(_build_snapshot(channel, experiment) for channel in sequence.channels)
        _check_well_names(experiment, list(fields))
    except (ValueError, TypeError, ArithmeticError) as error:
        reason = format_error(error)
        raise ConfigurationError(f"Cannot run the experiment: {reason:.300}.") from error
    axis_order = (*sequence.axis_order, "t", "p")
    steps = _order_steps(
        experiment,
        list(fields),
        len(delays_s),
        is_time_innermost=axis_order.index("p") < axis_order.index("t"),
    )
    return ExperimentPlan(fields, snapshots, delays_s, steps)


def _build_fields(sequence: useq.MDASequence) -> dict[str, list[FieldActions]]:
    positions = sequence.stage_positions
    if any(position.x is None for position in positions) or (sequence.grid_plan and not positions):
        raise ValueError("each of stage_positions requires x and y, and a grid_plan a position")
    autofocus: tuple[RunAutofocus, ...] = ()
    if (plan := sequence.autofocus_plan) is not None:
        offset, device = plan.autofocus_motor_offset, plan.autofocus_device_name
        autofocus = (RunAutofocus(offset=offset, offset_device=device),)
    if not positions:
        return {"sample": [autofocus]}
    fields: dict[str, list[FieldActions]] = defaultdict(list)
    layout = useq.MDASequence(stage_positions=positions, grid_plan=sequence.grid_plan)
    for event in layout:
        position = positions[event.index["p"]]
        name = position.name or f"P{event.index['p'] + 1}"
        if position.plate_row is not None:  # A point in a well is named as in A1_0003.
            name = name.partition("_")[0]
        is_focused = not event.index.get("g") or (plan is not None and "g" in plan.axes)
        fields[name].append(build_image_request(layout, event).settings + autofocus * is_focused)
    return dict(fields)


def _build_snapshot(channel: useq.Channel, experiment: Experiment) -> AcquireSnapshot:
    if channel.z_offset or channel.acquire_every != 1:
        raise ValueError(f"channel {channel.config!r} cannot have z_offset or acquire_every")
    return AcquireSnapshot(
        channel=channel.config, exposure_ms=channel.exposure, save=experiment.save_images
    )


def _check_well_names(experiment: Experiment, wells: list[str]) -> None:
    for well in wells:
        if not re.fullmatch(DIRECTORY_NAME_PATTERN, well):
            raise ValueError(f"the position name {well!r:.60} must be {DIRECTORY_NAME_DESCRIPTION}")
    if len({well.casefold() for well in wells}) < len(wells):
        raise ValueError("two position names differ only in case")
    condition_wells = {well for condition in experiment.conditions for well in condition.wells}
    sample_wells = {well for names in experiment.samples.values() for well in names}
    if unknown := (condition_wells | sample_wells).difference(wells):
        raise ValueError(f"the sequence has no well {min(unknown)!r}, only {', '.join(wells)}")
    if sample_wells and (unassigned := condition_wells - sample_wells):
        raise ValueError(f"well {min(unassigned)!r} is in none of the samples")


def _order_steps(
    experiment: Experiment, wells: list[str], time_count: int, *, is_time_innermost: bool
) -> list[Step]:
    phase_indices = range(len(experiment.phases))
    if experiment.order == "wells":
        first_steps = [Step(well, index) for well in wells for index in phase_indices]
    else:
        first_steps = [Step(well, index) for index in phase_indices for well in wells]
    last_index = phase_indices[-1]
    time_indices = range(1, time_count)
    if not is_time_innermost:
        return first_steps + [Step(w, last_index, index) for index in time_indices for w in wells]
    return [
        step._replace(time_index=time_index)
        for step in first_steps
        for time_index in range(time_count if step.phase_index == last_index else 1)
    ]
