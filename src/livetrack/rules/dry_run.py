"""Evaluation of rules on a recording, where no action can run."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from livetrack.errors import PluginError
from livetrack.motility.records import FieldStats
from livetrack.pipeline.result import Result
from livetrack.rules.decisions import ActionOutcome, append_decision_row, write_decisions_header
from livetrack.rules.engine import RuleEngine
from livetrack.rules.schema import RuleSet
from livetrack.store.csv_io import open_table
from livetrack.store.files import wrap_write_errors
from livetrack.store.result_files import DECISIONS_FILE_NAME


class DryRun:
    """Collector of the decisions that rules would make. It must be closed.

    Args:
        rules: The rules to evaluate.
        get_stats: Returns the field's rolling statistics as of the latest result.
    """

    def __init__(self, rules: RuleSet, get_stats: Callable[[], FieldStats]) -> None:
        self._get_stats = get_stats
        self._outcomes: list[ActionOutcome] = []
        self._rule_engine = RuleEngine(rules, _raise_rule_error, is_blocking=True)
        self._decision_count = 0

    def process_result(self, result: Result) -> None:
        """Evaluate the rules on the next frame. Raise `PluginError` if a Python rule fails."""
        for decision in self._rule_engine.evaluate_rules(result, self._get_stats):
            self._decision_count += 1
            decision.id = self._decision_count
            decision.decided_at = None
            decision.completion.set_result(None)
            self._outcomes += [
                ActionOutcome(decision, action, "skipped") for action in decision.actions
            ]

    def write_decisions(self, directory: Path) -> None:
        """Write decisions.csv, even if it has no rows."""
        with wrap_write_errors(directory):
            write_decisions_header(directory / DECISIONS_FILE_NAME)
            for outcome in self._outcomes:
                append_decision_row(directory, outcome)

    def close(self) -> None:
        """End the processes of the Python rules."""
        self._rule_engine.close()


def summarise_firings(directory: Path) -> list[str]:
    """Return one line for each rule that fired, according to decisions.csv in `directory`."""
    with open_table(directory / DECISIONS_FILE_NAME) as table:
        rows_by_decision = {row["decision"]: row for row in table.iter_records()}
    firing_times_s = defaultdict(list)
    for row in rows_by_decision.values():
        if json.loads(row["values"] or "{}").get("holds") is not False:
            firing_times_s[row["rule"]].append(float(row["cause_t_s"]))
    return [
        f"Rule {name!r} would have fired {len(times_s):,}×, first at {times_s[0]:.2f} s."
        for name, times_s in firing_times_s.items()
    ] or ["No rule would have fired."]


def _raise_rule_error(message: str) -> None:
    raise PluginError(message)
