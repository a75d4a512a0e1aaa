import numpy as np
import pytest
from scipy import ndimage

from tests import oracle
from wsi_engine.imaging import runs
from wsi_engine.imaging.background import REACH, background_mask
from wsi_engine.imaging.boxes import Box, read_mirrored
from wsi_engine.imaging.morphology import close_disk
from wsi_engine.imaging.tissue import section_mask


def blobs(seed, shape=(150, 203), share=0.4):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), seed % 4)
    return noise < np.quantile(noise, share)


@pytest.mark.parametrize("radius", [0, 1, 2.5, 7, 25])
def test_closing_agrees_with_scipy(radius):
    mask = np.pad(blobs(3, share=0.05), 52)
    ys, xs = np.ogrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    assert np.array_equal(close_disk(mask, radius), ndimage.binary_closing(mask, xs**2 + ys**2 <= radius**2))


@pytest.mark.parametrize("seed", range(4))
def test_background_agrees_with_the_oracle_given_only_its_reach(seed):
    bright = blobs(seed, (400, 400), 0.2)
    box = Box(130, 140, 270, 250)
    haloed = box.grow(REACH)
    found = background_mask(bright[haloed.slices])[box.relative_to(haloed).slices]
    assert np.array_equal(found, oracle.background(bright)[box.slices])


@pytest.mark.parametrize("seed", range(8))
def test_runs_behave_like_the_mask(seed):
    mask, whole = blobs(seed), Box(0, 0, 203, 150)
    found = runs.find_runs(mask)
    blocks = [block.clip(whole) for block in whole.blocks(37)]
    assert np.array_equal(runs.unite([runs.find_runs(mask[block.slices], *block[:2]) for block in blocks]), found)
    assert np.array_equal(runs.to_mask(runs.invert(found, whole.grow(3)), whole.grow(3)), ~np.pad(mask, 3))
    points = np.random.default_rng(seed).integers(-5, 155, (500, 2))
    assert np.array_equal(runs.contains(found, points), np.pad(mask, 5)[points[:, 1] + 5, points[:, 0] + 5])
    for diagonal in (False, True):
        _, count = ndimage.label(mask, ndimage.generate_binary_structure(2, 1 + diagonal))
        assert len(set(runs.components(found, diagonal))) == count


def test_the_section_holds_its_cysts_but_not_glass_specks_or_unscanned_holes():
    stained = np.zeros((100, 100), bool)
    stained[5:95, 5:95] = True
    stained[10:20, 10:20] = stained[30:40, 10:20] = stained[30:90, 30:90] = stained[0:15, 60:63] = False
    expected = stained.copy()
    expected[10:20, 10:20] = True  # the others: unscanned, too large, open to the outside
    whole, unscanned = Box(0, 0, 100, 100), np.array([[35, 12, 14]], np.int32)
    assert np.array_equal(runs.to_mask(section_mask(runs.find_runs(stained), unscanned, whole, 0.01), whole), expected)
    assert not len(section_mask(runs.find_runs(stained[:8, :8]), unscanned[:0], whole, 4e-6))


def test_mirroring_repeats_for_an_image_smaller_than_the_margin():
    image = np.arange(6).reshape(2, 3)
    extent = Box.of_shape(image.shape)
    assert np.array_equal(
        read_mirrored(lambda box: image[box.slices], extent, extent.grow(7)), np.pad(image, 7, "symmetric")
    )


@pytest.mark.parametrize("seed", range(10))
def test_runs_combine_as_their_masks_do(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 30), random.choice([1, 63, 64, 65, 128])
    first, second = random.random((2, *shape)) < random.choice([0, 0.3, 0.9, 1], (2, 1, 1))
    one, two = (runs.find_runs(mask, -7, -3) for mask in (first, second))
    assert np.array_equal(runs.to_mask(one, Box.of_shape(shape).shift(-7, -3)), first)
    assert np.array_equal(runs.unite([one, two]), runs.find_runs(first | second, -7, -3))
    assert np.array_equal(runs.subtract(one, two), runs.find_runs(first & ~second, -7, -3))
    assert np.array_equal(runs.intersect(one, two), runs.find_runs(first & second, -7, -3))
    assert np.array_equal(runs.enlarge(one, 3), runs.find_runs(first.repeat(3, 0).repeat(3, 1), -21, -9))
