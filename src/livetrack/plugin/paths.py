"""Search for file paths in settings. It goes by type, because plugins choose their key names."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from livetrack.core.entry_points import PluginType, load_entry_point
from livetrack.core.settings import Settings
from livetrack.detect.settings import BUILTIN_DETECTORS
from livetrack.pipeline.plugin_factory import parse_plugin_options
from livetrack.pipeline.preset import Preset
from livetrack.track.association import BUILTIN_ASSOCIATORS


def find_setting_paths(settings: Settings, section: str = "") -> dict[str, Path]:
    """Return each non-default path in a settings model, at any depth, by dotted key.

    Args:
        settings: The model to search.
        section: Prefix of the returned keys.
    """
    return dict(_iter_paths(settings.model_dump(exclude_defaults=True), section))


def find_preset_paths(preset: Preset) -> dict[str, Path]:
    """Return the paths in a preset and in its plugins' options. This imports those plugins."""
    active_plugins: list[tuple[PluginType, str]] = [("analyser", name) for name in preset.analysers]
    if preset.detect.detector not in BUILTIN_DETECTORS:
        active_plugins.append(("detector", preset.detect.detector))
    if preset.track.associator not in BUILTIN_ASSOCIATORS:
        active_plugins.append(("associator", preset.track.associator))
    paths = find_setting_paths(preset)
    for plugin_type, name in active_plugins:
        if preset.plugins.get(name):
            options = parse_plugin_options(load_entry_point(plugin_type, name), name, preset)
            paths |= find_setting_paths(options, f"plugins.{name}")
    return paths


def _iter_paths(value: object, key: str) -> Iterator[tuple[str, Path]]:
    if isinstance(value, Path):
        yield key, value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            item_key = f"{key}.{name}" if key else str(name)
            # The key of a mapping can be a path too.
            yield from _iter_paths([name, item] if isinstance(name, Path) else item, item_key)
    elif isinstance(value, Collection) and not isinstance(value, str | bytes):
        for index, item in enumerate(value, 1):
            yield from _iter_paths(item, f"{key}#{index}")
