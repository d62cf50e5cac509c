"""A model's metadata file: its classes, input domain and test results. Field names are its keys."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
import numpy as np

from livetrack.errors import FileFormatError
from livetrack.plugin import IntArray, write_json
from livetrack_morphology.input_domain import InputDomain
from livetrack_morphology.labels import CLASS_NAMES, LABELS, get_label

METADATA_FILE_NAME = "model.json"
Method = Literal["network", "grlvq", "glvq", "lvq1"]


class ConfusionCount(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Number of test images with one true class and one predicted class."""

    images: str
    """Name of the image set."""
    in_colour: bool
    truth: str
    answer: str
    """The predicted class, or `REFUSED`."""
    count: Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class ModelMetadata(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Content of `METADATA_FILE_NAME`."""

    method: Method
    classes: tuple[str, ...]
    """The classes that the model scores, in output order."""
    scope: InputDomain
    test: tuple[ConfusionCount, ...] = ()
    """Results on held-out images. Colour images are also tested in grey."""

    def __post_init__(self) -> None:
        if not self.classes or not {*self.classes} <= {*CLASS_NAMES}:
            raise ValueError(f"classes must be among {', '.join(CLASS_NAMES)}")

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read the metadata of a model directory."""
        try:
            return msgspec.json.decode((directory / METADATA_FILE_NAME).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)[:80]
            raise FileFormatError(
                f"Cannot read {directory / METADATA_FILE_NAME} ({cause}); specify a directory that "
                "livetrack morphology train wrote."
            ) from error

    def save_to_directory(self, directory: Path) -> None:
        """Write the metadata into a model directory."""
        write_json(directory / METADATA_FILE_NAME, msgspec.to_builtins(self), is_private=False)

    def build_confusion_matrix(self, *, in_colour: bool) -> IntArray:
        """Return test counts by true and predicted label, for colour or grey if that was tested."""
        counts = Counter[tuple[str, str]]()
        for entry in [entry for entry in self.test if entry.in_colour == in_colour] or self.test:
            counts[get_label(entry.truth), get_label(entry.answer)] += entry.count
        return np.array([[counts[truth, answer] for answer in LABELS] for truth in LABELS])
