"""From a trained network to ONNX in 8-bit integers."""

import copy
import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization
from torch import nn
from torch.nn import functional

from wsi_engine.models.network import STEM_STRIDE
from wsi_engine.training.network.architecture import IMAGENET_MEAN, IMAGENET_SD, GlandNetwork

MID_GRAY = 170  # taken off the pixels, so that rounding the first weights shifts no output
CHANNELS = 4 * STEM_STRIDE**2


def _for_packed_pixels(network: GlandNetwork) -> GlandNetwork:
    """The same network for what `network_input` gives, up to its descriptors."""
    packed = copy.deepcopy(network).eval()
    weights = network.conv1.weight / torch.tensor(IMAGENET_SD)[:, None, None]
    padded = functional.pad(weights, (0, 2, 0, 2, 0, 1)).unflatten(3, (3, STEM_STRIDE)).unflatten(2, (3, STEM_STRIDE))
    packed.conv1 = nn.Conv2d(CHANNELS, len(weights), 3, padding=1)
    packed.conv1.weight.data = padded.permute(0, 3, 5, 1, 2, 4).flatten(1, 3).contiguous()
    packed.conv1.bias = nn.Parameter(weights.sum((2, 3)) @ (MID_GRAY - torch.tensor(IMAGENET_MEAN)))
    packed.forward = packed.describe
    return packed


def _pack(rgb: np.ndarray) -> np.ndarray:
    padded = np.pad(rgb.astype(np.float32) - MID_GRAY, ((0, 0), (0, 0), (0, 1)))
    squares = padded.reshape(len(rgb) // STEM_STRIDE, STEM_STRIDE, -1, STEM_STRIDE, 4)
    return np.ascontiguousarray(squares.transpose(1, 3, 4, 0, 2).reshape(1, CHANNELS, len(squares), -1))


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, batches: Sequence[np.ndarray]) -> None:
        self.images = ({"floats": _pack(image)} for batch in batches for image in batch)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.images, None)


def _with_byte_ends(model: onnx.ModelProto) -> float:
    """Take and give the quantized bytes themselves, with channels last. Return the descriptors' step."""
    graph = model.graph
    first = next(node for node in graph.node if "floats" in node.input)
    last = next(node for node in graph.node if node.output[0] == "described")
    step = numpy_helper.to_array(next(value for value in graph.initializer if value.name == last.input[1])).item()
    first.CopyFrom(helper.make_node("Transpose", ["pixels"], list(first.output), perm=[0, 3, 1, 2]))
    last.CopyFrom(helper.make_node("Transpose", last.input[:1], ["descriptors"], perm=[0, 2, 3, 1]))
    for end, name in ((graph.input[0], "pixels"), (graph.output[0], "descriptors")):
        shape = [1, f"{name} rows", f"{name} columns", CHANNELS if name == "pixels" else None]
        end.CopyFrom(helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, shape))
    return step


@torch.no_grad()
def export(network: GlandNetwork, batches: Sequence[np.ndarray]) -> tuple[bytes, np.ndarray]:
    """The ONNX model, and the head for its descriptors. `batches` show the range of each layer's values."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        exact, small = Path(folder, "exact.onnx"), Path(folder, "small.onnx")
        torch.onnx.export(
            _for_packed_pixels(network),
            (torch.from_numpy(_pack(batches[0][0])),),
            exact,
            input_names=["floats"],
            output_names=["described"],
            dynamic_axes={"floats": {2: "height", 3: "width"}, "described": {2: "rows", 3: "columns"}},
            opset_version=17,
            dynamo=False,
        )
        as_bytes = {"scale": np.array(1, np.float32), "zero_point": np.array(MID_GRAY, np.uint8)}
        logging.disable(logging.WARNING)  # the quantizer gives advice on the root logger
        try:
            quantization.quantize_static(
                exact,
                small,
                _Batches(batches),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Resize"],
                per_channel=True,
                reduce_range=True,  # 7-bit weights cannot saturate on processors without VNNI
                activation_type=quantization.QuantType.QUInt8,
                extra_options={
                    "CalibMovingAverage": True,
                    "CalibMovingAverageConstant": 0.05,
                    "TensorQuantOverrides": {"floats": [as_bytes]},
                },
            )
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(small)
    step, (weights, bias) = _with_byte_ends(model), network.head.parameters()
    return model.SerializeToString(), torch.column_stack([weights.flatten(1) * step, bias]).numpy()
