"""Comparing a model with the truth of one field."""

from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image

from wsi_engine.annotations.truth import EXACT_TRUTHS, Truth
from wsi_engine.imaging.labels import Pattern
from wsi_engine.models.base import Model
from wsi_engine.models.inference import ImageFeatures, predict
from wsi_engine.results.pyramids import shrink
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.settings import TumorRule
from wsi_engine.slides.view import resize_labels
from wsi_engine.stages.tumor import outline_tumor
from wsi_engine.training.fields import Example
from wsi_engine.training.metrics import cross_count

PICTURE_SIDE = 400
COUNTS_SHAPE = (8, 4)

LABEL_OF_TRUTH = np.zeros(COUNTS_SHAPE[0], np.uint8)
LABEL_OF_TRUTH[list(EXACT_TRUTHS.values())] = list(EXACT_TRUTHS)


class Score(NamedTuple):
    name: str  # of the field
    image: str  # the image's or the slide's name
    group: str
    identity: str
    counts: np.ndarray  # pixels by Truth and Label
    patch_truth: int  # 0 unless it is a patch
    cancer_probability: float  # the mean over the tissue
    areas: np.ndarray  # pixels of exactly labelled tissue, of its true tumor, and of the model's tumor
    patterns: np.ndarray  # points of pattern 3, and of 4 or 5, by the byte of their probability; a patch is one
    has_glands: bool
    pictures: tuple[np.ndarray, ...] = ()  # small copies of image, truth and result

    @property
    def error(self) -> float:
        """From 0 to 1: how far a patch's probability is from its label, or the share of pixels that cannot be right."""
        if self.patch_truth:
            return abs(self.cancer_probability - bool(self.patch_truth & Truth.CANCER))
        counts = self.counts[1:, 1:]
        allowed = np.array([Truth.STROMA, Truth.BENIGN if self.has_glands else Truth.NOT_CANCER, Truth.CANCER])
        return float(counts[np.arange(1, len(self.counts))[:, None] & allowed == 0].sum() / max(counts.sum(), 1))


def confusion(counts: np.ndarray) -> np.ndarray:
    """Return stroma, benign and cancer, without background, lumens and what is not exactly labelled."""
    return counts[..., list(EXACT_TRUTHS.values()), 1:]


def score_example(
    example: Example, model: Model, is_pictured: bool = False, features: ImageFeatures | None = None
) -> Score:
    features = features or example.features(model)
    labels, probabilities, points = predict(model, features, example.scored)
    truth = example.truth[example.scored.slices]
    on_tissue = features.foreground(features.image)[:: model.layout.lattice_step, :: model.layout.lattice_step]
    cancer = probabilities[on_tissue[points.slices], 2]
    pictures = _pictures(example, labels) if is_pictured else ()
    return Score(
        name=example.name,
        image=example.source,
        group=example.group,
        identity=example.identity,
        counts=cross_count(truth, labels, COUNTS_SHAPE),
        patch_truth=int(truth[0, 0]) if example.is_patch else 0,
        cancer_probability=float(cancer.mean() / 255) if len(cancer) else 0.0,
        areas=_tumor_areas(example, shrink(truth), shrink(labels)),
        patterns=_pattern_counts(example, probabilities, model.layout.lattice_step, on_tissue[points.slices]),
        has_glands=model.layout.has_glands,
        pictures=pictures,
    )


def _pattern_counts(example: Example, probabilities: np.ndarray, step: int, on_tissue: np.ndarray) -> np.ndarray:
    truths = example.patterns[::step, ::step][example.scored.cells(step).slices]
    found, counts = probabilities[: len(truths), : truths.shape[1]], np.zeros((len(Pattern), 256), np.int64)
    on_tissue = on_tissue[: len(truths), : truths.shape[1]]
    if found.shape[2] > 3 and on_tissue.any():
        if example.is_patch:
            counts[truths[0, 0], round(np.average(found[on_tissue, 3], weights=found[on_tissue, 2] + 0.1))] = 1
        else:
            np.add.at(counts, (truths[on_tissue], found[on_tissue, 3]), 1)
    return counts[1:]


def pattern_figures(scores: list[Score], prefix: str) -> dict[str, float]:
    """Measure how well pattern 4 or 5 is told from pattern 3, where the truth has both."""
    low, high = sum((score.patterns for score in scores), np.zeros((2, 256)))
    if not (low.any() and high.any()):
        return {}
    low, high = low / low.sum(), high / high.sum()
    return {
        f"{prefix}pattern_auc": float(high @ (low.cumsum() - low / 2)),
        f"{prefix}pattern_balanced_accuracy": float(50 * (low[:128].sum() + high[128:].sum())),
    }


def _tumor_areas(example: Example, truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the labelled area, and the tumor in it by the truth and by the labels."""
    tissue = (truth if example.is_review else LABEL_OF_TRUTH[truth]) > 0

    def tumor(image: np.ndarray) -> float:
        return shapely.area(outline_tumor(TumorRule(), image * tissue, tissue, example.mpp * OUTLINE_SHRINK)).sum()

    true_tumor = np.count_nonzero(truth & Truth.CANCER) if example.is_review else tumor(LABEL_OF_TRUTH[truth])
    return np.array([tissue.sum(), true_tumor, tumor(labels)])


def _pictures(example: Example, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    image = Image.fromarray(example.rgba[example.scored.slices][..., :3])
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    ratio = labels.shape[1] / image.width, labels.shape[0] / image.height
    truth = LABEL_OF_TRUTH[example.truth[example.scored.slices]]
    return np.asarray(image), *(resize_labels(mask, (image.height, image.width), ratio) for mask in (truth, labels))


def patch_figures(patches: list[Score]) -> dict[str, float]:
    """Measure how well patches with cancer are told from those without, and how much of each is called cancer."""
    from sklearn.metrics import roc_auc_score

    has_cancer = np.array([bool(patch.patch_truth & Truth.CANCER) for patch in patches], bool)
    called = np.array([patch.counts.sum(axis=0)[1:] for patch in patches]).reshape(-1, 3)
    found = {
        f"{name}_patch_tissue_called_cancer": float(100 * called[chosen, -1].sum() / called[chosen].sum())
        for name, chosen in (("cancer", has_cancer), ("non_cancer", ~has_cancer))
        if called[chosen].any()
    }
    if len(set(has_cancer)) == 2:
        found["patch_auc"] = float(roc_auc_score(has_cancer, [patch.cancer_probability for patch in patches]))
    return found
