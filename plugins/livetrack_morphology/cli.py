"""`livetrack morphology`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer, echo

from livetrack.plugin import ModelDirectoryOption, OverwriteOption, SeedOption, UmPerPxOption

app = Typer(help="Morphology and vitality of sperm in stained smears.", no_args_is_help=True)

LabelledCropsArgument = Annotated[
    list[Path],
    Argument(help="Directories with a subdirectory of crops for each class, such as normal."),
]

SampleImagesArgument = Annotated[
    list[Path],
    Argument(help="Image files, or directories of them: one sample. A directory is one slide."),
]


@app.command("classify")
def classify_images(
    images: SampleImagesArgument,
    out: Annotated[Path, Option(help="The directory for heads.csv and the report.")],
    um_per_px: UmPerPxOption = None,
    layout: Annotated[
        Literal["auto", "crop", "field"],
        Option(help="Whether an image is a crop of one head, or a field of many."),
    ] = "auto",
    stain: Annotated[
        Literal["unspecified", "papanicolaou", "diff-quik"], Option(help="Selects the limits.")
    ] = "unspecified",
    limits: Annotated[
        Path | None, Option(help="A TOML file with a table of changed limits for each stain.")
    ] = None,
    species: Annotated[
        Literal["human", "other"], Option(help="Other species get measurements and no label.")
    ] = "human",
    model: ModelDirectoryOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Measure each sperm, and report the percentage of normal forms by strict criteria."""
    from livetrack.plugin import analyse_images, read_toml

    options = {
        "model": model,
        "layout": layout,
        "stain": stain,
        "limits": limits and read_toml(limits),
        "species": species,
    }
    outcome = analyse_images(
        "morphology", images, out, options=options, um_per_px=um_per_px, overwrite=overwrite
    )
    echo(outcome.text)
    outcome.raise_read_errors()


@app.command("vitality")
def count_live_cells(
    images: SampleImagesArgument,
    out: Annotated[Path, Option(help="The directory for vitality.csv and the report.")],
    um_per_px: UmPerPxOption = None,
    assay: Annotated[
        Literal["eosin-nigrosin", "fluorescence"], Option(help="In both, dead cells are red.")
    ] = "eosin-nigrosin",
    head_um: Annotated[float, Option(help="The length of a head.")] = 4.5,
    dead_ratio: Annotated[
        float | None, Option(help="A head is dead above this ratio of red to the live colour.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Count live and dead cells in colour images. Tested only on rendered fields."""
    from livetrack.plugin import analyse_images

    options = {"assay": assay, "head_um": head_um, "dead_ratio": dead_ratio}
    outcome = analyse_images(
        "vitality", images, out, options=options, um_per_px=um_per_px, overwrite=overwrite
    )
    echo(outcome.text)
    outcome.raise_read_errors()


@app.command("train")
def train_model(
    directories: LabelledCropsArgument,
    out: Annotated[Path, Option(help="The directory for the model.")],
    method: Annotated[
        Literal["network", "grlvq", "glvq", "lvq1"],
        Option(help="The network is the most accurate, and needs PyTorch."),
    ] = "network",
    folds: Annotated[
        int, Option(min=2, max=20, help="Number of cross-validation folds, for the error rates.")
    ] = 5,
    steps: Annotated[int, Option(min=1, help="For the network: batches of 32 images.")] = 1200,
    prototypes: Annotated[
        tuple[int, int], Option(help="For LVQ: the number for normal, and for each other class.")
    ] = (1, 7),
    keep_pixels: Annotated[
        int | None, Option(min=1, help="For GRLVQ: prune to the most relevant pixels.")
    ] = None,
    head_um: Annotated[
        tuple[float, float] | None,
        Option(help="The range of your species' head diameter; images outside it are rejected."),
    ] = None,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Train on your labelled crops, with cross-validation."""
    from livetrack.errors import ConfigurationError
    from livetrack_morphology.scoring import format_test_results
    from livetrack_morphology.training.folds import Trainer, train_with_cross_validation

    if keep_pixels and method != "grlvq":
        raise ConfigurationError("Only GRLVQ learns pixel relevances; add --method grlvq.")
    trainer: Trainer
    if method == "network":
        from livetrack_morphology.training.network import NetworkTrainer

        trainer = NetworkTrainer(steps, seed)
    else:
        from livetrack_morphology.training.prototypes import PrototypeTrainer

        trainer = PrototypeTrainer(method, prototypes, keep_pixels, seed)
    metadata = train_with_cross_validation(
        trainer,
        directories,
        out,
        fold_count=folds,
        head_um=head_um,
        seed=seed,
        overwrite=overwrite,
        progress=lambda text: echo(text, err=True),
    )
    echo(format_test_results(metadata.test, metadata.classes))
    echo(f"Use it with --model {out}")


@app.command("evaluate")
def evaluate_crops(
    directories: LabelledCropsArgument,
    model: ModelDirectoryOption = None,
    out: Annotated[
        Path | None,
        Option(help="A directory for a copy of the model with this test's error rates."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Test a model on labelled crops outside its training set."""
    from livetrack_morphology.scoring import evaluate_model, format_test_results

    metadata = evaluate_model(directories, model, out, overwrite=overwrite)
    echo(format_test_results(metadata.test, metadata.classes))
    if out:
        echo(f"Use it with --model {out}")
