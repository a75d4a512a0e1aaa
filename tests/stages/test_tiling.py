"""Tile size, worker count and block edges never show in the labels."""

import numpy as np
import pytest
from PIL import Image

import wsi_engine
from tests.support import stored
from wsi_engine.engine.slide import survey_slide
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.models.file import load_model
from wsi_engine.models.texture import TextureModel
from wsi_engine.stages.features import read_tissue
from wsi_engine.synthetic.scn_writer import Scan, write_scn


def untiled(client, path, model):
    """Each region as one block, by `segment`."""
    survey = survey_slide(client, path, model.layout.mpp, None)
    labels = np.zeros(survey.slide.extent.shape, np.uint8)
    for index, region in enumerate(survey.slide.regions):
        rgb = read_tissue(survey, model.layout, index, Box.of_shape(region.shape))
        labels[region.slices] = wsi_engine.segment(rgb, model.layout.mpp, model, survey.stain, calculi=False)
    tissue = runs.to_mask(survey.tissue, survey.slide.extent.cells(4)).repeat(4, axis=0).repeat(4, axis=1)
    return labels * tissue[survey.slide.extent.slices]


@pytest.mark.parametrize(("mpp", "quality"), [(0.5, 90), (0.25, 90), (0.37, None)])
def test_labels_equal_the_untiled_computation(client, model, tissue, tmp_path, mpp, quality):
    def scan(rgb, left, top):
        size = round(rgb.shape[1] * 0.5 / mpp), round(rgb.shape[0] * 0.5 / mpp)
        enlarged = Image.fromarray(rgb).resize(size, Image.Resampling.BOX)  # smoothing would blur benign into cancer
        return Scan.of_image(np.asarray(enlarged), round(left / mpp), round(top / mpp))

    wide = np.hstack([tissue[300:1003], tissue[400:1103, 100:1900], tissue[300:1003, 600:903]])  # 7 pixels past a block
    write_scn(
        tmp_path / "a.scn",
        [scan(wide, 1003, 507), scan(tissue[3:, 411:1510], 1311, 1050)],
        mpp=mpp,
        quality=quality,
    )
    one_block = TextureModel(*(getattr(load_model(model).model, part) for part in ("settings", "svm", "forest")))
    one_block.layout = one_block.layout._replace(block_size=2**14)
    expected = untiled(client, tmp_path / "a.scn", one_block)
    assert set(np.unique(expected)) == {0, 1, 2, 3}
    outlines = set()
    for tile_size in (1200, 201):
        results = wsi_engine.run(
            tmp_path / "a.scn", tmp_path / str(tile_size), model=model, client=client, tile_size=tile_size
        )
        assert np.array_equal(stored(results), expected)
        outlines.add((results.folder / results.slides[0].geojson).read_bytes())
    assert len(outlines) == 1


def test_the_number_of_workers_changes_nothing(client, model, tissue, tmp_path):
    write_scn(tmp_path / "a.scn", [Scan.of_image(tissue, 5, 5)])
    threads = wsi_engine.run(tmp_path / "a.scn", tmp_path / "threads", model=model, client=client, tile_size=128)
    processes = wsi_engine.run(tmp_path / "a.scn", tmp_path / "processes", model=model, workers=3, tile_size=128)
    assert np.array_equal(stored(threads), stored(processes))
    assert np.array_equal(stored(threads, image="probabilities"), stored(processes, image="probabilities"))
    assert threads.slides == processes.slides
