"""The part of a Python rule that runs in its worker process.

It imports only NumPy, so that the process starts quickly.
"""

import json
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from livetrack.errors import PluginError

_MAX_RESPONSE_BYTES = 256 * 1024
_MAX_ERROR_LENGTH = 500


@dataclass(frozen=True, slots=True)
class PythonRuleInput:
    """The `sample` argument of a Python rule: the field in one frame."""

    frame: int
    t_s: float
    field: int
    stats: dict[str, float | None]
    """The statistics that a TOML rule can name."""
    cells: dict[str, NDArray[Any]]
    """Columns `id`, `x_px`, `y_px`, `grade`, `coasting` and the kinematics. NaN is unknown."""
    intensities: dict[str, NDArray[Any]]
    """One more column for each channel."""


def load_rule(script_path: Path) -> None:
    """Run the script and check that it defines `rule`."""
    sys.stdout = sys.stderr  # Line-buffered, so that printed text survives the final kill.
    sys.path.insert(0, str(script_path.parent))
    with _wrap_script_errors(script_path):
        _load_rule_function(script_path)


def call_rule(script_path: Path, sample: PythonRuleInput) -> list[Any]:
    """Call the script's `rule(sample)`, and return its actions as plain values."""
    with _wrap_script_errors(script_path):
        actions = _load_rule_function(script_path)(sample) or []
        if not isinstance(actions, list | tuple):
            actions = [actions]
        # The JSON round trip keeps the script's own classes out of the parent process.
        text = json.dumps(actions, default=_convert_numpy_value)
        if len(text) > _MAX_RESPONSE_BYTES:
            raise ValueError(f"its actions exceed {_MAX_RESPONSE_BYTES:,} bytes")
        return list(json.loads(text))


@cache
def _load_rule_function(script_path: Path) -> Callable[[PythonRuleInput], object]:
    function = runpy.run_path(str(script_path)).get("rule")
    if not callable(function):
        raise LookupError("it defines no function rule(sample)")
    return cast("Callable[[PythonRuleInput], object]", function)


@contextmanager
def _wrap_script_errors(script_path: Path) -> Iterator[None]:
    """Convert any exception, `SystemExit` included, to a `PluginError` with the script's line."""
    try:
        yield
    except BaseException as error:
        location = ""
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == str(script_path):
                location = f" at line {frame.lineno}"
        message = f"{type(error).__name__}{location}: {error}"
        raise PluginError(message[:_MAX_ERROR_LENGTH]) from error


def _convert_numpy_value(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"an action holds plain values, not a {type(value).__name__}")
