import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wsi_engine
from tests.engine.test_tiling import untiled
from tests.support import rgba, shared, stored
from wsi_engine.imaging import pixels
from wsi_engine.imaging.stains import REFERENCE_STAIN
from wsi_engine.models.file import BUNDLED, load_model
from wsi_engine.models.inference import DescribedImage
from wsi_engine.models.network import CELL, GRID, NetworkModel, network_input
from wsi_engine.slides.scn_writer import Scan, write_scn
from wsi_engine.training.recipe import read_recipe

RECIPE = Path(__file__).parents[2] / "recipes" / "network.toml"


def with_blocks_of(size):
    bundled = load_model("network").model
    model = NetworkModel(bundled.settings, bundled.onnx, bundled.head)
    model.layout = model.layout._replace(block_size=size)
    return model


def test_the_default_is_the_small_bundled_network_of_the_recipe():
    assert load_model().model.settings == read_recipe(RECIPE).model
    assert (BUNDLED / "network.wsimodel").stat().st_size < 15e6


def test_blocks_have_their_full_context(tissue):
    whole, blocks = (
        DescribedImage(with_blocks_of(size), rgba(tissue[:1000, :1300]), REFERENCE_STAIN) for size in (4800, 624)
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


def test_a_gland_keeps_its_label_beside_little_or_much_tumor():
    tiles = {
        name: np.asarray(Image.open(shared(f"prostate/cedars/images/{name}.jpg"))) for name in ("0002", "0003", "0165")
    }
    little, much = (
        wsi_engine.segment(tiles["0002"], 0.5, stain=wsi_engine.stain_statistics(tiles[name] for name in names))
        for names in (["0002", "0003"], ["0002", "0165", "0165", "0165"])
    )
    tissue = (little > 0) & (much > 0)
    assert (little == much)[tissue].mean() > 0.995  # only the lumens, which weigh the smoothing, can differ


def test_a_new_head_learns_a_labs_tissue(client, pairs, tissue, section, tmp_path):
    def accuracy(model):
        labels = wsi_engine.segment(tissue, 0.5, model)
        return np.mean([(labels[(section.labels == label) & (labels > 0)] == label).mean() for label in (1, 2, 3)])

    adapted = wsi_engine.train(pairs, tmp_path / "lab.wsimodel", mpp=0.5, client=client)
    assert adapted.model.onnx == load_model().model.onnx
    assert set(adapted.provenance.training_data) > set(load_model().provenance.training_data)
    assert accuracy(adapted.model) > max(0.85, accuracy("network"))
    with pytest.raises(wsi_engine.InputError, match=r"network model.*descriptor"):
        wsi_engine.train(pairs, tmp_path / "lab.wsimodel", mpp=0.5, client=client, descriptor=8)


def test_a_network_that_does_not_run_is_a_model_error():
    bundled = load_model().model
    with pytest.raises(wsi_engine.ModelError, match="does not run"):
        wsi_engine.segment(np.zeros((9, 9, 3), np.uint8), 0.5, NetworkModel(bundled.settings, b"junk", bundled.head))


def test_full_training_from_a_recipe(client, pairs, tissue, section, tmp_path):
    pytest.importorskip("torch", reason="the train extra is not installed")
    shutil.copytree(pairs, tmp_path / "pairs")
    recipe = 'pretrained = ""\nsteps = 60\nbatch = 3\nencoder_rate = 1e-3\n[[data]]\npath = "pairs"\nmpp = 0.5\n'
    (tmp_path / "recipe.toml").write_text(recipe)
    trained = wsi_engine.train(tmp_path, tmp_path / "full.wsimodel", recipe=tmp_path / "recipe.toml", client=client)
    labels = wsi_engine.segment(tissue, 0.5, trained.model)
    assert min((labels[section.labels == 1] == 1).mean(), (labels[section.labels > 1] > 1).mean()) > 0.7


def test_the_networks_input_is_the_halved_image_that_training_sees():
    rgba = np.random.default_rng(0).integers(256, size=(24, 36, 4), dtype=np.uint8)
    halved = np.asarray(pixels.as_image(rgba).reduce(2))
    expected = halved.reshape(4, 3, 6, 3, 4).swapaxes(1, 2).reshape(4, 6, 36)
    assert np.array_equal(network_input(pixels.as_words(rgba)), expected)
