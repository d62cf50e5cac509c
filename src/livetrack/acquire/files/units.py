"""Conversion of lengths and times from the units that files name."""

import math
from collections.abc import Mapping
from typing import Any

_MAX_PIXEL_SIZE_UM = 50
"""No image of cells has larger pixels, whereas a 300 dpi print has pixels of 85 µm."""

# ImageJ writes µ as an escape sequence. The micro sign and Greek mu are equal after case folding.
# A µ in a Windows code page decodes as the replacement character.
_MICRO_PREFIXES = ("u", "µ".casefold(), r"\u00b5", "\N{REPLACEMENT CHARACTER}")
_MICROMETRES_PER_UNIT = {
    **{f"{prefix}m": 1.0 for prefix in _MICRO_PREFIXES},
    **dict.fromkeys(("micron", "microns", "micrometer", "micrometre"), 1.0),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
    "inch": 25_400.0,
}
_SECONDS_PER_UNIT = {
    **{f"{prefix}s": 1e-6 for prefix in _MICRO_PREFIXES},
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1.0),
    "microsecond": 1e-6,
    **dict.fromkeys(("ns", "nanosecond"), 1e-9),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hour"), 3600.0),
}


def parse_pixel_size_um(value: Any, unit: Any = "µm") -> float | None:
    """Convert a stated pixel size to micrometres.

    Returns:
        None for an unknown unit, or for a placeholder: 0, 1 of any unit, 1 µm, or a print's dot.
    """
    size_um = convert_to_micrometres(value, unit)
    if size_um is None or not 0 < size_um < _MAX_PIXEL_SIZE_UM or float(value) == 1:
        return None
    return None if math.isclose(size_um, 1) else size_um


def convert_to_micrometres(value: Any, unit: Any) -> float | None:
    """Convert a length to micrometres. Return None if `value` is None or `unit` is unknown."""
    return _convert_unit(value, unit, _MICROMETRES_PER_UNIT)


def convert_to_seconds(value: Any, unit: Any) -> float | None:
    """Convert a time to seconds. Return None if `value` is None or `unit` is unknown."""
    return _convert_unit(value, unit, _SECONDS_PER_UNIT)


def _convert_unit(value: Any, unit: Any, factors: Mapping[str, float]) -> float | None:
    factor = factors.get(str(unit).strip().casefold())
    return None if value is None or factor is None else float(value) * factor
