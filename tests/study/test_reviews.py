"""A correction has one meaning, for `report`, `train` and `evaluate` alike."""

import json
import shutil

import numpy as np
import pytest
import shapely
from shapely import LineString, box

import wsi_engine
from tests.study.lab import class_of, feature, painted
from tests.support import FLAT_COLORS, check_for_qupath, rows
from wsi_engine import InputError
from wsi_engine.synthetic.scn_writer import Scan

WHOLE = box(0, 0, 1000, 800)


@pytest.fixture
def glands(lab):
    """1000 × 800 pixels: two cancer glands that make one focus on the left, and one wide benign gland on the right."""
    labels = np.ones((800, 1000), np.uint8)
    labels[100:400, 100:240] = labels[100:400, 280:400] = 3
    labels[100:700, 600:900] = 2
    lab.scan("P1/A1.scn", scans=[Scan.of_image(FLAT_COLORS[labels], 5, 5)])
    lab.run()
    return lab.objects("P1/A1.scn.geojson")


def annotations(objects):
    return [item for item in objects if item["properties"]["objectType"] == "annotation"]


def without(name, objects):
    return [item for item in objects if class_of(item) != name]


def reclassed(objects, old, new, count=9):
    chosen = [item for item in objects if class_of(item) == old][:count]
    return [
        item | {"properties": item["properties"] | {"classification": new}} if item in chosen else item
        for item in objects
    ]


RING = feature("Tumor", box(600, 100, 900, 500))
EDITS = {  # with the pixels of tumor, of cancer epithelium and of tissue
    "none": (lambda objects: objects, 90_000, 78_000, 800_000),
    "annotations alone": (annotations, 90_000, 78_000, 800_000),
    "a ring through a gland": (lambda objects: [*objects, RING], 210_000, 198_000, 800_000),
    "that ring, annotations alone": (lambda objects: [*annotations(objects), RING], 210_000, 198_000, 800_000),
    "the tumor deleted": (lambda objects: without("Tumor", objects), 0, 0, 800_000),
    "tumor inside stroma": (
        lambda _: [feature("Tissue", WHOLE), RING, feature("Stroma", box(500, 50, 950, 750))],
        120_000,
        120_000,
        800_000,
    ),
    "benign inside tumor": (
        lambda _: [feature("Tissue", WHOLE), RING, feature("Benign", box(700, 200, 800, 300))],
        110_000,
        110_000,
        800_000,
    ),
    "benign around the model's tumor": (
        lambda objects: [*objects, feature("Benign", box(50, 50, 450, 450))],
        0,
        0,
        800_000,
    ),
    "ignore around the model's tumor": (
        lambda objects: [*objects, feature("Ignore*", box(0, 0, 500, 800))],
        0,
        0,
        400_000,
    ),
    "a gland made cancer": (
        lambda objects: reclassed(objects, "Benign gland", "Cancer gland"),
        270_000,
        258_000,
        800_000,
    ),
    "all glands made benign": (lambda objects: reclassed(objects, "Cancer gland", "Benign gland"), 0, 0, 800_000),
    "one gland made benign": (
        lambda objects: reclassed(objects, "Cancer gland", "Benign gland", 1),
        36_000,
        36_000,
        800_000,
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_report_and_evaluate_reach_one_truth(lab, glands, edit):
    change, tumor, cancer, tissue = EDITS[edit]
    results = lab.correct("A1.geojson", change(glands))
    (slide,), (case,) = results.slides, results.cases
    found = np.array([slide.tumor_mm2, slide.cancer_mm2, slide.tissue_mm2]) / 0.25e-6
    assert found == pytest.approx([tumor, cancer, tissue], rel=0.03, abs=300)
    assert (slide.reviewed, case.reviewed, case.model_tumor_percent) == (True, 1, pytest.approx(11.25, abs=0.4))
    assert case.cancer_percent <= case.tumor_percent
    assert slide.stroma_mm2 + slide.benign_mm2 + slide.cancer_mm2 == pytest.approx(slide.tissue_mm2, rel=0.02)
    for given in (lab.corrections, lab.out):
        (image,) = wsi_engine.evaluate(lab.slides, model="texture", annotations=given, client=lab.client).images
        assert image["true_tumor_percent"] == pytest.approx(case.tumor_percent, abs=0.5)
    lab.has(P1=100 * tumor / tissue)


def test_a_review_outlives_a_new_rule_and_can_be_undone(lab, glands):
    lab.correct("A1.geojson", [feature("Tumour", box(500, 100, 900, 500)), feature("Ignore", box(800, 0, 1000, 800))])
    results = lab.run(merge_distance_um=10, tile_size=800)
    (row,) = rows(lab.out / "slides.csv")
    assert (row["reviewed"], float(row["excluded_mm2"])) == ("true", pytest.approx(200 * 800 * 0.25e-6, rel=0.02))
    assert (results.foci[0].greatest_dimension_mm, results.foci[0].x_mm) == pytest.approx((0.25, 0.325))
    assert check_for_qupath(lab.out / "measured/P1/A1.scn.reviewed.geojson") == 2
    lab.has(P1=100 * 300 * 400 / 800**2)
    (lab.out / "measured/P1/A1.scn.review.json").unlink()
    assert lab.report().cases[0].tumor_percent == results.cases[0].model_tumor_percent


@pytest.fixture
def two_regions(lab):
    lab.scan("P1/A1.scn", scans=[Scan.of_image(painted(90), 5, 5), Scan.of_image(painted(0), 805, 405)])
    lab.run()
    return lab


@pytest.mark.parametrize("name", ["A1.geojson", "A1.scn - Series {}.geojson", "A1.scn.region-{}.geojson"])
@pytest.mark.parametrize("region", [1, 2])
def test_a_file_of_one_region_corrects_that_region_alone(two_regions, name, region):
    lab, objects = two_regions, two_regions.objects(f"P1/A1.scn.region-{region}.geojson")
    lab.correct(name.format(region), objects)
    lab.has(P1=45)
    lab.correct(name.format(region), [*without("Tumor", annotations(objects)), feature("Tumor", box(0, 0, 400, 200))])
    lab.has(P1=(25, 70)[region - 1])
    lab.run(smallest_focus_mm2=1)
    lab.has(P1=25)


def test_regions_are_corrected_one_after_the_other(two_regions):
    lab, half = two_regions, [feature("Tumor", box(0, 0, 400, 200))]
    with pytest.raises(InputError, match=r"region-1 and region-2.*alike"):
        lab.correct("A1.scn - image.geojson", half)
    lab.correct("A1.scn - Series 2.geojson", half), lab.correct("A1.scn - Series 1.geojson", half)
    lab.has(P1=50)
    lab.export("A1.geojson", half)
    with pytest.raises(InputError, match="same part"):
        lab.report(corrections=lab.corrections)


@pytest.mark.parametrize(
    ("name", "features", "cause"),
    [
        ("A2.geojson", [feature("Tumor", box(5000, 0, 5100, 100))], "0% of the annotations lie on"),
        ("A2.geojson", [feature("Nerve", box(0, 0, 9, 9))], "'Nerve'"),
        ("A2.geojson", [], "labels nothing"),
        (
            "A2.geojson",
            [feature("Tumor", LineString([(9, 9), (99, 9), (99, 99), (9, 9)]))],
            "line of the class 'Tumor'",
        ),
        ("A3.geojson", [feature("Tumor", box(0, 0, 9, 9))], "A3.geojson is named like no"),
        ("A2.geojson", "P1/A1.scn.geojson", "objects of P1/A1.scn, not of A2.scn"),
        ("A1.scn.geojson", "P1/A2.scn.geojson", "objects of P1/A2.scn, not of A1.scn"),
    ],
)
def test_one_bad_file_is_named_and_changes_nothing(lab, name, features, cause):
    before = lab.with_two_cases().report().slides
    lab.export("B1.geojson", [feature("Tumor", box(0, 0, 99, 99))])
    lab.export(name, lab.objects(features) if isinstance(features, str) else features)
    with pytest.raises(InputError, match=cause):
        lab.report(corrections=lab.corrections)
    assert lab.report().slides == before


def test_a_file_exported_before_a_new_rule_is_still_the_slides_own(lab, glands):
    lab.report(merge_distance_um=10), lab.correct("A1.geojson", glands)
    lab.has(P1=11.25)


@pytest.mark.parametrize("is_from_result", [True, False])
def test_old_corrections_are_refused_after_a_rescan(lab, is_from_result):
    lab.with_two_cases()
    lab.correct(
        "B1.geojson", lab.objects("P2/B1.scn.geojson") if is_from_result else [feature("Tumor", box(0, 0, 99, 99))]
    )
    lab.scan("P2/B1.scn", 60), lab.run()
    assert "stale-review" in lab.resolve("P2", "replaced").slides[-1].flags
    with pytest.raises(InputError, match="earlier scan"):
        lab.report(corrections=lab.corrections)
    lab.has(P1=50, P2=60)


def test_of_the_results_own_files_only_the_edited_ones_are_corrections(lab):
    lab.with_two_cases()
    (lab.out / "measured/P1/A1.scn.geojson").write_text(json.dumps(without("Tumor", lab.objects("P1/A1.scn.geojson"))))
    assert [slide.reviewed for slide in lab.report(corrections=lab.out).slides] == [True, False, False]
    lab.run(merge_distance_um=80)
    lab.has(P1=0, P2=20)


def test_slides_of_one_name_are_told_apart_by_folder_or_by_their_objects(lab):
    lab.scan("P1/A1.scn", 100), lab.scan("P2/A1.scn", 20), lab.run()
    half = [feature("Tumor", box(0, 0, 500, 200))]
    with pytest.raises(InputError, match="fits several slides"):
        lab.correct("A1.geojson", half)
    lab.correct("P1/A1.geojson", half), lab.correct("A1.geojson", without("Tumor", lab.objects("P2/A1.scn.geojson")))
    lab.has(P1=50, P2=0)


def test_turned_annotations_are_refused_with_the_frame_that_fits(lab, glands):
    upright = box(600, 500, 990, 790)
    turned = [feature("Tumor", shapely.transform(upright, lambda points: points[:, ::-1] * (-1, 1) + (800, 0)))]
    lab.export("A1.geojson", turned)
    for read in (
        lambda: lab.report(corrections=lab.corrections),
        lambda: wsi_engine.evaluate(lab.slides, model="texture", annotations=lab.corrections, client=lab.client),
    ):
        with pytest.raises(InputError, match="--frame turned-right, 100%"):
            read()
    assert lab.correct("A1.geojson", turned, frame="turned-right").outlines("A1.scn")[0].equals(upright)


def test_folds_over_several_inputs_keep_patients_whole(lab, tissue, section):
    drawn = [feature("Benign" if label == 2 else "Tumor", gland) for label, gland in section.glands]
    for name in ("p1/a", "p1/b", "p2/a", "p2/b"):
        lab.scan(f"{name}.scn", scans=[Scan.of_image(tissue[:1100, :1500], lab.scans, 5)])
        lab.export(f"{name}.geojson", [feature("Region*", section.outline), *drawn])
    shutil.copytree(lab.corrections, lab.slides, dirs_exist_ok=True)
    inputs = lab.slides / "p1", lab.slides / "p2"
    evaluation = wsi_engine.evaluate(
        inputs, model="texture", folds=2, fill_stroma=True, stain_jitter=0, client=lab.client
    )
    assert sorted(map(sorted, evaluation.folds)) == [["p1"], ["p2"]]
