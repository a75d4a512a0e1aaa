"""Tissue maps, QuPath overlays and tumor percentages from prostatectomy slides.

The functions load on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from wsi_engine.common.errors import InputError, ModelError, SlideError, WsiEngineError
from wsi_engine.imaging.labels import Label

if TYPE_CHECKING:
    from wsi_engine.api.images import segment, stain_statistics
    from wsi_engine.pipeline import run
    from wsi_engine.training.evaluate import evaluate
    from wsi_engine.training.train import train

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Label",
    "ModelError",
    "SlideError",
    "WsiEngineError",
    "evaluate",
    "run",
    "segment",
    "stain_statistics",
    "train",
]

_HOMES = {
    "evaluate": "training.evaluate",
    "run": "pipeline",
    "segment": "api.images",
    "stain_statistics": "api.images",
    "train": "training.train",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'wsi_engine' has no attribute '{name}'")
    return getattr(import_module(f"wsi_engine.{_HOMES[name]}"), name)
