"""`livetrack init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from livetrack.cli.output import print_message
from livetrack.errors import ConfigurationError, StorageError
from livetrack.plugin.options import UmPerPxOption


def create_profile(
    config: Annotated[Path, Argument(help="The microscope's Micro-Manager .cfg file.")],
    output_path: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="FILE",
            help="Profile to write. Default: NAME.toml for NAME.cfg, in the working directory.",
        ),
    ] = None,
    adapters: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Micro-Manager directory with the device adapters. Default: the installed one.",
        ),
    ] = None,
    um_per_px: UmPerPxOption = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing profile.")] = False,
) -> None:
    """Write a hardware profile for a Micro-Manager configuration, whose devices must be on."""
    output_path = output_path or Path(f"{config.stem}.toml")
    if output_path.suffix.lower() != ".toml":
        raise ConfigurationError(f"--out {output_path} is not a profile name. End it in .toml.")
    if output_path.exists() and not overwrite:
        raise StorageError(f"{output_path} exists. Change --out, or use --overwrite.")

    from livetrack.acquire.micromanager.installations import (
        find_adapter_directory,
        get_bundled_directory,
    )
    from livetrack.acquire.settings import CameraSettings
    from livetrack.core.settings import validate_settings
    from livetrack.daemon.profile_template import generate_profile_template

    # The path of the bundled adapters changes with the Python environment, so it is not written.
    if (
        adapters is None
        and (installed := find_adapter_directory(config)) != get_bundled_directory()
    ):
        adapters = installed
        print_message(f"Using the Micro-Manager in {installed.absolute()}.")
    values = {
        "config": config.absolute(),
        "adapters": adapters and adapters.absolute(),
        "um_per_px": um_per_px,
    }
    text = generate_profile_template(validate_settings(CameraSettings, values, config))
    try:
        output_path.write_text(text, encoding="utf-8")
    except OSError as error:
        message = f"Cannot write {output_path}: {error.strerror}. Change --out."
        raise StorageError(message) from error
    print_message(f"Wrote {output_path}. Check it with livetrack doctor.")
