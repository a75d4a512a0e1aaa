import json

import pytest
from shapely import box

import wsi_engine
from tests.support import check_for_qupath, rows
from wsi_engine import report
from wsi_engine.cli import main
from wsi_engine.synthetic.scn_writer import Scan, write_scn


@pytest.fixture
def run(client, model, tissue, tmp_path):
    write_scn(tmp_path / "in/case/a.scn", [Scan.of_image(tissue[400:1100, 500:1500], 5, 5)])
    return lambda path="in", **options: wsi_engine.run(
        tmp_path / path, tmp_path / "out", model=model, client=client, **options
    )


def correct(folder, **shapes):
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": name}}
        for name, shape in shapes.items()
    ]
    (folder / "a.geojson").write_text(json.dumps(features))


def test_corrected_outlines_give_the_figures_and_outlive_a_new_run(run, tissue, tmp_path):
    before = run()
    correct(tmp_path, Tissue=box(0, 0, 1000, 700), Tumour=box(500, 100, 900, 500), Ignore=box(800, 0, 1000, 700))
    assert main(["report", str(before.folder), "--corrections", str(tmp_path)]) == 0
    results = run(merge_distance_um=80)
    row = rows(results.folder / "slides.csv")[0]
    assert (row["reviewed"], float(row["tumor_percent"])) == ("true", pytest.approx(100 * 300 * 400 / (800 * 700)))
    assert float(row["excluded_mm2"]) == pytest.approx(200 * 700 * 0.25e-6, rel=0.02)
    assert results.cases[0].largest_focus_mm == pytest.approx(0.25)
    assert check_for_qupath((results.folder / results.slides[0].geojson).with_suffix(".reviewed.geojson")) == 2
    write_scn(tmp_path / "in/case/a.scn", [Scan.of_image(tissue[300:1000, 500:1500], 5, 5)])
    rescanned = run().slides[0]
    assert (rescanned.reviewed, rescanned.flags) == (False, ["stale-review"])


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"Tumor": box(5000, 0, 5100, 100)}, "does not lie on"),
        ({"Nerve": box(0, 0, 9, 9)}, "'Nerve'"),
        ({}, "no Tumor or Tissue"),
    ],
)
def test_a_bad_correction_changes_nothing(run, tmp_path, shapes, cause):
    before = run()
    correct(tmp_path, **shapes)
    with pytest.raises(wsi_engine.InputError, match=cause):
        report(before.folder, corrections=tmp_path)
    assert report(before.folder).slides == before.slides


def test_a_folder_reached_by_another_input_stays_one_case(run, tmp_path):
    run()
    assert [case.case for case in run(".").cases] == ["case"]
