import sys

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

from livetrack.errors import ConfigurationError, FileFormatError, PluginError
from livetrack.plugin.onnx import Model
from tests.plugin.models import write_identity_model

requires_cpu_build = pytest.mark.skipif(
    onnxruntime.get_device() != "CPU", reason="a GPU may be available"
)


@requires_cpu_build
@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.FLOAT16])
def test_model_runs_and_reports_provider(tmp_path, dtype):
    model = Model(write_identity_model(tmp_path / "µ.onnx", ["n", 2], dtype=dtype))
    assert (str(model), model.input_shape) == ("µ.onnx on CPU", (None, 2))
    assert model.run(np.array([[1, 2.5]])).tolist() == [[1, 2.5]]
    with pytest.raises(FileFormatError, match="fails on an input of 1×3"):
        model.run(np.ones((1, 3)))


@requires_cpu_build
@pytest.mark.parametrize("device", ["gpu", "cuda", "tensorrt"])
def test_model_rejects_unavailable_gpu_device(tmp_path, device):
    with pytest.raises(ConfigurationError, match=f"'{device}' was requested, but .* run on CPU"):
        Model(write_identity_model(tmp_path / "m.onnx", [1]), device)


@pytest.mark.parametrize("content", [b"", b"weights", b"PK\x03\x04" + bytes(99), b"\x80\x04N."])
def test_model_raises_one_line_error_for_non_onnx_file(tmp_path, content, capfd):
    path = tmp_path / "best.pt"
    path.write_bytes(content)
    with pytest.raises(FileFormatError, match=r"^[^\n]*best\.pt is not a model[^\n]*$"):
        Model(path)
    assert capfd.readouterr() == ("", "")


def test_model_rejects_missing_file(tmp_path):
    with pytest.raises(FileFormatError, match="no model file"):
        Model(tmp_path)


def test_model_rejects_integer_input(tmp_path):
    with pytest.raises(FileFormatError, match=r"its inputs are tensor\(uint8\)"):
        Model(write_identity_model(tmp_path / "m.onnx", [1], dtype=TensorProto.UINT8))


def test_model_reports_missing_runtime(tmp_path, monkeypatch):
    path = write_identity_model(tmp_path / "m.onnx", [1])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(PluginError, match="Cannot import onnxruntime"):
        Model(path)
