"""`livetrack calibrate`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from livetrack.cli.options import ChannelOption
from livetrack.cli.output import print_message
from livetrack.daemon.signals import interrupt_on_signals
from livetrack.errors import ConfigurationError
from livetrack.plugin.options import PositionOption

_MIN_SPACING_UM = 0.5
_MAX_SPACING_UM = 2000


def calibrate_microscope(
    image: Annotated[Path | None, Argument(help="Image or video of a stage micrometer.")] = None,
    division_um: Annotated[
        float | None,
        Option(help="Smallest division of the micrometer, in µm: 10 if it is marked 0.01 mm."),
    ] = None,
    lines_um: Annotated[
        float | None,
        Option(help="Instead of --division-um: spacing of the closest visible lines, in µm."),
    ] = None,
    position: PositionOption = None,
    channel: ChannelOption = None,
    stage: Annotated[
        Path | None,
        Option(metavar="PROFILE", help="Instead of IMAGE: move this stage to measure its matrix."),
    ] = None,
) -> None:
    """Measure the pixel size from a stage micrometer, or how the stage moves the image."""
    if stage is not None and image is None:
        _print_stage_matrix(stage)
        return
    if image is None or stage is not None:
        raise ConfigurationError(
            "Specify either an IMAGE of a stage micrometer, or --stage PROFILE."
        )
    if division_um is not None and lines_um is not None:
        raise ConfigurationError("--division-um and --lines-um are alternatives. Specify one.")
    spacing_um = lines_um if division_um is None else division_um
    if spacing_um is None or not _MIN_SPACING_UM <= spacing_um <= _MAX_SPACING_UM:
        raise ConfigurationError(
            f"Specify the distance between the micrometer's closest lines, from {_MIN_SPACING_UM} "
            f"to {_MAX_SPACING_UM:,} µm, with --division-um: 10 if the slide is marked 0.01 mm."
        )
    from livetrack.acquire.files import read_image
    from livetrack.calibrate import find_ruling

    pixels = read_image(image, position=position, channel=channel)
    ruling = find_ruling(pixels, any_lines=lines_um is not None)
    um_per_px = spacing_um / ruling.spacing_px
    height_um, width_um = (side_px * um_per_px for side_px in pixels.shape)
    print_message(
        f"Measured {ruling.lines} lines, "
        f"{ruling.spacing_px:.3f} ± {max(ruling.error_px, 0.001):.3f} pixels apart.\n"
        f"With {spacing_um:g} µm between them, the image is {width_um:.0f} × {height_um:.0f} µm.\n"
        f"For this objective, camera and image size, use: --um-per-px {um_per_px:.4g}"
    )


def _print_stage_matrix(profile_path: Path) -> None:
    from livetrack.acquire.micromanager.source import MicroManagerSource
    from livetrack.calibrate.stage_matrix import calibrate_stage, create_calibration_settings
    from livetrack.control.instrument import Instrument
    from livetrack.daemon.sources import open_source
    from livetrack.profile import load_profile

    profile = load_profile(profile_path)
    stage_settings = create_calibration_settings(profile.stage, profile.limits)
    with interrupt_on_signals(), closing(open_source(profile)) as source:
        assert isinstance(source, MicroManagerSource)
        instrument = Instrument(
            source,
            profile.limits,
            stage_settings,
            profile.camera_control,
            is_simulated=profile.source_section == "simulation",
        )
        with closing(instrument):
            fit = calibrate_stage(instrument, profile.limits)
    print_message(
        f"# Eight moves agree with this to {fit.error_um:.2f} µm. Put it in {profile_path.name}:\n"
        f"[stage]\nmatrix = {[list(row) for row in fit.matrix]}"
    )
