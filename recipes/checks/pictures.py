"""The real and the drawn pictures that the checks learn from. All have standard glass and stain."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import openslide
import torch
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage, spatial

from wsi_engine.imaging import pixels
from wsi_engine.imaging.exposure import measure_exposure, sample_squares, standardize
from wsi_engine.models.checks import MPP
from wsi_engine.synthetic.tissue import draw_section, stain_labels
from wsi_engine.training.network.appearance import rescan, restain
from wsi_engine.training.network.atlas import optical_density

THUMBNAIL_MPP = 25  # roughly: a slide's width over 1,000 pixels
SCANS = {  # the second states no pixel size, so that is an estimate
    "skin": ("CMU-1-Small-Region.svs", 0.5),
    "head and neck": ("tcga-cr-7395-01a-01-ts1.svs", 1),
}
# What a run with --hold-out never sees. "even" is every second patient of GlaS, or every second thumbnail.
HELD_OUT = "cedars", "arvaniti", "biopsies", "colon fat", "colon even", "thumbnails even", "skin", "head and neck"


class Picture:
    def __init__(self, image, mpp):
        self.mpp, self.levels = mpp, [np.asarray(image)]
        while min(image.size) > 16:
            image = image.reduce(2)
            self.levels.append(np.asarray(image))
        coarse = self.levels[min(3, len(self.levels) - 1)][..., 1]
        self.spots = (np.argwhere(coarse <= max(235, coarse.min())) + 0.5) / coarse.shape
        self.width_um = min(self.levels[0].shape[:2]) * mpp

    def crop(self, random, side, mpp=MPP):
        """Cut a square near tissue, mirrored past the picture's edge."""
        level = int(np.clip(np.log2(mpp / self.mpp), 0, len(self.levels) - 1))
        rgb, span = self.levels[level], max(round(side * mpp / self.mpp / 2**level), 4)
        for axis, spot in enumerate(self.spots[random.integers(len(self.spots))]):
            size = rgb.shape[axis]
            start = np.clip(spot * size - span / 2, min(0, size - span), max(0, size - span)) + random.normal(
                0, span / 12
            )
            phase = (int(start) + np.arange(span)) % (2 * size)
            rgb = rgb.take(np.minimum(phase, 2 * size - 1 - phase), axis)
        how = Image.Resampling(
            random.choice([Image.Resampling.HAMMING, Image.Resampling.BILINEAR, Image.Resampling.LANCZOS])
        )
        square = np.asarray(Image.fromarray(rgb).resize((side, side), how))
        return np.rot90(square[:: random.choice([-1, 1])], random.integers(4))


def standard(images, mpp):
    """Return images that share one exposure as pictures."""
    scans = [pixels.from_image(image) for image in images]
    exposure = measure_exposure(map(sample_squares, scans[:: len(scans) // 100 + 1]))
    return [Picture(Image.fromarray(standardize(scan, exposure)[..., :3]), mpp) for scan in scans]


def real_sets(data):
    """Return lists of pictures by the name of their set."""

    def rows(path):
        with path.open() as file:
            return list(csv.DictReader(file))

    def add(name, paths, mpp):
        sets[name] += standard([Image.open(path) for path in paths], mpp)

    def grouped(folder, table, key):
        groups = defaultdict(list)
        for row in rows(data / folder / table):
            groups[key(row)].append(data / folder / "images" / row["image"])
        return groups.items()

    sets = defaultdict(list)
    for name, pattern, mpp in (
        ("cedars", "cedars/images/*", 0.5),
        ("tolkach fields", "tolkach-regions/*", 0.5),
        ("rings", "rings/images/*", 1.4),
        ("rings", "rings-small/images/P[15]_D[45]*", 2.9),
        ("biopsies", "panda-biopsies/*.jpg", 1.94),
        ("arvaniti", "arvaniti-cores/*", 0.23),
    ):
        for path in sorted((data / "prostate").glob(pattern)):
            add("cedars with fat" if path.name == "0011.jpg" else name, [path], mpp)
    add("arvaniti", sorted(data.glob("prostate/arvaniti-patches/images/*")), 0.46)
    for _, paths in grouped("prostate/panda-patches", "labels.csv", lambda row: row["slide"]):
        add("panda", paths[::2], 0.97)
    fat = {row["image"]: row["label"] for row in rows(Path(__file__).with_name("fat-model-labelled.csv"))}
    patches = rows(data / "prostate/tolkach-patches/labels.csv")
    images = [Image.open(data / "prostate/tolkach-patches/images" / row["image"]).reduce(2) for row in patches]
    for row, picture in zip(patches, standard(images, 1), strict=True):
        sets[f"tolkach {fat.get(row['image'], row['label'])}"].append(picture)
    for patient, paths in grouped("other-organs/glas", "groups.csv", lambda row: int(row["group"])):
        add("colon odd" if patient % 2 else "colon even", paths, 0.62)
    for _, paths in grouped("other-organs/colon-stroma", "labels.csv", lambda row: row["group"]):
        for path, picture in zip(paths, standard(map(Image.open, paths), 0.5), strict=True):
            sets["colon fat" if "-fat-" in path.name else "colon stroma"].append(picture)
    for index, path in enumerate(sorted(data.glob("marks/marker-thumbnails/*"))):
        add("thumbnails odd" if index % 2 else "thumbnails even", [path], THUMBNAIL_MPP)
    for name, (file, mpp) in SCANS.items():
        slide = openslide.OpenSlide(data / "formats/slides" / file)
        sets[name] = standard([slide.get_thumbnail(slide.dimensions)], mpp)
    return dict(sets)


def _tint(random, depth):
    return tuple(np.uint8(255 * np.exp(-depth * random.uniform([0.1, 0.9, 0.2], [0.9, 1.2, 0.6]))).tolist())


def drawn_cells(random, *, is_fat):
    """Draw empty cells. Those of fat share thin walls; the others lie apart, like cribriform lumens."""
    side, pitch = 320, random.uniform(40, 110)
    grid = np.mgrid[-1 : side / pitch + 1 : 0.87, -1 : side / pitch + 1]
    grid[1, ::2] += 0.5
    centers = (grid.reshape(2, -1).T + random.normal(0, random.uniform(0, 0.25), (grid[0].size, 2))) * pitch
    nearest, second = (
        spatial.KDTree(centers).query(np.indices((side, side)).transpose(1, 2, 0), 2)[0].transpose(2, 0, 1)
    )
    wall = random.uniform(1, 5) if is_fat else random.uniform(14, 40)
    is_wall = (second - nearest < wall) | (nearest > pitch * random.uniform(*((0.47, 0.9) if is_fat else (0.2, 0.5))))
    tissue = Image.new("RGB", (side, side), _tint(random, random.uniform(0.15 if is_fat else 0.4, 0.9)))
    for x, y in random.uniform(0, side, (random.integers(20) if is_fat else random.integers(1200), 2)):
        ImageDraw.Draw(tissue).circle((x, y), 3, _tint(random, 1.6))
    return Picture(Image.fromarray(np.where(is_wall[..., None], np.asarray(tissue), np.uint8(255))), 1)


def drawing(random):
    """Draw something in the colors of H&E that is no tissue, as test slides are. It has no true size."""
    side = 512
    if random.random() < 0.2:
        labels = draw_section(1400, 1400, 300, random.integers(1000)).labels[300:1000, 300:1000]
        return standard([Image.fromarray(stain_labels(labels))], 0.5 * 2 ** random.uniform(-1, 2))[0]
    image = Image.new("RGB", (side, side), _tint(random, random.uniform(0.2, 1)))
    pen = ImageDraw.Draw(image)
    for radius in sorted(np.exp(random.uniform(0, 4.5, random.integers(5))), reverse=True):
        color, stretch = _tint(random, random.choice([0, 0.5, 1, 1.5])), random.choice([1, 1, 2, 3, 40])
        draw, width = random.choice([pen.ellipse, pen.ellipse, pen.rectangle]), random.choice([0, radius / 3])
        for x, y in random.uniform(
            0, side, (int(random.uniform(0.02, 0.3) * side**2 / radius**2 / 3 / stretch) + 1, 2)
        ):
            box = x, y, x + 2 * radius * stretch, y + 2 * radius
            draw(box, *((None, color, int(width) + 1) if width else (color,)))
    noise = ndimage.gaussian_filter(
        random.normal(size=(side, side, random.choice([1, 3]))), (*[random.choice([0, 0, 1, 2, 4, 10])] * 2, 0)
    )
    rgb = np.asarray(
        image.filter(ImageFilter.GaussianBlur(random.uniform(0, 1.4) ** 2))
    ) + noise / noise.std() * random.choice([0, 3, 8, 16, 30])
    return Picture(Image.fromarray(rgb.clip(0, 255).astype(np.uint8)), 2 ** random.uniform(-1.5, 1.5))


def as_scanned(crops, chance, spread=0.2):
    """Return crops as a tensor, as some lab might have stained and scanned them."""
    density = optical_density(torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2).float())
    return rescan(restain(density * chance.normal(spread).exp(), chance.normal(0.12, 3, 1, 1).exp(), chance), chance)
