"""Looking at results in Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import wsi_engine
from tests.viewer.support import keys, view_of, with_three_foci
from wsi_engine.imaging.pixels import magenta
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.viewer.tiles import GREEN, LAYERS

NAME = "<img src=x> 前.scn"


@pytest.fixture(scope="module")
def results(client, model, tissue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    doubled = np.asarray(Image.fromarray(tissue[300:1200, :1300]).resize((2600, 1800)))
    scans = [Scan.of_image(doubled, 2903, 1107), Scan.of_image(doubled[:, :1800], 501, 3011)]
    write_scn(folder / "=case" / NAME, scans, mpp=0.25)
    return wsi_engine.run(folder / "=case", folder / "out", model=model, client=client)


def seen(page):
    page.wait_for_function("() => [...document.querySelectorAll('.leaflet-tile')].every(tile => tile.complete)")
    page.wait_for_timeout(100)
    return np.asarray(Image.open(io.BytesIO(page.locator("#map").screenshot())).convert("RGB")).astype(int)


def has_color(picture, color):
    return abs(picture - color).max(axis=2) < 25


def test_overlays_lie_on_the_scan_in_the_colors_of_their_legends(page, serve, results):
    page.goto(serve(results.folder).address)
    expect(page.locator("nav .slide")).to_contain_text(NAME)
    assert has_color(seen(page), GREEN).sum() > 300
    page.keyboard.press("h")
    scan = seen(page)
    assert not has_color(scan, GREEN).any()
    page.locator("#opacity").fill("1")
    for key in "hto":
        page.keyboard.press(key)
    page.keyboard.press("c")
    classes, is_gland = seen(page), (magenta(scan) > 25) & (scan[..., 2] > scan[..., 0])
    covered = np.any([has_color(classes, color) for color in LAYERS["classes"].legend.values()], axis=0)
    assert is_gland.sum() > 10_000
    assert (is_gland & covered).sum() / (is_gland | covered).sum() > 0.7
    page.keyboard.press("c")
    page.keyboard.press("p")
    assert has_color(seen(page), LAYERS["probability"].legend["over 80%"]).sum() > 2000
    expect(page.locator(".legend:visible")).to_contain_text("over 80%")


def test_the_address_keeps_slide_place_and_layers_and_the_scan_has_all_its_pixels(page, serve, results):
    server = serve(results.folder)
    with page.expect_response("**/scan/0/**"):
        page.goto(f"{server.address}#slide={keys(server)[NAME]}&at=3500,900,0&layers=quality")
    expect(page.locator("#scale")).to_contain_text("20 µm · 40×")
    assert page.locator("#bar").bounding_box()["width"] == pytest.approx(80, abs=1)
    page.keyboard.press("n")
    expect(page.locator("#status")).to_contain_text("Focus 1 of 2")
    page.keyboard.press("t")
    place = view_of(page)
    page.reload()
    expect(page).to_have_title(f"=case: {NAME}")
    assert (view_of(page), page.url.endswith("layers=quality,tumor")) == (place, True)
    page.keyboard.press("0")
    assert view_of(page)[2] < place[2]


def test_the_next_focus_is_fetched_ahead(page, serve, results):
    page.goto(serve(results.folder).address)
    expect(page.locator("#figure")).to_contain_text("% tumor")
    shown = "[...document.querySelectorAll('#map img[src*=scan]')].map(tile => tile.src)"
    fetched = set()
    page.on("request", lambda request: fetched.add(request.url))
    page.keyboard.press("n")
    expect(page.locator("#status")).to_contain_text("Focus 1 of 2")
    first = set(page.evaluate(shown))
    for _ in range(100):
        page.wait_for_timeout(200)
        if any("/scan/" in address for address in fetched - first):
            break
    page.wait_for_timeout(500)
    ahead = set(fetched)
    page.keyboard.press("n")
    expect(page.locator("#status")).to_contain_text("Focus 2 of 2")
    assert set() < set(page.evaluate(shown)) - first <= ahead


def test_a_slide_is_itself_whatever_joins_the_study_and_a_fault_is_named(page, serve, lab):
    server = serve(with_three_foci(lab).out)
    page.goto(server.address)
    expect(page.locator("#figure")).to_contain_text("% tumor")
    lab.scan("A first/B1.scn", 100), (lab.slides / "P1/A10.scn").write_text("no slide"), lab.run()
    shutil.rmtree(lab.out / "measured/P1/A2.scn.zarr")
    page.get_by_role("link", name="A2.scn").click()
    expect(page).to_have_title("P1: A2.scn")
    expect(page.locator("#message")).to_contain_text("maps are missing")
    expect(page.locator("#figure")).to_have_text("No tumor percentage")
    expect(page.locator("nav .slide span:first-child")).to_have_text(["A1.scn", "A2.scn", "A10.scn"])
    assert not page.locator(".leaflet-tile").count()
    for name in ("A1.scn", "A10.scn"):
        page.get_by_role("link", name=name).click()
    expect(page.locator("#message")).to_contain_text("not a slide")
    page.go_back()
    expect(page).to_have_title("P1: A1.scn")


def test_the_report_stands_alone_and_names_stay_text(page, results):
    page.goto((results.folder / "index.html").as_uri())
    page.get_by_role("link", name="=case").click()
    expect(page.locator(".headline")).to_have_text(f"{results.cases[0].tumor_percent:.1f}% tumor")
    expect(page.locator("figcaption").first).to_contain_text(NAME)
    sources = page.evaluate("[...document.images].map(image => image.src.slice(0, 10) + image.naturalWidth)")
    assert (sources[0], page.locator(".pin").count()) == ("data:image448", len(sources))
    assert page.locator(".map image").get_attribute("href").startswith("data:image")
    expect(page.locator("#viewer")).to_be_hidden()


def test_pages_and_viewer_lead_to_each_other_and_fit_a_phone(page, serve, results):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(serve(results.folder).address)
    expect(page.locator("#figure")).to_contain_text("% tumor")
    for link, shows in (("Cohort", "table"), ("=case", ".headline"), ("Open in the viewer", "#map")):
        page.get_by_role("link", name=link).click()
        expect(page.locator(shows).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("#map").bounding_box()["width"] == 390


def test_a_cohort_has_the_cases_to_check_first_and_can_be_sorted_and_searched(page, lab):
    lab.scan("P2/A.scn", 80), lab.scan("P10/A.scn", 0), lab.scan("P3/A.scn", 9), lab.scan("P4/A.scn", 50)
    (lab.slides / "P4/B.scn").write_text("no slide")
    page.goto((lab.run().folder / "index.html").as_uri())
    names = page.locator("tbody tr:visible a")
    expect(names.first).to_have_text("P4")
    page.get_by_role("button", name="Case", exact=True).click()
    expect(names).to_have_text(["P2", "P3", "P4", "P10"])
    page.get_by_role("button", name="Tumor", exact=True).click()
    expect(names).to_have_text(["P4", "P10", "P3", "P2"])
    page.get_by_role("searchbox").fill("p1")
    names.click()
    expect(page.locator("body")).to_contain_text("No tumor was found")
    expect(page.locator("body")).not_to_contain_text("CAP bin")
