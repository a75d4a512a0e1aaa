"""Other files than a plain .scn give the same figures."""

import re

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import wsi_engine
from tests.support import polygons, shared
from wsi_engine.slides import planes
from wsi_engine.slides.find import find_slides
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.synthetic.scn_writer import Scan, write_scn


@pytest.fixture(scope="module")
def field(tissue):
    return tissue[300:1200, :1300]


@pytest.fixture
def measure(client, model, tmp_path):
    return lambda name, **options: wsi_engine.run(
        tmp_path / name, tmp_path / f"{name}-out", model=model, client=client, merge_distance_um=100, **options
    ).slides[0]


def areas(record):
    assert record.status == "ok", record.message
    return np.array([record.tissue_mm2, record.tumor_mm2])


def resized(rgb, x, y):
    return np.asarray(Image.fromarray(rgb).resize((round(rgb.shape[1] * x), round(rgb.shape[0] * y))))


def test_pictures_and_plain_tiffs(field, measure, tmp_path):
    write_scn(tmp_path / "a.scn", [Scan.of_image(field, 5, 5)], quality=None)
    tagged = {"resolutionunit": "centimeter", "resolution": (2e4, 2e4)}
    tifffile.imwrite(tmp_path / "strips.TIF", field, **tagged)
    tifffile.imwrite(tmp_path / "one-level.tiff", field, tile=(256, 256), **tagged)
    tifffile.imwrite(tmp_path / "oblong.tif", resized(field, 2, 1), **tagged | {"resolution": (4e4, 2e4)})
    for name in ("a.png", "a.JPG"):
        Image.fromarray(field).save(tmp_path / name, quality=95)
        assert "--mpp" in measure(name).message
    expected = areas(measure("a.scn"))
    for name in ("strips.TIF", "one-level.tiff", "oblong.tif"):
        assert areas(measure(name)) == pytest.approx(expected, rel=0.02)
    for name in ("a.png", "a.JPG"):
        assert areas(measure(name, mpp=0.5)) == pytest.approx(expected, rel=0.02)


def test_a_tiny_picture_and_an_oversized_one(field, measure, tmp_path, monkeypatch):
    Image.fromarray(field[400:403, 400:402]).save(tmp_path / "tiny.png")
    assert measure("tiny.png", mpp=0.5).flags == ["no-tissue"]
    monkeypatch.setattr(planes, "LARGEST_PICTURE_PIXELS", 1000)
    Image.fromarray(field).save(tmp_path / "large.png")
    assert "tiled TIFF" in measure("large.png", mpp=0.5).message


def test_pictures_count_only_where_there_are_no_slides(tmp_path):
    (tmp_path / "label.jpg").touch()
    assert [found.name for found in find_slides([tmp_path])] == ["label.jpg"]
    (tmp_path / "a.scn").touch()
    assert [found.name for found in find_slides([tmp_path])] == ["a.scn"]


def test_a_change_in_any_file_of_a_slide_is_noticed(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a.mrxs").touch()
    before = SlideVersion.of(tmp_path / "a.mrxs")
    (tmp_path / "a/Data0001.dat").write_text("more")
    with pytest.raises(wsi_engine.SlideError, match="changed"):
        before.require_unchanged()


def edit_header(path, change):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["ImageDescription"].overwrite(change(tiff.pages[0].description))


REFUSED_LAYOUTS = {
    "mixed objectives": lambda xml: "<objective>20".join(xml.rsplit("<objective>40", 1)).replace(
        'sizeX="325000" sizeY="225000"', 'sizeX="650000" sizeY="450000"'
    ),
    "level counts": lambda xml: re.sub(r'<dimension [^>]* ifd="6" />', "", xml),
    "Versa macro": lambda xml: xml.replace('offsetX="0" offsetY="0"', 'offsetX="10" offsetY="0"'),
}


@pytest.mark.parametrize("quality", [90, None])
@pytest.mark.parametrize("layout", REFUSED_LAYOUTS)
def test_layouts_that_openslide_refuses(field, measure, tmp_path, layout, quality):
    fine = resized(field, 2, 2)
    write_scn(tmp_path / "a.scn", [Scan.of_image(fine, 400, 200), Scan.of_image(fine, 800, 2400)], mpp=0.25)
    second = field if layout == "mixed objectives" else fine
    scans = [Scan.of_image(fine, 400, 200), Scan.of_image(second, 800, 2400)]
    write_scn(tmp_path / "b.scn", scans, mpp=0.25, quality=quality)
    edit_header(tmp_path / "b.scn", REFUSED_LAYOUTS[layout])
    with pytest.raises(openslide.OpenSlideError):
        openslide.OpenSlide(tmp_path / "b.scn")
    expected, found = measure("a.scn"), measure("b.scn")
    assert areas(found) == pytest.approx(areas(expected), rel=0.04)  # the enlarged copy is a little softer
    boxes = [
        sorted(polygon.bounds for polygon in polygons(wsi_engine.open_results(tmp_path / f"{name}.scn-out"), "Tumor"))
        for name in "ab"
    ]
    assert np.allclose(*boxes, atol=24)


def test_a_fluorescence_scn_is_refused(field, measure, tmp_path):
    write_scn(tmp_path / "a.scn", [Scan.of_image(field, 5, 5)])
    edit_header(tmp_path / "a.scn", lambda _: shared("formats/scn-xml/Leica-Fluorescence-1.xml").read_text())
    assert "no brightfield region" in measure("a.scn").message
