import numpy as np
import pytest
from PIL import Image

from tests.support import EXPOSURES, exposed, rgba, shared
from wsi_engine.engine.slide import survey_slide
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import Exposure, bright_pixels, measure_exposure, sample_squares, standardize
from wsi_engine.synthetic.scn_writer import Scan, write_scn


def measured(rgb):
    return measure_exposure([sample_squares(rgba(rgb))])


def standard(rgb):
    return standardize(rgba(rgb), measured(rgb)).astype(int)


@pytest.mark.parametrize("seed", range(12))
def test_any_density_and_lamp_give_the_same_standard_image(tissue, seed):
    random = np.random.default_rng(seed)
    density, light = random.uniform(0.25, 1.8), tuple(random.uniform(175, 235) * random.uniform(0.97, 1.08, 3))
    original = tissue[:800, :1000]
    changed = exposed(original, 243, density, light)
    assert measured(changed).glass == pytest.approx(light, abs=1)
    assert measured(changed).density == pytest.approx(density * measured(original).density, rel=0.05)
    assert abs(standard(changed) - standard(original)).mean() < 2


def test_white_padding_is_not_the_glass(tissue):
    padded = np.pad(exposed(tissue, 243, light=(228, 226, 229)), ((0, 3000), (0, 0), (0, 0)), constant_values=255)
    assert measured(padded).glass == (228, 226, 229)


def test_flat_pink_tissue_is_not_the_glass():
    assert measured(np.full((200, 200, 3), (230, 150, 200), np.uint8)).glass == (230, 230, 230)


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (20, 90, 10)])
def test_a_picture_without_glass_or_stain_is_left_alone(color):
    assert measured(np.full((200, 200, 3), color, np.uint8)) == Exposure()


def test_standardizing_follows_beer_lambert_and_keeps_alpha():
    colors = np.random.default_rng(0).integers(256, size=(30, 40, 4), dtype=np.uint8)
    result = standardize(colors, Exposure((200, 210, 220), 0.5))
    assert np.array_equal(result[..., :3], np.rint(255 * np.minimum(colors[..., :3] / (200, 210, 220), 1) ** 2))
    assert np.array_equal(result[..., 3], colors[..., 3])
    box, gray = Box(3, 5, 33, 25), np.asarray(Image.fromarray(result[..., :3]).convert("L"))
    assert (bright_pixels(result, box) != (gray > 228)[box.slices]).mean() < 0.005


def surveyed(client, rgb, path):
    write_scn(path, [Scan.of_image(rgb, 100, 100)])
    return survey_slide(client, path, 0.5, None)


@pytest.mark.parametrize("name", EXPOSURES)
def test_real_tissue_has_the_same_area_under_any_exposure(client, tmp_path, name):
    core = np.asarray(Image.open(shared("prostate/arvaniti-cores/ZT80_38_A_1_13.jpg")).reduce(2))
    original, changed = (
        runs.area(surveyed(client, rgb, tmp_path / f"{index}.scn").tissue)
        for index, rgb in enumerate([core, exposed(core, 229, **EXPOSURES[name])])
    )
    assert changed == pytest.approx(original, rel=0.04)  # some clefts at its ragged edge open or close


def test_a_small_faded_section_on_much_glass_is_measured(client, tissue, tmp_path):
    slide = np.pad(exposed(tissue, 243, density=0.25), ((3000, 1500), (500, 4000), (0, 0)), constant_values=243)
    faded, original = surveyed(client, slide, tmp_path / "a.scn"), surveyed(client, tissue, tmp_path / "b.scn")
    assert faded.slide.exposure.density == pytest.approx(0.25 * original.slide.exposure.density, rel=0.15)
    assert runs.area(faded.tissue) == pytest.approx(runs.area(original.tissue), rel=0.02)
