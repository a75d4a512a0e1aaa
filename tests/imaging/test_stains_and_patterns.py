import numpy as np
import pytest
from skimage.color import rgb2lab

from tests import oracle
from tests.support import rgba
from wsi_engine.imaging.patterns import halve, pattern_codes
from wsi_engine.imaging.stains import REFERENCE_STAIN, Stain, measure_stain, separate_stains
from wsi_engine.models.texture_descriptors import VARIANCE_EDGES


def test_the_color_table_agrees_with_scikit_image():
    rgb = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    stain = Stain((70.0, 25.0, -10.0), (12.0, 9.0, 5.0))
    for found, expected in zip(
        separate_stains(rgba(rgb), stain, REFERENCE_STAIN), oracle.separate(rgb, stain), strict=True
    ):
        assert np.array_equal(found, expected)


def test_halving_agrees_with_pillow():
    plane = np.random.default_rng(0).integers(0, 256, (60, 84), np.uint8)
    assert np.array_equal(halve(plane), oracle.halve(plane)[2:-2, 2:-2])


@pytest.mark.parametrize(("points", "radius"), [(8, 1), (24, 3)])
def test_patterns_agree_with_scikit_image_but_for_ties(points, radius):
    random = np.random.default_rng(0)
    plane = (128 + random.uniform(-1, 1, (200, 150)) * np.linspace(20, 127, 150)).astype(np.uint8)
    inner = slice(radius + 1, -radius - 1)
    found = pattern_codes(plane, points, radius, VARIANCE_EDGES)
    assert len(np.unique(found // (points + 2))) == 8
    assert (found == oracle.patterns(plane, points, radius)[inner, inner]).mean() > 0.999


def test_a_flat_area_has_one_pattern():
    assert np.unique(pattern_codes(np.full((20, 20), 201, np.uint8), 24, 3, VARIANCE_EDGES)).tolist() == [24]


def test_stain_statistics_ignore_glass_and_resist_the_share_of_tumor(tissue, section):
    random, colors = np.random.default_rng(0), rgba(tissue)

    def mixture(cancer):
        counts = {1: 30_000 - cancer, 2: 5_000, 3: cancer}
        return np.concatenate(
            [random.choice(colors[section.labels == label], count) for label, count in counts.items()]
        )

    little, much = mixture(1_750), mixture(21_000)
    plain_shift = np.linalg.norm(rgb2lab(little[:, :3]).mean(axis=0) - rgb2lab(much[:, :3]).mean(axis=0))
    assert np.linalg.norm(np.subtract(measure_stain(little).mean, measure_stain(much).mean)) < plain_shift / 2
    assert measure_stain(np.concatenate([little, np.full((100_000, 4), 243, np.uint8)])) == measure_stain(little)
