"""The measures and grades of a cell that rules and action plugins can name."""

from collections.abc import Callable, Iterable
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import BoolArray
from livetrack.flagellum.records import MEASURE_NAMES
from livetrack.motility.grades import GRADE_GROUPS, GRADES
from livetrack.motility.records import LATEST_WINDOW_COLUMNS
from livetrack.pipeline.result import Result

FLAGELLUM_PREFIX = "flagellum."
CELL_MEASURES: dict[str, Callable[[Result], NDArray[Any]]] = {
    name: methodcaller("latest", name) for name in LATEST_WINDOW_COLUMNS
} | {FLAGELLUM_PREFIX + name: methodcaller("get_flagellum_measure", name) for name in MEASURE_NAMES}
"""By name, a function that returns a number for each of `Result.cells`, or NaN if it is unknown."""

GRADE_NAMES = tuple(dict.fromkeys([*filter(None, GRADES), *GRADE_GROUPS]))
"""The grades of every scheme, and the groups of grades."""


def build_grade_mask(names: Iterable[str]) -> BoolArray:
    """Return a mask over the grade codes that selects some of `GRADE_NAMES`."""
    mask = np.zeros(len(GRADES), np.bool_)
    for name in names:
        mask |= GRADE_GROUPS.get(name, np.array([grade == name for grade in GRADES]))
    return mask
