"""The options of the neural detector."""

from pydantic import Field

from livetrack.plugin import ModelOptions


class NeuralOptions(ModelOptions):
    """`[plugins.neural]`. The model is a whole-cell network, or a YOLO export."""

    head_score: float | None = Field(None, ge=0.001, lt=1)
    """Minimum score of a head, for a whole-cell network. The default is 0.15, or 0.7 with
    `detect.second_opinion`, which supplies the other heads. The other keys apply to YOLO."""
    confidence: float = Field(0.2, ge=0.001, le=1)
    """Minimum score of a box."""
    overlap: float = Field(0.4, ge=0.05, le=1)
    """If the IoU of two boxes exceeds this, the one with the lower score is suppressed."""
    classes: tuple[str, ...] = ()
    """The model's class names in order; overrides those in its file. If neither has names, they
    are `sperm`, `cluster` and `pinhead`."""
    cells: tuple[str, ...] = Field(("sperm",), min_length=1)
    """Classes that are counted as cells. The others are tracked as debris."""
