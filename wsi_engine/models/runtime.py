"""Running a network with ONNX Runtime."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from wsi_engine.common.errors import ModelError

CUDA = "CUDAExecutionProvider"
INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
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
    with _as_model_error():
        (descriptors,) = _session(onnx, None).run(None, {"pixels": pixels[None]})
        return descriptors.reshape(shape)


def run_batch(onnx: bytes, images: np.ndarray, gpu: int | None) -> np.ndarray:
    """Return a network's first output for each image."""
    with _as_model_error():
        session = _session(onnx, gpu)
        end, output = session.get_inputs()[0], session.get_outputs()[0].name
        images = np.ascontiguousarray(images, INPUT_TYPES[end.type])
        batches = images[:, None] if end.shape[0] == 1 else [images]
        return np.concatenate([np.atleast_1d(session.run([output], {end.name: batch})[0]) for batch in batches])


def describe_input(onnx: bytes) -> list[int | None]:
    """Return the shape of a network's input, with None where it is free."""
    with _as_model_error():
        return [size if isinstance(size, int) else None for size in _session(onnx, None).get_inputs()[0].shape]


@contextmanager
def _as_model_error() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
            raise MemoryError(str(error)) from error
        raise ModelError(f"The model's network does not run ({error}). Copy the model file again.") from error


@lru_cache(maxsize=6)
def _session(onnx: bytes, gpu: int | None) -> Any:
    runtime = import_runtime()
    runtime.disable_telemetry_events()  # in case the caller imported it first
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # there is a worker for each core
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both hold on to memory for every shape
    options.log_severity_level = 4  # what fails is raised
    options.add_session_config_entry("session.load_model_format", "ONNX")  # the one that `self_contained` knows
    if gpu is None:
        return runtime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
    if CUDA in runtime.get_available_providers():
        session = runtime.InferenceSession(onnx, options, providers=[(CUDA, {"device_id": gpu, "use_tf32": 0})])
        session.disable_fallback()
        if session.get_providers()[0] == CUDA:  # it falls back to the processor with only a warning
            return session
    raise ModelError("ONNX Runtime cannot use CUDA here. Install onnxruntime-gpu in place of onnxruntime.")
