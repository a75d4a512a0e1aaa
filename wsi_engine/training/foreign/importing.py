"""From somebody else's network and its config to a model. All is checked here, before any slide is read."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from wsi_engine.annotations.classes import ClassMap
from wsi_engine.annotations.truth import Truth
from wsi_engine.common.errors import InputError, ModelError
from wsi_engine.imaging.labels import Pattern
from wsi_engine.models.base import MPP
from wsi_engine.models.file import LARGEST_MODEL_BYTES
from wsi_engine.models.imported import CANCERS, SEGMENTATION_CELL, ImportedHeader, ImportedModel, Meaning
from wsi_engine.models.runtime import EXTERNAL_TENSOR, describe_input
from wsi_engine.models.windows import WindowNetwork, WindowShape
from wsi_engine.training.foreign.config import CONFIG, Config, read_config
from wsi_engine.training.foreign.sources import find_file, train_extra

ZOO = "kaczmarj"  # the owner of WSInfer's repositories
WEIGHTS = "torchscript_model.pt", "model.onnx", "model.safetensors"
MARGIN_SHARE = 1 / 8  # of a segmentation's window, on each side; its edge lacks context


def import_network(source: str, config_path: Path | None, classes: ClassMap) -> ImportedModel:
    """Import a file, a folder, or a repository on Hugging Face."""
    path = Path(source)
    if path.suffix in (".onnx", ".pt", ".pth", ".safetensors") and not path.exists():
        raise InputError(f"{source} does not exist. Name a network's file or folder, or a model of WSInfer's zoo.")
    place = str(path.parent) if path.is_file() else source if path.is_dir() or "/" in source else f"{ZOO}/{source}"
    if not (config_path := config_path or find_file(place, CONFIG)):
        raise InputError(f"{source} has no {CONFIG}. Describe it in one, and give that with --config.")
    config = read_config(config_path)
    meanings = _meanings(config, classes, config_path)
    if not (weights := path if path.is_file() else find_file(place, *WEIGHTS)):
        raise InputError(f"{source} holds none of {', '.join(WEIGHTS)}. Name the network's file.")
    onnx = _as_onnx(weights, config)
    try:
        model = ImportedModel(_fitting_header(onnx, config, meanings, is_onnx=weights.suffix.lower() == ".onnx"), onnx)
    except ValueError as error:
        raise InputError(f"{config_path} does not fit {weights.name}. {error}") from error
    except ModelError as error:
        raise InputError(f"{weights} is no ONNX that can be run ({error.__cause__}). Export it again.") from error
    return _sped_up(model) if model.settings.task == "patches" and find_spec("onnx") else model


def _sped_up(model: ImportedModel) -> ImportedModel:
    """Give a patch classifier cheaper convolutions, if it then gives the same outputs."""
    from wsi_engine.training.foreign.winograd import split_and_rewrite

    weights, own, fewer = split_and_rewrite(model.network.onnx)
    if fewer == own or describe_input(model.network.onnx)[0]:  # it gains only on batches
        return model
    faster = ImportedModel(model.settings.model_copy(update={"weights_size": len(weights)}), weights + fewer, own)
    outputs, expected = (each.network.run(_probes(model.settings.windows.input_size)) for each in (faster, model))
    return faster if np.allclose(outputs, expected, rtol=1e-3, atol=1e-3) else model


def _probes(side: int) -> np.ndarray:
    """Return windows of black, white, two stains and noise."""
    probes = np.random.default_rng(0).integers(256, size=(6, side, side, 3), dtype=np.uint8)
    probes[:4] = np.array([(0, 0, 0), (255, 255, 255), (230, 150, 200), (90, 50, 140)])[:, None, None]
    return probes


def _meanings(config: Config, classes: ClassMap, path: Path) -> list[Meaning]:
    names: dict[int, Meaning] = {Truth.STROMA: "stroma", Truth.BENIGN: "benign"}
    patterns = dict(zip(Pattern, CANCERS, strict=True))
    meanings = [
        patterns[classes.pattern(name)] if truth in (Truth.CANCER, Truth.TUMOR_REGION) else names.get(truth, "other")
        for name, truth in classes.look_up(config.class_names, path, key="class_names").items()
    ]
    if not set(meanings) & set(CANCERS):
        raise InputError(f"None of the class_names in {path} means cancer. Say which does, with --class NAME=cancer.")
    if len(meanings) > 1 and set(meanings) <= set(CANCERS):
        raise InputError(f"All class_names in {path} mean cancer, so all tissue would be tumor. Give another model.")
    return meanings


def _as_onnx(path: Path, config: Config) -> bytes:
    if path.stat().st_size > LARGEST_MODEL_BYTES:
        raise InputError(f"{path} is larger than {LARGEST_MODEL_BYTES // 2**20} MB. Give a smaller network.")
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx and not EXTERNAL_TENSOR.search(content := path.read_bytes()):
        return content
    with train_extra(f"Converting {path.name}"):
        from wsi_engine.training.foreign import conversion

        return conversion.with_its_weights(path) if is_onnx else conversion.convert_classifier(path, config)


def _fitting_header(onnx: bytes, config: Config, meanings: list[Meaning], *, is_onnx: bool) -> ImportedHeader:
    """Try the network on a few windows. Raise ValueError, naming the key, if the config does not describe it."""
    side, (mean, sd), sizes = config.input_size, config.moments.tolist(), describe_input(onnx)
    channels_last = sizes[-1:] == [3]
    wanted = [1, side, side, 3] if channels_last else [1, 3, side, side]
    if len(sizes) != 4 or any(size not in (None, own) for size, own in zip(sizes, wanted, strict=True)):
        raise ValueError(f"The network takes {sizes}, but patch_size_pixels and transform give {wanted}.")
    common = {"mpp": config.spacing_um_px, "side": config.patch_size_pixels, "file_size": len(onnx), "input_size": side}
    common |= {"mean": mean, "sd": sd, "channels_last": channels_last}
    shape = WindowShape.fitting(cells=1, **common)  # type: ignore[arg-type]
    try:
        outputs = WindowNetwork(shape, onnx).run(_probes(side))
    except ModelError as error:
        raise ValueError(
            f"It does not run on what patch_size_pixels and transform give ({error.__cause__})."
        ) from error
    outputs = outputs[:, None] if outputs.ndim == 1 else outputs
    if outputs.ndim not in (2, 4) or outputs.shape[1] != config.num_classes or outputs.dtype.kind != "f":
        raise ValueError(f"num_classes is {config.num_classes}, but it gives {outputs.dtype} of {outputs.shape[1:]}.")
    if not np.isfinite(outputs).all():
        raise ValueError("What transform gives makes its outputs infinite.")
    if is_dense := outputs[0, 0].size > 1:
        span = config.patch_size_pixels * config.spacing_um_px / MPP / SEGMENTATION_CELL  # in cells
        margin = int(span * MARGIN_SHARE)
        shape = WindowShape.fitting(cells=round(span) - 2 * margin, margin=margin * SEGMENTATION_CELL, **common)  # type: ignore[arg-type]
    return ImportedHeader(
        task="segmentation" if is_dense else "patches",
        outputs="probabilities" if _gives_probabilities(outputs, config, is_onnx=is_onnx) else "logits",
        class_names=config.class_names,
        meanings=meanings,
        windows=shape,
    )


def _gives_probabilities(outputs: np.ndarray, config: Config, *, is_onnx: bool) -> bool:
    """Go by the config. Without its word, WSInfer's networks give logits, and ONNX is judged by its outputs."""
    is_in_range = bool(outputs.min() >= 0 and outputs.max() <= 1)
    adds_up = is_in_range and config.num_classes > 1 and bool(np.allclose(outputs.sum(axis=1), 1, atol=1e-3))
    if config.outputs == "probabilities" and not (adds_up or (is_in_range and config.num_classes == 1)):
        raise ValueError("outputs says probabilities, but they do not lie between 0 and 1 and add up to 1.")
    if config.outputs is None and is_onnx and is_in_range and config.num_classes == 1:
        raise ValueError('Add the key outputs, with "logits" or "probabilities": its output could be either.')
    return config.outputs == "probabilities" if config.outputs else is_onnx and adds_up
