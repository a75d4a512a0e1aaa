"""The operating points of `network` and `fast`, their smoothing, and the tumor rule, from RINGS left out of training.

python -m benchmarks.calibration ../shared/data --work accuracy/
"""

import argparse
from pathlib import Path

import numpy as np
import shapely
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.splits import Splits
from wsi_engine.annotations.truth import Truth
from wsi_engine.engine.cluster import broadcast, connect
from wsi_engine.models.base import MPP
from wsi_engine.models.file import load_model
from wsi_engine.models.heads import LATTICE_STEP
from wsi_engine.models.inference import ImageFeatures, predict
from wsi_engine.results.pyramids import shrink
from wsi_engine.settings import TumorRule
from wsi_engine.stages.tumor import outline_tumor
from wsi_engine.training.discovery import map_examples

SMOOTHINGS = (0, 0), (30, 0), (60, 0), (30, 0.3), (30, 0.6)  # the SD in µm, and the weight of the focus
BIASES = np.arange(-2, 1.1, 0.5)
RULES = [TumorRule(merge_distance_um=um) for um in (0, 50, 100, 150, 200, 300)]
RULES += [TumorRule(smallest_focus_mm2=mm2) for mm2 in (0, 0.003, 0.03, 0.1)]
TUMOR_SHARE = 0.1  # of the median prostatectomy


def changed(model, **settings):
    return model.adjusted(model.settings.model_copy(update=settings))


def measure(example, model):
    """On the epithelium, the truth and the raw log-odds for each smoothing. Then pixels outside and inside the ringed
    regions: all of them, those of tumor at each bias, and those of tumor by each rule."""
    features = ImageFeatures(model, example.rgba, example.stain)
    lattice, ringed = np.s_[::LATTICE_STEP, ::LATTICE_STEP], shrink(example.truth) & Truth.CANCER > 0
    odds = []
    for smoothing, focus in SMOOTHINGS:
        raw = changed(model, smoothing_um=smoothing, focus_weight=focus, cancer_slope=1, cancer_bias=0)
        stroma, benign, cancer = raw.predict_probabilities(features, features.image.cells(LATTICE_STEP)).transpose(
            2, 0, 1
        )
        is_gland = (stroma < 0.5) & features.foreground(features.image)[lattice]
        odds.append(logit((cancer / (benign + cancer + 1e-9)).clip(1e-4, 1 - 1e-4))[is_gland])
    ys, xs = np.indices(ringed.shape) + 0.5

    def labels_of(variant):
        return shrink(predict(variant, features, features.image).labels)

    def tumor(labels, rule):
        outline = shapely.MultiPolygon(list(outline_tumor(rule, labels, np.ones(labels.shape, bool), 4 * MPP)))
        return np.bincount(ringed[shapely.contains_xy(outline, xs, ys)], minlength=2)

    by_bias, own = (
        [tumor(labels_of(changed(model, cancer_bias=bias)), TumorRule()) for bias in BIASES],
        labels_of(model),
    )
    areas = np.array([np.bincount(ringed.ravel(), minlength=2), *by_bias, *(tumor(own, rule) for rule in RULES)])
    return (example.truth[lattice] & Truth.CANCER > 0)[is_gland], np.array(odds), areas


def print_tables(truths, odds, areas):
    (free, regions), by_bias, by_rule = areas[0], areas[1 : 1 + len(BIASES)], areas[1 + len(BIASES) :]
    for (smoothing, focus), values in zip(SMOOTHINGS, odds, strict=True):
        slope = LogisticRegression(class_weight="balanced").fit(values[:, None], truths).coef_[0, 0]
        print(f"{smoothing} µm, focus {focus}: gland AUC {roc_auc_score(truths, values):.4f}, slope {slope:.2f}")
    print(" bias  false tumor  tumor found  error at 10% tumor")
    for bias, (false, found) in zip(BIASES, by_bias / (free, regions), strict=True):
        print(f"{bias:5.1f}{false:13.1%}{found:13.1%}{(1 - TUMOR_SHARE) * false + TUMOR_SHARE * (found - 1):+20.1%}")
    print("merge µm  smallest mm²  Jaccard with the ringed regions  area over theirs")
    for rule, (outside, inside) in zip(RULES, by_rule, strict=True):
        jaccard, ratio = inside / (regions + outside), (inside + outside) / regions
        print(f"{rule.merge_distance_um:8.0f}{rule.smallest_focus_mm2:14}{jaccard:33.1%}{ratio:18.2f}")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--work", type=Path, required=True, help="keeps the trained network")
options = parser.parse_args()

with connect() as client:
    splits = Splits(client, options.data, options.work)
    for name, path in splits.models("development").items():
        results = map_examples(client, measure, splits.of("rings"), MPP, broadcast(client, load_model(path).model))
        truths, odds, areas = zip(*results, strict=True)
        print(name)
        print_tables(np.concatenate(truths), np.concatenate(odds, axis=1), sum(areas))
