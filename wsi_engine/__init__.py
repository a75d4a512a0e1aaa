"""Tissue maps, QuPath overlays and tumor percentages from prostatectomy slides.

The functions load on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from wsi_engine.common.errors import InputError, ModelError, SlideError, WsiEngineError
from wsi_engine.imaging.labels import Label

if TYPE_CHECKING:
    from wsi_engine.api.images import segment, stain_statistics
    from wsi_engine.api.results import Results, SlideMap, open_results
    from wsi_engine.api.study import methods, resolve
    from wsi_engine.api.training import evaluate, import_model, train
    from wsi_engine.models.file import load_model
    from wsi_engine.pipeline import report, run
    from wsi_engine.study.rows import CaseRow, FocusRow, SlideRow

__version__ = "0.2.0"
__all__ = [
    "CaseRow",
    "FocusRow",
    "InputError",
    "Label",
    "ModelError",
    "Results",
    "SlideError",
    "SlideMap",
    "SlideRow",
    "WsiEngineError",
    "evaluate",
    "import_model",
    "load_model",
    "methods",
    "open_results",
    "report",
    "resolve",
    "run",
    "segment",
    "stain_statistics",
    "train",
]

_HOMES = {
    "api.images": ("segment", "stain_statistics"),
    "api.results": ("Results", "SlideMap", "open_results"),
    "api.study": ("methods", "resolve"),
    "api.training": ("evaluate", "import_model", "train"),
    "models.file": ("load_model",),
    "pipeline": ("report", "run"),
    "study.rows": ("CaseRow", "FocusRow", "SlideRow"),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"wsi_engine.{home}"), name)
    raise AttributeError(f"module 'wsi_engine' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
