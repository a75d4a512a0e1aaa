"""The experiments of Gertych et al. 2015, section 7, under grouped cross-validation.

Each function is one task. It returns a confusion matrix for each field, shape (fields, 3, 3).
"""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from wsi_engine.common.errors import InputError
from wsi_engine.models.base import MPP
from wsi_engine.models.inference import ImageFeatures, predict
from wsi_engine.models.texture import TextureModel
from wsi_engine.models.texture_descriptors import TextureExtractor
from wsi_engine.settings import TextureSettings
from wsi_engine.training.fields import Example, Field
from wsi_engine.training.metrics import cross_count, jaccard, mean_of_defined
from wsi_engine.training.paper.color_ratios import ColorRatioBaseline
from wsi_engine.training.scoring import COUNTS_SHAPE, confusion
from wsi_engine.training.texture import TextureTrainer


class Experiment(NamedTuple):
    fields: Sequence[Field]
    folds: Sequence[Collection[str]]

    def fold_of_fields(self) -> np.ndarray:
        return np.array([next(i for i, fold in enumerate(self.folds) if field.group in fold) for field in self.fields])


class Trial(NamedTuple):
    """The results of one setting."""

    tested: np.ndarray  # each field by the model that left its fold out
    trained: np.ndarray  # each field by the model that saw all fields
    inner: np.ndarray  # [fold, field]: by the model that left out both that fold and the field's own
    out_of_bag_error: float


def _confusion(example: Example, labels: np.ndarray) -> np.ndarray:
    return confusion(cross_count(example.truth[example.scored.slices], labels, COUNTS_SHAPE))


class _Bench:
    """The fields of a experiment, features and sampled once for all its fits."""

    def __init__(self, experiment: Experiment, settings: TextureSettings) -> None:
        self.trainer, self.folds = TextureTrainer(settings), experiment.fold_of_fields()
        self.examples = [field.load(MPP) for field in experiment.fields]
        self.samples = [self.trainer.sample(example, len(self.examples)) for example in self.examples]
        self.features = [ImageFeatures(TextureExtractor(settings), each.rgba, each.stain) for each in self.examples]

    def fit(self, *left_out: int) -> tuple[TextureModel, dict[str, float]]:
        return self.trainer.fit([self.samples[index] for index in np.flatnonzero(~np.isin(self.folds, left_out))])

    def score(self, model: TextureModel, *folds: int) -> np.ndarray:
        """Return each field's confusion matrix, with zeros for the fields of other folds."""
        confusions = np.zeros((len(self.examples), 3, 3), np.int64)
        for index in np.flatnonzero(np.isin(self.folds, folds)):
            example = self.examples[index]
            confusions[index] = _confusion(example, predict(model, self.features[index], example.scored).labels)
        return confusions


def try_setting(
    experiment: Experiment, settings: TextureSettings, *, tested: bool = True, nested: bool = False
) -> Trial:
    bench, folds = _Bench(experiment, settings), range(len(experiment.folds))
    model, figures = bench.fit()
    held_out = np.sum([bench.score(bench.fit(fold)[0], fold) for fold in folds if tested], axis=0)
    inner = np.zeros((len(folds), len(experiment.fields), 3, 3), np.int64)
    for first, second in combinations(folds if nested else (), 2):
        try:
            without_both, _ = bench.fit(first, second)
        except InputError:
            continue  # the rest lacks a class, whatever the setting, so it has no say in the choice
        inner[first] += bench.score(without_both, second)
        inner[second] += bench.score(without_both, first)
    return Trial(held_out, bench.score(model, *folds), inner, figures["out_of_bag_error"])


def try_color_ratios(experiment: Experiment) -> np.ndarray:
    """Score Chen's method. It calls no cancer, so its epithelium counts as benign. Its background is the SVM's."""
    extractor, folds = TextureExtractor(TextureSettings(descriptor=2)), experiment.fold_of_fields()
    examples = [field.load(extractor.layout.mpp) for field in experiment.fields]
    features = (ImageFeatures(extractor, example.rgba, example.stain) for example in examples)
    foregrounds = [image.foreground(image.image) for image in features]
    confusions = np.zeros((len(examples), 3, 3), np.int64)
    for fold in range(len(experiment.folds)):
        others = np.flatnonzero(folds != fold)
        baseline = ColorRatioBaseline.fit([examples[i] for i in others], [foregrounds[i] for i in others])
        for index in np.flatnonzero(folds == fold):
            example = examples[index]
            labels = foregrounds[index] * (1 + baseline.epithelium(example.rgba).view(np.uint8))
            confusions[index] = _confusion(example, labels[example.scored.slices])
    return confusions


def out_of_bag_by_trees(experiment: Experiment, settings: TextureSettings, counts: Sequence[int]) -> list[float]:
    samples = _Bench(experiment, settings).samples
    trainers = (TextureTrainer(settings.model_copy(update={"trees": count})) for count in counts)
    return [trainer.fit(samples)[1]["out_of_bag_error"] for trainer in trainers]


def choose_inside_folds(experiment: Experiment, trials: Sequence[Trial]) -> tuple[np.ndarray, list[int]]:
    """Score each fold with the setting that did best on the other folds alone. Also returns those choices."""
    choices = [int(np.argmax([merit(trial.inner[fold]) for trial in trials])) for fold in range(len(experiment.folds))]
    return np.array(
        [trials[choices[fold]].tested[index] for index, fold in enumerate(experiment.fold_of_fields())]
    ), choices


def merit(confusions: np.ndarray) -> float:
    """Return the mean of the paper's two figures for a setting: Jaccard of benign and of cancer, over images."""
    return float(np.nan_to_num(mean_of_defined(jaccard(confusions)))[1:].mean())
