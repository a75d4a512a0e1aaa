"""Generated tissue of known geometry. It tests the machinery, and says nothing about accuracy."""

from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFilter

from wsi_engine.imaging.labels import Label
from wsi_engine.synthetic.scn_writer import GLASS


class Look(NamedTuple):
    cytoplasm: tuple[int, int, int]
    nucleus: tuple[int, int, int]
    nucleus_radii: tuple[int, int]
    pixels_per_nucleus: int


LOOKS = {
    Label.STROMA: Look((222, 130, 186), (112, 58, 138), (7, 2), 2200),
    Label.BENIGN: Look((204, 164, 214), (74, 44, 128), (3, 3), 130),
    Label.CANCER: Look((172, 120, 192), (102, 58, 146), (8, 7), 520),
}


class Section(NamedTuple):
    labels: np.ndarray
    glands: list[tuple[Label, shapely.Polygon]]
    outline: shapely.Polygon


def draw_section(width: int, height: int, tumor_radius: float, seed: int) -> Section:
    """Return an oval of stroma at 0.5 µm a pixel, with large benign glands, and a tumor of small glands on its left."""
    random = np.random.default_rng(seed)
    outline = shapely.transform(shapely.Point(1, 1).buffer(0.92), lambda xy: xy * (width / 2, height / 2))
    tumor = shapely.Point(0.38 * width, 0.5 * height).buffer(tumor_radius)
    image = Image.new("L", (width, height))
    pen = ImageDraw.Draw(image)
    pen.polygon(list(outline.exterior.coords), Label.STROMA.value)
    glands = []
    for label, pitch, radius, lumen, room in (
        (Label.BENIGN, 400, 140, 0.5, outline.buffer(-170) - tumor.buffer(200)),
        (Label.CANCER, 170, 68, 0.25, outline.buffer(-100) & tumor),
    ):
        for center in np.mgrid[pitch // 2 : width : pitch, pitch // 2 : height : pitch].reshape(2, -1).T:
            x, y = center + random.uniform(-0.05, 0.05, 2) * pitch
            if room.contains(shapely.Point(x, y)):
                size = radius * random.uniform(0.85, 1.05)
                pen.circle((x, y), size, label.value)
                pen.circle((x, y), size * lumen, Label.BACKGROUND.value)
                glands.append((label, shapely.Point(x, y).buffer(size)))
    return Section(np.asarray(image), glands, outline)


def stain_labels(labels: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return RGB that looks somewhat like H&E, with another texture for each label."""
    random = np.random.default_rng(seed)
    height, width = labels.shape
    canvas = Image.new("RGB", (width, height), GLASS)
    for label, look in LOOKS.items():
        layer = Image.new("RGB", (width, height), look.cytoplasm)
        pen = ImageDraw.Draw(layer)
        centers = random.integers((width, height), size=(labels.size // look.pixels_per_nucleus, 2))
        across, down = look.nucleus_radii
        for x, y in centers[labels[centers[:, 1], centers[:, 0]] == label].tolist():
            pen.ellipse((x - across, y - down, x + across, y + down), look.nucleus)
        canvas.paste(layer, mask=Image.fromarray(labels == label))
    grain = random.integers(-6, 7, labels.shape, np.int16) * (labels > 0)
    return (np.asarray(canvas.filter(ImageFilter.BoxBlur(0.5))) + grain[..., None]).astype(np.uint8)


def draw_calculus(rgb: np.ndarray, x: int, y: int, radius: int) -> None:
    """Paint a smooth disk with faint concentric layers."""
    ys, xs = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    distance = np.hypot(xs, ys)
    layers = (200, 120, 185) + 7 * np.sin(distance / 3)[..., None]
    rgb[y - radius : y + radius + 1, x - radius : x + radius + 1][distance <= radius] = layers[distance <= radius]
