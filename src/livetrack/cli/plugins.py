"""`livetrack plugins`, and the commands that plugins add."""

from collections.abc import Sequence

from typer import Typer

from livetrack.cli.output import print_message
from livetrack.errors import InputError


def list_plugins() -> None:
    """List the installed plugins, and report those that fail to load."""
    from livetrack.core.entry_points import (
        PLUGIN_TYPES,
        format_package_name,
        list_entry_points,
        load_entry_point,
    )

    for plugin_type in PLUGIN_TYPES:
        for entry_point in list_entry_points(plugin_type):
            try:
                plugin = load_entry_point(plugin_type, entry_point.name)
                description = "" if plugin_type == "command" else plugin.__doc__ or ""
            except InputError as error:
                description = f"BROKEN: {error}"
            summary = description.strip().partition("\n")[0]
            package = format_package_name(entry_point)
            print_message(
                f"{plugin_type:<11}{entry_point.name:<12} {package:<18} {summary}".rstrip()
            )
    print_message(_format_onnx_runtime_status())


def register_plugin_commands(app: Typer, arguments: Sequence[str]) -> None:
    """Add the plugin commands that a command line can need. None replaces a built-in command.

    Args:
        app: The root command group.
        arguments: The command line, without the program name.
    """
    builtin_names = {command.name for command in app.registered_commands}
    builtin_names |= {group.name for group in app.registered_groups}
    requested_name = arguments[0] if arguments else ""
    if requested_name in builtin_names:
        return
    from livetrack.core.entry_points import list_entry_points, load_entry_point

    names = {entry_point.name for entry_point in list_entry_points("command")} - builtin_names
    for name in [requested_name] if requested_name in names else sorted(names):
        try:
            app.add_typer(load_entry_point("command", name), name=name)
        except InputError:
            if name == requested_name:
                raise


def _format_onnx_runtime_status() -> str:
    from livetrack.plugin.onnx import import_onnxruntime

    try:
        return f"ONNX Runtime {import_onnxruntime().__version__} is installed."
    except InputError as error:
        return str(error)
