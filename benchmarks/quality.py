"""How often each check of a slide fires on real tissue that its networks never saw, and on spoiled copies of it.

python -m recipes.checks ../shared/data held-out.npz --hold-out
python -m benchmarks.quality ../shared/data held-out.npz [PART...]
"""

import csv
import math
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path

import numpy as np
import openslide
import shapely
from PIL import Image, ImageFilter
from scipy import ndimage

from wsi_engine.common.errors import SlideError
from wsi_engine.imaging import pixels, quality, runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import Exposure, measure_exposure, sample_squares, standardize
from wsi_engine.imaging.quality import Quality
from wsi_engine.models import checks
from wsi_engine.stages.survey import join_overviews, open_slide, overview_block, scanned_blocks

GLASS = 243
HEMATOXYLIN, BLUED, DAB = np.array([[1, 1.08, 0.45], [1, 0.85, 0.35], [0.35, 0.73, 1]])  # optical densities
CAUSES = {"color": "another color", "eosin": "no eosin", "exchanged": "exchanged", "size": "said to", "blur": "focus"}
NUMBERS = count()


def opened(pattern):
    return [Image.open(path).convert("RGB") for path in sorted(data.glob(pattern))]


def paved(images, side):
    columns = math.ceil(math.sqrt(len(images)))
    slide = Image.new("RGB", (columns * side, math.ceil(len(images) / columns) * side), (GLASS,) * 3)
    for index, image in enumerate(images):
        slide.paste(image.crop((0, 0, side, side)), (index % columns * side, index // columns * side))
    return slide


def scan(name):
    slide = openslide.OpenSlide(data / "formats/slides" / name)
    return slide.get_thumbnail(slide.dimensions)


def unseen_prostate():
    """Yield the name of each set, its slides, and their pixel size."""
    tiles = opened("prostate/cedars/images/*")
    yield "Cedars", tiles[:9] + tiles[10:], 0.5  # the tenth holds fat
    patches = opened("prostate/arvaniti-patches/images/*")
    yield "Arvaniti", [paved(patches[start::12][:16], 375) for start in range(12)], 0.46
    yield "PANDA biopsies", opened("prostate/panda-biopsies/*.jpg"), 1.94


def survey(image, mpp):
    """Return the survey of an image, or the cause of its refusal."""
    image.save(path := scratch / f"{next(NUMBERS)}.png", compress_level=0)
    try:
        slide = open_slide(path, 0.5, mpp)
        return join_overviews(slide, [overview_block(slide, block) for block in scanned_blocks(slide)])
    except SlideError as error:
        return next(cause for cause, words in CAUSES.items() if words in str(error))
    finally:
        path.unlink()


def outcome(image, mpp):
    found = survey(image, mpp)
    if isinstance(found, str):
        return f"failed ({found})"
    return "flagged" if found.likeness.is_foreign or found.likeness.doubts_size else "passed"


def restained(change):
    def spoil(image, mpp):
        rgb = np.asarray(image, np.float32)
        white = np.percentile(rgb[::4, ::4], 99.5, axis=(0, 1)).max()
        densities = change(-np.log(np.clip(rgb / white, 0.01, 1)))
        return Image.fromarray(np.rint(white * np.exp(-densities)).astype(np.uint8)), mpp

    return spoil


SPOILED = {
    "as it is": lambda image, mpp: (image, mpp),
    "faded to 0.25": restained(lambda each: each / 4),
    "dense, 1.8": restained(lambda each: each * 1.8),
    "hematoxylin alone": restained(lambda each: each[..., :1] * HEMATOXYLIN),
    "pale and blue": restained(lambda each: each[..., :1] * BLUED / 3),
    "with weak DAB": restained(lambda each: (each[..., :1] * HEMATOXYLIN + each[..., 1:2] * DAB / 3) / 2),
    "red and blue exchanged": lambda image, mpp: (Image.merge("RGB", image.split()[::-1]), mpp),
    "blurred, SD 2 µm": lambda image, mpp: (image.filter(ImageFilter.GaussianBlur(2 / mpp)), mpp),
    "size said twice too large": lambda image, mpp: (image.crop((0, 0, 1000, 1000)), 2 * mpp),
    "size said half": lambda image, mpp: (image, mpp / 2),
    "size said 4 times too large": lambda image, mpp: (image.crop((0, 0, 600, 600)), 4 * mpp),
}


def refusals():
    *sets, (_, biopsies, _) = unseen_prostate()
    for name, spoil in SPOILED.items():
        print(name, dict(Counter(outcome(*spoil(image, mpp)) for _, images, mpp in sets for image in images)))
    large = [(paved(sets[0][1], 1200), 0.5), *((image, 1.94) for image in biopsies)]
    print("size said a tenth", dict(Counter(outcome(image, mpp / 10) for image, mpp in large)))
    thumbnails = opened("marks/marker-thumbnails/*")[::2]
    print("real overviews, given 0.5 µm", dict(Counter(outcome(image, 0.5) for image in thumbnails)))


def organs():
    patients = defaultdict(list)
    for row in csv.DictReader((data / "other-organs/glas/groups.csv").read_text().splitlines()):
        patients[int(row["group"])] += opened(f"other-organs/glas/images/{row['image']}")
    colon = [paved(images[:9], 430) for patient, images in patients.items() if patient % 2 == 0]
    others = [("colon", colon, 0.62), ("skin", [scan("CMU-1-Small-Region.svs")], 0.5)]
    others.append(("head and neck", [scan("tcga-cr-7395-01a-01-ts1.svs")], 1))
    for name, images, mpp in [*unseen_prostate(), *others]:
        print(name, dict(Counter(outcome(image, mpp) for image in images)))


def flaws():
    """Print the share of clean prostate that is taken for each flaw, and how much real fat is found."""
    for name, images, mpp in unseen_prostate():
        found = [each for image in images if not isinstance(each := survey(image, mpp), str)]
        tissue = sum(runs.area(each.tissue) for each in found)
        areas = {kind.name: sum(runs.area(each.flaws[kind]) for each in found) for kind in Quality if kind}
        print(name, {kind: f"{area / tissue:.2%}" for kind, area in areas.items()})
    prostate = paved(opened("prostate/cedars/images/000[0-3].jpg"), 1200)
    for source, side in (("kather2016", 150), ("crc-val-7k", 224)):
        patches = opened(f"other-organs/colon-stroma/images/{source}-fat-*")
        fat, slide = paved((patches * 5)[:64], side), Image.new("RGB", (4400, 2400), (GLASS,) * 3)
        slide.paste(prostate), slide.paste(fat, (2400, 0))
        print(f"{source} fat, paved: {runs.area(survey(slide, 0.5).flaws[Quality.FAT]) * 16 / fat.width**2:.0%} found")


def pen():
    """Follow one model-labelled line along each thumbnail's pen. Its core is the darkest place within 8 pixels."""
    shares = []
    for row in csv.DictReader(Path(__file__).with_name("pen-model-labelled.csv").read_text().splitlines()):
        image = Image.open(data / "marks/marker-thumbnails" / row["image"])
        enlarged = pixels.from_image(image.resize((4 * image.width, 4 * image.height), Image.Resampling.BICUBIC))
        squares = sample_squares(enlarged)
        exposure = measure_exposure([squares[~quality.is_dark(squares, Exposure()).all(axis=1)]])
        marks = runs.unite([quality.mark_runs(standardize(enlarged, exposure)), *quality.dark_runs(enlarged, exposure)])
        is_marked = runs.to_mask(marks, Box.of_shape(enlarged.shape))[2::4, 2::4]
        line = shapely.LineString(np.array(row["line"].split(), int).reshape(-1, 2)).segmentize(3)
        points = np.array(line.coords)[:, ::-1]
        across = np.gradient(points, axis=0)[:, ::-1] * (1, -1)
        places = points[:, None] + np.arange(-8, 9)[:, None] * (across / np.hypot(*across.T)[:, None])[:, None]
        ys, xs = np.clip(places.round().astype(int), 0, np.subtract(is_marked.shape, 1)).transpose(2, 0, 1)
        darkest = ndimage.gaussian_filter(np.asarray(image.convert("L")), 2)[ys, xs].argmin(axis=1)
        shares.append(is_marked[ys, xs][np.arange(len(points)), darkest].mean())
    print(f"pen's core found: median {np.median(shares):.0%};", np.sort(shares).round(2))


PARTS = {part.__name__: part for part in (organs, flaws, refusals, pen)}
data, checks.WEIGHTS = map(Path, sys.argv[1:3])
with tempfile.TemporaryDirectory() as temporary:
    scratch = Path(temporary)
    for part in sys.argv[3:] or PARTS:
        PARTS[part]()
