"""Detection of the intervals in which the acquisition is adapted to one cell."""

from collections.abc import Iterable

from livetrack.rules import actions
from livetrack.rules.decisions import ActionOutcome

_SELECTIVE_ACTIONS = actions.SetRoi, actions.SetFrameRate, actions.SetExposure, actions.SetBinning
"""The actions that change which cells are seen, or the frame rate on which speeds depend."""


class SelectionMonitor:
    """The settings that are in effect because a particular cell triggered a rule."""

    def __init__(self) -> None:
        self._selected_actions: set[type] = set()

    @property
    def is_selecting(self) -> bool:
        """Whether any such setting is in effect."""
        return bool(self._selected_actions)

    def add_outcomes(self, outcomes: Iterable[ActionOutcome]) -> None:
        """Add the outcomes that the latest frame is the first to show."""
        for outcome in outcomes:
            if not isinstance(outcome.action, _SELECTIVE_ACTIONS):
                continue
            if outcome.state == "applied" and outcome.decision.cell is not None:
                self._selected_actions.add(type(outcome.action))
            else:
                self._selected_actions.discard(type(outcome.action))
