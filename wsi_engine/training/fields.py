"""Labelled fields of view. A field is a small description that travels to a worker, which loads it as an example."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from shapely.geometry.base import BaseGeometry

from wsi_engine.annotations.classes import TRUTH_BITS, ClassMap
from wsi_engine.annotations.meaning import Verdict
from wsi_engine.annotations.truth import Truth
from wsi_engine.common.errors import InputError
from wsi_engine.imaging import pixels
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import Pattern
from wsi_engine.imaging.stains import Stain
from wsi_engine.models.base import FeatureExtractor, Layout
from wsi_engine.models.inference import ImageFeatures
from wsi_engine.slides.planes import LARGEST_PICTURE_PIXELS
from wsi_engine.slides.view import resample_image, resize_labels
from wsi_engine.stages.features import read_tissue
from wsi_engine.stages.survey import Survey
from wsi_engine.training.dataset import Dataset
from wsi_engine.vectors.raster import draw, rasterize

NO_POINTS = np.empty((0, 3), np.int64)
SLIDE_CONTEXT = 384  # real neighbors around an annotated tile; a multiple of every model's alignment

MASK_VALUES = {"0": "ignore", "1": "stroma", "2": "benign", "3": "cancer"}
MASK_COLORS = {  # the paper's: red is high-grade cancer and yellow low-grade
    "#ff0000": "cancer",
    "#ffff00": "cancer",
    "#0000ff": "benign",
    "#00ffff": "stroma",
    "#000000": "ignore",
    "#ffffff": "ignore",
}


class Example(NamedTuple):
    """A field at a model's pixel size."""

    name: str
    source: str  # the name of the image or slide
    group: str
    dataset: Dataset
    identity: str  # a hash of the pixels, or of the slide
    rgba: np.ndarray
    truth: np.ndarray  # Truth values
    patterns: np.ndarray  # Pattern values
    points: np.ndarray  # rows of x, y and truth, where the user placed training windows
    stain: Stain
    mpp: float
    scored: Box  # the part that is not just context
    read: Callable[[Layout], np.ndarray]  # its pixels as a model with a zoom, or one that keeps the glass, wants them
    is_patch: bool = False
    is_review: bool = False  # its truth rings the tumor itself

    def features(self, model: FeatureExtractor) -> ImageFeatures:
        is_usual = model.layout.zoom == 1 and not model.layout.keeps_glass
        return ImageFeatures(model, self.rgba if is_usual else self.read(model.layout), self.stain)

    @property
    def seed(self) -> int:
        return int(
            hashlib.sha256(f"{self.identity}{self.name.removeprefix(self.source)}".encode()).hexdigest()[:8],
            16,
        )


class ImageField(NamedTuple):
    """An image with a mask, or a patch with one truth."""

    image: Path
    labels: Path | int
    mpp: float
    group: str
    dataset: Dataset
    stain: Stain | None = None  # of its group
    pattern: Pattern = Pattern.NONE  # of a patch

    @property
    def name(self) -> str:
        return self.image.name

    def rgba(self, model_mpp: float) -> np.ndarray:
        return resample_image(pixels.from_image(open_image(self.image)), self.mpp, model_mpp)[0]

    def load(self, model_mpp: float) -> Example:
        assert self.stain is not None
        original = pixels.from_image(open_image(self.image))
        rgba, frame = resample_image(original, self.mpp, model_mpp)
        if isinstance(self.labels, Path):
            truth, patterns = read_mask(self.labels, ClassMap(self.dataset.classes))
            if truth.shape != original.shape[:2]:
                raise InputError(
                    f"{self.labels} has {truth.shape[1]} × {truth.shape[0]} pixels, and its image has "
                    f"{original.shape[1]} × {original.shape[0]}. Export both at one size."
                )
            truth, patterns = (resize_labels(each, rgba.shape[:2], frame.downsample) for each in (truth, patterns))
        else:
            truth, patterns = (np.full(rgba.shape[:2], value, np.uint8) for value in (self.labels, self.pattern))
        identity = hashlib.sha256(original.data).hexdigest()[:16]
        whole, is_patch = Box.of_shape(rgba.shape), not isinstance(self.labels, Path)
        return Example(
            name=self.name,
            source=self.name,
            group=self.group,
            dataset=self.dataset,
            identity=identity,
            rgba=rgba,
            truth=truth,
            patterns=patterns,
            points=NO_POINTS,
            stain=self.stain,
            mpp=frame.mpp[0],
            scored=whole,
            read=lambda layout: resample_image(original, self.mpp, model_mpp, layout.zoom)[0],
            is_patch=is_patch,
        )


class SlideField(NamedTuple):
    """One annotated tile of a slide. Its geometry is in pixels of the survey's frame."""

    survey: Survey  # with the tissue near the tile only
    group: str
    dataset: Dataset
    region: int
    tile: Box
    areas: list[tuple[BaseGeometry, int]]  # each with its truth; later ones cover earlier ones
    points: np.ndarray
    verdict: Verdict | None = None
    grades: Sequence[BaseGeometry] = ()  # the areas of pattern 3, and of 4 or 5

    @property
    def name(self) -> str:
        return f"{self.survey.slide.version.path.name} at {self.tile.left}, {self.tile.top}"

    def load(self, model_mpp: float) -> Example:
        slide = self.survey.slide
        region = slide.regions[self.region]
        box = self.tile.grow(SLIDE_CONTEXT).clip(region)
        rgba = read_tissue(self.survey, None, self.region, box.relative_to(region))
        scored, truth = self.tile.relative_to(box), np.zeros(box.shape, np.uint8)
        for area, value in self.areas:
            draw(truth[scored.slices], self.tile, area, value)
        if self.verdict:
            in_tissue, in_tumor = (rasterize(area, self.tile) for area in (self.verdict.tissue, self.verdict.tumor))
            truth[scored.slices] = Verdict.applied(truth[scored.slices], in_tissue=in_tissue, in_tumor=in_tumor)
        patterns = np.zeros(box.shape, np.uint8)
        for area, pattern in zip(self.grades, (Pattern.LOW, Pattern.HIGH), strict=False):
            draw(patterns[scored.slices], self.tile, area, pattern)
        points = self.points - (box.left, box.top, 0)
        return Example(
            name=self.name,
            source=slide.version.path.name,
            group=self.group,
            dataset=self.dataset,
            identity=slide.fingerprint,
            rgba=rgba,
            truth=truth,
            patterns=patterns * (truth & Truth.CANCER > 0),
            points=points,
            stain=self.survey.stain,
            mpp=slide.frame.mpp[0],
            scored=scored,
            read=lambda layout: read_tissue(
                self.survey, layout, self.region, box.relative_to(region).times(layout.zoom)
            ),
            is_review=bool(self.verdict),
        )


Field = ImageField | SlideField


def open_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            if image.width * image.height > LARGEST_PICTURE_PIXELS:
                raise Image.DecompressionBombError(f"it has more than {LARGEST_PICTURE_PIXELS:,} pixels")
            return image.copy()
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Export it again, as PNG tiles.") from error


def read_mask(path: Path, classes: ClassMap) -> np.ndarray:
    """Return truths and patterns, shape (2, height, width), from a mask of label values or of the paper's colors.

    Other values and colors need the user's map.
    """
    image = open_image(path)
    if image.mode in ("1", "L", "I", "I;16"):
        return _translate(np.asarray(image).astype(np.int64), "{}", MASK_VALUES, classes, path)
    rgba = pixels.from_image(image).astype(np.int32)
    red, green, blue = (rgba[..., channel] * (rgba[..., 3] > 0) for channel in range(3))
    colors = red << 16 | green << 8 | blue
    if image.mode == "P" and not {f"#{color:06x}" for color in np.unique(colors)} <= MASK_COLORS.keys():
        return _translate(np.asarray(image), "{}", MASK_VALUES, classes, path)
    if red.max() < 255 and ((green == blue) & ((green == red) | (green == 0))).all():  # gray, or red alone
        return _translate(red, "{}", MASK_VALUES, classes, path)
    return _translate(colors, "#{:06x}", MASK_COLORS, classes, path)


def _translate(codes: np.ndarray, spelling: str, usual: dict[str, str], classes: ClassMap, path: Path) -> np.ndarray:
    present = np.unique(codes[np.diff(codes, axis=1, prepend=-1) != 0])
    names = [spelling.format(code) for code in present.tolist()]
    names = [usual.get(name, name) if classes.find(name) is None else name for name in names]
    truths = classes.look_up(names, path)
    meanings = [[truths[name] & TRUTH_BITS for name in names], list(map(classes.pattern, names))]
    return np.array(meanings, np.uint8)[:, np.searchsorted(present, codes)]
