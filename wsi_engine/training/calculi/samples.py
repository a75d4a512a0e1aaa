"""Labelled candidates for the `calculi` model: from annotated slides, or from a list of points in images."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from distributed import Client, Future
from pydantic import BaseModel, Field

from wsi_engine.annotations.classes import CALCULUS, UNLABELLED, ClassMap
from wsi_engine.annotations.frames import AnnotationFile
from wsi_engine.common.read_tables import read_table
from wsi_engine.common.validation import checked
from wsi_engine.engine.cluster import broadcast
from wsi_engine.imaging import lumina, pixels
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.stains import Stain, stain_of
from wsi_engine.models.base import Model
from wsi_engine.models.calculi import image_candidates, image_glands, reduce_image
from wsi_engine.models.calculus_sites import GlandMap, Site
from wsi_engine.models.inference import ImageFeatures, lattice_probabilities
from wsi_engine.results.store import OUTLINE_BLOCK, OUTLINE_SHRINK
from wsi_engine.slides.view import resample_image
from wsi_engine.stages.calculi import block_candidates, feature_view, surroundings
from wsi_engine.stages.features import read_tissue
from wsi_engine.stages.survey import Survey, tissue_bounds
from wsi_engine.training.annotated_slides import TILE_SIZE, placed_shapes
from wsi_engine.training.calculi.variants import variant_features
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.discovery import IMAGE_HEADINGS
from wsi_engine.training.fields import SLIDE_CONTEXT, open_image
from wsi_engine.training.slide_discovery import annotated_slides

MPP = lumina.MPP / OUTLINE_SHRINK


class Candidate(NamedTuple):
    body: lumina.Body
    features: np.ndarray
    site: Site


class Labelled(NamedTuple):
    """The labelled candidates of one image or slide."""

    group: str
    identity: str
    features: list[np.ndarray]
    is_calculus: list[bool]
    sites: list[Site]
    marked: int  # calculi in the labels
    found: int  # those that became candidates


class _Row(BaseModel):
    image: str
    label: str
    x: float = Field(ge=0)
    y: float = Field(ge=0)
    mpp: float = Field(ge=0.05, le=2.5)
    group: str | None = None


def labelled_candidates(client: Client, datasets: Sequence[Dataset], tissue: Model) -> list[Labelled]:
    """Find and label the candidates of all datasets. `tissue` maps the glands around them."""
    found, model = [], broadcast(client, tissue)
    for dataset in datasets:
        if dataset.annotations and dataset.annotations.suffix.lower() == ".csv":
            found += _from_list(client, dataset, dataset.annotations, model)
        else:
            slides = annotated_slides(client, dataset, MPP, datasets)
            found += [_from_slide(client, *slide, dataset, model) for slide in slides]
    return found


def _from_slide(
    client: Client, survey: Survey, files: Sequence[AnnotationFile], group: str, dataset: Dataset, model: Future
) -> Labelled:
    geometries, meanings, *_ = placed_shapes(survey, files, dataset)
    geometries = shapely.transform(geometries, lambda points: points / OUTLINE_SHRINK)
    tree, shared = shapely.STRtree(geometries), broadcast(client, survey)
    blocks = survey.slide.extent.cells(OUTLINE_SHRINK).blocks(OUTLINE_BLOCK)
    near = [block for block in blocks if len(tree.query(shapely.box(*block.grow(lumina.REACH))))]
    parts = client.gather([client.submit(_block_candidates, shared, block, model, pure=False) for block in near])
    return _label([each for part in parts for each in part], geometries, meanings, group, survey.slide.fingerprint)


def _block_candidates(survey: Survey, block: Box, model: Model) -> list[Candidate]:
    _, bodies = block_candidates(survey, block)
    if not bodies:
        return []
    around = surroundings(block)
    glands = GlandMap.join(_slide_glands(survey, around, model), around)
    with feature_view(survey) as view:
        return _describe(bodies, view.read, glands)


def _slide_glands(survey: Survey, box: Box, model: Model) -> Iterator[GlandMap]:
    """Yield the map of each tile with tissue in a box of the frame, made with its real neighbors."""
    for index, region in enumerate(survey.slide.regions):
        image, step = Box.of_shape(region.shape), model.layout.lattice_step
        for block in box.relative_to(region).clip(image).blocks(TILE_SIZE):
            tile, window = block.clip(image), block.grow(SLIDE_CONTEXT).clip(image)
            placed = tile.shift(region.left, region.top)
            if not tissue_bounds(survey.tissue, placed.clip(box)).is_empty:
                features = ImageFeatures(model, read_tissue(survey, model.layout, index, window), survey.stain)
                probabilities = lattice_probabilities(model, features, tile.relative_to(window).cells(step))
                yield GlandMap.sample(probabilities, step).placed_at(placed)


def _image_glands(rgba: np.ndarray, stain: Stain, model: Model) -> GlandMap:
    features, step = ImageFeatures(model, rgba, stain), model.layout.lattice_step
    return image_glands(lattice_probabilities(model, features, features.image.cells(step)), step)


def _describe(bodies: Sequence[lumina.Body], read: Callable[[Box], np.ndarray], glands: GlandMap) -> list[Candidate]:
    return [Candidate(body, variant_features(body, read), glands.site(body)) for body in bodies]


def _from_list(client: Client, dataset: Dataset, table: Path, model: Future) -> list[Labelled]:
    required = {"image": IMAGE_HEADINGS, "x": ["x"], "y": ["y"], "label": ["label", "class"]}
    groups: dict[str, list[_Row]] = defaultdict(list)
    for _, cells, _ in read_table(table, required, {"mpp": ["mpp"], "group": ["group"]}).rows:
        numbers = {name: cells[name].replace(",", ".") for name in ("mpp",) if name in cells}
        row = checked(_Row, {"mpp": dataset.mpp, **cells, **numbers}, f"The row for {cells['image']} in {table}")
        groups[(row.group or row.image).casefold()].append(row)
    meanings = ClassMap(dataset.classes).look_up({row.label for rows in groups.values() for row in rows}, table)
    root = dataset.path.absolute()
    futures = [
        client.submit(_label_group, root, *group, meanings, model, pure=False) for group in sorted(groups.items())
    ]
    return [image for images in client.gather(futures) for image in images]


def _label_group(root: Path, group: str, rows: list[_Row], meanings: dict[str, int], model: Model) -> list[Labelled]:
    """Label the images of a group. They share thresholds and stain statistics, as the blocks of a slide do."""
    images = {}
    for name, mpp in sorted({(row.image, row.mpp) for row in rows}):
        original = pixels.from_image(open_image(root / name))
        rgba, frame = resample_image(original, mpp, MPP)
        identity = hashlib.sha256(original.data).hexdigest()[:16]
        images[name] = rgba, reduce_image(rgba), frame.coarser(OUTLINE_SHRINK), identity
    thresholds = lumina.find_thresholds([coarse for _, (coarse, _), _, _ in images.values()])
    labelled, stain = [], stain_of(rgba for rgba, *_ in images.values())
    for name, (rgba, scales, frame, identity) in images.items():
        bodies, read = image_candidates(*scales, thresholds)
        candidates = _describe(bodies, read, _image_glands(rgba, stain, model)) if bodies else []
        own = [row for row in rows if row.image == name]
        points = np.asarray(shapely.points(np.divide([(row.x, row.y) for row in own], frame.downsample)))
        labels = np.array([meanings[row.label] for row in own])
        labelled.append(_label(candidates, points, labels, group, identity))
    return labelled


def _label(
    candidates: Sequence[Candidate], geometries: np.ndarray, meanings: np.ndarray, group: str, identity: str
) -> Labelled:
    """Label each candidate by a point that lies on it, or else by the innermost area that holds its center.

    A Calculus makes it one, Ignore leaves it out, and any other class makes it a negative.
    """
    tree, is_point = shapely.STRtree(geometries), shapely.get_dimensions(geometries) == 0
    features, is_calculus, sites = [], [], []
    found: set[int] = set()
    for body, values, site in candidates:
        near = np.sort(tree.query(shapely.box(*body.box)))
        on_it = [index for index in near[is_point[near]] if _covers(body, geometries[index])]
        around = near[shapely.contains_xy(geometries[near], *body.box.center()[:2]) & ~is_point[near]]
        deciding = on_it or around[-1:].tolist()
        if any(meanings[deciding] != UNLABELLED):
            features.append(values)
            sites.append(site)
            is_calculus.append(CALCULUS in meanings[deciding])
            found.update(index for index in deciding if meanings[index] == CALCULUS)
    return Labelled(
        group=group,
        identity=identity,
        features=features,
        is_calculus=is_calculus,
        sites=sites,
        marked=int((meanings == CALCULUS).sum()),
        found=len(found),
    )


def _covers(body: lumina.Body, point: shapely.Point) -> bool:
    x, y = int(point.x) - body.box.left, int(point.y) - body.box.top
    return 0 <= x < body.box.width and 0 <= y < body.box.height and bool(body.mask[y, x])
