"""PyTorch helpers for plugins' training commands.

Importing this module raises `PluginError`, with installation instructions, if PyTorch is missing.
"""

import logging
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

from livetrack.errors import PluginError

try:
    import onnx
    import onnxscript  # noqa: F401  # The export needs it; fail before training, not after.
    import torch as torch
except ImportError as error:
    raise PluginError(
        f"Training requires PyTorch ({error}). In a clone, use uv run --group train. Otherwise, "
        "repeat the uv tool install command with: --with torch --with onnxscript"
    ) from error


def fit_network(
    network: torch.nn.Module,
    compute_loss: Callable[[], torch.Tensor],
    step_count: int,
    learning_rate: float,
) -> None:
    """Train a network with AdamW and a one-cycle schedule, and leave it in evaluation mode.

    Args:
        network: The network, which is modified in place.
        compute_loss: Samples a new batch and returns its loss.
        step_count: Number of batches.
        learning_rate: Peak learning rate of the schedule.
    """
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, learning_rate, step_count + 10, pct_start=0.15
    )
    network.train()
    for _ in range(step_count):
        optimiser.zero_grad()
        compute_loss().backward()
        optimiser.step()
        schedule.step()
    network.eval()


def enable_mixed_precision() -> torch.autocast:
    """Return a context that computes in bfloat16, if the processor has instructions for it."""
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16)


def export_onnx(
    network: torch.nn.Module,
    example: torch.Tensor,
    path: Path,
    dynamic_axes: Mapping[int, object],
    metadata: Mapping[str, str],
) -> None:
    """Export a network as a single ONNX file.

    Args:
        network: The network, which takes one tensor.
        example: Input with which to trace it.
        path: Output file.
        dynamic_axes: A `torch.export.Dim` for each input axis of variable length, by axis index.
        metadata: Entries for `Model.metadata`.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (example,),
            dynamic_shapes=(dict(dynamic_axes),),
            opset_version=18,
            verbose=False,
        )
    model = program.model_proto
    graph = model.graph
    # The exporter records the paths of the source files, which must not be distributed.
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del element.metadata_props[:]
    onnx.helper.set_model_props(model, dict(metadata))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
