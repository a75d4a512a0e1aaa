"""`train`, `evaluate` and `import_model`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from distributed import Client

from wsi_engine.annotations.classes import ClassMap
from wsi_engine.api.results import open_results
from wsi_engine.common.docstrings import with_parameters
from wsi_engine.common.errors import InputError
from wsi_engine.common.validation import checked
from wsi_engine.engine.cluster import connect
from wsi_engine.models.file import (
    ModelLike,
    Provenance,
    StoredModel,
    load_model,
    load_tissue_model,
    require_replaceable,
    save_model,
)
from wsi_engine.reports.evaluation import write_agreement, write_calculus_evaluation, write_evaluation
from wsi_engine.settings import HELPS, MODEL_SETTINGS, LabelSettings, TrainingSettings
from wsi_engine.slides.find import as_paths
from wsi_engine.study.agreement import Agreement, measure_agreement
from wsi_engine.training.calculi.evaluation import CalculusEvaluation
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.evaluation import Evaluation
from wsi_engine.training.foreign.importing import import_network
from wsi_engine.training.kinds import encoder_trainer, full_trainer, trainer_for
from wsi_engine.training.recipe import JudgeRecipe, Recipe, read_recipe
from wsi_engine.training.tissue import TissueTrainer
from wsi_engine.training.trainer import Trainer


@with_parameters(HELPS)
def train(
    inputs: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    model: ModelLike | None = None,
    mpp: float | None = None,
    annotations: str | Path | None = None,
    classes: Mapping[str, str] | None = None,
    frame: str | None = None,
    fill_stroma: bool = False,
    seed: int | None = None,
    full: bool = False,
    recipe: str | Path | None = None,
    encoder: str | Path | None = None,
    encoder_mpp: float | None = None,
    cancer_bias: float | None = None,
    cancer_slope: float | None = None,
    smoothing_um: float | None = None,
    focus_weight: float | None = None,
    descriptor: int | None = None,
    window: int | None = None,
    lattice_step: int | None = None,
    interpolate: bool | None = None,
    stroma_windows: int | None = None,
    sigma: float | None = None,
    trees: int | None = None,
    smallest_leaf: int | None = None,
    balance_classes: bool | None = None,
    sample_share: float | None = None,
    stain_jitter: float | None = None,
    tissue_model: ModelLike | None = None,
    features: str | None = None,
    fine_structure: bool | None = None,
    screening: bool | None = None,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> StoredModel:
    """Fit a model to annotated slides, image and mask pairs, or labelled patches.

    Each setting from `seed` on belongs to one kind of model, and by default has the value that `model` has.

    Parameters
    ----------
    inputs : path or iterable of paths
        Slides, or folders of labelled data.
    out : path
        The model file to write, such as ``lab.wsimodel``.
    model : str, path or model, optional
        What to start from: ``network`` (the default), ``fast``, ``texture``, ``calculi``, or another model.
    client : distributed.Client, optional
        The cluster that reads the data. By default a local one is started.

    Returns
    -------
    StoredModel
        What `load_model` gives for `out`.
    """
    require_replaceable(Path(out))
    datasets, trainer = _prepare(locals())
    with connect(client, workers=workers, scheduler=scheduler, worker_mb=trainer.memory_mb) as cluster:
        save_model(Path(out), *trainer.train(cluster, datasets))
    return load_model(Path(out))


@with_parameters(HELPS)
def evaluate(
    inputs: str | Path | Iterable[str | Path],
    out: str | Path | None = None,
    *,
    folds: int | None = None,
    model: ModelLike | None = None,
    against: ModelLike | None = None,
    percentages: str | Path | None = None,
    mpp: float | None = None,
    annotations: str | Path | None = None,
    classes: Mapping[str, str] | None = None,
    frame: str | None = None,
    fill_stroma: bool = False,
    seed: int | None = None,
    full: bool = False,
    recipe: str | Path | None = None,
    encoder: str | Path | None = None,
    encoder_mpp: float | None = None,
    cancer_bias: float | None = None,
    cancer_slope: float | None = None,
    smoothing_um: float | None = None,
    focus_weight: float | None = None,
    descriptor: int | None = None,
    window: int | None = None,
    lattice_step: int | None = None,
    interpolate: bool | None = None,
    stroma_windows: int | None = None,
    sigma: float | None = None,
    trees: int | None = None,
    smallest_leaf: int | None = None,
    balance_classes: bool | None = None,
    sample_share: float | None = None,
    stain_jitter: float | None = None,
    tissue_model: ModelLike | None = None,
    features: str | None = None,
    fine_structure: bool | None = None,
    screening: bool | None = None,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Evaluation | CalculusEvaluation | Agreement:
    """Measure a model against annotated slides, image and mask pairs, or labelled patches.

    With `folds`, train as `train` would, and score each group with a model that never saw it. The settings from
    `seed` on are for that training.

    Parameters
    ----------
    inputs : path or iterable of paths
        Slides, or folders of labelled data.
    out : path, optional
        A folder for the page and the tables.
    model : str, path or model, optional
        ``network`` (the default), ``fast``, ``texture``, ``calculi``, or another model.
    against : str, path or model, optional
        A second tissue model, which the page and the tables in `out` compare with the first, image by image.
    percentages : path, optional
        A table of the pathologists' tumor percentage for each case. `inputs` is then a results folder.
    client : distributed.Client, optional
        The cluster to work on. By default a local one is started.

    Returns
    -------
    Evaluation, CalculusEvaluation or Agreement
        All have ``overall``, figures by name. An agreement has its ``pairs`` of percentages, and the cases
        ``left_out``. The others have ``seen_in_training``. That of a tissue model also has ``figures``
        over the images, their ``confusion`` matrix, and a row for each in ``images``.
    """
    if percentages is not None:
        return _compare_percentages(**locals())
    datasets, trainer = _prepare(locals())
    if folds is None and not trainer.evaluates_by_folds and (unused := list(_training_settings(locals()))):
        raise InputError(f"{unused[0]} is a setting for training. Give --folds as well, or leave it out.")
    stored = load_model(model)
    if against is not None and (folds or not isinstance(trainer, TissueTrainer)):
        raise InputError("Only two tissue models can be compared, and without --folds. Give one --model.")
    models = [stored] + ([] if against is None else [load_tissue_model(against)])
    with connect(client, workers=workers, scheduler=scheduler, worker_mb=trainer.memory_mb) as cluster:
        evaluations = [trainer.evaluate(cluster, datasets, stored, folds)]
        if isinstance(trainer, TissueTrainer):
            pictured = {score.name for score in evaluations[0].pictures}
            evaluations += [trainer.evaluate(cluster, datasets, other, None, pictured) for other in models[1:]]
    if out is not None and isinstance(evaluations[0], CalculusEvaluation):
        write_calculus_evaluation(evaluations[0], Path(out))
    elif out is not None:
        write_evaluation(evaluations, Path(out), [f"{each.model.kind} {each.hash}" for each in models])
    return evaluations[0]


@with_parameters(HELPS)
def import_model(
    source: str | Path, out: str | Path, *, config: str | Path | None = None, classes: Mapping[str, str] | None = None
) -> StoredModel:
    """Turn somebody else's patch classifier or segmentation network into a model file.

    Parameters
    ----------
    source : str or path
        A file of ONNX, TorchScript or safetensors, a folder that holds one, or the name of a model in WSInfer's zoo.
    out : path
        The model file to write.

    Returns
    -------
    StoredModel
        What `load_model` gives for `out`.
    """
    require_replaceable(Path(out))
    save_model(
        Path(out), import_network(str(source), Path(config) if config else None, ClassMap(classes)), Provenance()
    )
    return load_model(Path(out))


def _compare_percentages(inputs: Any, out: Any, percentages: Any, **others: Any) -> Agreement:
    if unused := [name for name, value in others.items() if value and name not in ("client", "workers", "scheduler")]:
        raise InputError(f"{unused[0]} has no effect with --percentages, which reads stored results. Leave it out.")
    if len(folders := as_paths(inputs)) != 1:
        raise InputError("--percentages is compared with one results folder. Give only that.")
    agreement = measure_agreement(open_results(folders[0]).cases, Path(percentages))
    if out is not None:
        write_agreement(agreement, Path(out))
    return agreement


def _prepare(arguments: Mapping[str, Any]) -> tuple[list[Dataset], Trainer]:
    """Return the data and the trainer that the arguments of `train` or `evaluate` call for."""
    reading, paths = {name: arguments[name] for name in LabelSettings.model_fields}, as_paths(arguments["inputs"])
    datasets, given = [checked(Dataset, reading | {"path": path}) for path in paths], _training_settings(arguments)
    is_full, recipe_path = given.pop("full", False), given.pop("recipe", None)
    if encoder := given.pop("encoder", None):
        if is_full or recipe_path or arguments["model"]:
            raise InputError("--encoder takes the place of --model, --full and --recipe. Give only one.")
        mpp = checked(TrainingSettings, {"encoder_mpp": given.pop("encoder_mpp", None)}).encoder_mpp
        return datasets, encoder_trainer(str(encoder), mpp, given)
    if not (is_full or recipe_path):
        return datasets, trainer_for(load_model(arguments["model"]), given)
    if arguments["model"] not in (None, "network"):
        raise InputError("--full and --recipe train a network from the start. Leave out --model.")
    recipe = read_recipe(Path(recipe_path)) if recipe_path else Recipe(judge=JudgeRecipe())
    return [each for path in paths for each in recipe.datasets(path)] or datasets, full_trainer(recipe, given)


def _training_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    names = [name for group in (TrainingSettings, *MODEL_SETTINGS) for name in group.model_fields]
    given = {name: arguments[name] for name in names if arguments[name] is not None}
    return {name: value for name, value in given.items() if name != "full" or value}
