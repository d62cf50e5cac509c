"""`livetrack embryo`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer, echo

from livetrack.errors import ConfigurationError
from livetrack.plugin import (
    ModelDirectoryOption,
    OverwriteOption,
    PositionOption,
    SeedOption,
    UmPerPxOption,
)
from livetrack_embryo import WEIGHTS

app = Typer(help="The trophectoderm of blastocysts.", no_args_is_help=True)

_IMAGES_HELP = "A directory of images."
_MASKS_HELP = "A directory with each image's mask: NAME.png, NAME_te.png or NAME_mask.png."
_DEFAULT_SIZES_PX = [96, 120, 144, 168, 192]

MaskSourceOption = Annotated[
    Literal["finest", "ensemble"],
    Option(help="The mask of the network with the highest resolution, or the mean of all."),
]


@app.command("segment")
def segment_images(
    images: Annotated[list[Path], Argument(help="Images, directories of them, stacks or videos.")],
    out: Annotated[Path, Option(help="The directory for embryos.csv, the masks and the report.")],
    um_per_px: UmPerPxOption = None,
    interval_min: Annotated[
        float | None, Option(help="Minutes from each image of a time-lapse to the next.")
    ] = None,
    position: PositionOption = None,
    channel: Annotated[
        str | None, Option(help="Name or index of the channel, if the file has several.")
    ] = None,
    model: ModelDirectoryOption = None,
    mask_source: MaskSourceOption = "finest",
    overwrite: OverwriteOption = False,
) -> None:
    """Segment and measure the trophectoderm. The shipped model is unvalidated on real embryos."""
    from livetrack.plugin import REPORT_FILE_NAME, analyse_images

    outcome = analyse_images(
        "embryo",
        images,
        out,
        options={"model": model, "mask_source": mask_source},
        um_per_px=um_per_px,
        interval_s=interval_min and 60 * interval_min,
        position=position,
        channel=channel,
        overwrite=overwrite,
    )
    echo(f"{outcome.text}\nSee {out / REPORT_FILE_NAME}")
    outcome.raise_read_errors()


@app.command("train")
def train_model(
    out: Annotated[Path, Option(help="The directory for the model.")],
    images: Annotated[Path | None, Argument(help=_IMAGES_HELP)] = None,
    masks: Annotated[Path | None, Argument(help=_MASKS_HELP)] = None,
    synthetic: Annotated[
        int, Option(min=0, max=50_000, help="Add this many synthetic images.")
    ] = 300,
    variant: Annotated[
        Literal["inceptioned", "plain", "dilated", "pooled", "strips"],
        Option(help="The bottleneck of the U-Net."),
    ] = "inceptioned",
    size: Annotated[
        list[int], Option(min=32, max=512, help="A network's input, in pixels. May be repeated.")
    ] = _DEFAULT_SIZES_PX,
    steps: Annotated[
        int, Option(min=1, help="Training steps of the first network; the others take 40%.")
    ] = 2000,
    from_scratch: Annotated[
        bool, Option("--anew", help="Do not start from the shipped model. Other variants never do.")
    ] = False,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Train on your images and masks, and on synthetic ones. Needs PyTorch."""
    from itertools import chain, starmap

    from livetrack_embryo import labelled

    if any(size_px % 8 for size_px in size):
        raise ConfigurationError(
            "--size must be a multiple of 8, since the network downsamples three times."
        )
    if images and not masks:
        raise ConfigurationError(f"The images in {images} need masks; specify their directory.")
    pairs = labelled.pair_images_with_masks(images, masks) if images and masks else []
    if not pairs and not synthetic:
        raise ConfigurationError(
            "There is no training data; specify images and masks, or --synthetic."
        )
    from livetrack_embryo.training.train import train_ensemble

    train_ensemble(
        chain(
            starmap(labelled.read_labelled_image, pairs),
            labelled.generate_labelled_images(synthetic, seed),
        ),
        out,
        variant=variant,
        sizes=size,
        step_count=steps,
        from_scratch=from_scratch or variant != "inceptioned",
        seed=seed,
        overwrite=overwrite,
        log=echo,
    )
    echo(f"Score it on other embryos with: livetrack embryo evaluate IMAGES MASKS --model {out}")


@app.command("evaluate")
def evaluate_model(
    images: Annotated[Path, Argument(help=_IMAGES_HELP)],
    masks: Annotated[Path, Argument(help=_MASKS_HELP)],
    model: ModelDirectoryOption = None,
    mask_source: MaskSourceOption = "finest",
) -> None:
    """Score a model against masks outside its training set."""
    from itertools import starmap

    from livetrack_embryo.ensemble import SegmentationEnsemble
    from livetrack_embryo.evaluate import evaluate_ensemble
    from livetrack_embryo.labelled import pair_images_with_masks, read_labelled_image

    scores = evaluate_ensemble(
        SegmentationEnsemble(model or WEIGHTS, mask_source=mask_source),
        starmap(read_labelled_image, pair_images_with_masks(images, masks)),
    )
    echo(
        f"Blastocysts: {scores.blastocyst_count:,}. Rejected, and scored as empty: "
        f"{scores.rejected_count:,}."
    )
    for name, pct in scores.means_pct.items():
        echo(f"  {name:<10}{pct:5.1f}")
    if scores.negative_count:
        echo(
            f"Images with none: {scores.negative_count:,}. "
            f"Wrongly measured: {scores.false_positive_count:,}."
        )


@app.command("simulate")
def simulate_blastocysts(
    out: Annotated[Path, Option(help="The directory for images/, masks/ and parts/.")],
    count: Annotated[int, Option(min=1, max=100_000, help="Number of images.")] = 20,
    look: Annotated[
        Literal["bright-field", "hoffman"] | None, Option(help="Contrast method. By default, both.")
    ] = None,
    unseen: Annotated[
        bool, Option("--unseen", help="Use parameters outside the training ranges.")
    ] = False,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Render synthetic blastocysts, with masks of their four regions."""
    from livetrack_embryo.synthetic.export import write_blastocysts
    from livetrack_embryo.synthetic.ranges import TRAINING, UNSEEN

    write_blastocysts(out, count, UNSEEN if unseen else TRAINING, look, seed, overwrite=overwrite)
    echo(f"Wrote {count:,} synthetic blastocysts into {out}")
