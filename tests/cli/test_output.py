"""Option names in messages, and the JSON lines for a supervisor."""

import json
import subprocess
import sys
from subprocess import PIPE

from typer.main import get_command

from livetrack.cli import app
from livetrack.cli.output import OPTION_NAMES, format_message
from livetrack.cli.plugins import register_plugin_commands
from livetrack.stream.settings import EPHEMERAL_ENDPOINT

SUPERVISED = [sys.executable, "-m", "livetrack.cli.supervised"]


def iter_commands(command):
    yield command
    for subcommand in getattr(command, "commands", {}).values():
        yield from iter_commands(subcommand)


def test_format_message_replaces_only_known_parameters():
    message = "Specify `um_per_px` and `duration_s`, not `other`."
    assert format_message(message) == "Specify --um-per-px and --duration, not other."


def test_option_table_names_only_existing_options():
    register_plugin_commands(app, [])
    commands = iter_commands(get_command(app))
    options = {name for command in commands for option in command.params for name in option.opts}
    assert set(OPTION_NAMES.values()) <= options


def test_help_imports_no_numerical_library():
    code = "import sys, livetrack.cli; print(*{'numpy', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_supervised_command_reports_error_as_json(tmp_path):
    command = [*SUPERVISED, "demo", "--headless", "--duration=0"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True
    ) as process:
        report = json.loads(process.stdout.read())
        assert "--duration" in process.stderr.read()
        assert process.wait(60) == 1
    assert "`duration_s`" in report["error"]
    assert report["type"] == "ConfigurationError"


def test_supervised_command_reports_start_as_json_and_stops_at_end_of_input(tmp_path):
    command = [*SUPERVISED, "demo", "--headless", "--out=run", "--endpoint", EPHEMERAL_ENDPOINT]
    with subprocess.Popen(command, cwd=tmp_path, stdin=PIPE, stdout=PIPE, text=True) as process:
        report = json.loads(next(line for line in process.stdout if line.startswith("{")))
        process.communicate(timeout=120)
    assert process.returncode == 0
    assert report["endpoint"].startswith("tcp://127.0.0.1:")
    assert report["run_directory"] == str(tmp_path / "run")
