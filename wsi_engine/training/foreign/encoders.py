"""From an image encoder of timm or transformers to a model whose head is still to be fitted."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wsi_engine.common.errors import InputError
from wsi_engine.models.encoder import EncoderHeader, EncoderModel
from wsi_engine.models.windows import LONGEST_SPAN_UM, WindowShape
from wsi_engine.training.foreign.config import CONFIG, read_json
from wsi_engine.training.foreign.conversion import to_onnx
from wsi_engine.training.foreign.sources import find_file
from wsi_engine.training.network.architecture import IMAGENET_MEAN, IMAGENET_SD

SMALLEST_CELL_UM = 24  # finer tokens are averaged, or a slide's descriptors would take gigabytes
SMOOTHING_UM = 20
ALL_EPITHELIUM = 20  # log-odds, until stroma is annotated
TIMM_ARGUMENTS = "img_size", "patch_size", "init_values", "dynamic_img_size"  # UNI states them where timm does not look


class _Loaded(NamedTuple):
    network: nn.Module
    encode: Callable[[Tensor], Tensor]  # to tokens (batch, token, value), or to maps (batch, value, row, column)
    side: int
    mean: list[float]
    sd: list[float]


class _Cells(nn.Module):
    """An encoder's tokens or maps, averaged on a square grid."""

    def __init__(self, loaded: _Loaded, most_cells: int) -> None:
        super().__init__()
        self.network, self.encode = loaded.network.eval(), loaded.encode
        with torch.no_grad():
            example = self.encode(torch.zeros(1, 3, loaded.side, loaded.side))
        self.across = example.shape[2] if example.ndim == 4 else math.isqrt(example.shape[1])
        self.length, self.cells = example.shape[1 if example.ndim == 4 else 2], max(min(self.across, most_cells), 1)
        self.register_buffer("means", functional.adaptive_avg_pool1d(torch.eye(self.across)[None], self.cells)[0])

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.encode(pixels)
        if maps.ndim == 3:  # the class token and any registers come first
            maps = maps[:, -(self.across**2) :].transpose(1, 2).reshape(-1, self.length, self.across, self.across)
        return self.means.T @ maps @ self.means


def load_encoder(source: str, mpp: float) -> EncoderModel:
    """Load a folder, or a repository on Hugging Face, to read pixels of `mpp` µm. No code of its own is run."""
    source = source if "/" in source or Path(source).is_dir() else f"timm/{source}"
    if not (path := find_file(source, CONFIG)):
        raise InputError(f"{source} has no {CONFIG}. Name an image encoder as timm or transformers save one.")
    config = read_json(path)
    try:
        loaded = _from_timm(source, config) if "architecture" in config else _from_transformers(source, config)
        if loaded.side * mpp > LONGEST_SPAN_UM:
            raise InputError(f"{source} would see more than {LONGEST_SPAN_UM} µm at once. Give a finer --encoder-mpp.")
        cells = _Cells(loaded, int(loaded.side * mpp / SMALLEST_CELL_UM))
        onnx = to_onnx(cells, loaded.side, halved=True)
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:  # each library has errors of its own
        cause = str(error).strip().splitlines()[0][:300] if str(error).strip() else type(error).__name__
        raise InputError(f"{source} cannot be used as an image encoder ({cause}). Name another.") from error
    shape = WindowShape.fitting(
        mpp=mpp,
        side=loaded.side,
        cells=cells.cells,
        file_size=len(onnx),
        input_size=loaded.side,
        mean=loaded.mean,
        sd=loaded.sd,
    )
    head = np.zeros((2, cells.length + 1), np.float32)
    head[0, -1] = ALL_EPITHELIUM
    return EncoderModel(EncoderHeader(smoothing_um=SMOOTHING_UM, windows=shape), onnx, head)


def _from_timm(source: str, config: dict) -> _Loaded:
    import timm

    arguments = {name: config[name] for name in TIMM_ARGUMENTS if name in config}
    network = timm.create_model(f"{'local-dir' if Path(source).is_dir() else 'hf-hub'}:{source}", True, **arguments)
    data = timm.data.resolve_model_data_config(network)

    def encode(pixels: Tensor) -> Tensor:
        maps = network.forward_features(pixels)
        return maps.permute(0, 3, 1, 2) if getattr(network, "output_fmt", "") == "NHWC" else maps

    return _Loaded(
        network, encode, data["input_size"][-1], *(np.multiply(data[key], 255).tolist() for key in ("mean", "std"))
    )


def _from_transformers(source: str, config: dict) -> _Loaded:
    from transformers import AutoModel

    network = AutoModel.from_pretrained(source, dtype=torch.float32, trust_remote_code=False)
    network = getattr(network, "vision_model", network)
    path = find_file(source, "preprocessor_config.json")
    given = read_json(path) if path else {}
    size = given.get("crop_size") or given.get("size") or config.get("image_size", 224)
    mean, sd = (
        np.multiply(given[key], 255).tolist() if key in given else list(usual)
        for key, usual in (("image_mean", IMAGENET_MEAN), ("image_std", IMAGENET_SD))
    )
    side = min(size.values()) if isinstance(size, dict) else size
    return _Loaded(network, lambda pixels: network(pixel_values=pixels).last_hidden_state, side, mean, sd)
