"""The `livetrack neural` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo

from livetrack.plugin import OverwriteOption, SeedOption

app = Typer(no_args_is_help=True)


@app.callback(help="The neural detector and appearance tracker.")
def require_subcommand() -> None:
    """Keep `train` a subcommand; without a callback, Typer would make it the whole command."""


@app.command("train")
def run_training(
    labelled: Annotated[
        list[Path],
        Argument(
            help="Directories of reviewed results or samples, or with clips/NAME.mp4 and "
            "labels/NAME.csv."
        ),
    ],
    out: Annotated[Path, Option(help="Output directory for detector.onnx and embedding.onnx.")],
    um_per_px: Annotated[
        float | None, Option(min=0.01, max=10, help="Size of a pixel, in labelled videos.")
    ] = None,
    head_um: Annotated[
        float, Option(min=1, max=50, help="Length of a head, in labelled videos.")
    ] = 4.5,
    folds: Annotated[
        Path | None, Option(help="Also train with each video held out, into this directory.")
    ] = None,
    steps: Annotated[int, Option(min=1, help="Number of batches for the detector.")] = 2400,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Adapt the cell network and the embedding to your images, and print held-out scores."""
    from livetrack_neural.training.train import train_models

    train_models(
        labelled,
        out,
        head_px=head_um / um_per_px if um_per_px else None,
        folds_directory=folds,
        step_count=steps,
        seed=seed,
        overwrite=overwrite,
        print_line=echo,
    )
