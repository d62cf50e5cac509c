"""Train the whole-cell network from random weights: `python -m livetrack.training --help`."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from livetrack.errors import InputError
from livetrack.training.videos import read_videos

_REPORT_INTERVAL_STEPS = 500


def train_network(
    visem: Annotated[Path, Argument(help="Directory with clips/NAME.mp4 and labels/NAME.csv.")],
    out: Annotated[Path, Option(help="ONNX file to write. The checkpoint is written beside it.")],
    folds: Annotated[Path | None, Option(help="Directory for a model without each video.")] = None,
    head_px: Annotated[float, Option(min=3, help="Head length in the videos.")] = 9.0,
    seed: Annotated[int, Option(min=0, help="Seed of the random numbers.")] = 0,
    examples: Annotated[int, Option(min=1, help="Rendered examples, of 180 kB each.")] = 12000,
    steps: Annotated[int, Option(min=1, help="Batches of the stage without videos.")] = 22000,
    batch: Annotated[int, Option(min=4, help="Crops per batch.")] = 16,
    device: Annotated[str, Option(help="PyTorch device, such as cuda.")] = "cpu",
    processes: Annotated[int, Option(min=1, help="Processes that render.")] = 1,
) -> None:
    """Train the whole-cell network on rendered images, and then also on labelled videos."""
    start_s = time.monotonic()

    def print_progress(stage: str, step: int, loss: float) -> None:
        if step % _REPORT_INTERVAL_STEPS == 0:
            print(f"{time.monotonic() - start_s:5.0f} s  {stage}: step {step}, loss {loss:.3f}")

    try:
        videos = read_videos(visem, head_px)
        from livetrack.training.recipe import Recipe, train_models

        recipe = Recipe(seed, examples, steps, batch, device, processes)
        train_models(recipe, videos, out, folds, print_progress)
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    typer.run(train_network)
