"""Runs a saved graph on the CPU with OpenVINO. The rest of the project gets that library from here."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ...base import platform

INT8_GROUP = 128
"""Before a product with int8 weights, this many activations share a scale. A few channels are far larger than the
rest, and would set the scale of a whole row."""


def import_openvino() -> Any:
    """Without its converter `ovc`, which reports usage when it is imported. The package does without it by design."""
    if "openvino" in sys.modules:
        import openvino

        return openvino
    sys.modules["openvino.tools.ovc"] = None  # pyright: ignore[reportArgumentType]
    try:
        import openvino
    finally:
        sys.modules.pop("openvino.tools.ovc", None)
    return openvino


def processor() -> list[str]:
    """All that decides how a graph runs on this machine."""
    openvino = import_openvino()
    core = openvino.Core()
    properties = [str(core.get_property("CPU", name)) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    limits = [os.environ.get(name, "") for name in ("OV_CPU_MAX_ISA", "ONEDNN_MAX_CPU_ISA")]
    return [openvino.__version__, *properties, *limits]


class Graph:
    """It has one input and one output. What is not int8 runs in bfloat16 if the processor has that."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._compiled: Any = None
        self._threads = 0

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Any number of inputs. A graph with a fixed batch size, which is quicker, gets zeros to fill its last."""
        compiled = self._compile()
        request = compiled.create_infer_request()  # The model's own one would serve only one thread.
        dimension = compiled.input().get_partial_shape()[0]
        if dimension.is_dynamic:
            return request.infer(inputs)[0]
        batch_size = dimension.get_length()
        zeros = np.zeros((-len(inputs) % batch_size, *inputs.shape[1:]), inputs.dtype)
        batches = np.concatenate([inputs, zeros]).reshape(-1, batch_size, *inputs.shape[1:])
        return np.concatenate([request.infer(batch)[0] for batch in batches])[: len(inputs)]

    def _compile(self) -> Any:
        """A worker's share of the cores changes, and a compiled graph's threads cannot."""
        threads = platform.thread_count()
        if threads != self._threads:
            options = {
                "INFERENCE_NUM_THREADS": threads,
                "ENABLE_CPU_PINNING": False,  # All workers would be pinned to the first cores.
                "DYNAMIC_QUANTIZATION_GROUP_SIZE": str(INT8_GROUP),
            }
            self._compiled = import_openvino().Core().compile_model(self._file, "CPU", options)
            self._threads = threads
        return self._compiled
