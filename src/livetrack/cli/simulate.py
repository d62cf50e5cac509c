"""`livetrack simulate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from livetrack.cli.output import print_message
from livetrack.plugin.options import OverwriteOption


def simulate_sample(
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="Directory for the video and its ground truth.")
    ],
    scene_path: Annotated[
        Path | None, Argument(metavar="[SCENE]", help="A .toml file with the scene's keys.")
    ] = None,
    duration_s: Annotated[float, Option("--duration", help="Length in seconds.")] = 5.0,
    optics: Annotated[str | None, Option(help="Such as phase_contrast or confocal.")] = None,
    cells: Annotated[int | None, Option(help="Number of cells in view.")] = None,
    debris: Annotated[int | None, Option(help="Number of debris particles in view.")] = None,
    fps: Annotated[float | None, Option(help="Frame rate, in frames per second.")] = None,
    um_per_px: Annotated[float | None, Option(help="Pixel size, in micrometres.")] = None,
    seed: Annotated[int | None, Option(help="Random seed. Each gives a different sample.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override one key of the scene. Repeatable."),
    ] = None,
    video_format: Annotated[
        Literal["tif", "mp4"],
        Option("--format", help="OME-TIFF is lossless and stores the scale; MP4 plays anywhere."),
    ] = "tif",
    overwrite: OverwriteOption = False,
) -> None:
    """Write a video of a simulated sample, with the true tracks.

    Options override the SCENE file, and --set overrides both.
    """
    from livetrack.core.settings import apply_overrides, read_toml, validate_settings
    from livetrack.simulate.export import write_simulation
    from livetrack.simulate.scene import Scene

    option_values = {
        "optics": optics,
        "cells": cells,
        "debris": debris,
        "fps": fps,
        "um_per_px": um_per_px,
        "seed": seed,
    }
    values = read_toml(scene_path) if scene_path else {}
    values |= {key: value for key, value in option_values.items() if value is not None}
    scene = validate_settings(Scene, values, scene_path or "The scene")
    scene = apply_overrides(scene, assignments or ())
    video_path = write_simulation(
        scene, duration_s, output_directory, video_format=video_format, overwrite=overwrite
    )
    print_message(
        f"Wrote {video_path} and its ground truth: {scene.cells} cells in view, "
        f"{scene.um_per_px:g} µm per pixel."
    )
