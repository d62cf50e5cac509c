"""Images with trophectoderm masks, from files or synthetic."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from livetrack.errors import FileFormatError
from livetrack.plugin import BoolArray, GreyImage, find_images, open_image_file, read_still_image
from livetrack_embryo.measure import is_solid
from livetrack_embryo.synthetic.scene import NEGATIVE_SUBJECTS, RegionLabel, generate_image

_MASK_SUFFIX_PATTERN = re.compile(r"([ _-](te|mask))+$")


class LabelledImage(NamedTuple):
    """An image and its trophectoderm mask, which is empty if there is no blastocyst."""

    image: GreyImage
    ring: BoolArray


def generate_labelled_images(count: int, seed: int) -> Iterator[LabelledImage]:
    """Yield `count` synthetic training images, of which every sixth has no blastocyst."""
    for index in range(count):
        subject = (
            NEGATIVE_SUBJECTS[index // 6 % len(NEGATIVE_SUBJECTS)]
            if index % 6 == 5
            else "blastocyst"
        )
        image, parts = generate_image(np.random.default_rng([seed, index]), subject)
        yield LabelledImage(image, parts == RegionLabel.TROPHECTODERM)


def pair_images_with_masks(images: Path, masks: Path) -> list[tuple[Path, Path]]:
    """Match each image with the mask of the same name, with or without _te or _mask.

    Args:
        images: An image file or a directory.
        masks: A mask file or a directory, which may equal `images`.

    Returns:
        The path of each image and of its mask.
    """
    mask_paths = find_images([masks])
    suffixed_paths = {
        path for path in mask_paths if _MASK_SUFFIX_PATTERN.search(path.stem.casefold())
    }
    image_paths = find_images([images])
    if images.resolve() == masks.resolve():
        mask_paths, image_paths = (
            sorted(suffixed_paths),
            [path for path in image_paths if path not in suffixed_paths],
        )
    by_name = _index_by_name(mask_paths, masks)
    for name, image in (images_by_name := _index_by_name(image_paths, images)).items():
        if name not in by_name:
            raise FileFormatError(
                f"{image} has no mask in {masks}; add {image.stem}_te.png, which is all black "
                "if it shows no blastocyst."
            )
    return [(image, by_name[name]) for name, image in images_by_name.items()]


def read_labelled_image(image: Path, mask: Path) -> LabelledImage:
    """Read an image and its mask: white on black, black on white, or opaque on transparent."""
    pixels, mask_values = read_still_image(image).pixels, _read_mask_values(mask)
    if mask_values.shape != pixels.shape:
        sizes = (f"{width}×{height}" for height, width in (mask_values.shape, pixels.shape))
        raise FileFormatError(
            "{} is {} but its image is {}; save both at the same size.".format(mask, *sizes)
        )
    ring = mask_values > mask_values.min() / 2 + mask_values.max() / 2
    border = np.concatenate([ring[0], ring[-1], ring[:, 0], ring[:, -1]])
    ring = ~ring if border.mean() > 0.5 else ring
    # Antialiasing and JPEG give few pixels per value, and a third label gives many.
    if ring.any():
        values, counts = np.unique(mask_values, return_counts=True)
        background, level = np.median(mask_values[~ring]), np.median(mask_values[ring])
        is_third_level = np.minimum(abs(values - background), abs(values - level)) > 0.1 * abs(
            level - background
        )
        if counts[is_third_level].max(initial=0) > 0.1 * ring.sum():
            raise FileFormatError(
                f"{mask} marks several parts; save the trophectoderm alone, in white."
            )
    if is_solid(ring):
        raise FileFormatError(
            f"{mask} is a solid shape; mark the ring of trophectoderm without its cavity."
        )
    return LabelledImage(pixels, ring)


def _read_mask_values(mask: Path) -> GreyImage:
    """Return a mask's grey levels, or its alpha channel if the grey level is uniform."""
    mask_values = read_still_image(mask).pixels
    if np.ptp(mask_values) or mask.suffix.lower() != ".png":
        return mask_values
    with open_image_file(mask) as image_file:
        return np.array(ImageOps.exif_transpose(image_file).convert("RGBA").getchannel("A"))


def _index_by_name(paths: Sequence[Path], directory: Path) -> dict[str, Path]:
    by_name: dict[str, Path] = {}
    directory = directory if directory.is_dir() else directory.parent
    for path in paths:
        name = _MASK_SUFFIX_PATTERN.sub(
            "", str(path.relative_to(directory).with_suffix("")).casefold()
        )
        if by_name.setdefault(name, path) != path:
            raise FileFormatError(
                f"{by_name[name]} and {path} have the same name; rename or remove one."
            )
    return by_name
