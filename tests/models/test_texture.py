import numpy as np
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import wsi_engine
from tests import oracle
from tests.support import rgba, shared
from wsi_engine.annotations.truth import Truth
from wsi_engine.imaging.stains import measure_stain, sample_colors
from wsi_engine.models.file import load_model
from wsi_engine.models.inference import ImageFeatures
from wsi_engine.models.texture import TextureModel
from wsi_engine.models.texture_descriptors import TextureExtractor
from wsi_engine.settings import TextureSettings
from wsi_engine.training import metrics
from wsi_engine.training.texture import SVM_PENALTY, Windows, fit_forest, fit_svm, forest_arrays

CROP = np.s_[520:831, 980:1385]  # ragged, with all three classes


@pytest.fixture(params=["generated", "real"])
def image(request, tissue):
    if request.param == "generated":
        return np.ascontiguousarray(tissue[CROP])
    return np.asarray(Image.open(shared("prostate/cedars/images/0013.jpg")))[700:1011, 300:705].copy()


@pytest.mark.parametrize(
    "choice",
    [
        {"descriptor": 8, "window": 256},
        {"descriptor": 4, "window": 128},
        {"descriptor": 1, "window": 64, "interpolate": False},
    ],
)
def test_descriptors_agree_with_the_oracle(image, choice):
    settings = TextureSettings(lattice_step=8, **choice)
    extractor, stain = TextureExtractor(settings), measure_stain(sample_colors(rgba(image)))
    features = ImageFeatures(extractor, rgba(image), stain)
    foreground, first, second = oracle.describe(image, stain, settings, step=8)
    assert np.array_equal(features.foreground(features.image), foreground)
    assert np.allclose(extractor.stroma_stage.at(features, features.image.cells(8), 8), first, atol=1e-6)
    found = extractor.gland_stage.at(features, features.image.cells(16), 16)
    assert np.allclose(found[..., :36], second[..., :36], atol=1e-6)
    # Rounding decides ties in scikit-image's patterns, so a few pixels change bins.
    assert abs(found - second).sum() < 0.02 * second.sum()


def test_the_ten_descriptors_have_the_papers_lengths():
    lengths = [TextureExtractor(TextureSettings(descriptor=number)).gland_stage.length for number in range(1, 11)]
    assert lengths == [36, 18, 98, 196, 80, 160, 226, 452, 208, 416]


def test_step_one_labels_agree_with_scikit_learn_on_every_pixel(tissue, section):
    image, labels = np.ascontiguousarray(tissue[CROP]), section.labels[CROP]
    settings, stain = TextureSettings(lattice_step=1), measure_stain(sample_colors(rgba(tissue)))
    _, first, second = oracle.describe(image, stain, settings, step=4)
    histograms, is_gland = first[::5, ::5].reshape(-1, 36), labels[::20, ::20].ravel() > 1
    glands = labels[::8, ::8] > 1
    svm = make_pipeline(StandardScaler(), SVC(C=SVM_PENALTY, gamma=1 / 450, class_weight="balanced")).fit(
        histograms, is_gland
    )
    forest = fit_forest(second[glands], labels[::8, ::8][glands] == 3, settings)
    arrays = (
        fit_svm(Windows(histograms, np.where(is_gland, Truth.CANCER, Truth.STROMA)), 15),
        forest_arrays(forest),
    )
    assert np.allclose(arrays[0].decide(first[7]), svm.decision_function(first[7]), atol=1e-3)
    assert np.allclose(arrays[1].vote(second[9]), forest.predict_proba(second[9])[:, 1], atol=1e-6)
    expected = oracle.segment(image, stain, settings, svm, forest)
    assert set(np.unique(expected)) == {0, 1, 2, 3}
    assert (wsi_engine.segment(image, 0.5, TextureModel(settings, *arrays), stain) == expected).mean() > 0.995


def test_the_lattice_costs_little_against_every_pixel():
    folder, model = shared("prostate/cedars"), load_model("texture").model
    literal = TextureModel(model.settings.model_copy(update={"lattice_step": 1}), model.svm, model.forest)
    confusions = np.zeros((2, 4, 4), int)
    for name in ("0001", "0013", "0165"):
        image, truth = (
            np.asarray(Image.open(folder / f"images/{name}.jpg")),
            np.asarray(Image.open(folder / f"masks/{name}.png")),
        )
        confusions += [
            metrics.cross_count(truth, wsi_engine.segment(image, 0.5, each), (4, 4)) for each in (literal, model)
        ]
    every_pixel, lattice = metrics.jaccard(confusions[:, 1:, 1:]).mean(axis=1)
    assert lattice > every_pixel - 0.5


def test_the_forest_follows_its_leaf_size_and_class_balance():
    """The descriptors are noise, so large leaves vote the weighted share of cancer, and small ones learn by heart."""
    texture, is_cancer = np.random.default_rng(0).random((2000, 4), np.float32), np.arange(2000) % 10 > 0

    def votes_on_benign(**choice):
        return forest_arrays(fit_forest(texture, is_cancer, TextureSettings(**choice))).vote(texture[~is_cancer]).mean()

    assert votes_on_benign(smallest_leaf=500) == pytest.approx(0.5, abs=0.05)
    assert votes_on_benign(smallest_leaf=500, balance_classes=False) == pytest.approx(0.9, abs=0.05)
    assert votes_on_benign(smallest_leaf=1, balance_classes=False) < 0.5


def test_the_bundled_model_finds_tumor_from_another_lab():
    """A floor, and no estimate of accuracy: RINGS helped to choose the setting."""
    folder, counts = shared("prostate/rings"), np.zeros((3, 4), int)
    for path in sorted((folder / "images").iterdir()):
        truth = np.asarray(Image.open(folder / "masks" / path.name))
        if (truth == 2).any():
            labels = wsi_engine.segment(Image.open(path).convert("RGB"), 1.4, "texture", calculi=False)
            counts += metrics.cross_count(truth, labels, counts.shape)
    outside, inside = counts[[0, 2], 3] / counts[[0, 2], 1:].sum(axis=1)
    assert inside > max(0.3, 1.5 * outside)
