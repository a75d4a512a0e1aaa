"""From trained networks to ONNX in 8-bit integers."""

import copy
import logging
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from wsi_engine.models.network_parts import STEM_STRIDE
from wsi_engine.models.runtime import import_runtime
from wsi_engine.training.network.architecture import IMAGENET_MEAN, IMAGENET_SD, GlandNetwork
from wsi_engine.training.network.judge import Judge

quantization = import_runtime("onnxruntime.quantization")

MID_GRAY = 170  # taken off the pixels, so that rounding the first weights shifts no output
CHANNELS = 4 * STEM_STRIDE**2
SEVEN_BITS = {"per_channel": True, "reduce_range": True}  # such weights cannot saturate on processors without VNNI


def _pack(planes: Tensor) -> Tensor:
    """Pack pixels or weights of shape (count, 3, height, width) as `network_input` does, but channels first."""
    rgba = functional.pad(planes, (0, 0, 0, 0, 0, 1))
    squares = rgba.unflatten(3, (-1, STEM_STRIDE)).unflatten(2, (-1, STEM_STRIDE))
    return squares.permute(0, 3, 5, 1, 2, 4).flatten(1, 3).contiguous()


def as_windows(crops: Tensor) -> Tensor:
    """Return crops as the bytes that `network_input` would give."""
    return _pack(crops.round()).permute(0, 2, 3, 1).to(torch.uint8).contiguous()


def _for_levels(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return a first layer's weights and added bias, for levels less MID_GRAY in place of what `normalize` gives."""
    scaled = weights / torch.tensor(IMAGENET_SD)[:, None, None]
    return scaled, scaled.sum((2, 3)) @ (MID_GRAY - torch.tensor(IMAGENET_MEAN))


def _for_packed_pixels(network: GlandNetwork) -> GlandNetwork:
    """Return the same network for what `network_input` gives, up to its descriptors."""
    packed = copy.deepcopy(network).eval()
    weights, bias = _for_levels(network.conv1.weight)
    packed.conv1 = nn.Conv2d(CHANNELS, len(weights), 3, padding=1)
    packed.conv1.weight.data, packed.conv1.bias.data = _pack(functional.pad(weights, (0, 2, 0, 2))), bias
    packed.forward = packed.describe
    return packed


class _Crops:
    """What the quantizer reads its examples from."""

    def __init__(self, packed: Tensor) -> None:
        self.images = ({"floats": image[None].numpy()} for image in packed)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.images, None)


def _with_byte_ends(model: onnx.ModelProto) -> float:
    """Take and give the quantized bytes themselves, with channels last. Return the descriptors' step."""
    graph = model.graph
    first = next(node for node in graph.node if "floats" in node.input)
    last = next(node for node in graph.node if node.output[0] == "features")
    step = numpy_helper.to_array(next(value for value in graph.initializer if value.name == last.input[1])).item()
    first.CopyFrom(helper.make_node("Transpose", ["pixels"], list(first.output), perm=[0, 3, 1, 2]))
    last.CopyFrom(helper.make_node("Transpose", last.input[:1], ["descriptors"], perm=[0, 2, 3, 1]))
    for end, name in ((graph.input[0], "pixels"), (graph.output[0], "descriptors")):
        shape = [1, f"{name} rows", f"{name} columns", CHANNELS if name == "pixels" else None]
        end.CopyFrom(helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, shape))
    return step


def _quantized(
    network: nn.Module, example: Tensor, quantize: Callable[[Path, Path], None], **names: object
) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        exact, small = Path(folder, "exact.onnx"), Path(folder, "small.onnx")
        torch.onnx.export(network, (example,), exact, opset_version=20, dynamo=False, **names)
        logging.disable(logging.WARNING)  # the quantizer gives advice on the root logger
        try:
            quantize(exact, small)
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(small)


def _head(network: GlandNetwork | Judge, step: Tensor | float) -> np.ndarray:
    weights, bias = network.head.parameters()
    return torch.column_stack([weights.flatten(1) * step, bias]).numpy()


@torch.no_grad()
def export_glands(network: GlandNetwork, crops: Tensor) -> tuple[bytes, np.ndarray]:
    """Return the ONNX model, and the head for its descriptors. `crops` show the range of each layer's values."""
    packed = _pack(crops.round()) - MID_GRAY
    as_bytes = {"scale": np.array(1, np.float32), "zero_point": np.array(MID_GRAY, np.uint8)}
    quantize = partial(
        quantization.quantize_static,
        calibration_data_reader=_Crops(packed),
        op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Resize"],
        activation_type=quantization.QuantType.QUInt8,
        extra_options={
            "CalibMovingAverage": True,
            "CalibMovingAverageConstant": 0.05,
            "TensorQuantOverrides": {"floats": [as_bytes]},
        },
        **SEVEN_BITS,
    )
    model = _quantized(
        _for_packed_pixels(network),
        packed[:1],
        quantize,
        input_names=["floats"],
        output_names=["features"],
        dynamic_axes={"floats": {2: "height", 3: "width"}, "features": {2: "rows", 3: "columns"}},
    )
    step = _with_byte_ends(model)
    return model.SerializeToString(), _head(network, step)


class _PackedJudge(nn.Module):
    """The judge from one window of `network_input` to the bytes of its descriptors, with channels last."""

    def __init__(self, judge: Judge) -> None:
        super().__init__()
        self.judge, self.step = judge, torch.ones(judge.head.in_channels)
        weights, bias = _for_levels(judge.token_weights())
        packed = _pack(weights).permute(0, 2, 3, 1).flatten(1)
        self.embedding = nn.Linear(packed.shape[1], len(packed))
        self.embedding.weight.data, self.embedding.bias.data = packed, judge.embedding.bias + bias

    def describe(self, pixels: Tensor) -> Tensor:
        across = self.judge.tokens_across
        tokens = pixels.reshape(across, self.judge.token // STEM_STRIDE, across, -1).transpose(1, 2)
        embedded = self.embedding(tokens.reshape(1, across**2, -1).float() - MID_GRAY)
        return self.judge.encode(embedded).permute(0, 2, 3, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        return (self.describe(pixels) / self.step).round().clamp(max=255).to(torch.uint8)


def _even_out(judge: Judge, run: Callable[[], object]) -> None:
    """Move the spread of each normalized channel halfway into the next layer's weights, which changes no output.

    A layer's inputs share one 8-bit scale, and a few channels of DINOv2 are far wider than the rest.
    """
    pairs = [pair for block in judge.blocks for pair in ((block.norm1, block.qkv), (block.norm2, block.expand))]
    peaks: dict[nn.Module, Tensor] = {}

    def note(norm: nn.Module, _: object, output: Tensor) -> None:
        peaks[norm] = output.abs().amax((0, 1))

    hooks = [norm.register_forward_hook(note) for norm, _ in pairs]
    run()
    for hook, (norm, linear) in zip(hooks, pairs, strict=True):
        hook.remove()
        scale = (peaks[norm].clamp(min=1e-3) / linear.weight.abs().amax(0)).sqrt()
        norm.weight /= scale
        norm.bias /= scale
        linear.weight *= scale


@torch.no_grad()
def export_judge(network: Judge, crops: Tensor) -> tuple[bytes, np.ndarray, np.ndarray]:
    """Return the ONNX model, the head for its descriptors, and the mean descriptors of its plain stroma."""
    judge = copy.deepcopy(network).eval()
    _even_out(judge, lambda: judge(crops))
    packed, windows = _PackedJudge(judge).eval(), as_windows(crops)
    descriptors = torch.cat([packed.describe(window) for window in windows]).flatten(0, 2)
    packed.step = 1.2 * descriptors.amax(0).clamp(min=1e-3) / 255
    epithelium = judge.head(descriptors.T[..., None])[0, :, 0]
    stroma = (descriptors[epithelium <= epithelium.quantile(0.15)].mean(0) / packed.step).round().to(torch.uint8)
    quantize = partial(quantization.quantize_dynamic, op_types_to_quantize=["MatMul"], **SEVEN_BITS)
    model = _quantized(packed, windows[:1], quantize, input_names=["pixels"], output_names=["descriptors"])
    return model.SerializeToString(), _head(judge, packed.step), stroma.numpy()
