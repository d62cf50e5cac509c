"""Training of LVQ prototypes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from livetrack.errors import ConfigurationError
from livetrack.plugin import encode_png
from livetrack_morphology.examples import LabelledCrop
from livetrack_morphology.labels import NORMAL, get_label
from livetrack_morphology.lvq import GLVQ, GRLVQ, LVQ1
from livetrack_morphology.metadata import Method
from livetrack_morphology.patches import extract_ellipse_pixels
from livetrack_morphology.prototypes import PROTOTYPES_FILE_NAME, PrototypeScorer


@dataclass
class PrototypeTrainer:
    """Trains one of the three LVQ methods on labels, without shapes."""

    method: Method
    prototypes: tuple[int, int] = (1, 7)
    """For normal heads, and for each other class."""
    keep_pixels: int | None = None
    seed: int = 0
    files: tuple[str, ...] = (PROTOTYPES_FILE_NAME, "prototypes.png", "relevance.png")

    def __post_init__(self) -> None:
        if not all(0 < count <= 100 for count in self.prototypes):
            raise ConfigurationError("`prototypes` takes two numbers from 1 to 100.")

    def fit_model(
        self, examples: Sequence[LabelledCrop], output_directory: Path
    ) -> tuple[str, ...]:
        """Train and write the prototypes and their images, and return the classes."""
        labels = [get_label(example.class_name) for example in examples]
        counts = {label: self.prototypes[label != NORMAL] for label in labels}
        lvq = {"lvq1": LVQ1, "glvq": GLVQ, "grlvq": GRLVQ}[self.method](
            counts, random_state=self.seed
        )
        if self.keep_pixels:
            lvq.set_params(keep_features=self.keep_pixels)
        lvq.fit(
            [extract_ellipse_pixels(example.head) for example in examples if example.head], labels
        )
        classes = tuple(lvq.classes_.tolist())
        owners = lvq.classes_.searchsorted(lvq.prototype_labels_)
        scorer = PrototypeScorer(lvq.prototypes_, owners, lvq.relevances_)
        scorer.save_to_file(output_directory / PROTOTYPES_FILE_NAME)
        images = scorer.render_prototypes(classes), scorer.render_relevance_map()
        for name, image in zip(self.files[1:], images, strict=True):
            (output_directory / name).write_bytes(encode_png(image))
        return classes
