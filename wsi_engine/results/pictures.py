"""A slide's tumor map, and the close-ups of its foci."""

import io
import math

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import COLORS, PATTERN_COLORS, Label, Pattern
from wsi_engine.imaging.quality import Quality
from wsi_engine.results.records import Measures
from wsi_engine.results.store import SlideStore
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.slides.view import Frame
from wsi_engine.vectors.outlines import Polygons
from wsi_engine.vectors.raster import rasterize

MAP = "map"
MAP_SIDE, CLOSE_UP_SIDE = 576, 448
CLOSE_UP_SHRINKS = 1, 2, 4, 8  # the last shows 1.8 mm
BAR_LENGTHS_MM = 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20
BAR_HEIGHT = 40
FLAW_COLORS = {Quality.MARK: (70, 70, 70), Quality.BLUR: (204, 121, 167), Quality.FAT: (190, 190, 190)}
PALETTE = np.array([COLORS[label] for label in Label], np.uint8)
FLAW_PALETTE = np.array([(0, 0, 0), *(FLAW_COLORS[kind] for kind in Quality if kind)], np.uint8)


def as_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=60, optimize=True)
    return buffer.getvalue()


def map_legend(measures: Measures) -> dict[str, tuple[int, int, int]]:
    """Return the colors of a slide's map by their meaning."""
    has_glands = measures.cancer_mm2 is not None
    colors = {
        label.name.lower(): COLORS[label]
        for label in Label
        if label and (has_glands or label in (Label.BENIGN, Label.CANCER))
    }
    if measures.is_graded:
        colors["cancer of pattern 3"], colors["of pattern 4 or 5"] = colors.pop("cancer"), PATTERN_COLORS[Pattern.HIGH]
    return colors | {kind.name.lower(): color for kind, color in FLAW_COLORS.items()}


def draw_map(store: SlideStore, tissue: Polygons, tumors: Polygons) -> Image.Image:
    """Draw the labels and flaws, with tissue and tumor outlined. Its longer side has MAP_SIDE pixels."""
    frame, extent = store.geometry.frame, store.geometry.extent
    shrink = 2 ** max(int(math.log2(max(extent.shape) / MAP_SIDE)), 0)
    labels, flaws = (
        store.sample("labels", extent.cells(shrink), shrink),
        store.sample("quality", extent.cells(shrink), shrink),
    )
    rgb = PALETTE.take(labels, axis=0)
    if store.geometry.has_patterns:
        is_high = store.sample("patterns", extent.cells(shrink), shrink) > 127
        rgb[is_high & (labels == Label.CANCER)] = PATTERN_COLORS[Pattern.HIGH]
    rgb[flaws > 0] = FLAW_PALETTE[flaws[flaws > 0]]
    size_mm = np.multiply(extent[2:], frame.mpp) / 1000
    pixels_per_mm = MAP_SIDE / size_mm.max()
    width, height = np.maximum(np.rint(size_mm * pixels_per_mm), 1).astype(int).tolist()
    image = Image.fromarray(rgb).resize((width, height), Image.Resampling.BOX)
    for polygons, color in ((tissue, "gray"), (tumors, "black")):
        draw_outlines(image, polygons, np.multiply(frame.slide_mpp, pixels_per_mm / 1000), color, 1)
    return _with_scale_bar(image, pixels_per_mm, MAP_SIDE)


def draw_close_up(slide: SlideVersion, frame: Frame, focus: shapely.Polygon) -> Image.Image:
    """Draw the slide around a focus. Of a large one, a part."""
    left, top, right, bottom = np.divide(focus.bounds, frame.downsample * 2)
    fitting = [shrink for shrink in CLOSE_UP_SHRINKS if 1.2 * max(right - left, bottom - top) < shrink * CLOSE_UP_SIDE]
    coarse = frame.coarser(min(fitting, default=CLOSE_UP_SHRINKS[-1]))
    center = (focus.envelope.centroid if fitting else focus.representative_point()).coords[0]
    box = Box(0, 0, 0, 0).shift(*map(int, np.divide(center, coarse.downsample))).grow(CLOSE_UP_SIDE // 2)
    with slide.view(coarse) as view:
        rgb = view.read(box)[..., :3]
    moved = shapely.transform(focus, lambda points: points / coarse.downsample - box[:2])
    inside = rasterize(moved, Box.of_shape(box.shape))
    image = Image.fromarray(np.where(inside[..., None], rgb, rgb // 2 + 128))  # what is not this focus is pale
    draw_outlines(image, np.array([moved]), np.ones(2), "black", 2)
    return _with_scale_bar(image, 1000 / coarse.mpp[0], CLOSE_UP_SIDE)


def draw_outlines(image: Image.Image, polygons: Polygons, scale: np.ndarray, color: str, width: int) -> None:
    """Draw polygons, whose coordinates are multiplied by `scale`. Rings of only a few pixels are left out."""
    pen, rings = ImageDraw.Draw(image), shapely.get_rings(polygons)
    for ring in rings[shapely.length(rings) * scale.max() > 12]:
        pen.line((shapely.get_coordinates(ring) * scale).ravel().tolist(), color, width)


def _with_scale_bar(image: Image.Image, pixels_per_mm: float, width: int) -> Image.Image:
    page = Image.new("RGB", (width, image.height + BAR_HEIGHT), "white")
    page.paste(image)
    bar_mm = max((mm for mm in BAR_LENGTHS_MM if mm * pixels_per_mm <= width / 3), default=BAR_LENGTHS_MM[0])
    pen, end = ImageDraw.Draw(page), 12 + round(bar_mm * pixels_per_mm)
    pen.rectangle((12, image.height + 18, end, image.height + 23), "black")
    pen.text((end + 10, image.height + 7), f"{bar_mm:g} mm", "black", ImageFont.load_default(width // 26))
    return page
