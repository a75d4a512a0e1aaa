"""The viewer's pictures of one slide, on the grid of the scan's own pixels."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import COLORS, Label, Pattern
from wsi_engine.imaging.morphology import dilate_disk
from wsi_engine.results.store import MapName, SlideStore
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.slides.view import Frame
from wsi_engine.vectors.raster import Rings

SCAN_TILE, OVERLAY_TILE = 256, 512  # as in the page; an overlay's tile costs less than its request
LINE = 2  # pixels; a line has a white edge of one more
GREEN, WHITE, BLACK = (0, 200, 60), (255, 255, 255), (20, 20, 20)

Color = tuple[int, int, int]


class Layer(NamedTuple):
    title: str
    key: str
    legend: dict[str, Color]  # a tile holds 0, or the number of one of these from 1
    is_line: bool = False


# Pink tissue shows through, so none of these is red, pink or purple, and no two layers share a color.
LAYERS = {
    "tumor": Layer("Tumor outline", "t", {"tumor": GREEN}, is_line=True),
    "tissue": Layer("Tissue outline", "o", {"tissue that counts": BLACK}, is_line=True),
    "classes": Layer(
        "Classes", "c", {"benign": COLORS[Label.BENIGN], "cancer": (255, 140, 0), "calculus": COLORS[Label.CALCULUS]}
    ),
    "probability": Layer(
        "Cancer probability",
        "p",
        {"10 to 30%": (200, 255, 255), "30 to 50%": (0, 230, 230), "50 to 80%": (0, 140, 160), "over 80%": (0, 50, 70)},
    ),
    "patterns": Layer("Gleason pattern", "g", {"3": (255, 245, 60), "4 or 5": (90, 45, 0)}),
    "quality": Layer("Flaws", "q", {"mark": (70, 70, 70), "blur": (120, 160, 255), "fat": (150, 190, 0)}),
}
PROBABILITY_STEPS = np.digitize(np.arange(256) / 255, [0.1, 0.3, 0.5, 0.8]).astype(np.uint8)


def tile_box(layer: str, column: int, row: int) -> Box:
    return Box(column, row, column + 1, row + 1).times(SCAN_TILE if layer == "scan" else OVERLAY_TILE)


def scan_tile(slide: SlideVersion, mpp: tuple[float, float], level: int, box: Box) -> bytes:
    """Return a JPEG of a box of the scan, whose pixels are 2 ** level of the scanner's."""
    with slide.view(Frame((2.0**level,) * 2, mpp)) as view:
        return simplejpeg.encode_jpeg(np.ascontiguousarray(view.read(box)), 88, "RGBX", "420")


def overlay_tile(
    store: SlideStore, rings: Callable[[str], Rings], layer: str, level: int, box: Box, *, is_reviewed: bool
) -> bytes:
    """Return a PNG of a layer. `rings` gives the slide's present outlines, by their name in a Verdict."""

    def sample(name: MapName) -> np.ndarray:
        return store.sample(name, box, tuple(np.divide(2**level, store.geometry.frame.downsample)))

    def inside(name: str, margin: int = 0) -> np.ndarray:
        return rings(name).mask(box.grow(margin), (2**level,) * 2)

    if LAYERS[layer].is_line:
        mask = inside(layer, LINE + 1)
        line, edge = mask & dilate_disk(~mask, LINE), ~mask & dilate_disk(mask, 1)
        values = (line + np.uint8(2) * edge)[LINE + 1 : -LINE - 1, LINE + 1 : -LINE - 1]
    elif layer == "classes":
        labels = sample("labels")
        if is_reviewed:
            is_gland = (labels == Label.BENIGN) | (labels == Label.CANCER)
            labels = np.where(is_gland, np.uint8(Label.BENIGN) + inside("tumor"), labels) * inside("tissue")
        values = labels.clip(1) - np.uint8(1)
    elif layer == "probability":
        values = PROBABILITY_STEPS[sample("probabilities")[..., 2]]
    elif layer == "patterns":
        values = (
            np.uint8(1) + (sample("patterns") > 127) if store.geometry.has_patterns else np.zeros(box.shape, np.uint8)
        )
        values[inside("low")], values[inside("high")] = Pattern.LOW, Pattern.HIGH
        values *= inside("tumor")
    else:
        values = sample("quality")
    image, buffer = Image.fromarray(np.ascontiguousarray(values)), io.BytesIO()
    image.putpalette(np.ravel([WHITE, *LAYERS[layer].legend.values(), WHITE]).tolist())
    image.save(buffer, "PNG", transparency=0, compress_level=1)
    return buffer.getvalue()
