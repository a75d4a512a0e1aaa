"""Finding where on its slide a file's coordinates lie. No annotation format says."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.annotations.classes import REGION, UNLABELLED
from wsi_engine.annotations.own import has_its_id, is_from_result
from wsi_engine.annotations.read import Annotation
from wsi_engine.common.errors import InputError
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import ScanBox
from wsi_engine.imaging.runs import Runs
from wsi_engine.slides.view import Frame
from wsi_engine.vectors.geojson import TISSUE

LEAST_ON_TISSUE = 0.5
BETTER_FIT, LIKE_FIT = 0.15, 0.03
MOST_PROBES = 5000
BOUNDS = "bounds"

log = logging.getLogger(__name__)


class Section(NamedTuple):
    """What placing annotations needs to know of a slide."""

    name: str
    regions: list[ScanBox]
    tissue: Runs
    frame: Frame  # of `tissue`
    glass: tuple[int, int] | None = None  # the corner of the glass, from that of the bounds

    def frames(self) -> dict[str, np.ndarray]:
        """Return, for each frame, the matrix that takes rows of (x, y, 1) to the pixels of a ScanBox."""
        width, height = max(box.right for box in self.regions), max(box.bottom for box in self.regions)
        origins = {BOUNDS: (0, 0), **({"glass": self.glass} if self.glass else {})}
        origins |= {f"region-{number}": box[:2] for number, box in enumerate(self.regions, 1)}
        matrices: dict[str, object] = {name: [(1, 0), (0, 1), origin] for name, origin in origins.items()}
        matrices["turned-right"] = [(0, -1), (1, 0), (0, height)]  # drawn on a view that was turned clockwise
        matrices["turned-left"] = [(0, 1), (-1, 0), (width, 0)]
        return {name: np.array(matrix) for name, matrix in matrices.items()}

    def tissue_pixels(self, box: ScanBox) -> float:
        """Return the area of the tissue in a box, in full-resolution pixels."""
        cells = Box(*map(round, np.divide(box, self.frame.downsample * 2)))
        return runs.area(runs.crop(self.tissue, cells)) * self.frame.downsample[0] * self.frame.downsample[1]


class AnnotationFile(NamedTuple):
    path: Path
    region: int | None = None  # from 1, if its name has one
    is_of_one_region: bool = False  # by its name


def place(
    items: Sequence[Annotation], meanings: Mapping[str, int], file: AnnotationFile, section: Section, frame: str | None
) -> tuple[list[Annotation], str]:
    """Return annotations in the pixels of a ScanBox, and the name of the frame that they were drawn in.

    Raise InputError if they do not lie on the tissue, or if no `frame` is given and it is in doubt.
    """
    frames, path = section.frames(), file.path
    if frame and frame not in frames:
        raise InputError(f"{section.name} has no frame '{frame}'. Its frames are {', '.join(frames)}.")
    labelled = [item.geometry for item in items if meanings[item.name] not in (UNLABELLED, REGION)]
    marked = [item.geometry for item in items if meanings[item.name] == REGION]
    probes = _probes(labelled or marked or [item.geometry for item in items])
    fits = {
        name: float(runs.contains(section.tissue, _moved(probes, matrix) // section.frame.downsample).mean())
        for name, matrix in frames.items()
    }
    known = frame or _by_ids(items, frames) or _by_region(items, file, section, fits)
    name, best = known or BOUNDS, max(fits, key=fits.__getitem__)
    if fits[name] < LEAST_ON_TISSUE or (not known and fits[best] > fits[name] + _margin(best, path)):
        remedy = (
            f"With --frame {best}, {fits[best]:.0%} would. Name the frame that they were drawn in."
            if fits[best] >= LEAST_ON_TISSUE
            else "No other frame fits either: check that they were drawn on this slide."
        )
        raise InputError(
            f"{path}: in the frame '{name}', only {fits[name]:.0%} of the annotations lie on the tissue of "
            f"{section.name}. {remedy}"
        )
    rivals = [key for key in fits if (frames[key] != frames[name]).any() and fits[key] > fits[name] - BETTER_FIT]
    if not known and (rivals := [key for key in rivals if "turned" not in key or _may_be_turned(path)]):
        log.warning("%s is read in the frame '%s', but would also fit --frame %s.", path, name, rivals[0])
    moved = shapely.transform(np.array([item.geometry for item in items]), lambda points: _moved(points, frames[name]))
    return [item._replace(geometry=geometry) for item, geometry in zip(items, moved, strict=True)], name


def _moved(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:2] + matrix[2]


def _may_be_turned(path: Path) -> bool:
    """Tell whether a file may be from ImageScope, which is reported to show a Leica slide turned."""
    return path.suffix.lower() == ".xml"


def _margin(rival: str, path: Path) -> float:
    return LIKE_FIT if "turned" in rival and _may_be_turned(path) else BETTER_FIT


def _by_ids(items: Sequence[Annotation], frames: Mapping[str, np.ndarray]) -> str | None:
    """Return the frame in which one of wsi-engine's own objects has the outline that its id was made from."""
    for item in [item for item in items if item.id and is_from_result(item)][:50]:
        for name, matrix in frames.items():
            if "turned" not in name and has_its_id(item, tuple(matrix[2])):
                return name
    return None


def _by_region(
    items: Sequence[Annotation], file: AnnotationFile, section: Section, fits: Mapping[str, float]
) -> str | None:
    """Choose the frame of a file that may hold one scanned region alone, by its name or by its Tissue outlines."""
    regions = {f"region-{number}": box for number, box in enumerate(section.regions, 1)}
    drawn = sum(item.geometry.area for item in items if item.name == TISSUE.name)
    if len(regions) == 1 or not (file.is_of_one_region or drawn):
        return None
    if not file.is_of_one_region:
        regions = {BOUNDS: Box(0, 0, 2**30, 2**30)} | regions
    fitting = [name for name in regions if fits[name] >= max(fits[name] for name in regions) - LIKE_FIT]
    if drawn:
        misfits = {name: abs(np.log(drawn / (section.tissue_pixels(regions[name]) + 1))) for name in fitting}
        fitting = [name for name in fitting if misfits[name] <= min(misfits.values()) + LIKE_FIT]
    if (named := f"region-{file.region}") in fitting:
        return named
    if len(fitting) > 1 and BOUNDS not in fitting:
        raise InputError(
            f"{file.path} fits {' and '.join(fitting)} of {section.name} alike. "
            f"Name it like {section.name}.{fitting[-1]}.geojson."
        )
    return None if BOUNDS in fitting else fitting[0]


def _probes(geometries: list[BaseGeometry]) -> np.ndarray:
    """Return points spread over the annotations, about as many for each."""
    random, probes = np.random.default_rng(0), []
    chosen = geometries[:: len(geometries) // 250 + 1]
    each = MOST_PROBES // max(len(chosen), 25)
    for geometry in chosen:
        if geometry.area:
            tries = random.uniform(geometry.bounds[:2], geometry.bounds[2:], (MOST_PROBES // 10, 2))
            probes.append(tries[shapely.contains_xy(geometry, *tries.T)][:each])
        probes.append(shapely.get_coordinates(geometry.point_on_surface() if geometry.area else geometry))
    return np.concatenate(probes)
