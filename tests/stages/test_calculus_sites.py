"""The same body is a calculus in a benign gland, and none elsewhere."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

import wsi_engine
from tests.support import polygons, rgba, shared, stored
from wsi_engine import report
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import Label
from wsi_engine.imaging.lumina import find_thresholds
from wsi_engine.models.calculi import CalculusModel, image_candidates, image_glands, reduce_image
from wsi_engine.models.calculus_features import EVERY_FEATURE
from wsi_engine.models.calculus_sites import GlandMap, Site
from wsi_engine.models.file import load_calculus_model, save_model
from wsi_engine.synthetic.tissue import draw_calculus, stain_labels
from wsi_engine.training.calculi.fit import STRICTEST, Samples, fit_calculi

FORMAT_1 = Path(__file__).parents[1] / "released/calculi.wsimodel"  # written before the map of glands was used
Y = 450
WALLS = {450: Label.BENIGN, 1150: Label.STROMA, 1792: Label.BENIGN, 2500: Label.CANCER}  # 1792 is a seam of batches
IN_BENIGN = [x for x, wall in WALLS.items() if wall == Label.BENIGN]


@pytest.fixture(scope="module")
def image():
    ys, xs = np.ogrid[:900, :3000]
    labels = np.ones((900, 3000), np.uint8)
    for x, wall in WALLS.items():
        labels[np.hypot(xs - x, ys - Y) <= 290] = wall
        labels[np.hypot(xs - x, ys - Y) <= 150] = 0
    rgb = stain_labels(labels)
    for x in WALLS:
        draw_calculus(rgb, x, Y, 90)
    return rgb


def with_screening_of(screener, classifier, path):
    """A model file that joins the screening of one with the classifier of another."""
    (model, provenance, *_), limits = load_calculus_model(classifier), load_calculus_model(screener).model.limits
    settings = model.settings.model_copy(update={"screening": limits is not None})
    save_model(path, CalculusModel(settings, model.center, model.projection, model.svm, limits), provenance)
    return path


def found(labels):
    return [x for x in WALLS if labels[Y, x] == Label.CALCULUS]


def test_segment_counts_only_what_lies_in_a_benign_gland(image, model, tmp_path):
    anywhere = with_screening_of(FORMAT_1, "calculi", tmp_path / "anywhere.wsimodel")
    assert found(wsi_engine.segment(image, 0.5, model, calculi=anywhere)) == list(WALLS)
    assert found(wsi_engine.segment(image, 0.5, model)) == IN_BENIGN


def test_a_run_does_so_at_any_tile_size_and_threshold(client, slide, model, tmp_path):
    def run(out, **options):
        return wsi_engine.run(slide, tmp_path / out, model=model, client=client, **options)

    large, small, strict = run("large"), run("small", tile_size=112), run("strict", cancer_threshold=0.95)
    assert np.array_equal(stored(large), stored(small))
    assert found(stored(large)) == IN_BENIGN
    assert polygons(strict, "Calculus") == polygons(large, "Calculus")
    assert np.array_equal(stored(report(large.folder, client=client, cancer_threshold=0.95)), stored(strict))


def test_evaluate_rules_out_what_a_run_does(client, slide, image, model, tmp_path):
    """Every body is marked, on a slide and in a list of points."""
    points = [shapely.Point(x, Y).__geo_interface__ for x in WALLS]
    features = [{"type": "Feature", "geometry": each, "properties": {"classification": "Calculus"}} for each in points]
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    Image.fromarray(image).save(tmp_path / "a.png", compress_level=1)
    (tmp_path / "a.csv").write_text("image,x,y,label\n" + "".join(f"a.png,{x},{Y},calculus\n" for x in WALLS))
    options = {"model": "calculi", "tissue_model": model, "mpp": 0.5, "client": client}
    for source, annotations in ((slide, tmp_path), (tmp_path, tmp_path / "a.csv")):
        overall = wsi_engine.evaluate(source, annotations=annotations, **options).overall
        assert overall["calculi_screened_out"] == overall["model_true_positives_on_unseen"] == 2


def test_training_loosens_the_limits_that_its_calculi_break_but_not_the_lining():
    """As under a model of tissue that takes the contents of glands for stroma."""
    is_calculus, settings = np.arange(40) < 20, load_calculus_model().model.settings
    features = np.random.default_rng(0).normal(is_calculus[:, None], 0.1, (40, len(EVERY_FEATURE)))
    sites = np.array(
        [Site(True, 0.1, 0.1, 0.2)] * 19 + [Site(True, 0.1, 0.1, 0.05)] + [Site(True, 0.01, 0.9, 0.01)] * 20
    )
    samples = Samples(features[:, None], is_calculus, sites, np.zeros(40))
    fitted = fit_calculi(samples, settings)
    assert fitted.limits == STRICTEST._replace(least_gland_share=0.1)
    assert np.array_equal(samples.admitted_by(fitted), np.arange(40) < 19)


def test_a_body_without_stain_is_ruled_out(image):
    gray = image.copy()
    gray[Y - 100 : Y + 100, 350:550] = gray[Y - 100 : Y + 100, 350:550, 1:2]
    coarse, fine = reduce_image(rgba(gray))
    bodies, _ = image_candidates(coarse, fine, find_thresholds([coarse]))
    benign = image_glands(np.full((57, 188, 3), (0, 255, 0), np.uint8), 16)
    calculi = load_calculus_model().model
    admitted = {4 * body.box.center().left: calculi.admits(benign.site(body)) for body in bodies}
    assert [is_admitted for _, is_admitted in sorted(admitted.items())] == [False, True, True, True]


@pytest.mark.parametrize("step", [1, 2, 16])
def test_the_map_is_the_same_from_any_lattice_and_any_parts(step):
    pixels = np.random.default_rng(0).integers(0, 256, (96, 160, 3), np.uint8)
    blocks = Box.of_shape(pixels.shape).blocks(32)
    parts = [GlandMap.sample(pixels[block.slices][::step, ::step], step).placed_at(block) for block in blocks]
    assert np.array_equal(GlandMap.join(parts, Box(16, 32, 150, 96)).epithelium, pixels[32::16, 16::16, 1:])


def test_an_older_model_file_gives_the_calculi_that_it_gave(client, slide, model, tmp_path):
    results = wsi_engine.run(slide, tmp_path, model=model, calculi=FORMAT_1, client=client)
    features = json.loads((results.folder / results.slides[0].geojson).read_bytes())["features"]
    assert found(stored(results)) == list(WALLS)
    scores = [each["properties"]["measurements"]["Score"] for each in features[-4:]]
    assert scores == [0.997, 0.997, 0.997, 0.998]  # as the version that wrote the file scored them


@pytest.mark.parametrize("name", ["muscle-38", "muscle-47", "muscle-58", "stroma-55"])
def test_real_stroma_holds_none(name, tmp_path):
    """No model of calculi was trained on these patches. They fool the older one, unless it is given the map."""
    rgb = np.asarray(Image.open(shared(f"other-organs/colon-stroma/images/nct-crc-{name}.jpg")))
    mapped = with_screening_of("calculi", FORMAT_1, tmp_path / "mapped.wsimodel")
    models = FORMAT_1, mapped, "calculi"
    assert [(wsi_engine.segment(rgb, 0.5, calculi=each) == Label.CALCULUS).any() for each in models] == [1, 0, 0]
