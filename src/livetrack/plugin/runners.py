"""Execution of an analyser, in the calling process or in a worker process."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from livetrack.core.entry_points import wrap_plugin_errors
from livetrack.core.findings import Finding, FindingValue
from livetrack.core.processes import WorkerDiedError, WorkerProcess, WorkerTimeoutError
from livetrack.errors import InputError, PluginError
from livetrack.pipeline.plugin_factory import create_component
from livetrack.pipeline.preset import Preset
from livetrack.plugin.findings import AnalyserInput
from livetrack.plugin.parts import Analyser

_LOAD_TIMEOUT_S = 600.0
_MAX_TEXT_LENGTH = 500
_TRACK_ID_LIMIT = 2**62


class InProcessRunner:
    """An analyser in this process. Every failure raises an `InputError`."""

    def __init__(self, name: str, preset: Preset) -> None:
        self._name = name
        self._analyser: Analyser = create_component("analyser", name, preset)
        with wrap_plugin_errors("analyser", name):
            self.about = str(self._analyser.about)

    def run_analyser(self, analyser_input: AnalyserInput) -> Finding:
        """Return the analyser's finding, with built-in types and with every declared name."""
        with wrap_plugin_errors("analyser", self._name):
            return _validate_finding(self._analyser.analyse(analyser_input), self._analyser)

    def close(self) -> None:
        """Do nothing; only `SubprocessRunner` has a resource to release."""


class SubprocessRunner:
    """An analyser in a worker process, where it cannot hold this process's GIL and can be killed.

    Every failure raises `PluginError` and ends the worker.

    Args:
        name: Entry-point name of the analyser.
        preset: Preset that contains its options.
        timeout_s: Maximum duration of one analysis.
    """

    def __init__(self, name: str, preset: Preset, timeout_s: float) -> None:
        self._name = name
        self._timeout_s = timeout_s
        self._worker = WorkerProcess()
        self.about = self._call_worker(_load_in_worker, name, preset, timeout_s=_LOAD_TIMEOUT_S)

    def run_analyser(self, analyser_input: AnalyserInput) -> Finding:
        """Return the analyser's finding, with built-in types and with every declared name."""
        return self._call_worker(_run_in_worker, analyser_input, timeout_s=self._timeout_s)

    def close(self) -> None:
        """Kill the worker, which also fails a call in progress."""
        self._worker.close()

    def _call_worker[T](self, function: Callable[..., T], *args: object, timeout_s: float) -> T:
        try:
            return self._worker.call_function(function, *args, timeout_s=timeout_s)
        except WorkerTimeoutError as error:
            raise PluginError(
                f"The analyser {self._name!r} exceeded its timeout of {timeout_s:g} s; increase "
                f"plugins.{self._name}.timeout_s."
            ) from error
        except WorkerDiedError as error:
            raise PluginError(
                f"The process of the analyser {self._name!r} died (exit code "
                f"{self._worker.exit_code}); update or uninstall its plugin."
            ) from error
        except BaseException:
            self.close()
            raise


def to_builtin_value(value: object) -> FindingValue:
    """Convert a number or a string to a built-in type, and a non-finite number to None."""
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case None:
            return None
        case str():
            return value[:_MAX_TEXT_LENGTH]
        case int():
            return int(value)
        case float():
            return value if math.isfinite(value) else None
    raise TypeError(f"a finding's values must be numbers or strings, not {type(value).__name__}")


def _validate_finding(finding: Finding, analyser: Analyser) -> Finding:
    """Check a finding against the analyser's declarations, and return a normalised copy."""
    undeclared_names = set(finding.values).difference(analyser.values)
    undeclared_names |= set(finding.cells).difference(analyser.columns)
    if undeclared_names:
        raise LookupError(f"it does not declare {min(undeclared_names)!r}")
    cell_count = len(finding.id)
    columns = {key: finding.cells.get(key, [None] * cell_count) for key in analyser.columns}
    for key, column in columns.items():
        if len(column) != cell_count:
            raise ValueError(f"column {key!r} has {len(column)} values, but id has {cell_count}")
    if not all(0 <= track_id < _TRACK_ID_LIMIT for track_id in finding.id):
        raise ValueError("id contains a value outside the range of track IDs")
    return Finding(
        values={key: to_builtin_value(finding.values.get(key)) for key in analyser.values},
        id=list(map(int, finding.id)),
        cells={key: list(map(to_builtin_value, column)) for key, column in columns.items()},
        outlines_px=[[(float(x), float(y)) for x, y in outline] for outline in finding.outlines_px],
    )


# The remainder of this module runs in the worker process.

_worker_runner: InProcessRunner


def _load_in_worker(name: str, preset: Preset) -> str:
    global _worker_runner
    with _convert_to_plugin_error():
        _worker_runner = InProcessRunner(name, preset)
    return _worker_runner.about


def _run_in_worker(analyser_input: AnalyserInput) -> Finding:
    with _convert_to_plugin_error():
        return _worker_runner.run_analyser(analyser_input)


@contextmanager
def _convert_to_plugin_error() -> Iterator[None]:
    """Replace a plugin's subclass of `InputError`, which might not be picklable."""
    try:
        yield
    except InputError as error:
        raise PluginError(str(error)) from error
