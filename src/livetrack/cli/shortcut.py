"""`livetrack shortcut`."""

import io
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from livetrack.cli.output import print_message
from livetrack.errors import ConfigurationError, FileFormatError

_DESCRIPTION = "Live sperm tracking and motility analysis"


def create_shortcut(
    profile: Annotated[
        Path | None, Argument(help="Profile of the microscope that the window opens.")
    ] = None,
    name: Annotated[str, Option(help="Name of the shortcut.")] = "livetrack",
) -> None:
    """Add a shortcut that opens the window to the desktop and the application menu."""
    if not find_spec("pyshortcuts"):
        raise ConfigurationError('The shortcut needs livetrack\'s "viewer" extra; install that.')
    if not re.fullmatch(r"\w[\w -]{0,63}", name):
        raise ConfigurationError(
            f"--name is {name!r}; use up to 64 letters, digits, spaces, hyphens and underscores."
        )
    # -P keeps a directory named livetrack in the working directory from hiding the package.
    arguments = ["-P", "-m", "livetrack", "view"]
    if profile is not None:
        if not profile.is_file():
            raise FileFormatError(f"There is no file {profile}; specify a profile, or nothing.")
        arguments.append(str(profile.absolute()))
    try:
        path = _write_shortcut(name, arguments)
    except Exception as error:  # The COM errors of Windows have no narrower base class.
        raise ConfigurationError(f"Cannot write the shortcut {name}: {error}") from error
    print_message(f"Wrote {path}.")


def _write_shortcut(name: str, arguments: list[str]) -> Path:
    """Write a shortcut that runs this interpreter with `arguments`, and return its desktop file."""
    with redirect_stdout(io.StringIO()):  # On Windows, the import prints a remark about conda.
        from pyshortcuts import make_shortcut

    # pyshortcuts quotes only a Windows executable, so quote the rest as each platform requires.
    executable = None
    if sys.platform == "win32":
        executable = str(Path(sys.executable).with_name("pythonw.exe"))  # It opens no console.
        command = subprocess.list2cmdline(arguments)
    elif sys.platform == "darwin":  # A shell command in an XML file.
        command = escape(shlex.join([sys.executable, *arguments]), quote=False)
    else:
        command = " ".join(map(_quote_desktop_argument, [sys.executable, *arguments]))
    shortcut = make_shortcut(
        command,
        name=name,
        description=_DESCRIPTION,
        terminal=False,
        executable=executable,
        noexe=executable is None,
    )
    return Path(shortcut.desktop_dir, shortcut.target)


def _quote_desktop_argument(argument: str) -> str:
    """Quote an argument of the Exec key, by the freedesktop.org Desktop Entry Specification."""
    quoted = re.sub(r'["`$\\]', r"\\\g<0>", argument)
    return '"' + quoted.replace("\\", "\\\\").replace("%", "%%").replace("\n", r"\n") + '"'
