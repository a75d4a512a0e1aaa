"""The network's accuracy on tissue that neither training nor tuning saw.

python -m benchmarks.accuracy ../shared/data/prostate --work accuracy/
"""

import argparse
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

import wsi_engine
from benchmarks.splits import Splits
from wsi_engine.engine.cluster import connect, share
from wsi_engine.imaging.stains import STAINS_FROM_DENSITY
from wsi_engine.models.file import Provenance, save_model
from wsi_engine.models.network import MPP
from wsi_engine.results.pyramids import shrink
from wsi_engine.slides.scn_writer import Scan, write_scn
from wsi_engine.training import metrics
from wsi_engine.training.discovery import map_examples
from wsi_engine.training.scoring import confusion, patch_figures, score_example
from wsi_engine.vectors.tumor import TumorRule

ROWS, COLUMNS, TILE = 4, 5, 1200


def pave(fields, target):
    """A slide and its mask from these tiles, with cancer tiles added until it is nearest to the target."""
    tiles = [[np.asarray(Image.open(path))[:TILE, :TILE] for path in (field.image, field.labels)] for field in fields]
    cancer = np.array([(mask == 3).mean() for _, mask in tiles])
    clean, cancerous = np.flatnonzero(cancer < 0.03), np.flatnonzero(cancer >= 0.03)
    assert any((tiles[index][1] == 2).any() for index in clean), "each slide must hold benign glands"
    choices = [
        [*np.resize(cancerous, count), *np.resize(clean, ROWS * COLUMNS - count)] for count in range(ROWS * COLUMNS)
    ]
    chosen = min(choices, key=lambda choice: abs(100 * cancer[choice].mean() - target))
    rows = [
        [[np.rot90(part, place) for part in tiles[index]] for place, index in enumerate(row)]
        for row in np.reshape(chosen, (ROWS, -1))
    ]
    return [np.vstack([np.hstack([tile[part] for tile in row]) for row in rows]) for part in range(2)]


def restained(rgb):
    """A fifth more hematoxylin and a fifth less eosin."""
    mixing = (STAINS_FROM_DENSITY * [1.2, 0.8, 1] @ np.linalg.inv(STAINS_FROM_DENSITY)).astype(np.float32)
    density = -np.log(np.arange(256, dtype=np.float32).clip(1) / 255)[rgb]
    return (255 * np.exp(-density @ mixing)).round().clip(0, 255).astype(np.uint8)


def tumor_percent(rgb, model, **scan):
    write_scn(options.work / "paved.scn", [Scan.of_image(rgb, 100, 100)], **scan)
    results = wsi_engine.run(options.work / "paved.scn", options.work / "results", model=model, client=client)
    return results.slides[0].tumor_percent


def print_slides(fold, model):
    for target in (0, 5, 30):
        rgb, mask = pave(splits.of("cedars", splits.folds[fold]), target)
        labels = shrink(mask)
        truth = 100 * shapely.area(TumorRule().outline(labels, labels > 0, 4 * MPP)).sum() / labels.size
        found = tumor_percent(rgb, model)
        print(f"fold {fold}, paved: masks {truth:.1f}%, network {found:.1f}%, error {found - truth:+.1f}", flush=True)
    doubled = np.asarray(Image.fromarray(rgb).resize((2 * rgb.shape[1], 2 * rgb.shape[0]), Image.Resampling.LANCZOS))
    changes = {
        "stain shift": tumor_percent(restained(rgb), model),
        "JPEG 70": tumor_percent(rgb, model, quality=70),
        "quarter turn": tumor_percent(np.ascontiguousarray(np.rot90(rgb)), model),
        "40×": tumor_percent(doubled, model, mpp=0.25),
    }
    print(f"fold {fold}, last slide:", *(f"{name} {value - found:+.1f}" for name, value in changes.items()), flush=True)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--work", type=Path, required=True, help="keeps the trained networks")
options = parser.parse_args()

with connect() as client:
    splits = Splits(client, options.data)
    paths = [options.work / f"fold-{fold}.wsimodel" for fold in range(len(splits.folds))]
    models = client.gather([splits.train_without(client, *each) for each in zip(splits.folds, paths, strict=True)])
    scores = {"cedars": [], "panda-patches": [], "arvaniti-patches": []}
    for groups, model, path in zip(splits.folds, models, paths, strict=True):
        save_model(path, model, Provenance())  # with the recipe's operating point
        for name, found in scores.items():
            found += map_examples(
                client, score_example, splits.of(name, groups | splits.arvaniti), MPP, share(client, model)
            )
    cedars = scores.pop("cedars")
    summaries = metrics.summarize(
        np.array([confusion(score.counts) for score in cedars]), [score.group for score in cedars]
    )
    for name in ("stroma", "benign", "cancer", "mean"):
        row = summaries[f"jaccard_{name}"]
        print(f"Cedars, pooled Jaccard, {name}: {row.pooled:.1f} ({row.pooled_low:.0f} to {row.pooled_high:.0f})")
    print("Cedars, confusion:", sum(confusion(score.counts) for score in cedars).tolist())
    for name, found in scores.items():
        print(name, {figure: round(value, 3) for figure, value in patch_figures(found).items()}, flush=True)
    for fold, path in enumerate(paths):
        print_slides(fold, path)
