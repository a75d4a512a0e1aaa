"""Gleason patterns, from a network that reads flat colors."""

import json

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely.geometry import mapping

import wsi_engine
from tests.foreign import COLORS, graded_labels, write_network
from tests.support import check_for_qupath
from wsi_engine.annotations.classes import ClassMap
from wsi_engine.imaging.labels import Pattern
from wsi_engine.results.patterns import GROUP_LIMITS, pattern_figures
from wsi_engine.synthetic.scn_writer import Scan, write_scn


@pytest.fixture(scope="module")
def grader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grader")
    return wsi_engine.import_model(write_network(folder, dense=True, side=256), folder / "grader.wsimodel")


@pytest.fixture
def results(client, grader, tmp_path):
    write_scn(tmp_path / "P1/a.scn", [Scan.of_image(COLORS[graded_labels()].astype(np.uint8), 5, 5)], quality=None)
    return wsi_engine.run(tmp_path / "P1", tmp_path / "out", model=grader, client=client)


def corrected(results, change):
    collection = json.loads((results.folder / results.slides[0].geojson).read_bytes())
    collection["features"] = change(collection["features"])
    (path := results.folder.parent / "a.scn.geojson").write_text(json.dumps(collection))
    return wsi_engine.report(results.folder, corrections=path)


def name_of(feature):
    return feature["properties"]["classification"]["name"]


def drawn(name, *box):
    return {"type": "Feature", "geometry": mapping(shapely.box(*box)), "properties": {"classification": {"name": name}}}


def test_foci_slides_cases_and_outlines_agree(results, client):
    for each in (results, wsi_engine.report(results.folder, cancer_threshold=0.6, client=client)):
        assert [focus.pattern45_percent for focus in each.foci] == pytest.approx([60, 0], abs=1.5)
        assert [focus.estimated_grade_group for focus in each.foci] == ["3", "1"]
        for row in (each.slides[0], each.cases[0]):
            assert (row.pattern45_percent, row.estimated_grade_group) == (pytest.approx(40, abs=1), "2")
            assert row.pattern3_mm2 + row.pattern45_mm2 == pytest.approx(row.tumor_mm2)
        areas = [
            shapely.area(each.outlines("a.scn", name, "um")).sum() / 1e6 for name in ("Pattern 3", "Pattern 4 or 5")
        ]
        assert areas == pytest.approx([row.pattern3_mm2, row.pattern45_mm2], rel=0.04)
    assert each.map("a.scn", "patterns").array[1100 // 8, [500 // 8, 1000 // 8]].compute().tolist() == [0, 255]
    assert "Estimated Grade Group" in (results.folder / row.report).read_text("utf-8")


def test_a_drawn_grade_holds_through_another_rule_and_a_second_import(results, client):
    reviewed = corrected(results, lambda features: [*features, drawn("Gleason 5", 300, 300, 900, 700)])
    path = results.folder / results.slides[0].geojson.replace(".geojson", ".reviewed.geojson")
    assert check_for_qupath(path)
    (again := results.folder.parent / "a.geojson").write_bytes(path.read_bytes())
    later = wsi_engine.report(results.folder, corrections=again, cancer_threshold=0.7, client=client)
    for each in (reviewed, later):
        assert [focus.pattern45_percent for focus in each.foci] == pytest.approx([60, 100], abs=1.5)
        assert shapely.area(each.outlines("a.scn", "Pattern 4 or 5", "um")).sum() == pytest.approx(0.132e6, rel=0.04)


def test_a_little_drawn_pattern_4_is_grade_group_2(results):
    graded = [drawn("Gleason 3", 300, 900, 1300, 1380), drawn("Gleason 4", 300, 900, 450, 1380)]
    reviewed = corrected(results, lambda features: features + graded)
    for row in (reviewed.foci[0], reviewed.slides[0], reviewed.cases[0]):
        assert (5 < row.pattern45_percent < GROUP_LIMITS[0], row.estimated_grade_group) == (True, "2")


def test_the_models_patterns_make_no_tumor_and_count_where_their_class_is_changed(results):
    def change(features):
        for feature in features:
            if name_of(feature) == "Pattern 4 or 5":
                feature["properties"]["classification"]["name"] = "Gleason 3"
        small = min(
            (each for each in features if name_of(each) == "Tumor"),
            key=lambda each: each["properties"]["measurements"]["Area µm^2"],
        )
        return [each for each in features if each is not small]

    (slide,) = corrected(results, change).slides
    assert (slide.tumor_mm2, slide.pattern45_percent) == (pytest.approx(0.12, rel=0.02), pytest.approx(0, abs=2))


def test_graded_outlines_score_and_teach_the_pattern(client, grader, results, tmp_path):
    graded = [drawn("Gleason 3", 300, 900, 700, 1380), drawn("Tumor: Gleason 4", 700, 900, 1300, 1380)]
    others = [drawn("Stroma", 1400, 800, 2000, 1400), drawn("Benign", 1500, 300, 1900, 600)]
    (tmp_path / "P1/a.geojson").write_text(json.dumps(graded + others))
    assert wsi_engine.evaluate(tmp_path / "P1", model=grader, client=client).overall["pattern_auc"] > 0.97
    taught = wsi_engine.train(tmp_path / "P1", tmp_path / "lab.wsimodel", model="fast", client=client)
    assert wsi_engine.evaluate(tmp_path / "P1", model=taught, client=client).overall["pattern_balanced_accuracy"] > 80


def test_graded_patches_are_scored_one_by_one(client, grader, tmp_path):
    for name, color in (("a", 3), ("b", 4), ("c", 4), ("d", 3)):
        Image.new("RGB", (200, 200), tuple(COLORS[color])).save(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_text(
        "image,label\na,G3\nb,Gleason 4\nc,4+5\nd,gleason-5\n".replace("4+5", "GS 4+5")
    )
    overall = wsi_engine.evaluate(tmp_path, model=grader, mpp=0.5, client=client).overall
    assert overall["patch_pattern_balanced_accuracy"] == pytest.approx(100 * (1 + 2 / 3) / 2)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        (Pattern.LOW, ["Gleason 3", "G3", "gleason 3+3", "Tumor: pattern 3", "low-grade", "grade3", "mine"]),
        (Pattern.HIGH, ["Gleason 4", "GP5", "Gleason 4+5", "G4 cribriform", "grade4or5", "High grade"]),
        (Pattern.NONE, ["Tumor", "Gleason 3+4", "Gleason 4+3"]),
    ],
)
def test_the_usual_names_of_patterns(pattern, names):
    classes = ClassMap({"mine": "gleason-3"})
    assert {(classes.pattern(name), classes.find(name)) for name in names} == {(pattern, classes.find("cancer"))}


def test_a_group_needs_nearly_all_tumor_graded():
    groups = [pattern_figures(100 - high, high, 100)["estimated_grade_group"] for high in (5, *GROUP_LIMITS)]
    assert groups == ["1", "2", "3", "4 to 5"]
    assert pattern_figures(10, 70, 100)["pattern45_percent"] is pattern_figures(0, 0, 0)["pattern45_percent"] is None
