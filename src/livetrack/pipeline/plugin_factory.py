"""Construction of a plugin's component from its entry point and its table in the preset."""

from typing import TYPE_CHECKING, Any

from livetrack.core.entry_points import PluginType, load_entry_point, wrap_plugin_errors
from livetrack.core.settings import validate_settings
from livetrack.pipeline.preset import Preset

if TYPE_CHECKING:
    from livetrack.plugin.parts import PluginComponent


def parse_plugin_options(component_class: type[PluginComponent], name: str, preset: Preset) -> Any:
    """Return the preset's `[plugins.NAME]` table, validated as `component_class.Options`."""
    table = preset.plugins.get(name, {})
    return validate_settings(component_class.Options, table, f"plugins.{name}")


def create_component(
    plugin_type: PluginType, name: str, preset: Preset, builtin_names: tuple[str, ...] = ()
) -> Any:
    """Load and instantiate a plugin's detector, associator or analyser.

    Args:
        plugin_type: Entry-point group to search.
        name: Name of the entry point.
        preset: Source of the options. It is also passed to the component.
        builtin_names: Further valid names, for the message if `name` is unknown.
    """
    component_class = load_entry_point(plugin_type, name, builtin_names)
    with wrap_plugin_errors(plugin_type, name):
        return component_class(parse_plugin_options(component_class, name, preset), preset)
