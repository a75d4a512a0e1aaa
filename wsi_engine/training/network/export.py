"""From a trained network to ONNX in 8-bit integers."""

import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from wsi_engine.training.network.architecture import GlandNetwork


class _Describer(nn.Module):
    """Bytes of RGB to bytes of descriptors, both with channels last."""

    def __init__(self, network: GlandNetwork, scale: float) -> None:
        super().__init__()
        self.network, self.scale = network, scale

    def forward(self, rgb: Tensor) -> Tensor:
        return (self.network.describe(rgb).permute(0, 2, 3, 1) * self.scale).round().clamp(0, 255).to(torch.uint8)


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, batches: Sequence[np.ndarray]) -> None:
        self.images = ({"rgb": image[None]} for batch in batches for image in batch)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.images, None)


@torch.no_grad()
def export(network: GlandNetwork, batches: Sequence[np.ndarray]) -> tuple[bytes, np.ndarray]:
    """The ONNX model, and the head for its descriptors. `batches` show the range of each layer's values."""
    scale = 255 / float(np.mean([network.describe(torch.from_numpy(batch)).max() for batch in batches]))
    weights, bias = list(network.head.parameters())
    head = torch.column_stack([weights.flatten(1) / scale, bias]).numpy()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        exact, small = Path(folder, "exact.onnx"), Path(folder, "small.onnx")
        torch.onnx.export(
            _Describer(network, scale).eval(),
            (torch.from_numpy(batches[0][:1]),),
            exact,
            input_names=["rgb"],
            output_names=["descriptors"],
            dynamic_axes={"rgb": {1: "height", 2: "width"}, "descriptors": {1: "rows", 2: "columns"}},
            opset_version=17,
            dynamo=False,
        )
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
                extra_options={"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.05},
            )
        finally:
            logging.disable(logging.NOTSET)
        return small.read_bytes(), head
