"""Training of the shipped part network: python -m livetrack_morphology.training."""

from pathlib import Path
from typing import Annotated

import typer

from livetrack_morphology.examples import read_examples
from livetrack_morphology.labels import NOT_SPERM
from livetrack_morphology.synthetic.smear import RealCutout
from livetrack_morphology.training.parts import train_part_network

_CROP_STRIDE = 3
"""Only every third crop is used, since neighbouring files are often near duplicates."""


def train_parts(
    directories: list[Path],
    out: Annotated[Path, typer.Option()],
    steps: Annotated[int, typer.Option()],
    seed: int = 0,
) -> None:
    """Train on rendered smears, with the labelled crops below `directories` pasted in."""
    cutouts = [
        RealCutout(example.head.cutout, example.class_name != NOT_SPERM)
        for example in read_examples(directories)[::_CROP_STRIDE]
        if example.head
    ]
    train_part_network(cutouts, out, step_count=steps, seed=seed, log=typer.echo)


if __name__ == "__main__":
    typer.run(train_parts)
