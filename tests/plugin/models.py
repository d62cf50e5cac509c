"""Builders of small ONNX files."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write_model(path, nodes, input_shape, constants=None, metadata=None, dtype=TensorProto.FLOAT):
    """Write a model with the input `x` and the output `y`, and return `path`."""
    arrays = [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()]
    x = helper.make_tensor_value_info("x", dtype, input_shape)
    y = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, "test", [x], [y], arrays)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def write_constant_model(path, input_shape, output, **options):
    nodes = [helper.make_node("Identity", ["c"], ["y"])]
    return write_model(path, nodes, input_shape, {"c": np.asarray(output, np.float32)}, **options)


def write_identity_model(path, input_shape, **options):
    return write_model(path, [helper.make_node("Identity", ["x"], ["y"])], input_shape, **options)
