"""The study's method: what later runs use unless they are told otherwise."""

from pathlib import Path
from typing import NamedTuple

from wsi_engine.common.errors import ModelError
from wsi_engine.common.files import replacing
from wsi_engine.models.calculi import CalculusModel
from wsi_engine.models.file import (
    SUFFIX,
    ModelLike,
    StoredModel,
    TissueModel,
    bundled_hashes,
    load_calculus_model,
    load_tissue_model,
    read_model,
)
from wsi_engine.settings import RunSettings
from wsi_engine.study.ledger import Method

METHOD_VERSION = 2  # it goes up whenever the same slide, models and settings would give other figures
MODELS = "models"
# Results of format 1 hold no copy of their models. These were the bundled ones, and their successors take over.
FORMERLY_BUNDLED = {"0b3d0221067ee299": "network", "e3fb5bc670ee489b": "texture", "34369327260771c3": "calculi"}


class Models(NamedTuple):
    tissue: StoredModel[TissueModel]
    calculi: StoredModel[CalculusModel]


def choose_models(folder: Path, known: Method | None, model: ModelLike | None, calculi: ModelLike | None) -> Models:
    """Load the models that are given, and the study's own for the others."""
    if known:
        model = model or _own_model(folder, known.model, "--model")
        calculi = calculi or _own_model(folder, known.calculi, "--calculi")
    return Models(load_tissue_model(model), load_calculus_model(calculi))


def _own_model(folder: Path, digest: str, option: str) -> ModelLike:
    path = folder / MODELS / f"{digest}{SUFFIX}"
    if path.exists() and (stored := read_model(path.read_bytes(), path)).hash == digest:
        return stored
    if name := (bundled_hashes() | FORMERLY_BUNDLED).get(digest):
        return name
    raise ModelError(
        f"The study in {folder} was measured with the model {digest}, and holds no intact copy of it. "
        f"Give that file with {option}, or another model to measure the slides again."
    )


def keep_models(folder: Path, models: Models) -> None:
    """Store a copy of each model's file in the study."""
    for stored in models:
        path = folder / MODELS / f"{stored.hash}{SUFFIX}"
        if stored.file and not (path.exists() and path.stat().st_size == len(stored.file)):
            with replacing(path) as partial_file:
                partial_file.write_bytes(stored.file)


def choose_method(known: Method | None, models: Models, given: RunSettings) -> Method:
    """Return the study's method with these models, and with the settings that were given."""
    changes = given.model_dump(exclude_unset=True, exclude={"mpp"})
    return Method(
        version=METHOD_VERSION,
        model=models.tissue.hash,
        model_kind=models.tissue.model.kind,
        extractor=models.tissue.model.extractor,
        calculi=models.calculi.hash,
        settings=(known.settings if known else RunSettings()).model_copy(update=changes),
    )


def changes_in_words(old: Method, new: Method) -> str:
    """Name the differences that change figures."""
    before, after = (
        {"model": each.model, **each.deciding, "version of the method": each.version} for each in (old, new)
    )
    return ", ".join(f"{name} from {before[name]} to {value}" for name, value in after.items() if value != before[name])
