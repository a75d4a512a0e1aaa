"""Fitting the `texture` model: Gertych et al. 2015, sections 4 and 5."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wsi_engine.annotations.truth import EXACT_TRUTHS, Truth
from wsi_engine.common.errors import InputError
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.histograms import count_cells, sum_windows
from wsi_engine.imaging.stains import Stain
from wsi_engine.models.forest import Forest
from wsi_engine.models.inference import ImageFeatures
from wsi_engine.models.svm import Svm
from wsi_engine.models.texture import TextureModel
from wsi_engine.models.texture_descriptors import TextureExtractor
from wsi_engine.settings import TextureSettings
from wsi_engine.training.fields import Example
from wsi_engine.training.svm import svm_arrays
from wsi_engine.training.tissue import TissueTrainer

if TYPE_CHECKING:
    from sklearn.ensemble import RandomForestClassifier

SAMPLING_STEP = 16  # full-resolution pixels between the points that training draws from
LEAST_WINDOW_TISSUE = 0.5
GLAND_TRUTHS = Truth.BENIGN, Truth.CANCER, Truth.NOT_CANCER, Truth.TUMOR_REGION
MOST_SAMPLES = 150_000
JITTERED_PAIRS = 2
SVM_PENALTY = 10.0


class Windows(NamedTuple):
    histograms: np.ndarray
    truths: np.ndarray


class TextureSamples(NamedTuple):
    """What one field gives to training."""

    group: str
    pure: Windows  # windows that lie wholly in one class
    placed: Windows  # windows at the user's points
    glands: Windows  # windows at points that are, or may be, epithelium
    texture: np.ndarray  # the second stage's descriptors at those points


def _join(parts: Iterable[Windows]) -> Windows:
    return Windows(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass
class TextureTrainer(TissueTrainer):
    settings: TextureSettings
    spare: Svm | None = None  # patches do not say where their epithelium is, so its SVM finds it

    def sample(self, example: Example, fields: int) -> TextureSamples:
        """Sample a field under several versions of its stain statistics, which are only estimates."""
        random = np.random.default_rng([self.settings.seed, example.seed])
        stains = [example.stain]
        for _ in range(JITTERED_PAIRS if self.settings.stain_jitter else 0):
            shift, spread = random.normal(0, self.settings.stain_jitter, (2, 3))
            mean, sd = np.array(example.stain[:2])
            stains += [
                Stain(tuple(mean + sign * shift * sd), tuple(sd * np.exp(sign * spread / 2))) for sign in (1, -1)
            ]
        _, pure, placed, glands, texture = zip(
            *(self._sample(example._replace(stain=stain), len(stains), fields, random) for stain in stains),
            strict=True,
        )
        return TextureSamples(example.group, _join(pure), placed[0], _join(glands), np.concatenate(texture))

    def _sample(self, example: Example, versions: int, fields: int, random: np.random.Generator) -> TextureSamples:
        extractor = TextureExtractor(self.settings)
        features = ImageFeatures(extractor, example.rgba, example.stain)
        points = features.image.cells(SAMPLING_STEP)
        histograms = extractor.stroma_stage.at(features, points, SAMPLING_STEP)
        lattice = np.s_[::SAMPLING_STEP, ::SAMPLING_STEP]
        foreground = features.foreground(features.image)
        truths = example.truth[lattice] * foreground[lattice]
        most = MOST_SAMPLES // (fields * versions) + 1

        tissue_share = histograms.sum(axis=2) / 2
        in_one_class = _lies_in_one_class(example.truth, foreground, extractor.STROMA_WINDOW)
        is_pure = in_one_class & (tissue_share >= LEAST_WINDOW_TISSUE)
        drawn = [random.permutation(np.argwhere(is_pure & (truths == truth))) for truth in EXACT_TRUTHS.values()]
        pure = tuple(np.concatenate([places[: min(self.settings.stroma_windows, most)] for places in drawn]).T)
        placed = [extractor.stroma_stage.at(features, Box(x, y, x + 1, y + 1), 1) for x, y, _ in example.points]

        drawn = [random.permutation(np.argwhere(truths == truth)) for truth in GLAND_TRUTHS]
        share = min(self.settings.sample_share / versions, most / max(sum(map(len, drawn)), 1))
        glands = tuple(np.concatenate([places[: math.ceil(len(places) * share)] for places in drawn]).T)
        return TextureSamples(
            example.group,
            Windows(histograms[pure], truths[pure]),
            Windows(np.reshape(placed, (-1, histograms.shape[2])), example.points[:, 2]),
            Windows(histograms[glands], truths[glands]),
            extractor.gland_stage.at(features, points, SAMPLING_STEP)[glands],
        )

    def fit(self, samples: Sequence[TextureSamples]) -> tuple[TextureModel, dict[str, float]]:
        glands = _join(sample.glands for sample in samples)
        is_exact = glands.truths & Truth.STROMA == 0
        placed = _join(sample.placed for sample in samples)
        if len(set(placed.truths == Truth.STROMA)) == 2:
            svm = fit_svm(placed, self.settings.sigma)
        elif self.spare and len(is_exact) and not is_exact.any():
            svm = self.spare
        else:
            svm = fit_svm(choose_windows(samples, self.settings), self.settings.sigma)
        is_gland = is_exact.copy()
        is_gland[~is_exact] = svm.decide(glands.histograms[~is_exact]) > 0
        texture = np.concatenate([sample.texture for sample in samples])[is_gland]
        forest = fit_forest(texture, glands.truths[is_gland] & Truth.CANCER > 0, self.settings)
        figures = {"support_vectors": len(svm.weights), "forest_samples": len(texture)}
        return TextureModel(self.settings, svm, forest_arrays(forest)), figures | {
            "out_of_bag_error": 1 - forest.oob_score_
        }


def _lies_in_one_class(truth: np.ndarray, foreground: np.ndarray, window: int) -> np.ndarray:
    """Tell, for each sampling point, whether its window is inside the image and all its tissue has one truth."""
    points, margins = Box.of_shape(truth.shape).cells(SAMPLING_STEP), (window // 2, window // 2 + SAMPLING_STEP)
    counts = count_cells(np.pad(truth, margins), np.pad(foreground, margins, constant_values=True), SAMPLING_STEP, 8)
    return (np.count_nonzero(sum_windows(counts, window // SAMPLING_STEP), axis=2) == 1)[points.slices]


def choose_windows(samples: Sequence[TextureSamples], settings: TextureSettings) -> Windows:
    """Choose half stroma and half epithelium, from each group and class in turn."""
    random = np.random.default_rng(settings.seed)
    pools: dict[tuple[int, str], list[tuple[np.ndarray, int]]] = defaultdict(list)
    for sample in samples:
        for histogram, truth in zip(*sample.pure, strict=True):
            pools[truth, sample.group].append((histogram, truth))
    sides = []
    for name, is_stroma in (("stroma", True), ("epithelium", False)):
        keys = [key for key in sorted(pools) if (key[0] == Truth.STROMA) == is_stroma]
        if not keys:
            raise InputError(
                f"The training data has no {name} that holds a whole window of 32 µm. "
                "Annotate larger areas of it, or place points on stroma and epithelium"
                + (", or mark a Region and give --fill-stroma." if is_stroma else ".")
            )
        queues = [pools[keys[index]] for index in random.permutation(len(keys))]
        turns = zip_longest(*([queue[index] for index in random.permutation(len(queue))] for queue in queues))
        sides.append(list(islice(filter(None, chain.from_iterable(turns)), settings.stroma_windows // 2)))
    chosen = chain.from_iterable(zip(*sides, strict=False))
    return Windows(*map(np.array, zip(*chosen, strict=True)))


def fit_svm(windows: Windows, sigma: float) -> Svm:
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    gamma = 1 / (2 * sigma**2)
    scaler = StandardScaler().fit(windows.histograms)
    fitted = SVC(C=SVM_PENALTY, gamma=gamma, class_weight="balanced", random_state=0)
    fitted.fit(scaler.transform(windows.histograms), windows.truths != Truth.STROMA)
    return svm_arrays(fitted, scaler.mean_, scaler.scale_)


def fit_forest(texture: np.ndarray, is_cancer: np.ndarray, settings: TextureSettings) -> "RandomForestClassifier":
    from sklearn.ensemble import RandomForestClassifier

    if is_cancer.all() or not is_cancer.any():
        missing = "benign glands" if is_cancer.any() else "cancer"
        raise InputError(f"The training data has no {missing}. Add annotations of both benign glands and cancer.")
    forest = RandomForestClassifier(
        settings.trees,
        min_samples_leaf=settings.smallest_leaf,
        class_weight="balanced" if settings.balance_classes else None,
        oob_score=True,
        random_state=settings.seed,
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a few samples are in every tree's bag
        return forest.fit(texture, is_cancer)


def forest_arrays(forest: "RandomForestClassifier") -> Forest:
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    features = np.concatenate([np.maximum(tree.feature, -1) for tree in trees])
    values = np.concatenate([np.where(tree.feature < 0, tree.value[:, 0, 1], tree.threshold) for tree in trees])
    children = [
        np.column_stack([tree.children_left, tree.children_right]) + root
        for tree, root in zip(trees, roots, strict=True)
    ]
    return Forest(roots.astype(np.int32), features.astype(np.int32), values, np.concatenate(children).astype(np.int32))
