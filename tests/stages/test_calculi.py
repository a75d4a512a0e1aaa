import json

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage
from shapely import Point

import wsi_engine
from tests.support import check_for_qupath, polygons, rows, shared, stored
from wsi_engine.models.calculus_features import EVERY_FEATURE
from wsi_engine.models.calculus_sites import Site
from wsi_engine.models.file import load_calculus_model
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.synthetic.tissue import draw_calculus, stain_labels
from wsi_engine.training.calculi.evaluation import count_outcomes, cross_validate
from wsi_engine.training.calculi.fit import Samples

# x, y, radius: on a seam of the blocks, two that touch, and one that nearly fills its lumen
CALCULI = [(8192, 450, 150), (7300, 450, 100), (7495, 450, 100), (6600, 450, 190)]
LUMINA = [(8192, 450, 260), (7400, 450, 290), (6600, 450, 200), (6000, 450, 150), (5400, 450, 200)]
SECRETION = 5400, 450


def disk(x, y, radius):
    ys, xs = np.ogrid[:900, :8700]
    return np.hypot(xs - x, ys - y) <= radius


@pytest.fixture(scope="module")
def image():
    labels = np.zeros((900, 8700), np.uint8)
    labels[:, 5000:] = 1
    for x, y, radius in LUMINA:
        labels[disk(x, y, radius + 70)] = 2
        labels[disk(x, y, radius)] = 0
    rgb = stain_labels(labels)
    for calculus in CALCULI:
        draw_calculus(rgb, *calculus)
    ragged = disk(*SECRETION, 70) | disk(5450, 490, 55) | disk(5350, 410, 45) | disk(5440, 400, 35)
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 35, ragged.shape), 2)
    rgb[ragged] = grain[ragged, None].clip(-25, 25) + np.array([228, 140, 175])
    return rgb


def test_each_calculus_is_found_once_and_whole_at_any_tile_size(client, model, slide, tmp_path):
    results, small = (
        wsi_engine.run(slide, tmp_path / str(size), model=model, client=client, tile_size=size, export_lumina=True)
        for size in (1200, 112)
    )
    assert np.array_equal(stored(results), stored(small))
    assert (results.folder / results.slides[0].geojson).read_bytes() == (
        small.folder / small.slides[0].geojson
    ).read_bytes()
    found, labels = polygons(results, "Calculus"), stored(results)
    assert rows(results.folder / "slides.csv")[0]["calculi"] == rows(results.folder / "cases.csv")[0]["calculi"] == "4"
    for x, y, radius in CALCULI:
        (outline,) = (polygon for polygon in found if polygon.contains(Point(x, y)))
        assert outline.area == pytest.approx(np.pi * radius**2, rel=0.1)
        assert (labels[disk(x, y, radius - 12)] == 4).mean() > 0.99
    measures = results.slides[0]
    assert measures.benign_mm2 + measures.cancer_mm2 == pytest.approx(np.isin(labels, (2, 3)).sum() * 0.25e-6)

    drawn = shapely.union_all([Point(x, y).buffer(radius) for x, y, radius in LUMINA])
    assert (shapely.union_all(polygons(results, "Lumen")) ^ drawn).area < 0.1 * drawn.area
    assert stored(results, image="lumina").sum() * 16 == pytest.approx(drawn.area, rel=0.1)
    path = results.folder / results.slides[0].geojson
    check_for_qupath(path)
    measurements = json.loads(path.read_bytes())["features"][-1]["properties"]["measurements"]
    assert measurements["Diameter µm"] == pytest.approx(2 * np.sqrt(measurements["Area µm^2"] / np.pi), abs=0.1)
    assert 0.5 < measurements["Score"] <= 1


def test_qupath_annotations_train_and_evaluate_calculi(client, model, slide, tmp_path):
    """Here the lab calls only the secretion a calculus, and the new model follows it."""
    shapes = [
        ("Region*", shapely.box(5000, 0, 8700, 900)),
        ("Corpora amylacea", Point(SECRETION)),
        ("Calculus", Point(6000, 450).buffer(30)),
    ]
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": name}}
        for name, shape in shapes
    ]
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    options = {"model": "calculi", "tissue_model": model, "annotations": tmp_path, "client": client}
    overall = wsi_engine.evaluate(slide, tmp_path / "evaluation", **options).overall
    assert (overall["candidates"], overall["finder_recall"], overall["model_false_positives_on_unseen"]) == (5, 50, 4)
    wsi_engine.train(slide, tmp_path / "lab.wsimodel", **options)
    results = wsi_engine.run(slide, tmp_path / "out", model=model, calculi=tmp_path / "lab.wsimodel", client=client)
    assert [polygon.contains(Point(SECRETION)) for polygon in polygons(results, "Calculus")] == [True]
    with pytest.raises(wsi_engine.ModelError, match="--calculi"):
        wsi_engine.run(slide, tmp_path / "out", model=tmp_path / "lab.wsimodel", client=client)


def test_cross_validation_keeps_groups_apart():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(10), 6)
    count = len(EVERY_FEATURE)
    features = random.normal(0, 1, (10, count))[groups] + random.normal(0, 0.01, (60, count))  # twins in a group
    samples = Samples(features[:, None], groups % 2 == 0, np.array([Site(True, 1, 0, 1)] * 60), groups)
    repeats = [each.figures for each in cross_validate(samples, load_calculus_model().model.settings, 5)]
    assert len(repeats) == 10
    assert all(each["true_positives"] + each["false_negatives"] == 30 for each in repeats)
    assert (
        np.mean([each["accuracy"] for each in repeats]) < 75 < np.mean([each["training_accuracy"] for each in repeats])
    )


def test_the_figures_of_a_confusion_table():
    is_calculus, called = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [6, 2, 4, 28], axis=1).astype(bool)
    figures = count_outcomes(is_calculus, called)
    assert [figures[name] for name in ("accuracy", "sensitivity", "specificity", "precision")] == [85, 75, 87.5, 60]


@pytest.mark.parametrize(("name", "has_calculi"), [("0003", False), ("0011", False), ("0013", True)])
def test_real_tiles(client, tmp_path, name, has_calculi):
    rgb = np.asarray(Image.open(shared(f"prostate/cedars/images/{name}.jpg")))
    assert (wsi_engine.segment(rgb, 0.5, "texture") == 4).any() == has_calculi
    write_scn(tmp_path / "a.scn", [Scan.of_image(np.pad(rgb, ((600, 600), (600, 600), (0, 0)), "symmetric"), 5, 5)])
    assert (
        bool(wsi_engine.run(tmp_path / "a.scn", tmp_path / "out", model="texture", client=client).cases[0].calculi)
        == has_calculi
    )
