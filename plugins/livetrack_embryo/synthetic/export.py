"""Export of synthetic blastocysts."""

from pathlib import Path

import numpy as np

from livetrack.plugin import check_outputs_absent, encode_png, open_atomic, wrap_write_errors
from livetrack_embryo.synthetic.optics import ContrastMode
from livetrack_embryo.synthetic.ranges import ParameterRanges
from livetrack_embryo.synthetic.scene import RegionLabel, generate_image

_FILE_NAME_TEMPLATES = ("images/embryo_{}.png", "masks/embryo_{}_te.png", "parts/embryo_{}.png")
_EXPORT_SEED = 1
"""Part of the seed, so that exported images differ from training images."""


def write_blastocysts(
    output_directory: Path,
    count: int,
    ranges: ParameterRanges,
    contrast_mode: ContrastMode | None,
    seed: int,
    *,
    overwrite: bool,
) -> None:
    """Write synthetic images, their trophectoderm masks and their `RegionLabel` maps.

    Args:
        output_directory: Receives images/, masks/ and parts/.
        count: Number of blastocysts.
        ranges: Ranges of the random parameters.
        contrast_mode: None for a random mode in each image.
        seed: Random seed.
        overwrite: Whether existing files may be replaced.
    """
    if not overwrite:
        check_outputs_absent(
            output_directory,
            (name.format(index) for index in range(count) for name in _FILE_NAME_TEMPLATES),
        )
    for index in range(count):
        rng = np.random.default_rng([seed, index, _EXPORT_SEED])
        image, parts = generate_image(rng, "blastocyst", ranges, contrast_mode)
        mask = (parts == RegionLabel.TROPHECTODERM) * np.uint8(255)
        for name, pixels in zip(_FILE_NAME_TEMPLATES, (image, mask, parts), strict=True):
            with wrap_write_errors(output_directory):
                (path := output_directory / name.format(index)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                with open_atomic(path) as file:
                    file.write(encode_png(pixels))
