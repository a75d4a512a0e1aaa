import os
import subprocess
import sys

import pytest
import shapely
from distributed import LocalCluster

from tests.support import rows
from wsi_engine.cli import demo, main
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.synthetic.tissue import draw_section


@pytest.fixture
def slide(tissue, tmp_path):
    write_scn(tmp_path / "case/a.scn", [Scan.of_image(tissue[400:1000, 400:1200], 50, 70)])
    return tmp_path / "case/a.scn"


def test_the_demo_finds_the_drawn_tumors(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "demo"), "--workers", "2"]) == 0
    assert str(tmp_path / "demo/results") in capsys.readouterr().out
    found = {case["case"]: float(case["tumor_percent"]) for case in rows(tmp_path / "demo/results/cases.csv")}
    for case, percent in found.items():
        drawn = [
            draw_section(demo.WIDTH, demo.HEIGHT, radius, seed)
            for seed, (name, radii) in enumerate(demo.TUMOR_RADII.items())
            for radius in radii
            if case in name
        ]
        glands = [[gland for label, gland in section.glands if label == 3] for section in drawn]
        tumor = sum(shapely.union_all(each).buffer(100).buffer(-100).area for each in glands)
        assert percent == pytest.approx(100 * tumor / sum(section.outline.area for section in drawn), abs=2)
    assert len(found) == 2
    assert main(["inspect", str(tmp_path / "demo/results")]) == 0
    assert f"case case-1: {found['case-1']:.1f}% tumor" in capsys.readouterr().out


def test_joining_a_scheduler_and_the_exit_status(slide, tmp_path, capsys):
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        command = [
            "run",
            str(slide.parent),
            "--out",
            str(tmp_path / "out"),
            "--model",
            "texture",
            "--scheduler",
            cluster.scheduler_address,
        ]
        assert main(command) == 0
        assert "slides 1/1  tiles 1/1" in capsys.readouterr().err
        (slide.parent / "b.scn").touch()
        assert main(command) == 1
        assert "b.scn is empty" in capsys.readouterr().err


def test_a_script_needs_no_main_guard(slide, tmp_path):
    call = f"wsi_engine.run({str(slide)!r}, out='out', model='texture', workers=1)"
    script = f"import wsi_engine\nprint({call}.cases[0].status)"
    (tmp_path / "script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True, timeout=200) == "complete\n"


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--tile-size=3", "tile_size"),
        ("--mpp=20", "mpp"),
        ("--workers=0", "workers"),
        ("--model=x", "texture"),
    ],
)
def test_bad_options_get_a_message(slide, tmp_path, capsys, option, cause):
    assert main(["run", str(slide), "--out", str(tmp_path / "out"), option]) == 2
    assert cause in capsys.readouterr().err


def test_inspect(slide, capsys):
    assert [main(["inspect", target]) for target in (str(slide), str(slide.parent), "texture")] == [0, 0, 0]
    printed = capsys.readouterr().out
    assert all(fact in printed for fact in ("800 × 600 pixels at 50, 70", "case case: a.scn", "descriptor: 8"))


def test_help_loads_no_heavy_library():
    script = "import sys, wsi_engine.cli; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_output_in_a_narrow_code_page_does_not_fail_the_run(slide, tmp_path):
    command = [sys.executable, "-m", "wsi_engine", "run", slide, "--out", tmp_path / "out", "--model", "texture"]
    assert b"of tissue" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1250"})
