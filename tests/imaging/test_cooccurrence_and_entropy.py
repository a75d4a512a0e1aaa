import numpy as np
import pytest
from skimage import feature, filters

from wsi_engine.imaging.cooccurrence import STATISTICS, cooccurrence, statistics
from wsi_engine.imaging.entropy import STEPS_PER_BIT, local_entropy, otsu


def named(matrix):
    return dict(zip(STATISTICS, statistics(np.asarray(matrix)), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_matrices_and_statistics_agree_with_scikit_image(seed):
    levels = np.random.default_rng(seed).integers(0, 8, (20, 30)).cumsum(axis=1).astype(np.uint8) % 16
    expected = feature.graycomatrix(levels, [1], np.arange(4) * np.pi / 4, 16, symmetric=True, normed=True)
    found = cooccurrence(levels, np.ones(levels.shape, bool), 16)
    assert np.allclose(found[:4], np.moveaxis(expected[:, :, 0], 2, 0))
    assert np.allclose(found[4], expected.mean(axis=(2, 3)))
    for direction in range(4):
        ours = named(found[direction])
        ours |= {"ASM": ours["energy"], "entropy": ours["entropy"] * np.log(2), "mean": ours["sum_average"] / 2}
        for name in ("ASM", "contrast", "correlation", "homogeneity", "variance", "entropy", "mean"):
            assert ours[name] == pytest.approx(feature.graycoprops(expected, name)[0, direction])


def test_the_other_statistics_on_a_worked_matrix():
    # Sums 0, 1, 2 have shares 1/2, 1/4, 1/4, with mean 3/4. Differences 0, 1 have shares 3/4, 1/4.
    found = named([[1 / 2, 1 / 8], [1 / 8, 1 / 4]])
    expected = {
        "sum_variance": 11 / 16,
        "difference_variance": 3 / 16,
        "sum_entropy": 1.5,
        "difference_entropy": 2 - 0.75 * np.log2(3),
        "cluster_shade": 9 / 32,
        "cluster_prominence": 197 / 256,
        "maximum": 1 / 2,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_only_the_objects_own_pixels_count():
    levels = np.array([[0, 1, 3], [1, 1, 3], [3, 3, 3]], np.uint8)
    assert cooccurrence(levels, levels < 3, 4)[0, :2, :2].tolist() == [[0, 0.25], [0.25, 0.5]]


def test_entropy_and_otsu_agree_with_scikit_image():
    rgb = np.random.default_rng(0).normal(120, np.linspace(0, 30, 50)[:, None], (40, 50, 3)).astype(np.uint8)
    expected = np.mean([filters.rank.entropy(rgb[..., channel] >> 4, np.ones((3, 3))) for channel in range(3)], axis=0)
    found = local_entropy(rgb)
    assert np.allclose(found / STEPS_PER_BIT, expected[1:-1, 1:-1], atol=0.51 / STEPS_PER_BIT)
    assert otsu(np.bincount(found.ravel(), minlength=256)) == filters.threshold_otsu(found)
