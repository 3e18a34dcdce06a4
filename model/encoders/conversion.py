"""Turns a PyTorch model into an OpenVINO graph, and a graph's weights into int8."""

from typing import Any

import numpy as np
import torch

from .graphs import import_openvino

FEW_TOKENS = 128
"""Inputs with fewer tokens go in batches, or the products would wait for their weights to come from memory."""
BATCH_SIZE = 8


def to_graph(model: torch.nn.Module, example: torch.Tensor) -> Any:
    """`example` is a batch of inputs. With only one in it, a model may be traced in a way that fits no other size."""
    openvino = import_openvino()
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder
    from openvino.passes import ConstantFolding, Manager

    with torch.no_grad():
        decoder = TorchScriptPythonDecoder(model.eval(), example_input=(example,), trace_kwargs={"check_trace": False})
    frontend = openvino.frontend.FrontEndManager().load_by_framework("pytorch")
    graph = frontend.convert(frontend.load(decoder))

    graph.reshape([1, *example.shape[1:]])
    products = [node for node in graph.get_ops() if node.get_type_name() == "MatMul"]
    tokens = max((node.get_output_partial_shape(0)[-2].get_min_length() for node in products), default=FEW_TOKENS)
    if tokens < FEW_TOKENS:
        graph.reshape([BATCH_SIZE, *example.shape[1:]])
    passes = Manager()
    passes.register_pass(ConstantFolding())  # Weights that the model splits become constants.
    passes.run_passes(graph)
    return graph


def with_int8_weights(graph: Any) -> Any:
    """Each linear layer gets a scale for each output channel. OpenVINO then quantises its input as it runs."""
    operations = import_openvino().opset13
    graph = graph.clone()
    for layer in filter(_is_linear_layer, graph.get_ops()):
        weights = layer.input_value(1).get_node().data  # (outputs, inputs)
        scales = np.maximum(np.abs(weights).max(1, keepdims=True), 1e-12) / 127
        integers = operations.constant(np.round(weights / scales).astype(np.int8))
        restored = operations.multiply(operations.convert(integers, np.float32), operations.constant(scales))
        layer.input(1).replace_source_output(restored.output(0))
    return graph


def _is_linear_layer(node: Any) -> bool:
    if node.get_type_name() != "MatMul" or not node.get_attributes()["transpose_b"]:
        return False
    weights = node.input_value(1).get_node()
    return weights.get_type_name() == "Constant" and weights.data.ndim == 2
