"""Marks, blur and fat. The flaws are generated, except where a test says that they are real."""

import numpy as np
import pytest
import shapely
from PIL import Image, ImageDraw, ImageFilter

import wsi_engine
from tests.support import polygons, shared, stored
from wsi_engine.imaging import quality
from wsi_engine.synthetic.scn_writer import GLASS, Scan, write_scn

PIXEL_MM2 = 0.25e-6
INKS = {
    "green": (40, 140, 90),
    "blue": (50, 110, 215),
    "black": (25, 25, 28),
    "black that scans as purple": (53, 26, 48),
    "violet": (70, 30, 150),
    "red": (235, 45, 50),
    "gray": (95, 95, 95),
}


@pytest.fixture
def measure(client, tmp_path):
    def run(rgb, name="a", model="texture"):
        write_scn(tmp_path / f"{name}.scn", [Scan.of_image(np.asarray(rgb), 5, 5)])
        return wsi_engine.run(tmp_path / f"{name}.scn", tmp_path / name, model=model, client=client)

    return run


def cedars(*names):
    return np.hstack(
        [np.asarray(Image.open(shared(f"prostate/cedars/images/{name}.jpg")))[:1200, :1200] for name in names]
    )


@pytest.mark.parametrize("ink", INKS)
def test_marks_are_neither_tissue_nor_tumor(measure, model, tissue, ink):
    clean = Image.new("RGB", (3400, 1500), GLASS)
    clean.paste(Image.fromarray(tissue))
    film = Image.new("RGB", clean.size, "white")
    pen = ImageDraw.Draw(film)
    pen.circle((2700, 700), 500, outline=INKS[ink], width=120)  # on glass, where it would enclose a cyst
    pen.line((760, 0, 760, 1500), INKS[ink], 160)  # through the tumor
    marked = (np.asarray(clean) * (np.asarray(film) / 255)).astype(np.uint8)
    if ink == "gray":  # dust lets no light through
        marked[np.asarray(film)[..., 0] < 255] = INKS[ink]
    before, after = measure(clean, "clean", model), measure(marked, "marked", model)
    stroke = shapely.box(680, 0, 840, 1500)
    hidden = (shapely.union_all(polygons(before, "Tissue")) & stroke).area * PIXEL_MM2
    old, new = before.slides[0], after.slides[0]
    assert (old.excluded_mm2, new.excluded_mm2) == (0, pytest.approx(hidden, rel=0.3))
    assert new.tissue_mm2 == pytest.approx(old.tissue_mm2 - hidden, rel=0.04)
    assert not shapely.union_all(polygons(after, "Tumor")).intersects(stroke.buffer(-8))
    assert "marks" in after.slides[0].flags


def test_a_ring_with_a_stained_rim_encloses_no_cyst(measure, model, tissue):
    clean = Image.new("RGB", (3800, 1700), GLASS)
    clean.paste(Image.fromarray(tissue))
    ringed = clean.copy()
    ImageDraw.Draw(ringed).circle((2900, 850), 830, outline=(200, 160, 200), width=170)
    ImageDraw.Draw(ringed).circle((2900, 850), 830, outline=(53, 26, 48), width=130)
    before, after = (measure(rgb, name, model).slides[0] for name, rgb in (("clean", clean), ("ringed", ringed)))
    assert after.tissue_mm2 - before.tissue_mm2 < np.pi * 660**2 * PIXEL_MM2 / 5  # some of the rim, and no glass


def test_black_fill_is_unscanned(measure, model, tissue):
    filled = np.pad(tissue, ((1000, 2000), (2000, 3000), (0, 0)))
    clean = np.where(filled.any(axis=2, keepdims=True), filled, np.uint8(GLASS))
    before, after = (measure(rgb, name, model).slides[0] for name, rgb in (("clean", clean), ("filled", filled)))
    assert (after.tissue_mm2, after.tumor_mm2) == pytest.approx((before.tissue_mm2, before.tumor_mm2), rel=0.03)
    assert "marks" not in after.flags


@pytest.mark.parametrize(
    ("hematoxylin", "dab"),
    [((1, 1.08, 0.45), 0), ((0.4, 0.43, 0.18), 0), ((0.3, 0.25, 0.1), 0), ((0.6, 0.65, 0.27), 0.2)],
    ids=["strong", "weak", "blue", "with DAB"],
)
def test_a_slide_without_eosin_fails(measure, model, tissue, section, hematoxylin, dab):
    brown = np.exp(-dab * (section.labels == 3)[..., None] * (0.35, 0.73, 1))
    counterstained = (GLASS * brown * np.clip(tissue[..., :1] / GLASS[0], 0.01, 1) ** hematoxylin).astype(np.uint8)
    assert "Only brightfield H&E" in measure(counterstained, model=model).failed[0].message


def test_a_slide_with_red_and_blue_exchanged_fails(measure, model, tissue):
    assert "exchanged" in measure(np.ascontiguousarray(tissue[..., ::-1]), model=model).failed[0].message


def test_real_margin_ink_is_found(measure):
    (path,) = shared("prostate/panda-patches").rglob("bbcd685ce62f785a441a2c8246fa93a6_1277.jpeg")
    results = measure(Image.open(path).resize((496, 496)))
    rows = np.nonzero(stored(results, image="quality") == quality.Quality.MARK)[0]
    assert len(rows) > 400
    assert rows.min() > 80  # the ink lines the lower edge


def test_blur_is_measured_and_real_smooth_stroma_is_not_blur(measure):
    sharp = cedars("0004", "0011", "0013")
    assert measure(sharp, "sharp").slides[0].blurred_mm2 == 0
    soft = np.asarray(Image.fromarray(sharp).filter(ImageFilter.GaussianBlur(6)))
    partly = measure(np.hstack([soft[:, :1024], sharp[:, 1024:]]), "partly").slides[0]
    assert partly.blurred_mm2 == pytest.approx(1024 * 1200 * PIXEL_MM2, rel=0.2)
    assert partly.flags == ["blurred"]
    assert "out of focus" in measure(soft, "soft").failed[0].message


def test_fat_is_no_tissue_and_the_inclusive_percentage_stands_beside(measure, model, tissue):
    fat, glass = Image.new("RGB", (1000, 1500), (225, 170, 205)), np.full((1500, 1000, 3), GLASS, np.uint8)
    for x, y in np.ndindex(9, 15):
        ImageDraw.Draw(fat).circle((130 * x + 65 * (y % 2), 113 * y), 62, GLASS)
    lean = measure(np.hstack([tissue[:, :1000], glass]), "lean", model).slides[0]
    results = measure(np.hstack([tissue[:, :1000], fat]), model=model)
    slide, case = results.slides[0], results.cases[0]
    assert (lean.fat_mm2, slide.fat_mm2) == (0, pytest.approx(1000 * 1500 * PIXEL_MM2, rel=0.15))
    assert slide.tissue_mm2 == pytest.approx(lean.tissue_mm2, rel=0.05)
    assert case.tumor_percent_without_fat == pytest.approx(case.tumor_percent)
    inclusive = 100 * case.tumor_mm2 / (case.tissue_mm2 + case.fat_mm2)
    assert (slide.tumor_percent_with_fat, case.tumor_percent_with_fat) == pytest.approx((inclusive, inclusive))


def test_real_fat_is_found_and_cribriform_lumens_are_not_fat(measure):
    fat = stored(measure(cedars("0010", "0011", "0003")), image="quality") == quality.Quality.FAT
    assert fat[:, 300:600].sum() == fat.sum() > 9000


def test_no_turn_or_shift_makes_fat_of_cribriform_lumens(measure):
    tile = cedars("0010")
    turned = [np.rot90(tile[::flip], turns)[:1180, : 1190 - 7 * turns] for flip in (1, -1) for turns in range(4)]
    turned = [np.pad(each, ((0, 1200 - each.shape[0]), (0, 0), (0, 0)), "symmetric") for each in turned]
    assert measure(np.hstack(turned)).slides[0].fat_mm2 == 0


def test_another_organ_is_flagged_on_the_first_screen_and_faded_prostate_is_not(measure):
    assert measure(255 - (255 - cedars("0003", "0013")) // 3, "faded").slides[0].flags == []
    colon = [np.asarray(Image.open(shared(f"other-organs/glas/images/testA_{name}.jpg")))[:440] for name in (1, 10, 11)]
    results = measure(np.hstack(colon), "colon")
    assert results.slides[0].flags == ["unfamiliar"]
    page = (results.folder / results.cases[0].report).read_text("utf-8")
    assert page.index("does not look like prostate") < page.index("<table")


@pytest.mark.parametrize(("shrink", "said"), [(1, 2.4), (8, 0.5)], ids=["too large", "an overview"])
def test_a_pixel_size_that_real_tissue_contradicts_is_refused(client, tmp_path, shrink, said):
    tiles = cedars("0000", "0013", "0016", "0007")
    rgb = np.asarray(Image.fromarray(np.vstack([tiles, tiles[::-1]] * 2)).reduce(shrink))[:900, :900]
    write_scn(tmp_path / "a.scn", [Scan.of_image(rgb, 5, 5)], mpp=said)
    (failed,) = wsi_engine.run(tmp_path / "a.scn", tmp_path / "out", model="texture", client=client).failed
    assert f"said to have {said} µm a pixel, but its tissue" in failed.message


def test_a_given_size_replaces_one_that_the_tissue_contradicts_and_no_other(client, tmp_path):
    for name, said in (("right", 0.5), ("wrong", 2)):
        write_scn(tmp_path / "in" / f"{name}.scn", [Scan.of_image(cedars("0000", "0013"), 5, 5)], mpp=said)
    for name, given in (("right", 2), ("wrong", 0.5)):
        (slide,) = wsi_engine.run(
            tmp_path / f"in/{name}.scn", tmp_path / name, model="texture", mpp=given, client=client
        ).slides
        assert slide.tissue_mm2 == pytest.approx(2400 * 1200 * PIXEL_MM2, rel=0.05)
