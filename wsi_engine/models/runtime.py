"""Running a network with ONNX Runtime."""

import os
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from wsi_engine.common.errors import ModelError

GPU_PROVIDERS = "CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider"


def import_runtime(module: str = "onnxruntime") -> Any:
    """Import ONNX Runtime with its telemetry off. Once it is imported, it has already reported its start."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return import_module(module)


def run_network(onnx: bytes, pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The descriptors of one image, which must have this shape."""
    try:
        (descriptors,) = _session(onnx).run(None, {"pixels": pixels[None]})
        return descriptors.reshape(shape)
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        raise ModelError(f"The model's network does not run ({error}). Copy the model file again.") from error


@lru_cache(maxsize=4)
def _session(onnx: bytes) -> Any:
    runtime = import_runtime()
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # there is a worker for each core
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both hold on to memory for every shape
    providers = [name for name in GPU_PROVIDERS if name in runtime.get_available_providers()]
    return runtime.InferenceSession(onnx, options, providers=[*providers, "CPUExecutionProvider"])
