"""Another threshold or merge distance, from stored probabilities."""

import shutil

import numpy as np
import pytest
from PIL import Image

import wsi_engine
from tests import faults
from tests.support import shared
from wsi_engine import report
from wsi_engine.cli import main
from wsi_engine.imaging.boxes import Box
from wsi_engine.stages import features
from wsi_engine.synthetic.scn_writer import Scan, paved_scan, write_scn
from wsi_engine.synthetic.tissue import draw_calculus

RULE = {"cancer_threshold": 0.8, "merge_distance_um": 120}


@pytest.fixture
def run(client, tissue, tmp_path):
    """Two regions that touch, the second off the lattice. The bundled model is unsure of generated tissue."""
    rgb = tissue.copy()
    rgb[1050:1250, 900:1100] = 243
    draw_calculus(rgb, 1000, 1150, 60)
    write_scn(tmp_path / "case/a.scn", [Scan.of_image(rgb[:, :803], 5, 5), Scan.of_image(rgb[9:, 803:], 808, 14)])
    return lambda out, **options: wsi_engine.run(
        tmp_path / "case", tmp_path / out, model="texture", client=client, tile_size=160, export_lumina=True, **options
    )


def test_a_new_rule_gives_what_a_fresh_run_gives(run, client, monkeypatch):
    first, fresh = run("first"), run("fresh", **RULE)
    original = faults.contents(first.folder)
    assert fresh.slides[0].cancer_mm2 < 0.9 * first.slides[0].cancer_mm2
    monkeypatch.delattr(features, "extract_features")
    assert report(first.folder, client=client, **RULE).slides == fresh.slides
    assert faults.contents(first.folder) == faults.contents(fresh.folder)
    assert run("first", cancer_threshold=0.5, merge_distance_um=50).slides == first.slides
    assert faults.contents(first.folder) == original


def test_an_archived_slide_takes_a_new_rule(run, tmp_path, capsys):
    first, fresh = run("first"), run("fresh", cancer_threshold=0.8)
    shutil.rmtree(tmp_path / "case")
    assert main(["report", str(first.folder), "--cancer-threshold", "0.8", "--workers", "1"]) == 0
    assert fresh.cases[0].in_words() in capsys.readouterr().out


def test_a_damaged_store_gives_no_figure(run, client):
    first = run("first")
    (first.folder / first.slides[0].zarr / "0/4/4").unlink()
    with pytest.raises(wsi_engine.InputError, match="gone or damaged"):
        report(first.folder, client=client, **RULE)
    assert report(first.folder).slides == first.slides
    assert run("first", **RULE).slides == run("fresh", **RULE).slides


def test_the_threshold_range_is_near_the_figures_at_its_ends(client, tmp_path):
    images = [np.asarray(Image.open(path)) for path in sorted(shared("prostate/cedars/images").iterdir())]
    write_scn(tmp_path / "case/a.scn", [paved_scan(images, Box(0, 0, 4800, 3600), 1)])
    case = wsi_engine.run(tmp_path / "case", tmp_path / "out", model="texture", client=client).cases[0]
    ends = [report(tmp_path / "out", client=client, cancer_threshold=end).cases[0] for end in (2 / 3, 1 / 3)]
    assert case.tumor_percent_high - case.tumor_percent_low > 4
    assert [case.tumor_percent_low, case.tumor_percent_high] == pytest.approx(
        [end.tumor_percent for end in ends], abs=1
    )
