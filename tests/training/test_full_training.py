"""Training the networks themselves. It needs the train extra."""

import shutil

import numpy as np
import pytest

import wsi_engine
from tests.support import rgba
from wsi_engine.annotations.truth import Truth
from wsi_engine.imaging.stains import REFERENCE_STAIN
from wsi_engine.models.inference import ImageFeatures
from wsi_engine.models.network import NetworkModel

torch = pytest.importorskip("torch", reason="the train extra is not installed")

from wsi_engine.imaging.pixels import as_words  # noqa: E402
from wsi_engine.models.heads import apply_head  # noqa: E402
from wsi_engine.models.network_parts import network_input  # noqa: E402
from wsi_engine.models.runtime import run_network  # noqa: E402
from wsi_engine.training.network.atlas import Atlas, is_tumor  # noqa: E402
from wsi_engine.training.network.crops import CELL_CENTERS, Crops  # noqa: E402
from wsi_engine.training.network.export import export_judge  # noqa: E402
from wsi_engine.training.network.grading import with_patterns  # noqa: E402
from wsi_engine.training.network.judge import Judge  # noqa: E402
from wsi_engine.training.network.pictures import PATTERN_SHIFT, Picture  # noqa: E402

RECIPE = """
pretrained = ""
steps = 70
batch = 3
encoder_rate = 1e-3
judge = { pretrained = "", layers = 1, encoder_rate = 1e-3 }

[[data]]
path = "pairs"
mpp = 0.5
"""
LIGHT, DARK = (230, 160, 210), (90, 50, 130)


def picture(color, truth, shape=(150, 150), dataset="a", group="a", share=1.0):
    pixels = np.empty((*shape, 4), np.uint8)
    pixels[...] = (*color, truth)
    return Picture(pixels, 1.0, group, dataset, dataset, share)


def atlas_of(*pictures):
    return Atlas(pictures, torch.device("cpu"))


def test_a_recipe_trains_both_parts(client, pairs, tissue, section, tmp_path):
    shutil.copytree(pairs, tmp_path / "pairs")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    state = torch.get_rng_state()
    trained = wsi_engine.train(tmp_path, tmp_path / "full.wsimodel", recipe=tmp_path / "recipe.toml", client=client)
    assert torch.equal(state, torch.get_rng_state())
    assert trained.model.judge
    for model in (trained.model, trained.model.without_judge()):
        labels = wsi_engine.segment(tissue, 0.5, model)
        assert min((labels[section.labels == 1] == 1).mean(), (labels[section.labels > 1] > 1).mean()) > 0.7


def test_a_pattern_is_added_without_changing_the_other_probabilities():
    def speckled(seed, grain, pattern):
        dots = np.random.default_rng(seed).random((240 // grain,) * 2).repeat(grain, 0).repeat(grain, 1) < 0.4
        each = picture(LIGHT, Truth.CANCER | pattern << PATTERN_SHIFT, (240, 240))
        each.pixels[dots, :3] = DARK
        return each

    def probabilities(model, each):
        features = ImageFeatures(model, rgba(each.pixels[..., :3].repeat(2, 0).repeat(2, 1)), REFERENCE_STAIN)
        return model.predict_probabilities(features, features.image.cells(16))

    bundled = wsi_engine.load_model().model
    judge = bundled.settings.judge.model_copy(update={"least_epithelium": 0})
    plain = NetworkModel(
        bundled.settings.model_copy(update={"judge": judge}), bundled.arrays | {"head": bundled.head[:2]}
    )
    model = with_patterns(plain, [speckled(0, 4, 1), speckled(1, 20, 2)], token_um=24, batches=2, seed=0)
    low, high = (probabilities(model, speckled(2, grain, 0)) for grain in (4, 20))
    assert low[..., 3].mean() < 0.3 < 0.7 < high[..., 3].mean()
    assert low[..., :3] == pytest.approx(probabilities(plain, speckled(2, 4, 0)), abs=1e-5)


def test_each_dataset_gives_its_share_with_both_classes_alike():
    benign, cancer = picture(LIGHT, Truth.BENIGN), picture(DARK, Truth.CANCER)
    other = [each._replace(dataset="b", lab="b", share=3.0) for each in (benign, *[cancer] * 9)]
    atlas = atlas_of(*[benign] * 20, cancer, *other)
    kinds = 2 * atlas.datasets[atlas.owners] + is_tumor(atlas.truths)
    assert kinds.bincount(atlas.chances(mining=0)).tolist() == pytest.approx([0.5, 0.5, 1.5, 1.5], rel=0.01)


def test_tissue_that_passed_for_cancer_is_shown_more_often():
    atlas = atlas_of(*[picture(LIGHT, Truth.NOT_CANCER)] * 2)
    cells = torch.arange(len(atlas.owners)).view(2, 25, 25)
    for _ in range(5):
        logits = torch.tensor([[6.0, 6.0], [6.0, -6.0]])[..., None, None].expand(-1, -1, 25, 25)
        atlas.note(cells, logits, torch.ones(2, 25, 25))
    hard, easy = atlas.owners.bincount(atlas.chances(mining=5))
    assert hard / easy == pytest.approx(6, rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_labels_follow_their_pixels_through_turning_splicing_and_trimming(seed):
    striped = picture(LIGHT, Truth.BENIGN, (300, 170))
    striped.pixels[np.arange(300) % 150 < 70] = (*DARK, Truth.CANCER)
    batch = Crops(atlas_of(striped), size=8, mining=0, seed=seed).batch()
    for rgb, truths, weights in zip(batch.rgb, batch.truths, batch.weights, strict=True):
        gray = rgb.mean(0)[CELL_CENTERS]
        light, dark = (gray[(truths == int(truth)) & (weights > 0)] for truth in (Truth.BENIGN, Truth.CANCER))
        if min(len(light), len(dark)) > 100:
            assert light.quantile(0.1) > dark.quantile(0.9)
    assert (batch.weights == 0).any()
    assert {int(Truth.BENIGN), int(Truth.CANCER)} == set(batch.truths.unique().tolist())


def test_the_exported_judge_gives_the_trained_ones_logits():
    torch.manual_seed(0)
    judge = Judge(layers=2, token_um=24).eval()
    torch.nn.init.normal_(judge.spread.weight, std=0.1)
    crops = torch.nn.functional.interpolate(255 * torch.rand(4, 3, 30, 30), scale_factor=8).round()
    onnx, head, _ = export_judge(judge, crops)
    doubled = np.pad(crops[0].permute(1, 2, 0).byte().numpy(), ((0, 0), (0, 0), (0, 1))).repeat(2, 0).repeat(2, 1)
    logits = apply_head(run_network(onnx, network_input(as_words(doubled)), (40, 40, -1)), head)
    expected = judge(crops[:1])[0].permute(1, 2, 0).detach().numpy()
    assert (logits - expected).std() < 0.1 * expected.std(axis=(0, 1)).min()
