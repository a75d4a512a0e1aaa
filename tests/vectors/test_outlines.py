import numpy as np
import pytest
import shapely
from scipy import ndimage

from tests.support import check_for_qupath
from wsi_engine.imaging.boxes import Box
from wsi_engine.vectors import outlines
from wsi_engine.vectors.geojson import CANCER_GLAND, encode_features, write_features


def speckles(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).random((90, 120)), seed % 3)
    return noise > np.median(noise)


def by_blocks(mask, size):
    padded = np.pad(mask, ((1, size + 1), (1, size + 1)))
    boxes = map(outlines.traced_box, Box(0, 0, mask.shape[1] + 1, mask.shape[0] + 1).blocks(size))
    whole, pieces = zip(*(outlines.trace(padded[box.shift(1, 1).slices], box) for box in boxes), strict=True)
    return np.concatenate([*whole, outlines.stitch(pieces)])


@pytest.mark.parametrize("seed", range(9))
def test_stitched_outlines_are_whole_and_give_the_mask_back(seed):
    mask = speckles(seed)
    stitched, whole = by_blocks(mask, 16 + seed), by_blocks(mask, 200)
    assert len(stitched) == len(whole) == ndimage.label(mask)[1]
    assert sorted(shapely.get_num_interior_rings(stitched)) == sorted(shapely.get_num_interior_rings(whole))
    assert shapely.multipolygons(stitched).is_valid
    ys, xs = np.indices(mask.shape) + 0.5
    assert np.array_equal(shapely.contains_xy(shapely.multipolygons(stitched), xs, ys), mask)


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("scale", [4, 0.7])
def test_finished_outlines_pass_qupaths_importer(seed, scale, tmp_path):
    finished = outlines.finish(by_blocks(speckles(seed), 32), (scale, scale))
    write_features(tmp_path / "a.geojson", [b"", encode_features(finished, CANCER_GLAND, 0.25)])
    assert check_for_qupath(tmp_path / "a.geojson") == len(finished) > 0


def test_the_qupath_check_can_fail(tmp_path):
    bow_tie = shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 20)])
    write_features(tmp_path / "a.geojson", [encode_features(np.array([bow_tie]), CANCER_GLAND, 0.25)])
    with pytest.raises(AssertionError, match="Self-intersection"):
        check_for_qupath(tmp_path / "a.geojson")


@pytest.mark.parametrize("gap", [2, 0.2, -0.2])
def test_a_polygon_with_many_holes_is_valid_after_rounding(gap):
    holes = [shapely.box(10 * index + gap, 2, 10 * index + 10, 8).exterior for index in range(1, 300, 1 + (gap < 0))]
    holes += [shapely.box(10 * index, 10.1, 10 * index + 0.2, 10.3).exterior for index in range(1, 100 * (gap < 0))]
    finished = outlines.finish(np.array([shapely.Polygon(shapely.box(0, 0, 3100, 20).exterior, holes)]), (1, 1))
    assert shapely.is_valid(finished).tolist() == [True]
