"""The network's smoothing, calibration and operating point, and the tumor rule, from the development set.

python -m benchmarks.calibration ../shared/data/prostate --work calibration/
"""

import argparse
from pathlib import Path

import numpy as np
import shapely
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.splits import Splits
from wsi_engine.engine.cluster import connect, share
from wsi_engine.labels import Truth
from wsi_engine.models.inference import DescribedImage, predict
from wsi_engine.models.network import MPP, NetworkModel, NetworkSettings
from wsi_engine.results.pyramids import shrink
from wsi_engine.training.discovery import map_examples
from wsi_engine.vectors.tumor import TumorRule

SMOOTHINGS = 0, 20, 40, 60
THRESHOLDS = np.arange(-1, 3.1, 0.5)  # of the raw log-odds
RULES = [TumorRule(merge_distance_um=um) for um in (0, 50, 100, 150, 200, 300)]
RULES += [TumorRule(smallest_focus_mm2=mm2) for mm2 in (0, 0.003, 0.03, 0.1)]
TUMOR_SHARE = 0.1  # of the median prostatectomy


def measure(example, model, smoothing):
    """Raw log-odds on the epithelium, and for each threshold the areas called cancer and tumor."""
    described = DescribedImage(model, example.rgba, example.stain)
    truth = shrink(example.truth)
    has_cancer = truth & Truth.CANCER > 0
    odds = {}
    for each in SMOOTHINGS:
        raw = NetworkModel(NetworkSettings(smoothing_um=each), model.onnx, model.head)
        stroma, benign, cancer = raw.score(described, described.image.cells(16)).transpose(2, 0, 1)
        is_gland = (stroma < 0.5) & described.foreground(described.image)[::16, ::16]
        odds[each] = logit((cancer / (benign + cancer + 1e-9)).clip(1e-4, 1 - 1e-4))[is_gland]
    everywhere = np.ones(truth.shape, bool)
    ringed = shapely.area(TumorRule().outline(1 + 2 * has_cancer.view(np.uint8), everywhere, 4 * MPP)).sum()
    areas = []
    for threshold in THRESHOLDS:
        biased = NetworkModel(NetworkSettings(smoothing_um=smoothing, cancer_bias=-threshold), model.onnx, model.head)
        labels = shrink(predict(biased, described, described.image).labels)
        tumor = shapely.area(TumorRule().outline(labels, everywhere, 4 * MPP)).sum()
        areas.append([(labels == 3).sum(), (labels > 0).sum(), tumor, ringed, labels.size])
    return example.is_patch, has_cancer.any(), odds, (example.truth[::16, ::16] & Truth.CANCER > 0)[is_gland], areas


def measure_rules(example, model):
    """For each rule, the pixels of tumor that lie outside and inside the ringed regions, and those of the regions."""
    described = DescribedImage(model, example.rgba, example.stain)
    labels, ringed = shrink(predict(model, described, described.image).labels), shrink(example.truth) & Truth.CANCER > 0
    ys, xs = np.indices(labels.shape) + 0.5
    tumors = (shapely.MultiPolygon(list(rule.outline(labels, np.ones(labels.shape, bool), 4 * MPP))) for rule in RULES)
    counts = [np.bincount(ringed[shapely.contains_xy(tumor, xs, ys)], minlength=2) for tumor in tumors]
    return np.array(counts), ringed.sum()


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--work", type=Path, required=True, help="keeps the trained network")
options = parser.parse_args()

with connect() as client:
    splits = Splits(client, options.data)
    model = splits.train_without(client, splits.development, options.work / "development.wsimodel").result()
    fields = [field for field in splits.fields if field.group in splits.development]
    is_patch, has_cancer, odds, truths, areas = zip(
        *map_examples(client, measure, fields, MPP, share(client, model), model.settings.smoothing_um), strict=True
    )
    tiles = splits.of("rings")
    called, regions = map(sum, zip(*map_examples(client, measure_rules, tiles, MPP, share(client, model)), strict=True))
is_patch, has_cancer, areas, truths = np.array(is_patch), np.array(has_cancer), np.array(areas), np.concatenate(truths)

for smoothing in SMOOTHINGS:
    pooled = np.concatenate([each[smoothing] for each in odds])
    platt = LogisticRegression(class_weight="balanced").fit(pooled[:, None], truths)
    print(f"smoothing {smoothing} µm: gland AUC {roc_auc_score(truths, pooled):.4f}, slope {platt.coef_[0, 0]:.2f}")

print("threshold  cancer in clean patches  in cancer patches  false tumor  tumor found  error at 10% tumor")
for index, threshold in enumerate(THRESHOLDS):
    clean, cancer = (areas[is_patch & (has_cancer == flag), index].sum(axis=0) for flag in (False, True))
    free, ringed = areas[~has_cancer, index].sum(axis=0), areas[~is_patch & has_cancer, index].sum(axis=0)
    false = free[2] / free[4]
    found = (ringed[2] - false * (ringed[4] - ringed[3])) / ringed[3]
    error = (1 - TUMOR_SHARE) * false + TUMOR_SHARE * (found - 1)
    print(
        f"{threshold:9.2f}{clean[0] / clean[1]:25.1%}{cancer[0] / cancer[1]:19.1%}"
        f"{false:13.1%}{found:13.1%}{error:+20.1%}"
    )

print("merge µm  smallest mm²  Jaccard with the RINGS tumor regions  area over theirs")
for rule, (outside, inside) in zip(RULES, called, strict=True):
    jaccard, ratio = inside / (regions + outside), (inside + outside) / regions
    print(f"{rule.merge_distance_um:8.0f}{rule.smallest_focus_mm2:14}{jaccard:38.1%}{ratio:18.2f}")
