"""From torch to ONNX. It needs the train extra."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from safetensors.torch import load_file
from torch import nn

from wsi_engine.common.errors import InputError
from wsi_engine.training.foreign.config import Config

SMALLEST_HALVED = 10_000  # values; smaller tensors take no room
LARGEST_GRAPH = 2 * 10**9  # bytes, as in ONNX itself


def to_onnx(network: nn.Module, side: int, *, halved: bool = False) -> bytes:
    """Export a network for batches of squares. With `halved`, it stores its weights in 16 bits and computes in 32."""
    ends = {"input_names": ["pixels"], "output_names": ["outputs"], "dynamic_axes": {"pixels": {0: "batch"}}}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), torch.no_grad():
        path = str(Path(folder, "network.onnx"))
        torch.onnx.export(
            network.eval(), (torch.zeros(2, 3, side, side),), path, opset_version=20, dynamo=False, **ends
        )
        model = onnx.load(path)
    for weights in model.graph.initializer if halved else ():
        if weights.data_type == onnx.TensorProto.FLOAT and np.prod(weights.dims) >= SMALLEST_HALVED:
            name = weights.name
            weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights).astype(np.float16), f"{name}/16"))
            model.graph.node.insert(0, helper.make_node("Cast", [weights.name], [name], to=onnx.TensorProto.FLOAT))
    if sum(len(weights.raw_data) for weights in model.graph.initializer) > LARGEST_GRAPH:
        raise ValueError("its weights take more than 2 GB")
    return model.SerializeToString()


def convert_classifier(path: Path, config: Config) -> bytes:
    """Convert TorchScript, or the safetensors of an architecture in timm."""
    try:
        if path.suffix != ".safetensors":
            with warnings.catch_warnings(action="ignore"):
                return to_onnx(torch.jit.load(path, map_location="cpu"), config.input_size)
        import timm

        network = timm.create_model(config.architecture, num_classes=config.num_classes)
        network.load_state_dict(load_file(path))
        return to_onnx(network, config.input_size)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # each library has errors of its own
        raise InputError(
            f"{path} cannot be converted ({str(error).strip().splitlines()[-1].strip()[:200]}). Give ONNX, "
            "TorchScript, or safetensors that fit the config's architecture, num_classes and transform."
        ) from error


def with_its_weights(path: Path) -> bytes:
    """Return an ONNX file whose weights lie in files beside it as one piece."""
    try:
        return onnx.load(path).SerializeToString()
    except Exception as error:
        raise InputError(f"{path} keeps its weights in a file that cannot be read ({error}). Copy both.") from error
