"""A user's Python rule, run in a process that cannot block analysis and can be killed."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from livetrack.core.processes import WorkerDiedError, WorkerProcess, WorkerTimeoutError
from livetrack.errors import PluginError
from livetrack.motility.grades import GRADES
from livetrack.rules.action_tables import parse_action
from livetrack.rules.actions import MAX_ACTIONS, AnyAction
from livetrack.rules.cell_measures import CELL_MEASURES
from livetrack.rules.conditions import RuleInput
from livetrack.rules.python_worker import PythonRuleInput, call_rule, load_rule
from livetrack.stream.converters import encode_statistics

LOAD_TIMEOUT_S = 60.0

_GRADE_NAMES = np.array([grade or "" for grade in GRADES])


class PythonRuleProcess:
    """The worker process of one rule. Its futures raise `InputError` if the rule fails.

    Args:
        script_path: File that defines `rule(sample)`.
        timeout_s: Maximum duration of one call, after which the process is killed.
    """

    def __init__(self, script_path: Path, timeout_s: float) -> None:
        self._script_path = script_path
        self._timeout_s = timeout_s
        self._is_closed = False
        # One thread waits for the current call, and the other is free to kill the process.
        self._executor = ThreadPoolExecutor(2, "livetrack-rule")
        self._worker_future = self._executor.submit(WorkerProcess)
        self.load_future = self._executor.submit(
            self._call_worker, load_rule, timeout_s=LOAD_TIMEOUT_S
        )
        """Completes when the script has loaded."""

    def request_actions(self, rule_input: RuleInput) -> Future[tuple[AnyAction, ...]]:
        """Start a call of the rule. Loading and the previous call must have completed."""
        return self._executor.submit(self._compute_actions, _build_sample(rule_input))

    def close(self, *, wait: bool = True) -> None:
        """Kill the process, and if `wait` is true, wait until it has exited."""
        if not self._is_closed:
            self._is_closed = True
            self._executor.submit(lambda: self._worker_future.result().close())
        self._executor.shutdown(wait)

    def _compute_actions(self, sample: PythonRuleInput) -> tuple[AnyAction, ...]:
        tables = self._call_worker(call_rule, sample, timeout_s=self._timeout_s)
        if len(tables) > MAX_ACTIONS:
            raise PluginError(
                f"{self._script_path} returned {len(tables)} actions; the limit is {MAX_ACTIONS}."
            )
        return tuple(map(parse_action, tables))

    def _call_worker[T](self, function: Callable[..., T], *args: object, timeout_s: float) -> T:
        worker = self._worker_future.result()
        try:
            return worker.call_function(function, self._script_path, *args, timeout_s=timeout_s)
        except WorkerTimeoutError:
            reason = f"it took over {timeout_s:g} s"
        except WorkerDiedError:
            reason = f"its process ended with exit code {worker.exit_code}"
        except PluginError as error:
            reason = str(error)
        raise PluginError(f"{self._script_path} failed: {reason}. Correct it and reload.")


def _build_sample(rule_input: RuleInput) -> PythonRuleInput:
    result, cells = rule_input.result, rule_input.cells
    columns: dict[str, Any] = {
        "id": cells.id,
        "x_px": cells.x_px,
        "y_px": cells.y_px,
        "coasting": cells.coasting,
        "grade": _GRADE_NAMES[cells.grade],
    }
    return PythonRuleInput(
        frame=result.frame,
        t_s=result.t_s,
        field=result.view.field,
        stats=encode_statistics(rule_input.stats),
        cells=columns | {name: get_column(result) for name, get_column in CELL_MEASURES.items()},
        intensities={channel: result.intensity(channel) for channel in result.intensities},
    )
