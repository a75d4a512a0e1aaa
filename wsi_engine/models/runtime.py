"""Running a network with ONNX Runtime."""

import os
import re
import threading
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from wsi_engine.common.errors import ModelError

GPU_PROVIDERS = "CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider"
TELEMETRY_SWITCH = "ORT_DISABLE_TELEMETRY"
OUT_OF_MEMORY = re.compile("bad.alloc|failed to allocate", re.IGNORECASE)
# A tensor in another file needs the key "location". This is that string after its length, however that is encoded.
EXTERNAL_TENSOR = re.compile(rb"location(?:(?<=\x08location)|(?<=\x00location))")

_importing = threading.Lock()


def import_runtime(module: str = "onnxruntime") -> Any:
    """Import ONNX Runtime with its telemetry off. It reads the switch, and would report its start, on import."""
    with _importing:
        before, os.environ[TELEMETRY_SWITCH] = os.environ.get(TELEMETRY_SWITCH), "1"
        try:
            return import_module(module)
        finally:
            os.environ.pop(TELEMETRY_SWITCH) if before is None else os.environ.update({TELEMETRY_SWITCH: before})


def self_contained(onnx: np.ndarray) -> bytes:
    """Return the bytes of a network. Raise ValueError if it would read another file."""
    content = onnx.tobytes()
    if EXTERNAL_TENSOR.search(content):
        raise ValueError("its network refers to another file")
    return content


def run_network(onnx: bytes, pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the descriptors of one image, which must have this shape."""
    try:
        (descriptors,) = _session(onnx).run(None, {"pixels": pixels[None]})
        return descriptors.reshape(shape)
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
            raise MemoryError(str(error)) from error
        raise ModelError(f"The model's network does not run ({error}). Copy the model file again.") from error


@lru_cache(maxsize=4)
def _session(onnx: bytes) -> Any:
    runtime = import_runtime()
    runtime.disable_telemetry_events()  # in case the caller imported it first
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # there is a worker for each core
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both hold on to memory for every shape
    options.add_session_config_entry("session.load_model_format", "ONNX")  # the one that `self_contained` knows
    providers = [name for name in GPU_PROVIDERS if name in runtime.get_available_providers()]
    return runtime.InferenceSession(onnx, options, providers=[*providers, "CPUExecutionProvider"])
