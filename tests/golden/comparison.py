"""Store reference outputs, and compare outputs with them."""

import json
import lzma
from pathlib import Path

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
POSITION_KEYS = {"xy_um", "xy_px", "x_px", "y_px"}
POSITION_TOLERANCE = 0.011
"""In the unit of the key. It allows one rounding step of `points.csv`."""
RELATIVE_TOLERANCE = 1.1e-3
"""It allows one rounding step of a value with four significant digits."""
ABSOLUTE_TOLERANCE = 1.1e-3
BEAT_KEYS = {"alh_um", "alh_max_um", "cell_alh_max_um", "bcf_hz", "dnc_um2_s"}
BEAT_RELATIVE_TOLERANCE = 0.05
"""For beat measures from images, which differ by up to 2% between instruction sets."""
TRACK_TABLE_PREFIX = "track_table"
"""Scenarios with this prefix have no images, so `RELATIVE_TOLERANCE` applies to `BEAT_KEYS`."""


def get_reference_path(name):
    return REFERENCE_DIRECTORY / f"{name}.json.xz"


def read_reference(name):
    return json.loads(lzma.decompress(get_reference_path(name).read_bytes()))


def write_reference(name, outputs):
    get_reference_path(name).write_bytes(lzma.compress(json.dumps(outputs).encode()))


def find_differences(actual, expected, path, key=""):
    """Yield a line for each value of `expected` that `actual` lacks or does not match.

    `path` starts with the scenario name, and `key` is its last key.

    Floats are compared with a tolerance, and all other values exactly. Additional keys in `actual`
    are allowed, since adding a column or a summary key is a compatible change.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name, item in expected.items():
            if name in actual:
                yield from find_differences(actual[name], item, f"{path}/{name}", name)
            else:
                yield f"{path}/{name}: missing"
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(actual) != len(expected):
            yield f"{path}: length {len(actual)}, expected {len(expected)}"
            return
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            yield from find_differences(actual_item, expected_item, f"{path}[{index}]", key)
    elif not is_close(actual, expected, path, key):
        yield f"{path}: {actual!r}, expected {expected!r}"


def is_close(actual, expected, path, key):
    if {type(actual), type(expected)} not in ({float}, {float, int}):
        return actual == expected
    if key in POSITION_KEYS:
        return abs(actual - expected) <= POSITION_TOLERANCE
    is_image_beat = key in BEAT_KEYS and not path.startswith(TRACK_TABLE_PREFIX)
    relative_tolerance = BEAT_RELATIVE_TOLERANCE if is_image_beat else RELATIVE_TOLERANCE
    return abs(actual - expected) <= max(ABSOLUTE_TOLERANCE, relative_tolerance * abs(expected))
