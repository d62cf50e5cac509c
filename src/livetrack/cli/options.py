"""Options that several commands share. `livetrack.plugin.options` has those that plugins use."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from livetrack.errors import ConfigurationError

if TYPE_CHECKING:
    from livetrack.stream.keys import Credentials

PresetOption = Annotated[
    str, Option("--preset", metavar="PRESET", help="Name of a shipped preset, or a .toml file.")
]
AssignmentsOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override one key of the preset. Repeatable."),
]
MaskOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="An image of the frames' size. Only its white area is analysed."),
]
RulesFileOption = Annotated[
    Path | None, Option("--rules", metavar="FILE", help="Rules file, .toml or .py.")
]
ThreadsOption = Annotated[
    int | None,
    Option(min=1, help="Maximum number of analysis threads. Default: chosen by the frame size."),
]
SimulateOption = Annotated[
    bool,
    Option("--simulate", help="Use the profile's simulated sample instead of its instrument."),
]
ChannelOption = Annotated[
    str | None, Option(help="Channel in which to detect cells: its name, or its index from 0.")
]
ExportOption = Annotated[
    list[str] | None,
    Option(
        "--export",
        metavar="FORMAT",
        help="Also write trackmate, geff, napari, or overlay (a video). Repeatable.",
    ),
]
KeyOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="Your .key_secret file, for a run that requires keys."),
]
ServerKeyOption = Annotated[Path | None, Option(metavar="FILE", help="The .key file of that run.")]


def read_credentials(key: Path | None, server_key: Path | None) -> Credentials | None:
    """Read the files that `--key` and `--server-key` name. Return None if neither is given."""
    from livetrack.stream.keys import Credentials

    if (key is None) != (server_key is None):
        raise ConfigurationError("A connection needs both keys. Specify --key and --server-key.")
    return Credentials.read(key, server_key) if key and server_key else None
