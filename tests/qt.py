"""Skips tests where the system libraries that Qt links to are missing."""

from functools import cache
from importlib import import_module

import pytest


@cache
def get_qt_import_error():
    """Return the loader's message if Qt cannot be imported, and otherwise None."""
    try:
        import_module("PySide6.QtWidgets")
    except ImportError as error:
        return str(error)
    return None


def require_qt():
    """Skip the calling test or module if Qt cannot be imported."""
    if error := get_qt_import_error():
        reason = f"Qt needs the system libraries that docs/getting-started.md lists ({error})"
        pytest.skip(reason, allow_module_level=True)
