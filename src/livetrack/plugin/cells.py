"""The whole-cell network, on the device that a plugin's options select."""

from livetrack.detect.cells.network import MODEL_METADATA, SHIPPED_MODEL_PATH, CellNetwork
from livetrack.pipeline.preset import Preset
from livetrack.plugin.onnx import Model, ModelOptions


def load_cell_model(options: ModelOptions, preset: Preset) -> Model:
    """Load `options.model`, or else the preset's whole-cell model."""
    return options.load(preset.detect.cell_model or SHIPPED_MODEL_PATH)


def create_cell_network(model: Model) -> CellNetwork | None:
    """Return a `CellNetwork` that runs `model`, or None if `model` has another format."""
    is_cell_model = MODEL_METADATA.items() <= model.metadata.items()
    return CellNetwork(model.path, model.run) if is_cell_model else None
