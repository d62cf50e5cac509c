"""Everything that the commands print: messages for a user, and JSON lines for a supervisor."""

import io
import json
import sys

from typer import echo

from livetrack.errors import replace_parameter_names

_SAME_NAME_PARAMETERS = """
    adapters channel division_um dry_run endpoint export folds format fps frames groups head_um key
    lines_um model out overwrite pool position preset processes prototypes radius_px record replay
    rules samples scheduler seed server_key set sheet simulate threads um_per_px wait_for_subscriber
    operator resume watch
"""
OPTION_NAMES = {name: f"--{name.replace('_', '-')}" for name in _SAME_NAME_PARAMETERS.split()} | {
    "assignments": "--set",
    "duration_s": "--duration",
    "timeout_s": "--timeout",
    "video_format": "--format",
}
"""The option for each Python parameter that a message can name in backticks."""

_is_supervised = False


def configure_output_streams() -> None:
    """Print an escape sequence for a character that a stream's encoding lacks, and do not raise.

    On Windows, redirected output has a legacy code page, while a path can hold any character.
    """
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def format_message(message: str) -> str:
    """Return `message` with options in place of Python parameter names."""
    return replace_parameter_names(message, OPTION_NAMES)


def print_message(message: str, *, to_stderr: bool = False) -> None:
    """Print a message with options in place of Python parameter names."""
    # A progress bar replaces the streams in `sys` in order to stay below the printed lines.
    echo(format_message(message), file=sys.stderr if to_stderr else sys.stdout)


def enable_supervisor_reports() -> None:
    """Make `report_to_supervisor` print, for the lifetime of the process."""
    global _is_supervised
    _is_supervised = True


def report_to_supervisor(**fields: str | None) -> None:
    """Print `fields` as one JSON line on standard output, if this process is supervised."""
    if _is_supervised:
        echo(json.dumps(fields))
