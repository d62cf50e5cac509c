"""`livetrack keys`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from livetrack.cli.output import print_message


def create_keys(
    name: Annotated[
        Path, Argument(help="Name or path of the key files, such as a person's or microscope's.")
    ],
) -> None:
    """Create a key pair, for a run that is watched or commanded from another computer.

    NAME.key is public. NAME.key_secret is secret, and only its owner can read it.
    """
    from livetrack.stream.keys import create_key_pair

    public_path, secret_path = create_key_pair(name)
    print_message(
        f"Wrote {public_path}, to share with the peer, and {secret_path}, to keep secret."
    )
