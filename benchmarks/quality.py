"""How often the checks of a slide fire on real H&E, and on spoiled copies of it.

python -m benchmarks.quality ../shared/data
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from wsi_engine.imaging import hues, pixels, quality, runs, tissue
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import measure_exposure, sample_squares, standardize

OVERVIEW_MPP = 2
SETS = {  # the folder, its pixel size, how many images stand for one slide, and the step between them
    "Cedars": ("prostate/cedars/images", 0.5, 1, 1),
    "Tolkach patches": ("prostate/tolkach-patches/images", 0.5, 10, 10),
    "Tolkach fields": ("prostate/tolkach-regions", 0.5, 1, 1),
    "Arvaniti": ("prostate/arvaniti-patches/images", 0.46, 8, 1),
    "PANDA patches": ("prostate/panda-patches/images", 0.97, 12, 1),
    "RINGS": ("prostate/rings/images", 1.4, 1, 1),
}
HEMATOXYLIN = np.array([1, 1.08, 0.45])  # optical densities, over that of red


def held_out_groups(folder, size, step):
    """Return every second group of images. The others set the thresholds."""
    paths = sorted(path for path in folder.iterdir() if path.suffix != ".csv")[::step]
    return [paths[start : start + size] for start in range(size, len(paths), 2 * size)][:40]


def check(images, mpp):
    """Return the tissue's pixels, those taken for a mark, and whether the hues are refused."""
    exposure = measure_exposure(sample_squares(pixels.from_image(image)) for image in images)
    area, marked, sums = 0, 0, np.zeros((5, 5))
    for image in images:
        size = [round(side * mpp / OVERVIEW_MPP) for side in image.size]
        scan = pixels.from_image(image.resize(size, Image.Resampling.BOX))
        standard = standardize(scan, exposure)
        marks = runs.unite([quality.mark_runs(standard), *quality.dark_runs(scan, exposure)])
        stained, is_mark = (
            tissue.stained_mask(standard, exposure.density),
            runs.to_mask(marks, Box.of_shape(scan.shape)),
        )
        area, marked = area + stained.sum(), marked + (stained & is_mark).sum()
        sums += hues.hue_sums(standard[stained & ~is_mark])
    return area, marked, hues.lacks_eosin(sums) or hues.has_swapped_channels(sums)


def restained(image, change):
    rgb = np.asarray(image)
    white = np.percentile(rgb, 99.5, axis=(0, 1)).max()
    densities = change(-np.log(np.clip(rgb / white, 0.01, 1)))
    return Image.fromarray(np.rint(white * np.exp(-densities)).astype(np.uint8))


SPOILED = {
    "as it is": lambda image: image,
    "faded to 0.25": lambda image: restained(image, lambda densities: densities / 4),
    "dense, 1.8": lambda image: restained(image, lambda densities: densities * 1.8),
    "hematoxylin alone": lambda image: restained(image, lambda densities: densities[..., :1] * HEMATOXYLIN),
    "red and blue exchanged": lambda image: Image.merge("RGB", image.split()[::-1]),
}


def main(data):
    print("| set | groups |", " | ".join(f"{name}: marked, refused" for name in SPOILED), "|")
    for name, (folder, mpp, size, step) in SETS.items():
        groups = [
            [Image.open(path).convert("RGB") for path in each] for each in held_out_groups(data / folder, size, step)
        ]
        totals = [np.sum([check(list(map(spoil, each)), mpp) for each in groups], axis=0) for spoil in SPOILED.values()]
        cells = (f"{marked / max(area, 1):.1%}, {refused}" for area, marked, refused in totals)
        print(f"| {name} | {len(groups)} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
