"""Networks as ONNX graphs, which run on a CPU several times faster than PyTorch, and start without it."""

import io
import logging
import os
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mastos.core.arrays import Array, Floats
from mastos.core.process import disable_telemetry

if TYPE_CHECKING:
    import torch

Precision = Literal["fp32", "int8"]

_INPUT = "pixels"


def _runtime() -> Any:
    disable_telemetry()
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(3)
    return onnxruntime


class Graph:
    """An ONNX graph that any thread may call. Each call keeps to its thread, so the cores change no result."""

    def __init__(self, stored: bytes) -> None:
        runtime = _runtime()
        options = runtime.SessionOptions()
        # A graph may name files of further weights, which ONNX Runtime would look for from the working folder.
        # It keeps to the folder that it is given, and this one holds nothing.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.intra_op_num_threads = 1
        # Planned memory would be kept for every size of window that was ever seen.
        options.enable_mem_pattern = False
        self._session = runtime.InferenceSession(stored, options, providers=["CPUExecutionProvider"])

    def __call__(self, pixels: Array) -> Floats:
        """Return the network's output for bytes of shape images × height × width × RGB."""
        return self._session.run(None, {_INPUT: pixels})[0]


def exported(network: "torch.nn.Module", example: Array, free_axes: Sequence[int]) -> bytes:
    """Return a network on the CPU as the bytes of a `Graph`. Only `free_axes` may differ from the example's."""
    from unittest import mock

    import torch

    stream, axes = io.BytesIO(), {_INPUT: {axis: f"axis_{axis}" for axis in free_axes}}
    # PyTorch would print all of a network that it cannot export, and has no switch for that.
    quiet = mock.patch.object(torch._C, "_jit_onnx_log")
    # Tracing takes a second, where `torch.export` takes twenty. It warns of every branch that it fixes.
    with warnings.catch_warnings(action="ignore"), quiet, torch.no_grad():
        inputs = (torch.from_numpy(example),)
        torch.onnx.export(network.eval(), inputs, stream, input_names=[_INPUT], dynamic_axes=axes, dynamo=False)  # type: ignore[arg-type]
    return stream.getvalue()


def quantised(stored: bytes, examples: Iterable[Array], part: str = "") -> bytes:
    """Return the graph in int8, calibrated on the examples. With `part`, only that submodule is quantised."""
    _runtime()
    import onnx
    from onnxruntime import quantization

    class Examples(quantization.CalibrationDataReader):  # type: ignore[misc]
        feeds = ({_INPUT: pixels} for pixels in examples)

        def get_next(self) -> dict[str, Array] | None:
            return next(self.feeds, None)

    model = onnx.load_from_string(stored)
    nodes = model.graph.node
    first = next((index for index, node in enumerate(nodes) if node.op_type == "Conv"), 0)
    last = max((index for index, node in enumerate(nodes) if node.op_type in ("Conv", "Relu")), default=0)
    left = [node.name for n, node in enumerate(nodes) if not first <= n <= last or f"/{part}" not in node.name]
    # It logs advice through the root logger, whatever the model.
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            quantization.quantize_static(
                model,
                path := Path(scratch) / "int8.onnx",
                Examples(),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                per_channel=True,
                # Weights of 7 bits cannot saturate a processor without VNNI, so every x86 gives the same answer.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=left,
            )
            return path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)
