"""Loading, validation and execution of ONNX models, for all plugins."""

import math
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from livetrack.core.arrays import Float32Array
from livetrack.core.settings import Settings
from livetrack.errors import ConfigurationError, FileFormatError, PluginError

Device = Literal["auto", "cpu", "gpu", "cuda", "tensorrt"]
"""Where a model runs. `auto` is CUDA if it works and otherwise the CPU; `gpu` is `cuda`."""
TensorShape = tuple[int | None, ...]
"""Axis lengths, with None for a dynamic axis."""

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_GPU_PROVIDERS_BY_DEVICE: dict[Device, list[str]] = {
    "auto": [_CUDA],
    "cpu": [],
    "gpu": [_CUDA],
    "cuda": [_CUDA],
    "tensorrt": [_TENSORRT, _CUDA],
}
_INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_LOG_SEVERITY_FATAL = 4
_MAX_INPUT_ELEMENTS = 3 * 4096**2


class Model:
    """An ONNX model with one floating-point input. Every failure raises an `InputError`.

    Args:
        path: The ONNX file.
        device: Requested device. Except with `auto`, a fallback to another one is an error.
        threads: Number of CPU threads per operator.
    """

    def __init__(self, path: Path, device: Device = "auto", threads: int = 1) -> None:
        self.path = path
        gpu_providers = _GPU_PROVIDERS_BY_DEVICE[device]
        self._session = _create_session(path, gpu_providers, threads)
        # The GPU build lists CUDA even without a GPU, and falls back silently: query the session.
        provider = self._session.get_providers()[0]
        self.provider: str = provider.removesuffix("ExecutionProvider")
        """Execution provider in use: CPU, CUDA or Tensorrt."""
        if device not in ("auto", "cpu") and provider != gpu_providers[0]:
            raise ConfigurationError(
                f"The device {device!r} was requested, but {path.name} would run on "
                f"{self.provider}. Install the NVIDIA build as docs/getting-started.md describes, "
                "or set the device to cpu."
            )
        self._session.disable_fallback()
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _INPUT_DTYPES:
            input_types = ", ".join(model_input.type for model_input in inputs) or "none"
            raise self.build_mismatch_error(
                f"its inputs are {input_types:.80}", "a model with one floating-point input"
            )
        self._input_name = inputs[0].name
        self._input_dtype = _INPUT_DTYPES[inputs[0].type]
        self.input_shape: TensorShape = tuple(
            length if isinstance(length, int) else None for length in inputs[0].shape
        )
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __str__(self) -> str:
        return f"{self.path.name} on {self.provider}"

    def run(self, values: NDArray[Any]) -> Float32Array:
        """Run inference on an input tensor, and return the first output."""
        try:
            inputs = {self._input_name: np.ascontiguousarray(values, self._input_dtype)}
            return np.asarray(self._session.run(None, inputs)[0], np.float32)
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
            cause = _format_runtime_error(error)
            raise self.build_mismatch_error(
                f"it fails on an input of {format_shape(values.shape)} ({cause})",
                "a model for this task",
            ) from error

    def check_shapes(
        self, input_shape: TensorShape, output_shape: TensorShape, expected: str
    ) -> Float32Array:
        """Run a constant input through the model, and validate the shape of the output.

        Args:
            input_shape: Shape of the test input; None stands for 1.
            output_shape: Required shape of the output; None matches any length.
            expected: Description of a suitable model, for the error message.

        Returns:
            The output.
        """
        test_shape = [length or 1 for length in input_shape]
        if math.prod(test_shape) > _MAX_INPUT_ELEMENTS:
            raise self.build_mismatch_error(
                f"its input of {format_shape(input_shape)} is too large", expected
            )
        output = self.run(np.full(test_shape, 0.5, np.float32))
        if output.ndim != len(output_shape) or any(
            required not in (None, actual)
            for required, actual in zip(output_shape, output.shape, strict=True)
        ):
            raise self.build_mismatch_error(
                f"its output is {format_shape(output.shape)}, not {format_shape(output_shape)}",
                expected,
            )
        return output

    def build_mismatch_error(self, reason: str, expected: str) -> FileFormatError:
        """Return the error for a model that is unsuitable for its task.

        Args:
            reason: Clause that states the mismatch, such as "its output is 1×3".
            expected: Noun phrase that describes a suitable model.
        """
        return FileFormatError(f"The model {self.path} does not fit: {reason}. Specify {expected}.")


class ModelOptions(Settings):
    """Base class of the options of a plugin that runs a model."""

    model: Path | None = None
    """Path of a model that replaces the shipped one."""
    device: Device = "auto"
    """Where the model runs: `cpu`, `cuda` (or `gpu`) or `tensorrt`. `auto` is CUDA if it works,
    and otherwise the CPU."""
    threads: int = Field(1, ge=1, le=64)
    """Number of CPU threads for the model."""

    def load(self, shipped: Path, file: str = "") -> Model:
        """Load the configured model.

        Args:
            shipped: Path to use if `model` is not set.
            file: Name of the ONNX file, if `model` and `shipped` are directories.
        """
        return Model((self.model or shipped) / file, self.device, self.threads)


def format_shape(shape: TensorShape) -> str:
    """Format a shape for a message, as in "1×3×n"."""
    return "×".join("n" if length is None else str(length) for length in shape) or "a scalar"


def import_onnxruntime() -> Any:
    """Return the `onnxruntime` module, or raise `PluginError`."""
    try:
        import onnxruntime
    except ImportError as error:
        raise PluginError(
            f"Cannot import onnxruntime ({error}); reinstall livetrack as "
            "docs/getting-started.md describes."
        ) from error
    return onnxruntime


def _create_session(path: Path, gpu_providers: list[str], thread_count: int) -> Any:
    onnxruntime = import_onnxruntime()
    if not path.is_file():
        raise FileFormatError(f"There is no model file {path}; check the path.")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = _LOG_SEVERITY_FATAL
    # Idle threads would otherwise spin on the core that acquisition needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [name for name in gpu_providers if name in onnxruntime.get_available_providers()]
    try:
        with warnings.catch_warnings(action="ignore"):
            if providers:
                onnxruntime.preload_dlls()
            return onnxruntime.InferenceSession(path, options, [*providers, _CPU])
    except Exception as error:
        raise FileFormatError(
            f"{path} is not a model that ONNX Runtime can load ({_format_runtime_error(error)}); "
            "export it as ONNX."
        ) from error


def _format_runtime_error(error: Exception) -> str:
    """Return the end of an ONNX Runtime message on one line, without its status codes."""
    return " ".join(str(error).rpartition(" : ")[2].split())[-160:].rstrip(".")
