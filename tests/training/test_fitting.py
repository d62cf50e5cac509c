import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="training needs PyTorch: uv run --group train")

from livetrack.detect.cells.network import CellNetwork  # noqa: E402
from livetrack.errors import FileFormatError  # noqa: E402
from livetrack.simulate.scene import Scene  # noqa: E402
from livetrack.simulate.simulation import Simulation  # noqa: E402
from livetrack.training.fitting import fit_model  # noqa: E402
from livetrack.training.model import (  # noqa: E402
    CellModel,
    export_model,
    load_checkpoint,
    save_checkpoint,
)
from livetrack.training.rendering import render_examples  # noqa: E402


def test_shipped_checkpoint_exports_to_shipped_model(tmp_path):
    save_checkpoint(load_checkpoint(), tmp_path / "copy.npz")
    export_model(load_checkpoint(tmp_path / "copy.npz"), tmp_path / "copy.onnx")
    pixels = Simulation(Scene()).image(0)
    exported = CellNetwork(tmp_path / "copy.onnx").detect_cells(pixels, 9)
    shipped = CellNetwork().detect_cells(pixels, 9)
    np.testing.assert_allclose(exported.head_score, shipped.head_score, atol=1e-3)


def test_fit_model_reduces_loss():
    torch.manual_seed(0)
    examples, losses = render_examples(4, seed=0), []
    fit_model(
        CellModel(),
        examples,
        examples,
        step_count=100,
        learning_rate=0.01,
        batch_size=4,
        on_progress=lambda step, loss: losses.append(loss),
    )
    assert losses[1] < 0.8 * losses[0]


def test_load_checkpoint_rejects_other_arrays(tmp_path):
    np.savez(tmp_path / "other.npz", weights=np.zeros(3))
    with pytest.raises(FileFormatError, match="not a checkpoint"):
        load_checkpoint(tmp_path / "other.npz")
