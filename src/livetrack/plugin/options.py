"""Types of the command-line options that livetrack's commands and plugins' commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

FpsOption = Annotated[
    float | None, Option(help="Frames per second; overrides the file's timestamps.")
]
UmPerPxOption = Annotated[
    float | None, Option(help="Size of a pixel on the sample, in micrometres.")
]
PositionOption = Annotated[
    str | None, Option(help="Stage position or image of the file: its name, or index from 0.")
]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace existing results.")]
ModelDirectoryOption = Annotated[
    Path | None, Option(help="A directory written by train; replaces the shipped model.")
]
SeedOption = Annotated[int, Option(min=0, max=2**31, help="Seed of the random number generator.")]
