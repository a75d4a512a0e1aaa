"""The viewer's server, without a browser."""

import json
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pytest
import shapely

import wsi_engine
from tests.study.lab import feature
from tests.viewer.support import ask, corners, edit, keys, with_three_foci
from wsi_engine.models.file import Provenance, save_model
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.synthetic.tissue import draw_section, stain_labels
from wsi_engine.viewer import writer


def test_only_its_own_page_is_answered_and_only_on_known_paths(serve, lab):
    server = serve(with_three_foci(lab).out)
    root, slide, before = (
        server.address.removesuffix(f"{server.secret}/"),
        f"slides/{keys(server)['A1.scn']}",
        lab.figures(),
    )
    change = {"version": ask(server, slide)["slide"]["version"], "action": "remove", "lasso": corners(0, 0, 999, 999)}
    refused = [
        *((403, root + path, None, {}) for path in ("", "study", "guess/study", f"/{slide}")),
        (403, root + slide, change, {}),
        (403, server.address, None, {"Host": "example.org"}),
        (403, server.address + slide, change, {"Origin": "http://example.org"}),
        *(
            (404, server.address + path, None, {})
            for path in ("results/study.json", "results/../study.json", "slides/0")
        ),
        (400, server.address + slide, change | {"lasso": corners(5, 5, 5, 500)}, {}),
        (400, server.address + slide, change | {"action": "burn"}, {}),
        (409, server.address + slide, change | {"version": "old"}, {}),
    ]
    for status, url, body, headers in refused:
        with pytest.raises(HTTPError, match=str(status)):
            urlopen(Request(url, body and json.dumps(body).encode(), headers))
    assert (server.server_address[0], ask(server, "saved")["isSaved"], lab.figures()) == ("127.0.0.1", True, before)


def test_a_review_goes_on_in_qupath_and_comes_back(serve, lab):
    server = serve(with_three_foci(lab).out)
    edit(server, "A1.scn", "remove", lasso=corners(650, 650, 950, 950))
    ask(server, "saved")
    lab.correct(
        "A1.geojson", [*lab.objects("P1/A1.scn.reviewed.geojson"), feature("Tumor", shapely.box(600, 0, 1000, 300))]
    )
    lab.has(P1=18.5)
    assert edit(server, "A1.scn", "remove", lasso=corners(50, 50, 550, 550))["case"]["percent"] == pytest.approx(
        10.5, abs=0.3
    )
    ask(server, "saved")
    assert lab.report(cancer_threshold=0.6).slides[0].cancer_mm2 == pytest.approx(0, abs=0.001)
    lab.has(P1=10.5)


def test_undoing_all_leaves_no_review(serve, lab):
    server, before = serve(with_three_foci(lab).out), lab.figures()
    edit(server, "A2.scn", "add", lasso=corners(0, 0, 300, 700))
    edit(server, "A2.scn", "undo")
    ask(server, "saved")
    assert (lab.figures(), list(lab.out.glob("measured/P1/*review*"))) == (before, [])


def test_a_change_whose_tables_were_never_written_is_finished_by_the_next_viewer(serve, lab, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(writer.OutputWriter, "request", lambda _: None)
        edit(serve(with_three_foci(lab).out), "A1.scn", "remove", lasso=corners(650, 650, 950, 950))
    (case,) = wsi_engine.open_results(lab.out).cases
    assert (case.tumor_percent, case.cancer_percent) == (pytest.approx(12.5, abs=0.3), None)
    ask(serve(lab.out), "saved")
    lab.has(P1=12.5)
    assert wsi_engine.open_results(lab.out).cases[0].cancer_percent == pytest.approx(12.5, abs=0.5)


def test_tissue_just_under_the_threshold_is_suggested_and_can_be_accepted(serve, client, tmp_path):
    from tests.foreign import COLORS, write_network

    rgb = np.full((800, 1200, 3), COLORS[2], np.uint8)
    rgb[100:400, 100:400] = COLORS[3]
    rgb[400:700, 700:1100] = (0.55 * COLORS[2] + 0.45 * COLORS[3]).round()
    write_scn(tmp_path / "P1/a.scn", [Scan.of_image(rgb, 5, 5)], quality=None)
    model = wsi_engine.import_model(write_network(tmp_path, dense=True, classes=[2, 3]), tmp_path / "m.wsimodel")
    server = serve(wsi_engine.run(tmp_path / "P1", tmp_path / "out", model=model, client=client).folder)
    (miss,) = ask(server, f"slides/{keys(server)['a.scn']}/misses")
    assert miss["box"] == pytest.approx([700, 400, 1100, 700], abs=20)
    case = edit(server, "a.scn", "accept", place=miss["place"])["case"]
    assert case["percent"] == pytest.approx(100 * (0.0225 + miss["mm2"]) / 0.24, abs=0.4)
    assert sorted(focus["checked"] for focus in case["foci"]) == [False, True]


def test_teaching_on_reviews_is_scored_on_held_out_slides_and_then_measures_the_study(serve, client, tmp_path):
    sections = {name: draw_section(1500, 1400, 330, seed) for seed, name in enumerate(("a.scn", "b.scn", "c.scn"))}
    for name, section in sections.items():
        write_scn(tmp_path / "in" / name[0] / name, [Scan.of_image(stain_labels(section.labels), 5, 5)])
    fast = wsi_engine.load_model("fast").model
    head = fast.head.copy()
    head[1, -1] -= 30  # it misses all cancer
    save_model(tmp_path / "blind.wsimodel", fast.adjusted(fast.settings, head), Provenance())
    before = wsi_engine.run(tmp_path / "in", tmp_path / "out", model=tmp_path / "blind.wsimodel", client=client)
    server = serve(before.folder)
    with pytest.raises(HTTPError, match="400"):
        ask(server, "teaching", {})
    for name in ("a.scn", "b.scn"):
        glands = shapely.union_all([gland for label, gland in sections[name].glands if label == 3])
        reviewed = edit(server, name, "add", lasso=list(glands.convex_hull.exterior.coords))["case"]["percent"]

    def finished(state):
        while state["step"] in ("teaching", "measuring"):
            time.sleep(0.1)
            state = ask(server, "teaching")
        return state

    lesson = finished(ask(server, "teaching", {}))
    assert [each["slide"] for each in lesson["heldOut"]] == ["a.scn", "b.scn"]
    assert lesson["errors"][1] < lesson["errors"][0]
    assert finished(ask(server, "teaching/accept", {})) == {"step": "measured", "failed": []}
    after = wsi_engine.open_results(before.folder)
    assert {case.model for case in after.cases} == {after.cases[0].model} != {before.cases[0].model}
    assert after.cases[1].tumor_percent == pytest.approx(reviewed)
    assert abs(after.cases[2].tumor_percent - reviewed) < abs(before.cases[2].tumor_percent - reviewed) / 2
    reviews = {"annotations": after.folder, "model": tmp_path / "blind.wsimodel", "client": client}
    trained = wsi_engine.train([tmp_path / "in/a", tmp_path / "in/b"], tmp_path / "trained.wsimodel", **reviews)
    taught = wsi_engine.run(tmp_path / "in/c", tmp_path / "again", model=trained, client=client)
    assert taught.cases[0].tumor_percent == pytest.approx(after.cases[2].tumor_percent, abs=1)
