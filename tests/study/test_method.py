"""The study keeps its model, its rule and the version of its method."""

import shutil
from pathlib import Path

import pytest

import wsi_engine
from tests.study.lab import painted
from wsi_engine.cli import main
from wsi_engine.study import method
from wsi_engine.synthetic.scn_writer import Scan, write_scn

RELEASED = Path(__file__).parents[1] / "released"
# Tissue, tumor and cancer in mm² of the generated section, by the released texture model. If this test fails, figures
# have changed: raise METHOD_VERSION and add a row. Never edit one.
FIGURES = {2: (0.55999, 0.05355, 0.04794)}


def test_the_version_of_the_method_changes_with_the_figures(client, tissue, tmp_path):
    write_scn(tmp_path / "a.scn", [Scan.of_image(tissue, 5, 5)], mpp=0.53)
    (slide,) = wsi_engine.run(
        tmp_path / "a.scn", tmp_path / "out", model=RELEASED / "texture.wsimodel", cancer_threshold=0.3, client=client
    ).slides
    assert (slide.tissue_mm2, slide.tumor_mm2, slide.cancer_mm2) == pytest.approx(FIGURES[slide.method], rel=1e-3)


def test_later_runs_use_the_studys_model_and_rule(lab, model, measured):
    own = shutil.copy(model, lab.root / "lab.wsimodel")
    lab.scan("P1/A1.scn", 50), lab.run(model=own, cancer_threshold=0.7, export_lumina=True)
    Path(own).unlink(), lab.scan("P2/A1.scn", 20)
    first, second = lab.run(model=None).cases
    assert (second.model, second.settings, second.flags) == (
        wsi_engine.load_model(model).hash,
        first.settings,
        first.flags,
    )
    assert len(measured) == 2
    shutil.rmtree(lab.out / "models")
    with pytest.raises(wsi_engine.ModelError, match=f"{first.model}.*--model"):
        lab.run(model=None)


def test_a_change_is_announced_and_shown_while_cases_differ(lab, caplog, measured):
    lab.with_two_cases()
    first, second = lab.run("P2", merge_distance_um=80).cases
    assert "merge_distance_um from 50.0 to 80.0. Slides that will be measured again: 1. Not in this run" in caplog.text
    assert (first.flags, second.flags, "present method" in first.message) == (["other-method"], [], True)
    assert "1 of 2 cases were not measured" in (lab.out / "index.html").read_text("utf-8")
    lab.run("P1/A1.scn")
    lab.has(P1=None, P2=20)
    assert [case.flags for case in lab.run().cases] == [[], []]
    assert "were not measured" not in (lab.out / "index.html").read_text("utf-8")
    assert len(measured) == 3


def test_a_new_version_of_the_method_is_noticed(lab, monkeypatch, measured):
    lab.with_two_cases()
    monkeypatch.setattr(method, "METHOD_VERSION", method.METHOD_VERSION + 1)
    assert [case.flags for case in lab.run("P2").cases] == [["other-method"], []]
    lab.run("P1/A1.scn")
    lab.has(P1=None, P2=20)
    assert len(measured) == 5


def test_a_given_pixel_size_stays_with_its_slide(lab, measured):
    write_scn(lab.slides / "P1/A1.scn", [Scan.of_image(painted(50), 5, 5)], mpp=40, quality=95)
    before = lab.run(mpp=0.5).slides[0]
    write_scn(lab.slides / "P2/A1.scn", [Scan.of_image(painted(20), 5, 5)], mpp=40, quality=95)
    again, new = lab.run(tile_size=800).slides
    assert (again, new.status, "--mpp" in new.message) == (before, "failed", True)
    assert lab.run("P1", mpp=1).slides[0].tissue_mm2 == pytest.approx(4 * before.tissue_mm2, rel=0.02)


def test_the_methods_paragraph_gives_the_stored_facts(lab, capsys):
    lab.with_two_cases().run("P2", cancer_threshold=0.65)
    assert main(["methods", str(lab.out)]) == 0
    paragraph = capsys.readouterr().out
    facts = (
        wsi_engine.__version__,
        "3 H&E slides of 2 prostatectomies",
        "0.50 µm",
        "On 1 slide,",
        "of 0.65",
        "of 0.5.",
        "50 µm",
    )
    assert [fact for fact in facts if fact not in paragraph] == []
