"""Correcting and checking a case in Chromium."""

import json
import subprocess
import sys

import pytest
import shapely
from playwright.sync_api import expect

import wsi_engine
from tests.support import check_for_qupath, rows
from tests.viewer.support import lasso, view_of, with_three_foci
from wsi_engine.results.objects import read_polygons


def figure_is(page, percent):
    page.wait_for_function(
        "wanted => Math.abs(parseFloat(document.getElementById('figure').textContent) - wanted) < 0.35", arg=percent
    )


def test_a_case_corrected_by_keys_and_lasso_has_one_figure_after_a_kill(page, lab):
    command = [sys.executable, "-m", "wsi_engine", "view", with_three_foci(lab).out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stdout.readline().split()[1])
            figure_is(page, 14.5)
            for key in "nyx":  # the largest stays, and that of A2 goes
                page.keyboard.press(key)
            figure_is(page, 10)
            page.keyboard.press("x")
            figure_is(page, 8)
            page.keyboard.press("Control+z")
            figure_is(page, 10)
            expect(page.locator("#status")).to_contain_text("Focus 2 of 2")
            page.keyboard.press("0")
            lasso(page, "a", 600, 100, 1100, 300)  # what lies beside the tissue does not count
            figure_is(page, 14)
            lasso(page, "r", 50, 50, 300, 550)
            figure_is(page, 10)
            lasso(page, "4", 550, 50, 1100, 400)
            lasso(page, "e", -50, 600, 1100, 1100)
            figure_is(page, 16 / 1.6)
            expect(page.locator("#saved")).to_have_text("Saved")
            shown = page.locator("#figure").inner_text()
        finally:
            server.kill()
    lab.has(P1=10)
    results = wsi_engine.open_results(lab.out)
    assert shown == f"{float(rows(lab.out / 'cases.csv')[0]['tumor_percent']):.1f}% tumor"
    paths = sorted(lab.out.glob("measured/P1/*.reviewed.geojson"))
    areas = [[shapely.area(each).sum() for each in read_polygons(path, ["Tumor", "Tissue"]).values()] for path in paths]
    assert 100 * sum(each[0] for each in areas) / sum(each[1] for each in areas) == pytest.approx(
        results.cases[0].tumor_percent
    )
    assert (results.slides[0].pattern45_mm2, all(map(check_for_qupath, paths))) == (pytest.approx(0.02, rel=0.05), True)


def test_two_tabs_cannot_overwrite_each_other(page, serve, lab):
    address, other = serve(with_three_foci(lab).out).address, page.context.new_page()
    for tab in (page, other):
        tab.goto(address)
        figure_is(tab, 14.5)
    lasso(page, "r", 650, 650, 950, 950)
    figure_is(page, 12.5)
    lasso(other, "r", 50, 50, 550, 550)
    expect(other.locator("#message")).to_contain_text("changed in another tab")
    expect(other.locator("#saved")).to_have_text("Not saved")
    figure_is(other, 12.5)
    lasso(other, "r", 50, 50, 550, 550)
    figure_is(other, 4.5)
    page.keyboard.press("u")
    expect(page.locator("#message")).to_contain_text("changed")
    expect(other.locator("#saved")).to_have_text("Saved")
    lab.has(P1=4.5)


def test_a_spot_check_shows_points_without_the_model_and_reaches_the_report(page, serve, lab):
    server = serve(with_three_foci(lab).out)
    page.goto(server.address)
    figure_is(page, 14.5)
    page.keyboard.press("s")
    expect(page.locator("#status")).to_contain_text("Point 1 of 100")
    expect(page.locator("#figure")).to_be_hidden()
    expect(page.locator(".point")).to_be_visible()
    page.keyboard.press("c")
    assert all(
        "/scan/" in source for source in page.locator(".leaflet-tile").evaluate_all("all => all.map(e => e.src)")
    )
    for key in "yxu":
        page.keyboard.press(key)
    expect(page.locator("#status")).to_contain_text("Point 2 of 100")
    expect(page.locator("#saved")).to_have_text("Saved")
    (path,) = lab.out.glob("spot-checks/*.json")
    check = json.loads(path.read_bytes())
    assert check["answers"] == [True]
    page.keyboard.press("Escape")
    expect(page.locator("#status")).to_contain_text("Foci in this case")
    assert view_of(page)[:2] == pytest.approx([check["points"][1][axis] for axis in "xy"], abs=3)

    path.write_text(json.dumps(check | {"answers": [point["stratum"] > 1 for point in check["points"][:99]]}))
    page.keyboard.press("s")
    expect(page.locator("#status")).to_contain_text("Point 100 of 100")
    page.keyboard.press("y" if check["points"][99]["stratum"] > 1 else "x")
    expect(page.locator("#status")).to_contain_text("tumor from 100 points")
    expect(page.locator("#saved")).to_have_text("Saved")
    (case,) = rows(lab.out / "cases.csv")
    assert float(case["spot_check_low"]) < float(case["spot_check_percent"]) == pytest.approx(14.5, abs=0.6)
    assert "found 100% of the tumor" in (lab.out / case["report"]).read_text("utf-8")
