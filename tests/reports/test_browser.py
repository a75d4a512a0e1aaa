import io
import shutil
import threading
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import wsi_engine
from wsi_engine.imaging.pixels import magenta
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.viewer.server import viewer_server

NAME = "<img src=x> 前.scn"


@pytest.fixture(scope="module")
def results(client, model, tissue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    doubled = np.asarray(Image.fromarray(tissue[300:1200, :1300]).resize((2600, 1800)))
    write_scn(
        folder / "=case" / NAME,
        [Scan.of_image(doubled, 2903, 1107), Scan.of_image(doubled[:, :1800], 501, 3011)],
        mpp=0.25,
    )
    return wsi_engine.run(folder / "=case", folder / "out", model=model, client=client)


@pytest.fixture(scope="module")
def address(results):
    with viewer_server(results.folder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert server.server_address[0] == "127.0.0.1"
        yield server.address.rstrip("/")
        server.shutdown()


@pytest.fixture
def page():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def map_at(page, opacity):
    page.locator("#opacity").fill(opacity)
    page.wait_for_function(  # Leaflet fades in a tile that came just before a change of opacity
        """() => {
            const tiles = [...document.querySelectorAll('.leaflet-tile')].map(tile => getComputedStyle(tile));
            return tiles.length && tiles.every(tile => tile.visibility === 'visible' && tile.opacity === '1');
        }"""
    )
    return np.asarray(Image.open(io.BytesIO(page.locator("#map").screenshot())).convert("RGB"))


def test_the_overlay_lies_on_the_tissue_of_both_regions(page, address, results):
    page.goto(f"{address}/")
    expect(page.locator("nav a")).to_contain_text(NAME)
    slide, classes = map_at(page, "0"), map_at(page, "1")
    stained, covered = magenta(slide) > 25, abs(slide.astype(int) - classes).max(axis=2) > 25
    assert stained.mean() > 0.05
    assert (stained & covered).sum() / (stained | covered).sum() > 0.95
    page.click("#next")
    largest = results.foci[0]
    expect(page.locator("#status")).to_contain_text(f"Focus 1 of 2, {largest.greatest_dimension_mm:.1f} mm")
    assert (map_at(page, "1") == (213, 94, 0)).all(axis=2).mean() > 1.5 * (classes == (213, 94, 0)).all(axis=2).mean()
    page.select_option("#overlay", "probability")
    assert (map_at(page, "1")[..., 2] < 60).mean() > 0.05


def test_the_report_stands_alone_and_names_stay_text(page, results):
    page.goto((results.folder / "index.html").as_uri())
    page.get_by_role("link", name="=case").click()
    expect(page.locator(".headline")).to_have_text(f"{results.cases[0].tumor_percent:.1f}% tumor")
    expect(page.locator("figcaption").first).to_contain_text(NAME)
    assert page.evaluate("[...document.images].map(image => image.src.slice(0, 10) + image.naturalWidth)") == [
        "data:image576",
        "data:image448",
        "data:image448",
    ]


@pytest.mark.parametrize(
    ("path", "host", "status"),
    [
        ("/cases.csv", None, 404),
        ("/../cases.csv", None, 404),
        ("/tiles/9/slide/0/0/0", None, 404),
        ("/", "example.org", 403),
    ],
)
def test_nothing_else_is_served(address, path, host, status):
    with pytest.raises(HTTPError, match=str(status)):
        urlopen(Request(address + path, headers={"Host": host} if host else {}))


@pytest.mark.parametrize("path", ["/", "/slides/0", "/guess/slides/0", "//tiles/0/slide/0/0/0"])
def test_another_account_gets_nothing_without_the_secret(address, path):
    with pytest.raises(HTTPError, match="403"):
        urlopen(address.rpartition("/")[0] + path)
