"""The `livetrack classes` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo

from livetrack.plugin import FpsOption, OverwriteOption, SeedOption, UmPerPxOption

app = Typer(help="Track classes and subpopulations.", no_args_is_help=True)


@app.command("train")
def run_training(
    tracks: Annotated[list[Path], Argument(help="Results directories, or CSV files of points.")],
    out: Annotated[Path, Option(help="Output directory for the model.")],
    elia: Annotated[
        bool, Option("--elia", help="Label by Elia's thresholds, not by a column named label.")
    ] = False,
    fps: FpsOption = None,
    um_per_px: UmPerPxOption = None,
    simulated: Annotated[
        int, Option(min=0, help="Number of simulated tracks to add, labelled by Elia's thresholds.")
    ] = 0,
    new_encoder: Annotated[
        bool, Option("--new-encoder", help="Also train a new autoencoder. Requires PyTorch.")
    ] = False,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a classifier on labelled tracks, and cross-validate it."""
    from livetrack_classes.training.examples import read_examples
    from livetrack_classes.training.svm import train_classifier

    examples = [
        example
        for path in tracks
        for example in read_examples(path, elia=elia, fps=fps, um_per_px=um_per_px)
    ]
    classifier = train_classifier(
        examples,
        out,
        simulated_count=simulated,
        new_encoder=new_encoder,
        seed=seed,
        overwrite=overwrite,
    )
    confusion = classifier.confusion
    echo(f"Held-out accuracy: {confusion.trace() / confusion.sum():.1%} of one-second segments.")
    for index, name in enumerate(classifier.class_names):
        echo(f"  {name}: {confusion[index, index]:,} of {confusion[index].sum():,}")
    echo(f"Use it with --set analysers=classes --set plugins.classes.model={out}")


@app.command("cluster")
def run_clustering(
    results: Annotated[
        list[Path], Argument(help="Results directories, analysed with analysers=classes.")
    ],
    out: Annotated[Path, Option(help="Output directory for subpopulations.csv.")],
    groups: Annotated[
        int | None,
        Option(min=1, max=20, help="Number of subpopulations; by default, chosen from the data."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Cluster the motile tracks of one or more samples into common subpopulations."""
    from livetrack_classes.subpopulations import write_subpopulations

    echo(write_subpopulations(results, out, groups, overwrite=overwrite))
