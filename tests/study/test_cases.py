import json
import shutil
from pathlib import Path

import openpyxl
import pytest

import wsi_engine
from tests.support import rows
from wsi_engine import InputError
from wsi_engine.cli import main
from wsi_engine.slides.find import SlideFile
from wsi_engine.study.figures import cap_bin
from wsi_engine.study.grouping import Grouping
from wsi_engine.study.manifest import ManifestRow, match_rows, read_manifest
from wsi_engine.synthetic.scn_writer import Scan, write_scn


def places(names, **grouping):
    return list(
        Grouping(**grouping).place([SlideFile("folder", Path("/folder", f"{name}.scn")) for name in names])[0].values()
    )


@pytest.mark.parametrize(
    ("names", "is_doubted"),
    [
        (["S20-1234 A1", "S20-1234 A2", "s20_01234-B10"], False),
        (["A1", "A2", "slide_010", "slide_011"], False),
        (["ImageCollection_0000000128_2011-05-31 09_33_14", "ImageCollection_0000000129_2011-06-01 10_02_55"], False),
        (["1234567_A1_20240131", "1234567_A2_20240201"], False),
        (["S20-1234 A1", "S20-1235 A1"], True),
        (["1234567_A1", "1234599_A1"], True),
        (["1234-20-A1", "4321-20-A1"], True),
        (["patient1_a", "patient2_a"], True),
        ([f"A{number}" for number in range(101)], True),
    ],
)
def test_a_folder_of_several_patients_is_doubted_until_the_user_confirms_it(names, is_doubted):
    assert bool(places(names)[0].doubt) == is_doubted
    assert not places(names, trust_folders=True)[0].doubt


def test_a_pattern_names_the_cases():
    found = places(["x S20-1 A", "s20-1 B", "S20-2 A", "control"], pattern=r"(S\d+-\d+) ")
    assert [(place.case, bool(place.doubt)) for place in found] == [
        ("S20-1", 0),
        ("S20-1", 0),
        ("S20-2", 0),
        ("folder", 1),
    ]


def test_manifests_as_people_save_them(tmp_path):
    (tmp_path / "a.csv").write_text(
        "Study 7\n\nFile name;Case ID;Slice thickness (mm);Exclude\na;17;3,5 mm;No\n;;;\nb.scn;17;;node\n"
    )
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (
        ["Study 7"],
        [],
        ["CASE", "slide", "thickness_mm", "excluded"],
        [17, "a", 3.5, False],
        [17, "b.scn", None, "node"],
    ):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    expected = [
        ManifestRow(slide="a", case="17", thickness_mm=3.5),
        ManifestRow(slide="b.scn", case="17", exclude="node"),
    ]
    assert read_manifest(tmp_path / "a.csv") == read_manifest(tmp_path / "a.xlsx") == expected
    (tmp_path / "a.csv").write_text("slide,case,thickness\na,17,4 µm", "utf-8")
    with pytest.raises(InputError, match=r"row for a in .*a.csv.*thickness"):
        read_manifest(tmp_path / "a.csv")


def test_slides_that_share_a_name():
    paths = [Path("/in/p1/a.scn"), Path("/in/p2/a.scn")]
    manifest = [
        ManifestRow(slide="A", case="P2"),
        ManifestRow(slide="p1\\a.scn", case="x"),
        ManifestRow(slide="b", case="x"),
    ]
    assert match_rows(manifest, paths) == ({paths[1]: manifest[0], paths[0]: manifest[1]}, manifest[2:])
    with pytest.raises(InputError, match="could be"):
        match_rows([ManifestRow(slide="a", case="x")], paths)


def test_cap_bins():
    bins = [cap_bin(percent) for percent in (0, 0.99, 1, 5.49, 5.5, 10.4, 10.5, 90.4, 90.5, 100)]
    assert bins == ["<1", "<1", "1–5", "1–5", "6–10", "6–10", "11–20", "81–90", ">90", ">90"]


@pytest.fixture
def slides(tissue, tmp_path):
    for name, left in (("S20-111 A1", 450), ("S20-111 A2", 600), ("S20-222 A1", 1200)):
        write_scn(tmp_path / f"in/{name}.scn", [Scan.of_image(tissue[450:1050, left : left + 600], 5, 5)])
    return tmp_path / "in"


def test_regrouping_stored_results_gives_the_figures_of_a_fresh_run(client, model, slides, tmp_path):
    pooled = wsi_engine.run(slides, tmp_path / "out", model=model, client=client).cases[0]
    assert (pooled.tumor_percent, "accession numbers" in pooled.message) == (None, True)
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("slide,case,block,thickness\nS20-111 A1,../<b>,A,3\nS20-111 A2,../<b>,A,3\nS20-222 A1,two,,\n")
    fresh = wsi_engine.run(slides, tmp_path / "fresh", model=model, client=client, manifest=manifest)
    assert main(["report", str(tmp_path / "out"), "--manifest", str(manifest)]) == 0
    for name in ("cases.csv", "slides.csv", "index.html", fresh.cases[0].report):
        assert (tmp_path / "out" / name).read_bytes() == (fresh.folder / name).read_bytes()
    assert not (tmp_path / "out" / pooled.report).exists()
    first, second = fresh.cases
    assert (first.tumor_volume_mm3, second.tumor_volume_mm3) == (pytest.approx(3 * first.tumor_mm2 / 2), None)
    assert main(["report", str(tmp_path / "out"), "--shrinkage", "1.5"]) == 0
    assert float(rows(tmp_path / "out/cases.csv")[0]["tumor_volume_mm3"]) == pytest.approx(
        1.5 * first.tumor_volume_mm3, abs=1e-5
    )
    assert (fresh.folder / first.report).parent.name == "reports"
    assert "<b>" not in (fresh.folder / "index.html").read_text("utf-8")
    assert (
        json.loads((fresh.folder / first.report).with_suffix(".json").read_bytes())["tumor_percent"]
        == first.tumor_percent
    )


def test_missing_unlisted_and_excluded_slides_are_reported(client, model, slides, tmp_path):
    (slides / "node.scn").touch()
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("slide,case,exclude\nS20-111 A1,one,\nnode,one,lymph node\nS20-222 A1,two,\nlost,two,\n")
    results = wsi_engine.run(slides, tmp_path / "out", model=model, client=client, manifest=manifest)
    statuses = {row["slide"]: row["status"] for row in rows(results.folder / "slides.csv")}
    assert (statuses["node.scn"], statuses["lost"], [slide.slide for slide in results.failed]) == (
        "excluded",
        "failed",
        ["lost"],
    )
    assert [(case.case, case.status, case.slides) for case in results.cases] == [
        ("in", "incomplete", 1),
        ("one", "complete", 1),
        ("two", "incomplete", 2),
    ]
    assert "no row in the manifest" in results.cases[0].message


def test_a_copy_is_counted_once(client, model, slides, tmp_path):
    alone = wsi_engine.run(slides, tmp_path / "out", model=model, client=client, folders_are_cases=True).cases[0]
    copy = shutil.copy(slides / "S20-111 A1.scn", slides / "copy.scn")
    results = wsi_engine.run(copy, tmp_path / "out", model=model, client=client)
    assert (results.cases[0], results.slides[-1].flags) == (alone, ["copy"])
    assert alone.status == "complete"
