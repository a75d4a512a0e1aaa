import numpy as np
import pytest
from PIL import Image

import wsi_engine


def test_unseen_generated_tissue_is_labelled_well(tissue, section, model):
    labels = wsi_engine.segment(tissue, 0.5, model)
    assert labels.dtype == np.uint8
    assert all((labels[section.labels == label] == label).mean() > 0.8 for label in range(4))


@pytest.mark.parametrize("mpp", [0.25, 0.34])
def test_other_pixel_sizes_give_the_same_map(tissue, model, mpp):
    crop = Image.fromarray(tissue[400:1000, 700:1500])
    finer = crop.resize((round(800 * 0.5 / mpp), round(600 * 0.5 / mpp)), Image.Resampling.LANCZOS)
    stain = wsi_engine.stain_statistics([tissue])
    labels = Image.fromarray(wsi_engine.segment(finer, mpp, model, stain))
    assert labels.size == finer.size
    assert (
        np.asarray(labels.resize(crop.size, Image.Resampling.NEAREST)) == wsi_engine.segment(crop, 0.5, model, stain)
    ).mean() > 0.93


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 500, 3), (70, 9, 4)])
@pytest.mark.parametrize("name", ["texture", "fast", "network"])
def test_glass_and_transparent_pixels_are_background(shape, name):
    image = np.full(shape, 245 if shape[2] == 3 else 0, np.uint8)
    assert np.array_equal(wsi_engine.segment(image, 0.5, name), np.zeros(shape[:2]))


def test_shared_statistics_keep_a_tile_of_stroma_as_it_is_in_the_whole(tissue, model):
    stain = wsi_engine.stain_statistics([tissue])
    whole, tile = (wsi_engine.segment(image, 0.5, model, stain) for image in (tissue, tissue[512:1280, 512:1280]))
    assert np.array_equal(tile[256:-256, 256:-256], whole[768:1024, 768:1024])


@pytest.mark.parametrize(
    ("image", "mpp", "cause"),
    [
        (np.zeros((9, 9, 3)), 0.5, "float64"),
        (np.zeros((3, 9, 9), np.uint8), 0.5, "shape"),
        (np.zeros((9, 9, 3), np.uint8), 20, "mpp"),
    ],
)
def test_bad_arguments_are_named(image, mpp, cause):
    with pytest.raises(wsi_engine.InputError, match=cause):
        wsi_engine.segment(image, mpp)
