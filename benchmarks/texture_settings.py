"""Compare settings of the `texture` model, trained on Cedars, on held-out Cedars groups and on four other labs.

python -m benchmarks.texture_settings ../shared/data/prostate

Cedars, RINGS and PANDA chose the bundled setting. Arvaniti and Tolkach took no part in the choice.
"""

import argparse
import csv
from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_engine.annotations.truth import Truth
from wsi_engine.engine.cluster import connect
from wsi_engine.imaging.labels import Label
from wsi_engine.imaging.pixels import magenta
from wsi_engine.imaging.stains import LEAST_SD, REFERENCE_STAIN, Stain, measure_stain, sample_colors, to_lab
from wsi_engine.models.inference import ImageFeatures, predict
from wsi_engine.models.texture_descriptors import TextureExtractor
from wsi_engine.settings import TextureSettings
from wsi_engine.training import metrics
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.discovery import find_fields
from wsi_engine.training.fields import ImageField
from wsi_engine.training.scoring import COUNTS_SHAPE, Score, confusion, patch_figures
from wsi_engine.training.texture import TextureTrainer

MPP = 0.5
FOLDS = 3
SAMPLE_SHARE = 0.1  # less than the bundled model's, to keep the many fits short
TUMOR_SHARES = 0.05, 0.6
PATCH_SETS = {"panda": 0.97, "arvaniti": 0.46, "tolkach": 0.5}  # µm a pixel
RINGS = [  # the names of tiles, and the meanings of their masks
    (["P3_C1*", "P4_A1*", "P4_C10_*"], {"0": "stroma", "1": "benign"}),
    (["P3_A8_*", "P4_C11_*", "P4_C4_*", "P4_C9_*", "P5_*"], {"0": "non-cancer", "2": "tumor-region"}),
]
# The plain statistics of the average Cedars tile, after weighted normalization. Both kinds thus aim at one look.
PLAIN_REFERENCE = Stain((60.8, 38.4, -21.1), (17.5, 10.6, 7.1))


def plain_stain(colors):
    """The stain whose normalization takes the plain mean and SD of the stained colors to PLAIN_REFERENCE."""
    tinted = colors[magenta(colors) > 3]
    if len(tinted) < 2:
        return REFERENCE_STAIN
    lab = to_lab(tinted[magenta(tinted) > 0.15 * np.percentile(magenta(tinted), 99)])
    scale = np.maximum(lab.std(axis=0), LEAST_SD) / PLAIN_REFERENCE.sd
    mean = lab.mean(axis=0) + scale * np.subtract(REFERENCE_STAIN.mean, PLAIN_REFERENCE.mean)
    return Stain(tuple(mean), tuple(scale * REFERENCE_STAIN.sd))


STATISTICS = {"weighted": measure_stain, "plain": plain_stain}


class Features(NamedTuple):
    """All that decides the descriptors of an image."""

    statistics: str = "weighted"
    descriptor: int = 8
    window: int = 256

    def settings(self, **others):
        return TextureSettings(descriptor=self.descriptor, window=self.window, sample_share=SAMPLE_SHARE, **others)

    def extract_features(self, rgba, stain):
        return ImageFeatures(TextureExtractor(self.settings()), rgba, stain)


class Variant(NamedTuple):
    description: Features = Features()
    by_group: bool = True  # whether the training tiles of a group share their statistics
    stain_jitter: float = 0.2
    smallest_leaf: int = 10
    balance_classes: bool = True


VARIANTS = {  # the others are compared with the first
    "8 at 256, weighted": Variant(),
    "leaves of 1": Variant(smallest_leaf=1),
    "classes not balanced": Variant(balance_classes=False),
    "no jitter": Variant(stain_jitter=0),
    "training statistics by tile": Variant(by_group=False),
    "8 at 128, weighted": Variant(Features(window=128)),
    "7 at 128, weighted": Variant(Features(descriptor=7, window=128)),
    "8 at 256, plain": Variant(Features("plain")),
    "7 at 128, plain": Variant(Features("plain", 7, 128)),
    "8 at 256, all plain": Variant(Features("plain"), False, 0, 1, False),
}


def patch_fields(folder, mpp):
    """Every tenth PANDA patch, all of Arvaniti, and Tolkach's glands and cancer matched for their share of tissue."""
    with (folder / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    if "slide" in rows[0]:
        rows = rows[::10]
    elif "tissue_share" in rows[0]:
        bins = defaultdict(lambda: defaultdict(list))
        for index in np.random.default_rng(0).permutation(len(rows)):
            bins[int(10 * float(rows[index]["tissue_share"]))][rows[index]["label"]].append(rows[index])
        pairs = [list(zip(each["cancer"], each["non-cancer"], strict=False))[:20] for each in bins.values()]
        rows = [row for matched in pairs for pair in matched for row in pair]
    return [
        ImageField(
            folder / "images" / row["image"],
            Truth.NOT_CANCER if row["label"] == "non-cancer" else Truth.TUMOR_REGION,
            mpp,
            row.get("slide", row["image"]),
            Dataset(path=folder),
            REFERENCE_STAIN,
        )
        for row in rows
    ]


def load_examples(data):
    rings = [Dataset(path=data / "rings", mpp=1.4, only=only, classes=classes) for only, classes in RINGS]
    with connect(workers=1) as client:
        fields = {
            "cedars": find_fields(client, [Dataset(path=data / "cedars", mpp=0.5)], MPP),
            "rings": find_fields(client, rings, MPP),
        }
    fields |= {name: patch_fields(data / f"{name}-patches", mpp) for name, mpp in PATCH_SETS.items()}
    return {name: [field.load(MPP) for field in members] for name, members in fields.items()}


@cache
def with_stains(name, statistics, by_group):
    """The examples of a set, each with the stain statistics of its group or of itself."""
    keys = [example.group if by_group else example.name for example in examples[name]]
    colors = defaultdict(list)
    for key, example in zip(keys, examples[name], strict=True):
        colors[key].append(sample_colors(example.rgba))
    stains = {key: STATISTICS[statistics](np.concatenate(parts)) for key, parts in colors.items()}
    return [example._replace(stain=stains[key]) for key, example in zip(keys, examples[name], strict=True)]


@cache
def features(name, description, by_group):
    stained = with_stains(name, description.statistics, by_group)
    return [(example, description.extract_features(example.rgba, example.stain)) for example in stained]


@cache
def described_at_tumor_shares(description):
    """Each mixed Cedars tile under the statistics of its own colors, drawn so that cancer has each of TUMOR_SHARES."""
    random, tiles = np.random.default_rng(0), []
    for example in examples["cedars"]:
        is_cancer = example.truth == Truth.CANCER
        if 0.1 < is_cancer.mean() < 0.9:
            pools = example.rgba[is_cancer], example.rgba[~is_cancer]
            stains = []
            for share in TUMOR_SHARES:
                counts = round(20_000 * share), round(20_000 * (1 - share))
                colors = np.concatenate([random.choice(*each) for each in zip(pools, counts, strict=True)])
                stains.append(STATISTICS[description.statistics](colors))
            tiles.append((example, [description.extract_features(example.rgba, stain) for stain in stains]))
    return tiles


@lru_cache(maxsize=1)
def training_samples(description, by_group, stain_jitter, seed):
    trainer = TextureTrainer(description.settings(stain_jitter=stain_jitter, seed=seed))
    tiles = with_stains("cedars", description.statistics, by_group)
    return [trainer.sample(tile, len(tiles)) for tile in tiles]


def random_folds(seed):
    """Whole Cedars groups dealt at random. Those rich in benign glands go first, so that each fold gets one."""
    benign = {tile.group for tile in examples["cedars"] if (tile.truth == Truth.BENIGN).mean() > 0.1}
    shuffled = np.random.default_rng(seed).permutation(sorted({tile.group for tile in examples["cedars"]}))
    groups = sorted(shuffled, key=lambda group: group not in benign)
    return [groups[fold::FOLDS] for fold in range(FOLDS)]


def score(model, example, image):
    labels, probabilities, _ = predict(model, image, image.image)
    step = model.layout.lattice_step
    cancer = probabilities[image.foreground(image.image)[::step, ::step], 2]
    counts = metrics.cross_count(example.truth, labels, COUNTS_SHAPE)
    return Score("", example.group, "", counts, int(example.truth[0, 0]), cancer.mean() if len(cancer) else 0, ())


def percent_cancer(counts):
    return 100 * counts[..., Label.CANCER].sum() / counts[..., Label.STROMA :].sum()


def tumor_share_figures(held_out, description):
    """What happens to the same pixels when the share of cancer behind the stain statistics rises."""
    counts = 0
    for example, images in described_at_tumor_shares(description):
        low, high = (predict(held_out[example.group], image, image.image).labels for image in images)
        counts += metrics.cross_count(low, high, (4, 4))
    return {
        "tumor share: tissue that changes label": 100 - 100 * np.trace(counts[1:, 1:]) / counts[1:, 1:].sum(),
        "tumor share: change in tissue called cancer": percent_cancer(counts) - percent_cancer(counts.T),
    }


def other_lab_figures(model, description):
    scores = {
        name: [score(model, *each) for each in features(name, description, True)] for name in ("rings", *PATCH_SETS)
    }
    rings = sum(each.counts for each in scores.pop("rings"))
    figures = {
        "rings: Jaccard of epithelium": metrics.figures(confusion(rings))["jaccard_epithelium"],
        "rings: tumor called cancer": percent_cancer(rings[Truth.TUMOR_REGION]),
        "rings: the rest called cancer": percent_cancer(rings[[Truth.STROMA, Truth.BENIGN, Truth.NOT_CANCER]]),
    }
    for name, patches in scores.items():
        figures |= {f"{name}: {figure}": value for figure, value in patch_figures(patches).items()}
    return figures


def trial(variant, seed):
    """Each Cedars tile's confusion under the model that left its group out, and all figures by name."""
    description = variant.description
    samples = training_samples(description, variant.by_group, variant.stain_jitter, seed)
    trainer = TextureTrainer(
        description.settings(smallest_leaf=variant.smallest_leaf, balance_classes=variant.balance_classes, seed=seed)
    )
    held_out = {}
    for fold in random_folds(seed):
        held_out |= dict.fromkeys(fold, trainer.fit([sample for sample in samples if sample.group not in fold])[0])
    by_tile, by_group = (
        confusion(np.array([score(held_out[tile.group], tile, image).counts for tile, image in tiles]))
        for tiles in (features("cedars", description, False), features("cedars", description, True))
    )
    pooled = metrics.figures(by_tile.sum(axis=0))
    figures = {f"cedars: Jaccard, {name}": pooled[f"jaccard_{name}"] for name in ("mean", *metrics.CLASS_NAMES)}
    figures["cedars: Jaccard, mean, tested with the group's statistics"] = metrics.jaccard(by_group.sum(axis=0)).mean()
    figures |= other_lab_figures(trainer.fit(samples)[0], description)
    return by_tile, figures | tumor_share_figures(held_out, description)


def resampled_jaccard(confusions):
    """The pooled mean Jaccard, averaged over seeds, in each resample of the Cedars groups that holds all classes."""
    weights = metrics.group_resamples([tile.group for tile in examples["cedars"]])
    return metrics.jaccard(np.tensordot(weights, confusions, (1, 1))).mean(axis=(1, 2))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--seeds", type=int, default=4, help="each draws its own folds, jitter and samples")

if __name__ == "__main__":
    options = parser.parse_args()
    examples = load_examples(options.data)
    print({name: len(members) for name, members in examples.items()})
    trials = defaultdict(list)
    for seed in range(options.seeds):
        for name, variant in VARIANTS.items():
            trials[name].append(trial(variant, seed))
        print(f"seed {seed} is done", flush=True)
    resampled = {name: resampled_jaccard(np.array([each for each, _ in found])) for name, found in trials.items()}
    first = next(iter(VARIANTS))
    for name, found in trials.items():
        low, high = metrics.interval(resampled[name] - resampled[first])
        print(f"\n{name} (mean ± SD over seeds)")
        print(f"  cedars: 95% interval of its lead over '{first}': {low:.1f} to {high:.1f}")
        for figure in found[0][1]:
            values = np.array([figures[figure] for _, figures in found])
            print(f"  {figure}: {values.mean():.3g} ± {metrics.sd_of_defined(values):.2g}")
