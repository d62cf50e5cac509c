"""Labelled crops, from directories that are named after their classes."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from livetrack.errors import FileFormatError
from livetrack.plugin import find_images, read_still_image
from livetrack_morphology.heads import SegmentedHead, segment_head
from livetrack_morphology.labels import ABNORMAL, CLASS_NAMES, NORMAL, NOT_SPERM, SHAPES

_CLASS_PATTERNS = {
    NOT_SPERM: "no[nt] ?sperm|debris",
    **{shape: shape for shape in SHAPES},
    ABNORMAL: "abnormal|no[nt] ?normal",
    NORMAL: "normal",
}
"""Patterns of directory names. The first match applies."""


class LabelledCrop(NamedTuple):
    """One image and its class."""

    images: str
    """Name of the image set."""
    class_name: str
    heads: dict[bool, SegmentedHead | None]
    """Keyed by whether it is in colour, as saved first. Colour images also have a grey version."""

    @property
    def head(self) -> SegmentedHead | None:
        """The head in the image as it was saved."""
        return next(iter(self.heads.values()))


def read_examples(directories: Sequence[Path]) -> list[LabelledCrop]:
    """Read the images below some directories. Duplicates count once, to prevent test leakage."""
    examples: dict[int, LabelledCrop] = {}
    for directory in directories:
        for digest, example in _read_directory(directory):
            examples.setdefault(digest, example)
    return list(examples.values())


def _read_directory(directory: Path) -> Iterator[tuple[int, LabelledCrop]]:
    name = directory.resolve().name
    for path in find_images([directory]):
        class_names = (
            _match_class_name(part)
            for part in reversed((name, *path.relative_to(directory).parts[:-1]))
        )
        if not (class_name := next(filter(None, class_names), None)):
            raise FileFormatError(
                f"{path} is not in a class directory; put each image in one named: "
                f"{', '.join(CLASS_NAMES)}."
            )
        still_image = read_still_image(path)
        heads = {} if still_image.colour is None else {True: segment_head(still_image.colour)}
        heads[False] = segment_head(still_image.pixels)
        yield hash(still_image.pixels.tobytes()), LabelledCrop(name, class_name, heads)


def _match_class_name(directory: str) -> str | None:
    normalised_name = " ".join(re.findall("[a-z]+", directory.lower()))
    return next(
        (
            class_name
            for class_name, name in _CLASS_PATTERNS.items()
            if re.search(rf"\b({name})", normalised_name)
        ),
        None,
    )
