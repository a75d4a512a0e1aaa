"""Results and models written by version 0.1.0 keep their meaning. See released/README.md."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wsi_engine
from tests.support import check_for_qupath, rows
from wsi_engine import report
from wsi_engine.cli import main
from wsi_engine.synthetic.scn_writer import Scan, write_scn

RELEASED = Path(__file__).parent / "released"
TABLES = "slides", "cases"


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(RELEASED / "results.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "results"


def picture(name):
    return np.asarray(Image.open(RELEASED / name))


def check_table(path, released):
    """Columns may be added, and messages reworded. The bins have lost their dash, which Excel garbles."""
    expected = [
        {name: cell.replace("–", " to ") for name, cell in row.items() if name != "message"} for row in released
    ]
    assert [{name: row[name] for name in expected[0]} for row in rows(path)] == expected


def test_report_gives_the_same_figures_without_the_slides(folder):
    released = {name: rows(folder / f"{name}.csv") for name in TABLES}
    pages = [folder / case["report"] for case in released["cases"]]
    for path in (*pages, *folder.glob("*.csv")):
        path.unlink()
    assert main(["report", str(folder)]) == 1  # one slide had failed
    for name in TABLES:
        check_table(folder / f"{name}.csv", released[name])
    assert f"{float(released['cases'][0]['tumor_percent']):.1f}%" in pages[0].read_text("utf-8")


def test_a_new_threshold_gives_what_it_gave_and_can_be_undone(folder, client):
    released = {name: rows(folder / f"{name}.csv") for name in TABLES}
    report(folder, cancer_threshold=0.4, client=client)
    for name in TABLES:
        check_table(folder / f"{name}.csv", rows(RELEASED / f"{name}-at-0.4.csv"))
    assert check_for_qupath(folder / rows(folder / "slides.csv")[0]["geojson"])
    report(folder, cancer_threshold=0.5, client=client)
    for name in TABLES:
        check_table(folder / f"{name}.csv", released[name])


@pytest.mark.parametrize(("kind", "tolerance"), [("texture", 0), ("network", 0.01)])
def test_a_tissue_model_gives_the_same_labels(kind, tolerance):
    """The network's arithmetic depends on the processor, so a small share of its pixels may differ."""
    labels = wsi_engine.segment(picture("picture.jpg"), 0.5, RELEASED / f"{kind}.wsimodel", calculi=False)
    assert (labels != picture(f"{kind}.png")).mean() <= tolerance


def test_the_model_of_calculi_finds_the_same_calculus():
    labels = wsi_engine.segment(
        picture("picture.jpg"), 0.5, RELEASED / "texture.wsimodel", calculi=RELEASED / "calculi.wsimodel"
    )
    assert np.array_equal(labels == wsi_engine.Label.CALCULUS, picture("calculi.png"))


def test_an_old_folder_opens_without_being_written_to(folder):
    before = sorted(folder.rglob("*"))
    results = wsi_engine.open_results(folder)
    assert [slide.reviewed for slide in results.slides] == [False, True, False, False]
    assert results.cases[0].tumor_percent == pytest.approx(float(rows(folder / "cases.csv")[0]["tumor_percent"]))
    assert results.outlines("b.scn")[0].area * 0.25e-6 == pytest.approx(results.slides[1].tumor_mm2)
    assert (results.map("a.scn").array == wsi_engine.Label.CALCULUS).any().compute()
    assert sorted(folder.rglob("*")) == before


def test_an_old_folder_takes_new_cases_and_says_that_its_own_differ(folder, client, tissue, tmp_path):
    released = rows(folder / "cases.csv")[0]
    write_scn(tmp_path / "new/e.scn", [Scan.of_image(tissue[400:1100], 5, 5)])
    (tmp_path / "sheet.csv").write_text("slide,case\ne,P-03")
    old, _, new = wsi_engine.run(tmp_path / "new", folder, manifest=tmp_path / "sheet.csv", client=client).cases
    assert (f"{old.tumor_volume_mm3:.6f}", old.reviewed) == (released["tumor_volume_mm3"], 1)
    assert ("other-method" in old.flags, new.model) == (True, wsi_engine.load_model("texture").hash)
