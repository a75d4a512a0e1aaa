"""Which slides make a case, through renaming, moving, rescanning and archiving."""

import os
import re
import shlex
import shutil

import pytest
from shapely import box

import wsi_engine
from tests.study.lab import COLORS, feature
from tests.support import rows, shared
from wsi_engine import InputError, pipeline
from wsi_engine.cli import main
from wsi_engine.slides.find import SlideFile, content_hash, find_slides
from wsi_engine.study.accessions import doubt_about


def test_another_patient_in_the_same_folder_is_never_pooled_and_overwrites_nothing(lab, capsys, monkeypatch):
    lab.scan("A1.scn", 100), lab.scan("A2.scn", 0), lab.run()
    lab.delete("A1.scn"), lab.delete("A2.scn"), lab.scan("A1.scn", 20)
    message = lab.run().cases[0].message
    lab.has(**{"in": None})
    assert main(["report", str(lab.out)]) == 0
    assert f"`wsi-engine resolve {lab.out} in another-patient`" in capsys.readouterr().out
    monkeypatch.chdir(lab.out)
    assert main(shlex.split(re.search("`wsi-engine (.*?)`", message)[1])) == 0
    lab.has(**{"in": 50, "in_2": 20})
    lab.scan("A2.scn", 40), lab.run()
    lab.has(**{"in": 50, "in_2": 30})
    results = wsi_engine.open_results(lab.out)
    assert [len(results.outlines(slide)) for slide in results.slides] == [1, 0, 1, 1]


@pytest.mark.parametrize("is_archived", [True, False])
@pytest.mark.parametrize(
    ("answer", "figures"), [("another-patient", {"P1": 50, "P1_2": 20}), ("same-patient", {"P1": 40})]
)
def test_a_known_name_with_unknown_slides_needs_the_users_word(lab, is_archived, answer, figures):
    lab.scan("P1/A1.scn", 100), lab.scan("P1/A2.scn", 0), lab.run()
    if is_archived:
        lab.delete("P1")
    lab.slides = lab.root / "second batch"
    lab.scan("P1/C1.scn", 20), lab.run(), lab.run()
    lab.has(P1=None)
    lab.resolve("P1", answer), lab.run()
    lab.has(**figures)


@pytest.mark.parametrize("name", ["A1_rescan.scn", "A1.scn"])
def test_a_rescan_counts_once_it_is_said_to_replace_the_old_scan(lab, name):
    lab.with_two_cases()
    old = (lab.slides / "P1/A1.scn").read_bytes()
    lab.delete("P1/A1.scn"), lab.scan(f"P1/{name}", 60)
    assert [slide.slide for slide in lab.run().failed] == ["A1.scn"]
    lab.has(P1=None, P2=20)
    lab.resolve("P1", "replaced")
    lab.has(P1=30, P2=20)
    assert lab.objects(f"P1/{name}.geojson")[1]["geometry"]["coordinates"][0][1][1] <= 244
    (lab.slides / "P1/old.scn").write_bytes(old)
    lab.run()
    lab.has(P1=30, P2=20)


@pytest.mark.parametrize(("answer", "figure"), [("removed", 0), ("archived", 50)])
def test_a_vanished_slide_leaves_no_figure_until_the_user_says_why(lab, measured, answer, figure):
    lab.with_two_cases()
    (lab.slides / "P1/A1.scn").rename(lab.root / "A1.scn")
    assert f"`wsi-engine resolve . P1 {answer}`" in lab.run().cases[0].message
    with pytest.raises(InputError, match="rescan first"):
        lab.resolve("P1", "replaced")
    lab.resolve("P1", answer), lab.run()
    lab.has(P1=figure, P2=20)
    (lab.root / "A1.scn").rename(lab.slides / "P1/A1.scn")
    lab.run()
    lab.has(P1=50, P2=20)
    assert len(measured) == 3


@pytest.mark.parametrize("names", [["P1"], ["P1/A1.scn", "P1/A2.scn"]])
def test_archiving_a_whole_case_keeps_its_figure(lab, names):
    lab.with_two_cases()
    for name in names:
        lab.delete(name)
    assert not lab.run().failed
    lab.has(P1=50, P2=20)


@pytest.mark.parametrize("below", [[""], ["P2"], ["P1", "P2"]])
def test_a_misfiled_slide_follows_its_file_and_report_never_moves_it_back(lab, measured, below):
    lab.with_two_cases()
    lab.move("P1/A1.scn", "P2/A1.scn")
    for folder in below:
        lab.run(folder)
    lab.has(P1=0, P2=60)
    shutil.rmtree(lab.slides), lab.report()
    lab.has(P1=0, P2=60)
    assert len(measured) == 3


def test_a_failed_slide_that_is_taken_out_leaves_its_case_incomplete(lab):
    lab.scan("P1/A2.scn", 0), (lab.slides / "P1/A1.scn").write_text("half a copy"), lab.run()
    lab.delete("P1/A1.scn"), lab.report()
    lab.has(P1=None)
    lab.run()
    lab.has(P1=None)
    lab.scan("P1/A1.scn", 100), lab.run()
    lab.has(P1=50)


def test_a_deleted_record_leaves_its_case_incomplete(lab):
    lab.with_two_cases()
    (lab.out / "measured/P1/A1.scn.record.json").unlink(), lab.report()
    lab.has(P1=None, P2=20)
    lab.run()
    lab.has(P1=50, P2=20)


def test_a_run_that_is_killed_after_a_file_was_replaced_leaves_no_old_figure(lab, monkeypatch):
    def die(*_):
        monkeypatch.setattr(pipeline, "write_outputs", lambda *_: None)
        raise KeyboardInterrupt

    lab.with_two_cases().scan("P1/A1.scn", 60)
    monkeypatch.setattr(pipeline, "measure_slide", die)
    with pytest.raises(KeyboardInterrupt):
        lab.run()
    lab.has(P1=None, P2=20)


def test_a_share_that_is_offline_takes_no_result_away(lab):
    for name, percent in (("A1.scn", 100), ("A2.scn", 0)):
        (lab.slides / "P1").mkdir(parents=True, exist_ok=True)
        (lab.slides / "P1" / name).symlink_to(lab.scan(f"../share/{name}", percent).resolve())
    lab.run(), (lab.root / "share").rename(lab.root / "offline")
    assert not lab.run().failed
    failed = lab.run(tile_size=800).failed
    assert ["earlier result stays" in slide.message for slide in failed] == [True, True]
    lab.has(P1=50)


@pytest.mark.parametrize("change", ["move", "touch", "mount", "link"])
def test_the_same_slides_are_recognized_anywhere(lab, measured, change):
    before = lab.with_two_cases().report().slides
    elsewhere = lab.root / "elsewhere"
    if change == "touch":
        for path in lab.slides.glob("*/*"):
            os.utime(path, (1, 1))
    else:
        {"move": shutil.move, "mount": shutil.copytree, "link": os.symlink}[change](lab.slides, elsewhere)
        lab.slides = elsewhere
    assert (lab.run().slides, len(measured)) == (before, 3)
    assert str(lab.slides) in (lab.out / "measured/P1/A1.scn.record.json").read_text()


def test_files_and_reviews_follow_a_swap_of_names_and_a_renamed_folder(lab, measured):
    lab.with_two_cases().correct("A1.geojson", [feature("Tumor", box(0, 0, 500, 80))])
    lab.move("P1/A1.scn", "x"), lab.move("P1/A2.scn", "P1/A1.scn"), lab.move("x", "P1/A2.scn"), lab.run()
    lab.has(P1=10, P2=20)
    assert [len(lab.objects(f"P1/{name}.scn.geojson")) > 1 for name in ("A1", "A2")] == [False, True]
    lab.delete("P1/A2.scn"), lab.run(), lab.resolve("P1", "archived"), lab.move("P1", "P7"), lab.run()
    lab.has(P2=20, P7=10)
    assert (len(measured), (lab.out / "measured/P1").exists()) == (3, False)


def test_a_folder_reached_by_another_input_stays_one_case(lab):
    lab.with_two_cases().run("..")
    lab.has(P1=50, P2=20)


def test_a_copy_counts_once_and_shares_its_review(lab):
    lab.with_two_cases()
    shutil.copy(lab.slides / "P1/A1.scn", lab.slides / "P1/copy.scn")
    assert lab.run("P1/copy.scn").slides[2].flags == ["copy"]
    lab.has(P1=50, P2=20)
    lab.correct("A1.geojson", [feature("Tumor", box(0, 0, 500, 80))])
    lab.delete("P1/A1.scn"), lab.run()
    lab.has(P1=10, P2=20)
    shutil.copytree(lab.slides / "P1", lab.slides / "P3")
    assert "in-two-cases" in lab.run().cases[0].flags
    lab.has(P1=10, P2=20, P3=10)


def test_odd_names_are_measured_or_fail_alone(lab):
    lab.scan("scans.jpg/a.scn", 20), lab.scan("long/a.scn", 40), lab.scan("old/a.scn", 60)
    lab.move("long/a.scn", f"long/{'é' * 120}.scn"), lab.move("old/a.scn", os.fsdecode(b"M\xfcller/l\xe4ngs.scn"))
    for name in ("#recycle", "@eaDir", "$RECYCLE.BIN"):
        lab.scan(f"scans.jpg/{name}/a.scn")
    results = lab.run(progress=True)
    lab.has(**{"Müller": 60, "long": 40, "scans.jpg": 20})
    assert results.slides[0].slide == "längs.scn"
    assert lab.run().slides == results.slides


@pytest.mark.parametrize(
    ("names", "is_doubted"),
    [
        (["S20-1234 A1", "S20-1234 A2", "s20_01234-B10"], False),
        (["A1", "A2", "slide_010", "slide_011", "IMG0123", "IMG0124"], False),
        (["A1_L1", "A2_L1", "A3_HE", "B1_rescan", "B2 20x"], False),
        (["1234_01", "1234_02"], False),
        (["ImageCollection_0000000128_2011-05-31 09_33_14", "ImageCollection_0000000129_2011-06-01 10_02_55"], False),
        (["1234567_A1_20240131", "1234567_A2_20240201"], False),
        ([f"TCGA-EJ-5494-01Z-00-DX{n}.{n}9F1C2D4-1234{n}-4A5B-9C8D-012345678{n}AB" for n in (1, 2)], False),
        (["TCGA-EJ-A46B-01Z-00-DX1", "TCGA-EJ-A46D-01Z-00-DX1"], True),
        (["S20-1234 A1", "S20-1235 A1"], True),
        (["1234567_A1", "1234599_A1"], True),
        (["1234-20-A1", "4321-20-A1"], True),
        (["1234-20", "1235-20"], True),
        (["H1234_A1", "H1235_A1"], True),
        (["20S1234-A1", "20S1235-A1"], True),
        (["RP01_A1", "RP02_A1"], True),
        (["P1_A1", "P2_A1"], True),
        (["patient1_a", "patient2_a"], True),
        ([f"A{number}" for number in range(101)], True),
    ],
)
def test_names_tell_patients_apart(names, is_doubted):
    assert bool(doubt_about(names)) == is_doubted


def test_a_folder_of_several_patients_has_no_figure_until_it_is_grouped(lab):
    lab.scan("x S20-111 A.scn", 100), lab.scan("s20-111 B.scn", 0), lab.scan("S20-222 A.scn", 20), lab.scan("c.scn")
    assert "accession numbers" in lab.run().cases[0].message
    lab.report(case_pattern=r"(S\d+-\d+) ")
    lab.has(**{"S20-111": 50, "S20-222": 20, "in": None})
    lab.report(folders_are_cases=True), lab.run()
    lab.has(**{"in": 30})


def test_dicom_series_in_folders_of_their_own_are_one_case_if_their_study_is(tmp_path):
    study = b"1689669825649.5.0"
    for folder, uid in (("P1/A1", study), ("P1/A2", study), ("P2/A1", study), ("P2/A2", study[:-3] + b"7.0")):
        for path in shared("formats/slides/dicom-boxes").glob("*.dcm"):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / path.name).write_bytes(path.read_bytes().replace(study, uid))
    found = [(slide.case, slide.name, bool(slide.doubt)) for slide in find_slides(tmp_path)]
    assert found == [("P1", "A1", False), ("P1", "A2", False), ("P2", "A1", True), ("P2", "A2", True)]


def test_the_identity_of_a_mirax_slide_covers_its_data(tmp_path):
    for name, data in (("a", "one"), ("b", "two"), ("c", "one")):
        (tmp_path / name).mkdir(), (tmp_path / f"{name}.mrxs").write_text("stub")
        (tmp_path / name / "Data0000.dat").write_text(data)
    (tmp_path / "c/Thumbs.db").touch()
    a, b, c = (content_hash(SlideFile("", tmp_path / f"{name}.mrxs")) for name in "abc")
    assert a == c != b


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("P9", "removed"), "no case 'P9'"),
        (("P1", "lost"), "no answer"),
        (("P1", "archived"), "No slide of P1 is in question"),
        (("P1", "removed"), "Take the file out"),
    ],
)
def test_an_answer_without_a_question_changes_nothing(lab, arguments, cause):
    lab.with_two_cases()
    with pytest.raises(InputError, match=cause):
        lab.resolve(*arguments)
    lab.has(P1=50, P2=20)


def test_a_study_without_its_ledger_is_refused(lab):
    (lab.with_two_cases().out / "study.json").unlink()
    with pytest.raises(InputError, match=r"study\.json is missing"):
        wsi_engine.run(lab.slides, lab.out, model=COLORS)
    assert len(rows(lab.out / "cases.csv")) == 2
