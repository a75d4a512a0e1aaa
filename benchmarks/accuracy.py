"""The accuracy of `network` and `fast` on tissue that neither training nor tuning saw.

python -m benchmarks.accuracy ../shared/data --work accuracy/ [--only PART...]
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely
import tifffile
import zarr
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import wsi_engine
from benchmarks.splits import LABS, STEPS, Splits
from tests.support import EXPOSURES, exposed
from wsi_engine.annotations.truth import Truth
from wsi_engine.engine.cluster import broadcast, connect
from wsi_engine.imaging.labels import Label
from wsi_engine.imaging.stains import STAINS_FROM_DENSITY
from wsi_engine.models.base import MPP
from wsi_engine.models.file import load_model
from wsi_engine.models.inference import predict
from wsi_engine.results.pyramids import shrink
from wsi_engine.settings import TumorRule
from wsi_engine.stages.tumor import outline_tumor
from wsi_engine.synthetic.scn_writer import GLASS, Scan, write_scn
from wsi_engine.training import metrics
from wsi_engine.training.discovery import map_examples
from wsi_engine.training.scoring import confusion, patch_figures, pattern_figures, score_example

ROWS, COLUMNS, TILE = 4, 5, 1200
EDGE_UM = 50


def scores_of(fields, path):
    return map_examples(client, score_example, fields, MPP, broadcast(client, load_model(path).model))


def run(path, model, **settings):
    return wsi_engine.run(path, tempfile.mkdtemp(dir=scratch), model=model, client=client, **settings)


def tumor_percent(rgb, model, **scan):
    write_scn(scratch / "slide.scn", [Scan.of_image(rgb, 100, 100)], **scan)
    return run(scratch / "slide.scn", model).slides[0].tumor_percent


def matched_auc(patches):
    """Compare only patches with a like share of tissue. A tenth counts as much as its rarer class has patches."""
    with (options.data / "prostate/tolkach-patches/labels.csv").open() as file:
        tenths = {row["image"]: min(int(10 * float(row["tissue_share"])), 9) for row in csv.DictReader(file)}
    bins = defaultdict(list)
    for patch in patches:
        bins[tenths[patch.image]].append((bool(patch.patch_truth & Truth.CANCER), patch.cancer_probability))
    columns = [np.transpose(rows) for rows in bins.values() if len({truth for truth, _ in rows}) == 2]
    weights = [min(truths.sum(), (1 - truths).sum()) for truths, _ in columns]
    return np.average([roc_auc_score(*pair) for pair in columns], weights=weights)


def patches():
    for lab in LABS:
        fields = [f for f in splits.of(lab) if not f.dataset.label and f.group not in splits.development_slides]
        for name, path in splits.models(lab).items():
            scores = scores_of(fields, path)
            figures = patch_figures(scores) | ({"matched_auc": matched_auc(scores)} if lab == "tolkach" else {})
            print(f"{lab}, {name}, {len(scores)} patches:", {key: round(float(figures[key]), 3) for key in figures})


def tumor_fields():
    images = [field.image for field in splits.of("tolkach") if field.dataset.label]
    for name, path in splits.models("tolkach").items():
        found = [run(image, path, mpp=0.5).slides[0].tumor_percent for image in images]
        print(f"tumor fields, {name}: mean {np.mean(found):.1f}%, least {min(found):.1f}%,", np.round(found))


def cedars():
    for name in ("network", "fast"):
        scores = [s for fold in LABS for s in scores_of(splits.cedars(fold), splits.models(fold)[name])]
        confusions = np.array([confusion(score.counts) for score in scores])
        summaries = metrics.summarize(confusions, [score.group for score in scores])
        for kind in ("stroma", "benign", "cancer", "mean"):
            row = summaries[f"jaccard_{kind}"]
            print(f"Cedars, {name}, Jaccard, {kind}: {row.pooled:.1f} ({row.pooled_low:.0f} to {row.pooled_high:.0f})")
        left_out = sum(score.counts[:, 0].sum() for score in scores) / sum(score.counts.sum() for score in scores)
        print(f"Cedars, {name}: {left_out:.1%} is lumen; confusion", confusions.sum(axis=0).tolist())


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


def paved():
    for fold in LABS:
        models = splits.models(fold)
        for target in (0, 5, 30):
            rgb, mask = pave(splits.cedars(fold), target)
            labels = shrink(mask)
            truth = 100 * shapely.area(outline_tumor(TumorRule(), labels, labels > 0, 4 * MPP)).sum() / labels.size
            found = (f"{name} {tumor_percent(rgb, path):.1f}%" for name, path in models.items())
            print(f"Cedars left out with {fold}, paved: masks {truth:.1f}%,", *found)


def restained(rgb):
    """A fifth more hematoxylin and a fifth less eosin."""
    mixing = (STAINS_FROM_DENSITY * [1.2, 0.8, 1] @ np.linalg.inv(STAINS_FROM_DENSITY)).astype(np.float32)
    density = -np.log(np.arange(256, dtype=np.float32).clip(1) / 255)[rgb]
    return (255 * np.exp(-density @ mixing)).round().clip(0, 255).astype(np.uint8)


def print_changes(title, rgb, glass, model):
    found = tumor_percent(rgb, model)
    changed = {name: tumor_percent(exposed(rgb, glass, **change), model) for name, change in EXPOSURES.items()}
    changed |= {
        "other dyes": tumor_percent(restained(rgb), model),
        "JPEG 70": tumor_percent(rgb, model, quality=70),
        "quarter turn": tumor_percent(np.ascontiguousarray(np.rot90(rgb)), model),
    }
    print(f"{title}, {found:.1f}%:", ", ".join(f"{name} {value - found:+.1f}" for name, value in changed.items()))


def stains():
    for fold in LABS:
        rgb = np.pad(pave(splits.cedars(fold), 30)[0], ((480, 480), (480, 480), (0, 0)), constant_values=GLASS[0])
        print_changes(f"Cedars left out with {fold}, paved, on glass", rgb, GLASS[0], splits.models(fold)["network"])
    biopsy = tifffile.imread(options.data / "prostate/panda-slide/biopsy.tiff")
    print_changes("the PANDA biopsy", biopsy, 255, splits.models("panda")["network"])
    field = next(field for field in splits.of("tolkach") if field.dataset.label)
    print_changes(
        "a field without glass", np.asarray(Image.open(field.image)), 255, splits.models("tolkach")["network"]
    )


def edge():
    """At the biopsy's own edge, and beside straight cuts through it, where the same pixels can be compared."""
    folder = options.data / "prostate/panda-slide"
    is_cancer = tifffile.imread(folder / "biopsy-mask.tiff")[2::4, 2::4, 0] >= 3
    rgb, reach = tifffile.imread(folder / "biopsy.tiff"), EDGE_UM / (4 * MPP)
    is_cut = np.arange(len(rgb)) % 1300 >= 1000
    rgb[is_cut] = 255
    write_scn(scratch / "cut.scn", [Scan.of_image(rgb, 100, 100)], mpp=0.486)
    beside_cut = (ndimage.distance_transform_edt(~is_cut[2::4]) <= reach)[:, None] & ~is_cut[2::4, None]

    def maps(path, model):
        results = run(path, model)
        store = zarr.open_group(results.folder / results.slides[0].zarr, mode="r")
        return store["1"][...], store["tissue/0"][...]

    def found(labels, where):
        return f"{np.mean(labels[where & is_cancer & (labels > 0)] == Label.CANCER):.0%}"

    for name, model in (splits.models("panda") | {"bundled network": "network"}).items():
        (labels, tissue), (cut, _) = maps(folder / "biopsy.tiff", model), maps(scratch / "cut.scn", model)
        is_edge = ndimage.distance_transform_edt(tissue) <= reach
        print(
            f"biopsy, {name}: cancer found {found(labels, is_edge)} at the edge, {found(labels, ~is_edge)} further in"
        )
        print(f"  beside a cut {found(cut, beside_cut)}, and there before it {found(labels, beside_cut)}")


def shares_by_group(fields, model):
    """Return each slide's truth, and the percentage of pattern 4 or 5 in the cancer that is found in its patches."""
    areas = defaultdict(lambda: np.zeros(2))
    for field, found in zip(
        fields, map_examples(client, pattern_areas, fields, MPP, broadcast(client, model)), strict=True
    ):
        areas[field.pattern.name, field.group] += found
    return sorted((truth, round(100 * float(high / max(low + high, 1)))) for (truth, _), (low, high) in areas.items())


def pattern_areas(example, model):
    probabilities = predict(model, example.features(model), example.scored).probabilities
    return np.bincount(probabilities[probabilities[..., 2] > 127, 3] > 127, minlength=2)


def patterns():
    graded = [field for field in splits.of("panda") if field.pattern]
    tested = {"arvaniti": [field for field in splits.of("arvaniti") if field.pattern], "cedars": splits.of("cedars")}
    tested["panda"] = [field for field in graded if field.group not in splits.development_slides]
    for lab, fields in tested.items():
        print(lab, pattern_figures(scores_of(fields, splits.models(lab)["network"]), ""))
    unseen = splits.models("panda")["network"]
    development = [field for field in graded if field.group in splits.development_slides]
    for name, fields in (("development", development), ("other", tested["panda"])):
        print(f"{name} PANDA slides, % of pattern 4 or 5:", shares_by_group(fields, load_model(unseen).model))
    folder = options.data / "prostate/panda-biopsies"
    for row in csv.DictReader((folder / "scores.csv").read_text().splitlines()):
        cases = (run(folder / f"{row['image_id']}.jpg", model, mpp=1.94).cases[0] for model in (unseen, "network"))
        found = (f"{case.estimated_grade_group} ({case.pattern45_percent or 0:.0f}%)" for case in cases)
        print(f"biopsy of {row['gleason_score']}, Group {row['isup_grade']}: PANDA left out, and bundled:", *found)


PARTS = {part.__name__: part for part in (patterns, patches, tumor_fields, cedars, paved, stains, edge)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--work", type=Path, required=True, help="keeps the trained networks")
parser.add_argument("--steps", type=int, default=STEPS, help="of a network that is not there yet")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
options = parser.parse_args()

with connect() as client, tempfile.TemporaryDirectory() as temporary:
    splits, scratch = Splits(client, options.data, options.work, options.steps), Path(temporary)
    for part in options.only:
        PARTS[part]()
