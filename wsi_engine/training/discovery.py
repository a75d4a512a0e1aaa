"""Finding labelled data: annotated slides, image and mask pairs, and patches."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from distributed import Client

from wsi_engine.annotations.classes import UNLABELLED, ClassMap
from wsi_engine.annotations.truth import Truth
from wsi_engine.common.errors import InputError
from wsi_engine.common.read_tables import read_table, tidy
from wsi_engine.imaging.stains import Stain, stain_of
from wsi_engine.training.annotated_slides import annotated_fields
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.fields import Field, ImageField
from wsi_engine.training.slide_discovery import annotated_slides

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
IMAGE_HEADINGS = ("image", "file", "filename", "file name", "patch", "tile", "name")
GROUP_HEADINGS = ("group", "patient", "case", "slide")
MOST_GROUP_COLORS = 64  # images that a group's stain is measured on
MOST_TASKS = 256

Result = TypeVar("Result")


def find_fields(client: Client, datasets: Sequence[Dataset], model_mpp: float) -> list[Field]:
    """Return the labelled fields of all datasets, each with the stain statistics that a run would use."""
    fields: list[Field] = []
    for dataset in datasets:
        if dataset.label or _child(dataset.path, dataset.masks) or _child(dataset.path, "labels.csv"):
            fields += _with_group_stains(client, _image_fields(dataset), model_mpp)
        else:
            for slide in annotated_slides(client, dataset, model_mpp, datasets):
                fields += annotated_fields(*slide, dataset)
    return fields


def map_examples(
    client: Client,
    function: Callable[..., Result],
    fields: Sequence[Field],
    model_mpp: float,
    *arguments: object,
) -> list[Result]:
    """Load each field on a worker, and call `function(example, *arguments)` there."""
    size = len(fields) // MOST_TASKS + 1
    futures = [
        client.submit(_apply, function, _Parcel(fields[start : start + size]), model_mpp, *arguments, pure=False)
        for start in range(0, len(fields), size)
    ]
    return [result for results in client.gather(futures) for result in results]


class _Parcel:
    """Keeps dask from searching through the fields for futures."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields


def _apply(function: Callable[..., Result], parcel: _Parcel, model_mpp: float, *arguments: object) -> list[Result]:
    return [function(field.load(model_mpp), *arguments) for field in parcel.fields]


def _child(folder: Path, name: str) -> Path | None:
    return next((path for path in sorted(folder.glob("*")) if path.name.lower() == name.lower()), None)


def _images(folder: Path) -> dict[str, Path]:
    """Return the images of a folder, by their lower-case names without the extension."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_image = path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
        if is_image and found.setdefault(_key(path.name), path) != path:
            raise InputError(f"{path} and {found[_key(path.name)].name} have the same name. Remove or rename one.")
    return found


def _key(name: str) -> str:
    path = Path(tidy(name).replace("\\", "/").casefold())
    return path.stem if path.suffix in IMAGE_SUFFIXES else path.name


def _image_fields(dataset: Dataset) -> list[ImageField]:
    folder, classes = dataset.path.absolute(), ClassMap(dataset.classes)
    if dataset.mpp is None:
        raise InputError(f"The images in {dataset.path} have no pixel size. Give it with --mpp (0.5 at 20×).")
    images = _images(_child(folder, "images") or folder)
    if not images:
        raise InputError(f"{dataset.path} holds no images. Put them in a folder named images.")
    groups = {key: f"{folder.name}/{path.stem}" for key, path in images.items()}
    labels: dict[str, Path | int] = {}
    names = dict.fromkeys(images, dataset.label or "")  # of each patch's class
    if dataset.label:
        labels |= dict.fromkeys(images, _patch_truth(classes.look_up([dataset.label], dataset.path)[dataset.label]))
    elif masks := _child(folder, dataset.masks):
        labels |= {
            key if key in images else re.sub(r"[-_ ]?(mask|labels?)$", "", key): path
            for key, path in _images(masks).items()
        }
        _require_same(masks, images, labels, "mask")
    elif table := _child(folder, "labels.csv"):
        rows = _rows(table, images, {"label": ("label", "class", "grade")}, {"group": GROUP_HEADINGS})
        names = {key: row["label"] for key, row in rows.items()}
        truths = classes.look_up(set(names.values()), table)
        labels |= {key: _patch_truth(truths[name]) for key, name in names.items()}
        if any("group" in row for row in rows.values()):
            groups = _groups(table, images)
    if table := _child(folder, "groups.csv"):
        groups = _groups(table, images)
    return [
        ImageField(path, labels[key], dataset.mpp, groups[key], dataset, pattern=classes.pattern(names[key]))
        for key, path in images.items()
        if labels[key] and any(map(path.match, dataset.only))
    ]


def _groups(table: Path, images: dict[str, Path]) -> dict[str, str]:
    return {key: row["group"].casefold() for key, row in _rows(table, images, {"group": GROUP_HEADINGS}).items()}


def _patch_truth(truth: int) -> int:
    """Return a patch's truth. One of glands also holds stroma, so one of glands of either kind says nothing."""
    if truth == Truth.EPITHELIUM:
        return UNLABELLED
    return truth | Truth.STROMA if truth & (Truth.BENIGN | Truth.CANCER) else truth & Truth.STROMA


def _rows(
    table: Path,
    images: dict[str, Path],
    required: dict[str, Sequence[str]],
    optional: dict[str, Sequence[str]] | None = None,
) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for _, row, _ in read_table(table, {"image": IMAGE_HEADINGS, **required}, optional, names=["image", "group"]).rows:
        if rows.setdefault(_key(row["image"]), row) != row:
            raise InputError(f"{table} has two different rows for {row['image']}. Delete one.")
    _require_same(table, images, rows, "row")
    return rows


def _require_same(path: Path, images: dict[str, Path], others: Mapping[str, object], noun: str) -> None:
    if missing := [image.name for key, image in images.items() if key not in others]:
        raise InputError(f"{path} has no {noun} for {', '.join(missing[:5])}. Add one, or remove the image.")
    if extra := sorted(others.keys() - images.keys()):
        raise InputError(
            f"{path} has a {noun} without an image: {', '.join(extra[:5])}. Add the image, or remove the {noun}."
        )


def _with_group_stains(client: Client, fields: list[ImageField], model_mpp: float) -> list[ImageField]:
    """Give the images of each group one stain, as the tiles of one slide have in a run."""
    groups = defaultdict(list)
    for field in fields:
        groups[field.group].append(field)
    parcels = [_Parcel(members[:: len(members) // MOST_GROUP_COLORS + 1]) for members in groups.values()]
    stains = dict(
        zip(
            groups,
            client.gather(client.map(_group_stain, parcels, model_mpp=model_mpp, pure=False)),
            strict=True,
        )
    )
    return [field._replace(stain=stains[field.group]) for field in fields]


def _group_stain(parcel: _Parcel, model_mpp: float) -> Stain:
    return stain_of(field.rgba(model_mpp) for field in parcel.fields if isinstance(field, ImageField))
