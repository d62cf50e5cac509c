"""Decisions, the outcomes of their actions, and the rows of decisions.csv."""

import codecs
import json
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from livetrack.rules.action_tables import format_action, serialize_action
from livetrack.rules.actions import AnyAction
from livetrack.store.csv_io import escape_formula, format_csv_row
from livetrack.store.files import open_atomic
from livetrack.store.result_files import DECISIONS_FILE_NAME

DECISION_COLUMNS = (
    "decision",
    "rule",
    "cause_frame",
    "cause_t_s",
    "cell",
    "values",
    "decided_at",
    "action",
    "outcome",
    "reason",
    "issued_ms",
    "acknowledged_ms",
    "first_frame",
)

type OutcomeState = Literal["applied", "reverted", "refused", "cancelled", "skipped"]


class DeviceTiming(Protocol):
    """The timing of a device call, on the `time.perf_counter` clock."""

    start_s: float
    end_s: float
    first_frame_index: int | None
    """The first frame exposed entirely after the call, once it has been acquired."""


class TargetCell(NamedTuple):
    """The cell that triggered a rule, with its position in sensor pixels."""

    id: int
    x_px: float
    y_px: float


@dataclass(slots=True, eq=False)
class Decision:
    """A list of actions to execute, and its cause."""

    actions: tuple[AnyAction, ...]
    rule_name: str | None = None
    """None for a command."""
    frame_index: int | None = None
    t_s: float | None = None
    values: dict[str, Any] = field(default_factory=dict)
    """The values on which the rule's condition was evaluated."""
    cell: TargetCell | None = None
    id: int = 0
    decided_s: float = field(default_factory=time.perf_counter)
    decided_at: float | None = field(default_factory=time.time)
    completion: Future[None] = field(default_factory=Future)
    """Completes after the last action, or fails with the `InputError` of a refused one."""
    is_waiting: bool = False
    """Whether a routine or a `wait` has started, whose end a command does not wait for."""
    routine_index: int | None = None
    """Index in `actions` of the routine that is in progress, if there is one."""
    predecessor: Decision | None = None
    """The rule's unfinished previous decision, which this one must not overtake."""
    is_superseded: bool = False
    """Whether the rule's next decision has started, so that no further action may."""

    def build_details(self) -> dict[str, Any]:
        """Return the `details` of an event about this decision."""
        decided_at = self.decided_at and datetime.fromtimestamp(self.decided_at, UTC).isoformat()
        return {
            "decision": self.id,
            "rule": self.rule_name,
            "cause_frame": self.frame_index,
            "cause_t_s": self.t_s,
            "cell": self.cell and self.cell.id,
            "values": self.values,
            "decided_at": decided_at,
        }


@dataclass(frozen=True, slots=True)
class ActionOutcome:
    """The outcome of one action of a decision."""

    decision: Decision
    action: AnyAction
    state: OutcomeState
    reason: str | None = None
    timing: DeviceTiming | None = None
    """None if no device was called."""

    def build_details(self) -> dict[str, Any]:
        """Return the values of `DECISION_COLUMNS`, for an event or a row."""
        timing = self.timing
        decided_s = self.decision.decided_s
        return self.decision.build_details() | {
            "action": serialize_action(self.action),
            "outcome": self.state,
            "reason": self.reason,
            "issued_ms": timing and round(1000 * (timing.start_s - decided_s), 3),
            "acknowledged_ms": timing and round(1000 * (timing.end_s - decided_s), 3),
            "first_frame": timing and timing.first_frame_index,
        }

    def __str__(self) -> str:
        summary = f"{self.state.capitalize()} {format_action(self.action)}."
        return f"{summary} {self.reason}" if self.reason else summary


def write_decisions_header(path: Path) -> None:
    """Create a decisions.csv without rows. Excel needs the byte order mark to read UTF-8."""
    with open_atomic(path) as file:
        file.write(codecs.BOM_UTF8 + format_csv_row(DECISION_COLUMNS))


def append_decision_row(directory: Path, outcome: ActionOutcome) -> None:
    """Append an outcome to the decisions.csv in a directory, creating the file if necessary."""
    row = outcome.build_details() | {"action": format_action(outcome.action)}
    row["values"] = json.dumps(row["values"]) if row["values"] else None
    path = directory / DECISIONS_FILE_NAME
    if not path.exists():
        write_decisions_header(path)
    with path.open("ab") as file:
        file.write(format_csv_row(_format_value(row[column]) for column in DECISION_COLUMNS))


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return escape_formula(value)
    return "" if value is None else str(value)
