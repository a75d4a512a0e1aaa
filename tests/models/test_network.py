from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wsi_engine
from tests.stages.test_tiling import untiled
from tests.support import rgba, shared, stored
from wsi_engine.imaging import pixels
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.stains import REFERENCE_STAIN, stain_of
from wsi_engine.models import network_parts
from wsi_engine.models.file import BUNDLED, load_model
from wsi_engine.models.heads import GRID
from wsi_engine.models.inference import ImageFeatures
from wsi_engine.models.network import NetworkModel
from wsi_engine.models.network_parts import CELL, network_input
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.training.recipe import read_recipe

RECIPE = Path(__file__).parents[2] / "recipes" / "network.toml"


def with_blocks_of(size):
    bundled = load_model("network").model
    model = NetworkModel(bundled.settings, bundled.arrays)
    model.layout = model.layout._replace(block_size=size)
    return model


def test_the_default_is_the_recipes_network_and_fast_is_its_gland_part():
    network, fast = load_model().model, load_model("fast").model
    assert network.adjusted(read_recipe(RECIPE).model).settings == network.settings
    assert (fast.glands, fast.judge) == (network.glands, None)
    assert np.array_equal(fast.head, network.judge.gate)
    assert sum(path.stat().st_size for path in BUNDLED.iterdir()) < 40e6


def test_blocks_have_their_full_context(tissue):
    whole, blocks = (
        ImageFeatures(with_blocks_of(size), rgba(tissue[:1000, :1300]), REFERENCE_STAIN) for size in (4800, 960)
    )
    cells = whole.image.cells(CELL)
    assert whole.grid(GRID, cells).any()
    assert np.array_equal(whole.grid(GRID, cells), blocks.grid(GRID, cells))


def test_a_run_equals_the_untiled_computation(client, tissue, tmp_path):
    wide = np.hstack([tissue[300:803], tissue[500:1003], tissue[700:1203, 300:1211]])
    write_scn(tmp_path / "a.scn", [Scan.of_image(wide, 1003, 507), Scan.of_image(tissue[3:900, 411:1510], 1311, 1050)])
    expected = untiled(client, tmp_path / "a.scn", with_blocks_of(9600))
    for tile_size in (1200, 201):
        labels = stored(
            wsi_engine.run(tmp_path / "a.scn", tmp_path / str(tile_size), client=client, tile_size=tile_size)
        )
        assert np.array_equal(labels, expected)
    assert len(np.unique(expected)) > 2


def test_a_probability_does_not_depend_on_the_points_scored_with_it(tissue):
    model, random = load_model().model, np.random.default_rng(0)
    features = ImageFeatures(model, rgba(tissue), REFERENCE_STAIN)
    points = features.image.cells(model.layout.lattice_step)
    whole = model.predict_probabilities(features, points)
    for left, top, width, height in random.integers([0, 0, 1, 1], [points.width, points.height, 40, 40], (12, 4)):
        part = Box(left, top, left + width, top + height).clip(points)
        assert np.array_equal(model.predict_probabilities(features, part), whole[part.slices])


def test_the_judge_reads_only_where_glands_are_and_that_changes_no_label(monkeypatch):
    stroma, glands = (np.asarray(Image.open(shared(f"prostate/cedars/images/{name}.jpg"))) for name in ("0011", "0013"))
    rgb = np.pad(np.hstack([stroma[:960, :960], glands[:960, :960]]), ((0, 960), (0, 0), (0, 0)), constant_values=240)
    gated, calls, run_network = load_model().model, [], network_parts.run_network
    judge = gated.settings.judge.model_copy(update={"least_epithelium": 0})
    everywhere = NetworkModel(gated.settings.model_copy(update={"judge": judge}), gated.arrays)

    def counted(onnx, *arguments):
        calls.append(onnx == gated.judge.onnx)
        return run_network(onnx, *arguments)

    expected = wsi_engine.segment(rgb, 0.5, everywhere, calculi=False)
    monkeypatch.setattr(network_parts, "run_network", counted)
    assert (wsi_engine.segment(rgb, 0.5, gated, calculi=False) != expected).mean() < 0.001
    assert 4 <= sum(calls) < 8  # of 16 windows, 8 hold tissue and 4 glands


def test_a_gland_keeps_its_label_beside_little_or_much_tumor():
    tiles = {
        name: np.asarray(Image.open(shared(f"prostate/cedars/images/{name}.jpg"))) for name in ("0002", "0003", "0004")
    }
    little, much = (
        wsi_engine.segment(tiles["0002"], 0.5, stain=stain_of(rgba(tiles[name]) for name in names))
        for names in (["0002", "0003"], ["0002", "0004", "0004", "0004"])
    )
    tissue = (little > 0) & (much > 0)
    assert (little == much)[tissue].mean() > 0.98


def test_a_new_head_learns_a_labs_tissue(client, pairs, tissue, section, tmp_path):
    def accuracy(model):
        labels = wsi_engine.segment(tissue, 0.5, model)
        return np.mean([(labels[(section.labels == label) & (labels > 0)] == label).mean() for label in (1, 2, 3)])

    adapted = wsi_engine.train(pairs, tmp_path / "lab.wsimodel", mpp=0.5, client=client)
    assert (adapted.model.glands, adapted.model.judge.onnx) == (
        load_model().model.glands,
        load_model().model.judge.onnx,
    )
    assert set(adapted.provenance.training_data) > set(load_model().provenance.training_data)
    assert accuracy(adapted.model) > max(0.85, accuracy("network"))
    with pytest.raises(wsi_engine.InputError, match=r"network model.*descriptor"):
        wsi_engine.train(pairs, tmp_path / "lab.wsimodel", mpp=0.5, client=client, descriptor=8)


@pytest.mark.parametrize("part", ["onnx", "judge.onnx"])
def test_a_network_that_does_not_run_is_a_model_error(tissue, part):
    bundled = load_model().model
    with pytest.raises(wsi_engine.ModelError, match="does not run"):
        wsi_engine.segment(tissue, 0.5, NetworkModel(bundled.settings, bundled.arrays | {part: np.zeros(9, np.uint8)}))


@pytest.mark.parametrize("array", ["head", "gate", "stroma"])
def test_arrays_that_do_not_fit_the_parts_are_refused(array):
    bundled = load_model().model
    with pytest.raises(ValueError, match="does not fit"):
        NetworkModel(bundled.settings, bundled.arrays | {array: bundled.arrays[array][..., 1:]})


def test_a_released_network_can_still_be_adapted(client, pairs, tmp_path):
    released = Path(__file__).parents[1] / "released" / "network.wsimodel"
    adapted = wsi_engine.train(pairs, tmp_path / "lab.wsimodel", model=released, mpp=0.5, client=client).model
    assert adapted.settings == load_model(released).model.settings
    assert not np.array_equal(adapted.head, load_model(released).model.head)


def test_the_networks_input_is_the_halved_image_that_training_sees():
    rgba = np.random.default_rng(0).integers(256, size=(24, 36, 4), dtype=np.uint8)
    halved = np.asarray(pixels.as_image(rgba).reduce(2))
    expected = halved.reshape(4, 3, 6, 3, 4).swapaxes(1, 2).reshape(4, 6, 36)
    assert np.array_equal(network_input(pixels.as_words(rgba)), expected)
