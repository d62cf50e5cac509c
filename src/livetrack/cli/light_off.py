"""`livetrack light-off`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from livetrack.cli.output import print_message


def turn_off_lights(
    profile_path: Annotated[
        Path, Argument(metavar="PROFILE", help="Hardware profile (.toml), or Micro-Manager .cfg.")
    ],
) -> None:
    """Close the microscope's shutters and turn off its lights, as after a run that was killed."""
    from livetrack.control import lights
    from livetrack.profile import load_profile

    profile = load_profile(profile_path)
    closed_devices = []
    if profile.camera is not None:
        closed_devices = lights.turn_off_lights(profile.camera, profile.limits.lights.values())
    if closed_devices:
        print_message(f"Closed {', '.join(closed_devices)}.")
    else:
        print_message("This profile has no shutter to close.")
