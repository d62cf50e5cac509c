"""Discovery of installed plugins. Each is imported on demand, so a broken one affects no other."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, get_args

from livetrack.errors import ConfigurationError, InputError, PluginError

PluginType = Literal["detector", "associator", "analyser", "action", "command"]
PLUGIN_TYPES: tuple[PluginType, ...] = get_args(PluginType)

_MAX_CAUSE_LENGTH = 300


def list_entry_points(plugin_type: PluginType) -> list[EntryPoint]:
    """Return the installed entry points of one plugin type, sorted by name."""
    installed = _scan_entry_points(plugin_type, tuple(sys.path))
    return sorted(installed, key=lambda entry_point: entry_point.name)


def load_entry_point(
    plugin_type: PluginType, name: str, builtin_names: tuple[str, ...] = ()
) -> Any:
    """Import and return a plugin's class, or for a command its `Typer` application.

    Args:
        plugin_type: Selects the entry-point group.
        name: Name of the entry point.
        builtin_names: Built-in alternatives, which the error for an unknown name also lists.

    Raises:
        ConfigurationError: No installed package provides `name`.
        PluginError: Several packages provide it, its import fails, or it has the wrong type.
    """
    installed = list_entry_points(plugin_type)
    matches = [entry_point for entry_point in installed if entry_point.name == name]
    if not matches:
        valid_names = [*builtin_names, *(entry_point.name for entry_point in installed)]
        raise ConfigurationError(
            f"There is no {plugin_type} {name!r:.60}; use one of: "
            f"{', '.join(valid_names) or 'none'}, or install its plugin."
        )
    if len(matches) > 1:
        packages = " and ".join(map(format_package_name, matches))
        raise PluginError(f"{packages} each provide the {plugin_type} {name!r}; uninstall one.")
    with wrap_plugin_errors(plugin_type, name):
        plugin = matches[0].load()
        if not _has_plugin_type(plugin, plugin_type):
            raise TypeError(f"{matches[0].value} is not a valid {plugin_type}")
    return plugin


def format_package_name(entry_point: EntryPoint) -> str:
    """Return the name and version of the distribution that provides an entry point."""
    distribution = entry_point.dist
    return f"{distribution.name} {distribution.version}" if distribution else entry_point.module


@contextmanager
def wrap_plugin_errors(plugin_type: PluginType, name: str) -> Iterator[None]:
    """Convert any exception other than `InputError` to a one-line `PluginError`."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_CAUSE_LENGTH]
        if isinstance(error, OSError | MemoryError):  # The cause is in the computer, not the code.
            raise PluginError(f"The {plugin_type} {name!r} failed ({cause}).") from error
        raise PluginError(
            f"The {plugin_type} {name!r} is broken ({cause}); update or uninstall its plugin."
        ) from error


@cache
def _scan_entry_points(
    plugin_type: PluginType, search_path: tuple[str, ...]
) -> tuple[EntryPoint, ...]:
    """Read the metadata of every installed package. `search_path` is only a cache key."""
    return tuple(entry_points(group=f"livetrack.{plugin_type}s"))


def _has_plugin_type(plugin: object, plugin_type: PluginType) -> bool:
    if plugin_type == "command":
        from typer import Typer

        return isinstance(plugin, Typer)
    # The base classes are in a higher layer, so each identifies itself by a class attribute.
    return isinstance(plugin, type) and any(
        vars(base).get("PLUGIN_TYPE") == plugin_type for base in plugin.__mro__
    )
