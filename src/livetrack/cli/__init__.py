"""The `livetrack` command line.

Each command imports its implementation when it runs, so that `--help` stays fast. The docstring of
a command function is its help text, from which the command reference is generated.
"""

import sys
from typing import Any

import typer
from typer.core import TyperGroup

from livetrack.cli.analyze import analyze_recordings
from livetrack.cli.calibrate import calibrate_microscope
from livetrack.cli.ctl import ctl_app
from livetrack.cli.demo import run_demo
from livetrack.cli.doctor import check_setup
from livetrack.cli.evaluate import evaluate_tracks
from livetrack.cli.experiment import run_experiment_file
from livetrack.cli.export import export_results, generate_report
from livetrack.cli.init import create_profile
from livetrack.cli.keys import create_keys
from livetrack.cli.light_off import turn_off_lights
from livetrack.cli.output import configure_output_streams, print_message, report_to_supervisor
from livetrack.cli.plugins import list_plugins, register_plugin_commands
from livetrack.cli.run import run_live
from livetrack.cli.samples import samples_app
from livetrack.cli.shortcut import create_shortcut
from livetrack.cli.simulate import simulate_sample
from livetrack.cli.view import open_viewer
from livetrack.core.runtime import configure_garbage_collector
from livetrack.daemon.systemd import is_journal_stream
from livetrack.errors import InputError

_JOURNAL_ERROR_PREFIX = "<3>"


class _FullHelpGroup(TyperGroup):
    """A group that lists each command's first paragraph, which the default would truncate."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        commands = list(self.commands.values())
        for command in commands:
            command.short_help = (command.help or "").partition("\n\n")[0]
            commands += getattr(command, "commands", {}).values()


app = typer.Typer(
    cls=_FullHelpGroup,
    help="Live sperm tracking and motility analysis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich formatting would double the time that help takes.
)
app.command("demo")(run_demo)
app.command("view")(open_viewer)
app.command("shortcut")(create_shortcut)
app.command("run")(run_live)
app.command("experiment")(run_experiment_file)
app.command("analyze")(analyze_recordings)
app.command("export")(export_results)
app.command("report")(generate_report)
app.add_typer(samples_app, name="samples")
app.command("init")(create_profile)
app.command("doctor")(check_setup)
app.command("light-off")(turn_off_lights)
app.add_typer(ctl_app, name="ctl")
app.command("keys")(create_keys)
app.command("calibrate")(calibrate_microscope)
app.command("simulate")(simulate_sample)
app.command("evaluate")(evaluate_tracks)
app.command("plugins")(list_plugins)


def main() -> None:
    """Run a command. Print an `InputError` as one line, and exit with code 1."""
    configure_garbage_collector()
    configure_output_streams()
    try:
        register_plugin_commands(app, sys.argv[1:])
        app()
    except InputError as error:
        message = " ".join(str(error).splitlines())
        report_to_supervisor(error=message, type=type(error).__name__)
        prefix = _JOURNAL_ERROR_PREFIX if is_journal_stream() else ""
        print_message(f"{prefix}livetrack: {message}", to_stderr=True)
        sys.exit(1)
