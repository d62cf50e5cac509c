"""The wells and depths of a run's sequences, which only its decision log records."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from livetrack.store.run.reader import Run


class SequenceLayout(NamedTuple):
    """The geometry of one `sequence` action."""

    wells: dict[int, str]
    """The well of each position index. It is empty without a plate plan."""
    z_step_um: float | None
    """None unless there are several depths at a constant distance."""


def read_sequence_layouts(run: Run) -> dict[int, SequenceLayout]:
    """Return the layout of each decision's only sequence, by the decision's id."""
    sequences: dict[int, list[Any]] = {}
    for event in run.events():
        details = event.get("details") or {}
        if event.get("kind") in ("action_applied", "action_refused") and (
            sequence := details.get("action", {}).get("sequence")
        ):
            sequences.setdefault(details["decision"], []).append(sequence)
    layouts = {}
    for decision_id, (sequence, *others) in sequences.items():
        if not others:
            with suppress(ValueError, TypeError):  # An invalid sequence has no images.
                layouts[decision_id] = _build_layout(sequence)
    return layouts


def _build_layout(values: Mapping[str, Any]) -> SequenceLayout:
    import useq

    wells = {}
    if isinstance(plan := values.get("stage_positions"), dict):
        names = (position.name or "" for position in useq.WellPlatePlan.model_validate(plan))
        wells = {index: name.partition("_")[0] for index, name in enumerate(names)}
    z_plan = useq.MDASequence(z_plan=values.get("z_plan")).z_plan
    steps_um = np.diff(list(z_plan.positions()) if z_plan else [])
    is_constant = len(steps_um) and steps_um[0] and np.allclose(steps_um, steps_um[0])
    return SequenceLayout(wells, round(abs(float(steps_um[0])), 6) if is_constant else None)
