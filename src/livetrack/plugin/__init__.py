"""The public API for plugins. `__init__.pyi` lists it; docs/reference/plugin-api.md describes it.

The submodules `paths`, `runners` and `scheduler` are livetrack's side of this interface, and are
not public.
"""

import ast
from importlib import import_module
from pathlib import Path

# Names are imported on first use, because `livetrack --help` imports every plugin's command.
# `lazy_loader.attach_stub` does not apply: it rejects names from outside the package.
_MODULE_BY_NAME = {
    alias.name: node.module
    for node in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
