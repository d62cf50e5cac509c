import re
import subprocess
import sys
from pathlib import Path

import pytest

import livetrack.plugin

REFERENCE_PAGE = Path(__file__).parents[2] / "docs" / "reference" / "plugin-api.md"


def test_exported_names_resolve_and_are_documented():
    code_spans = re.findall(r"`([^`\n]+)`", REFERENCE_PAGE.read_text(encoding="utf-8"))
    documented_names = {re.match(r"\w*", span)[0] for span in code_spans}
    for name in livetrack.plugin.__all__:
        assert getattr(livetrack.plugin, name) is not None
        assert name in documented_names


def test_unknown_name_raises_import_error():
    with pytest.raises(ImportError, match="Typo"):
        from livetrack.plugin import Typo  # noqa: F401


def test_shipped_commands_import_neither_numpy_nor_numba():
    code = """
import sys
from livetrack.core.entry_points import list_entry_points
for entry_point in list_entry_points("command"):
    entry_point.load()
print(sorted({"numpy", "numba"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
