"""The one rule for what drawn outlines mean. Corrections, training and evaluation all read a file through it.

The inner outline wins. A file with a Tissue outline or with wsi-engine's glands is a review: it rings all tumor, and
the rest of the tissue has none. In a review, whatever a person drew or changed lies over what a run wrote. A run's
areas of a pattern never say what is tumor, and count only where their class was changed.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.annotations.classes import REGION, TRUTH_BITS, UNLABELLED, ClassMap
from wsi_engine.annotations.frames import AnnotationFile, Section, place
from wsi_engine.annotations.own import is_untouched
from wsi_engine.annotations.read import Annotation
from wsi_engine.annotations.truth import EXACT_TRUTHS, Truth
from wsi_engine.common.errors import InputError
from wsi_engine.imaging.labels import Label, Pattern
from wsi_engine.settings import LabelSettings, TumorRule
from wsi_engine.vectors.geojson import TISSUE, TUMOR

IN_TUMOR = Truth.CANCER, Truth.TUMOR_REGION
NOT_IN_TUMOR = Truth.STROMA, Truth.BENIGN, Truth.NOT_CANCER, UNLABELLED
NOTHING = shapely.Polygon()

Shape = tuple[BaseGeometry, int]  # a single geometry, and its meaning
log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    """What a review says of a section."""

    tissue: BaseGeometry
    tumor: BaseGeometry  # inside the tissue
    stroma: BaseGeometry  # outside the tumor, and drawn as such
    low: BaseGeometry  # inside the tumor, and drawn as pattern 3
    high: BaseGeometry  # the same of pattern 4 or 5

    @staticmethod
    def applied(truth: np.ndarray, *, in_tissue: np.ndarray, in_tumor: np.ndarray) -> np.ndarray:
        """Return painted shapes with the verdict on them: epithelium is cancer inside the tumor, and benign outside."""
        is_gland = (truth > 0) & (truth & Truth.STROMA == 0)
        inside = np.where(is_gland, Truth.CANCER, Truth.TUMOR_REGION)
        outside = np.where(is_gland, Truth.BENIGN, np.where(truth == Truth.STROMA, Truth.STROMA, Truth.NOT_CANCER))
        return (np.where(in_tumor, inside, outside) * in_tissue).astype(np.uint8)


class Drawing(NamedTuple):
    """A file's meaning, in the pixels of a ScanBox."""

    shapes: list[Shape]  # later ones cover earlier ones
    verdict: Verdict | None  # of a review
    frame: str  # that it was drawn in
    grades: tuple[BaseGeometry, BaseGeometry]  # the areas that were drawn as pattern 3, and as 4 or 5
    tissue_outline: BaseGeometry | None = None  # of a review that has one


def interpret(
    items: Sequence[Annotation],
    file: AnnotationFile,
    section: Section,
    settings: LabelSettings,
    *,
    model_tissue: BaseGeometry | None = None,
) -> Drawing:
    """Place a file's annotations on their slide, and say what they mean.

    With `model_tissue` the file is taken as a review in any case, and that is its tissue if it outlines none.
    """
    classes, path = ClassMap(settings.classes), file.path
    items = _without_lines(items, classes, file)
    items = [item for item in items if not item.predicted_pattern == classes.pattern(item.name) != Pattern.NONE]
    meanings = classes.look_up({item.name for item in items}, path)
    if not items or (model_tissue is None and not any(meanings.values())):
        raise InputError(f"{path} labels nothing. Give its objects classes such as Tumor, Benign and Stroma.")
    items, frame = place(items, meanings, file, section, settings.frame)
    grades = _grades(items, classes)
    items = [item for item in items if not (item.predicted_pattern and meanings[item.name] in IN_TUMOR)]
    outlines = [item.geometry for item in items if _is_named(item, TISSUE.name) and meanings[item.name] == REGION]
    regions = [item.geometry for item in items if meanings[item.name] == REGION]
    others = [item for item in items if meanings[item.name] != REGION]
    has_glands = any(item.predicted in (Label.BENIGN, Label.CANCER) for item in items)
    if settings.fill_stroma and not regions:
        raise InputError(f"{path} marks no region for --fill-stroma. Draw one, and give it the class Region*.")
    ground = int(Truth.STROMA) if settings.fill_stroma or has_glands else REGION
    if model_tissue is None and not has_glands and not 0 < len(outlines) == len(regions):  # Region* marks a part
        shapes = _parts((geometry, ground) for geometry in regions) + _outside_in(others, meanings)
        return Drawing(shapes, None, frame, grades)
    if not outlines and model_tissue is None:
        regions = regions or [item.geometry for item in others]
    tissue = _union(outlines or ([model_tissue] if model_tissue is not None else regions))
    shapes, tissue_left, tumor, stroma = _review(others, meanings, tissue, math.prod(section.frame.slide_mpp))
    verdict = Verdict(tissue_left, tumor, stroma, *(area & tumor if area.area else area for area in grades))
    return Drawing(_parts([(tissue, ground)]) + shapes, verdict, frame, grades, tissue if outlines else None)


def _grades(items: Sequence[Annotation], classes: ClassMap) -> tuple[BaseGeometry, BaseGeometry]:
    patterns: dict[str, int] = {name: classes.pattern(name) for name in {item.name for item in items}}
    graded = [
        shape for shape in _outside_in([item for item in items if patterns[item.name]], patterns) if shape[0].area
    ]
    low, high = (_paint(NOTHING, graded, adding=[each], removing=list(Pattern)) for each in (Pattern.LOW, Pattern.HIGH))
    return low, high


def _without_lines(items: Sequence[Annotation], classes: ClassMap, file: AnnotationFile) -> list[Annotation]:
    """Leave out lines, such as rulers. Raise InputError for one that was meant to outline tissue."""
    lines = [item for item in items if shapely.get_dimensions(item.geometry) == 1]
    if meant := sorted({item.name for item in lines if (classes.find(item.name) or 0) & (TRUTH_BITS | REGION)}):
        raise InputError(
            f"{file.path} has a line of the class '{meant[0]}', which encloses no area. "
            "Draw it again with the polygon or the brush, or delete it."
        )
    if lines:
        log.warning("%s: %d lines enclose no area and are left out.", file.path, len(lines))
    return [item for item in items if shapely.get_dimensions(item.geometry) != 1]


def _review(
    items: Sequence[Annotation], meanings: Mapping[str, int], tissue: BaseGeometry, pixel_um2: float
) -> tuple[list[Shape], BaseGeometry, BaseGeometry, BaseGeometry]:
    """Return the shapes that say what is epithelium, and the verdict's tissue, tumor and stroma."""
    kinds = defaultdict(list)
    for item in items:
        if item.predicted in (Label.BENIGN, Label.CANCER):
            kinds["kept" if meanings[item.name] == EXACT_TRUTHS[Label(item.predicted)] else "changed"].append(item)
        else:
            kinds["ring" if item.name == TUMOR.name and is_untouched(item, pixel_um2) else "drawn"].append(item)
    kept, changed, rings, drawn = (kinds[kind] for kind in ("kept", "changed", "ring", "drawn"))
    tumor = _follow_glands(_union(item.geometry for item in rings), kept, changed, meanings, pixel_um2)
    outlines = [shape for shape in _outside_in([*drawn, *changed], meanings) if shape[0].area]
    left_out = _paint(NOTHING, outlines, adding=[UNLABELLED], removing=range(1, TRUTH_BITS + 1))
    tissue -= left_out
    tumor = _paint(tumor, outlines, adding=IN_TUMOR, removing=NOT_IN_TUMOR) & tissue
    stroma = _paint(NOTHING, outlines, adding=[Truth.STROMA], removing=range(TRUTH_BITS + 1)) & tissue
    said = [item for item in [*drawn, *changed] if item.predicted or not _is_ring(item, meanings)]
    shapes = _parts((item.geometry, int(Truth.EPITHELIUM)) for item in kept) + _outside_in(said, meanings)
    return shapes, tissue, tumor, stroma


def _follow_glands(
    tumor: BaseGeometry,
    kept: Sequence[Annotation],
    changed: Sequence[Annotation],
    meanings: Mapping[str, int],
    pixel_um2: float,
) -> BaseGeometry:
    """Redraw a run's tumor around glands whose class was changed, so that their lumens and stroma go with them."""
    added, removed = (
        _union(_filled(item) for item in changed if item.predicted == label and meanings[item.name] in now)
        for label, now in ((Label.BENIGN, IN_TUMOR), (Label.CANCER, NOT_IN_TUMOR))
    )
    if added.is_empty and removed.is_empty:
        return tumor
    reach = TumorRule().merge_distance_um / math.sqrt(pixel_um2)

    def grown(area: BaseGeometry, distance: float) -> BaseGeometry:
        return area.simplify(reach / 25).buffer(distance, quad_segs=4)  # every corner would take many times as long

    around = grown(added | removed, 2 * reach)
    shapely.prepare(around)
    near = [item for item in kept if around.intersects(item.geometry)]
    cancer, benign = (
        _union(_filled(item) & around for item in near if item.predicted == label)
        for label in (Label.CANCER, Label.BENIGN)
    )
    cancer |= added
    merged = grown(grown(cancer, reach / 2), -reach / 2) | cancer
    return (tumor - (grown(removed, reach) - merged)) | ((merged & grown(added, reach)) - benign)


def _paint(
    area: BaseGeometry, shapes: Sequence[Shape], *, adding: Sequence[int], removing: Sequence[int]
) -> BaseGeometry:
    """Add shapes of some meanings to an area and cut those of others out of it, in their order."""
    deciding = [shape for shape in shapes if shape[1] in adding or shape[1] in removing]
    for is_added, layer in groupby(deciding, lambda shape: shape[1] in adding):
        if is_added or not area.is_empty:
            painted = _union(geometry for geometry, _ in layer)
            area = area | painted if is_added else area - painted
    return area


def _outside_in(items: Sequence[Annotation], meanings: Mapping[str, int]) -> list[Shape]:
    shapes = _parts((item.geometry, meanings[item.name]) for item in items)
    return sorted(
        shapes, key=lambda shape: -np.nan_to_num(shapely.area(shapely.polygons(shapely.get_exterior_ring(shape[0]))))
    )


def _parts(shapes: Iterable[Shape]) -> list[Shape]:
    return [
        (part, meaning) for geometry, meaning in shapes for part in shapely.get_parts(geometry) if not part.is_empty
    ]


def _union(geometries: Iterable[BaseGeometry]) -> BaseGeometry:
    return shapely.union_all([NOTHING, *(geometry for geometry in geometries if geometry.area)])


def _filled(item: Annotation) -> BaseGeometry:
    return _union(shapely.Polygon(part.exterior) for part in shapely.get_parts(item.geometry) if part.area)


def _is_named(item: Annotation, name: str) -> bool:
    return item.name.casefold() == name.casefold()


def _is_ring(item: Annotation, meanings: Mapping[str, int]) -> bool:
    """Tell whether an outline rings glands and stroma alike, and so does not say which is which."""
    is_tumor = _is_named(item, TUMOR.name) or _is_named(item, "Tumour")
    is_tumor |= item.stated_um2 is not None and meanings[item.name] == Truth.CANCER  # a stored review's pattern
    return item.geometry.area > 0 and (is_tumor or meanings[item.name] in (Truth.TUMOR_REGION, Truth.NOT_CANCER))
