"""Areas on drawn slides of known geometry."""

import numpy as np
import pytest
import shapely
from scipy.spatial.distance import pdist
from shapely import Point, box

import wsi_engine
from tests.support import FLAT_COLORS, ColorModel, check_for_qupath, polygons, rows, stored
from wsi_engine.engine import plan
from wsi_engine.results import store
from wsi_engine.stages import outline, survey
from wsi_engine.synthetic.scn_writer import Scan, write_scn

PIXEL_MM2 = 0.25e-6


def disk(x, y, radius):
    return Point(x, y).buffer(radius, quad_segs=64)


def draw(shapes, width, height):
    labels = np.zeros((height, width), np.uint8)
    for geometry, label in shapes:
        left, top, right, bottom = np.clip(geometry.buffer(1).bounds, 0, [width, height] * 2).astype(int)
        ys, xs = np.ogrid[top:bottom, left:right]
        shapely.prepare(geometry)
        labels[top:bottom, left:right][shapely.contains_xy(geometry, xs + 0.5, ys + 0.5)] = label
    return labels


@pytest.fixture
def measure(client, tmp_path, monkeypatch):
    for module in (plan, survey, outline, store):
        monkeypatch.setattr(module, "OUTLINE_BLOCK", 256)  # so that a small slide has many seams

    def run(shapes, width, height, colors=FLAT_COLORS, **settings):
        write_scn(tmp_path / "a.scn", [Scan.of_image(colors[draw(shapes, width, height)], 77, 99)], quality=95)
        return wsi_engine.run(
            tmp_path / "a.scn", tmp_path / "out", model=ColorModel(), client=client, tile_size=256, **settings
        )

    return run


def test_tissue_and_tumor_are_right_within_one_percent(measure):
    tear = box(0, 1000, 1100, 1095)
    near = [
        disk(x, y, 90)
        for x in range(600, 1900, 250)
        for y in range(500, 1800, 250)
        if Point(x, y).distance(Point(1475, 1375)) > 260
    ]
    cyst, far, speck = disk(2700, 900, 330), disk(2700, 2000, 150), disk(1200, 2300, 70)
    benign, benign_lumen = disk(1475, 1375, 230), disk(1475, 1375, 190)
    small_benign = disk(725, 625, 55)
    section = box(200, 200, 3300, 2500)
    shapes = [
        (section, 1),
        *((gland, 3) for gland in [*near, cyst, far, speck]),
        (benign, 2),
        (small_benign, 2),
    ]
    lumens = [
        *(gland.buffer(-55) for gland in near),
        cyst.buffer(-40),
        benign_lumen,
        small_benign.buffer(-25),
        disk(2000, 2200, 120),
    ]
    results = measure([*shapes, *((lumen, 0) for lumen in lumens), (tear, 0)], 3500, 2700, merge_distance_um=100)

    tissue = section - tear
    glands = shapely.union_all([*near, cyst, far]) - tear
    tumor = (glands.buffer(100, quad_segs=64).buffer(-100, quad_segs=64) - benign - small_benign) & tissue
    row = rows(results.folder / "slides.csv")[0]
    for name, expected in (("Tissue", tissue), ("Tumor", tumor)):
        found = shapely.union_all(polygons(results, name))
        assert found.area == pytest.approx(expected.area, rel=0.01)
        assert (found ^ expected).area < 0.03 * expected.area
        assert float(row[f"{name.lower()}_mm2"]) == pytest.approx(found.area * PIXEL_MM2, abs=1e-6)
    assert len(polygons(results, "Tumor")) == 3
    assert float(row["tumor_percent"]) == pytest.approx(100 * tumor.area / tissue.area, rel=0.01)
    largest = max(tumor.geoms, key=lambda focus: focus.area)
    span_mm = pdist(shapely.get_coordinates(largest.convex_hull)).max() / 2000
    assert results.cases[0].largest_focus_mm == pytest.approx(span_mm, rel=0.01)
    assert results.cases[0].largest_focus_mm2 == pytest.approx(largest.area * PIXEL_MM2, rel=0.01)
    epithelium = (glands | speck) - shapely.union_all(lumens)
    assert float(row["cancer_mm2"]) == pytest.approx(epithelium.area * PIXEL_MM2, rel=0.02)
    assert [len(gland.interiors) for gland in polygons(results, "Benign gland")] == [1, 1]
    assert len(polygons(results, "Cancer gland")) == len(epithelium.geoms)
    assert stored(results, image="tissue").sum() * 16 == pytest.approx(tissue.area, rel=0.01)
    check_for_qupath(results.folder / row["geojson"])


@pytest.mark.parametrize(("gap_um", "merge_um", "foci"), [(90, 100, 1), (110, 100, 2), (110, 150, 1)])
def test_the_merge_distance_decides_what_is_one_focus(measure, gap_um, merge_um, foci):
    shapes = [
        (box(0, 0, 1500, 800), 1),
        (box(0, 100, 500, 700), 3),
        (box(500 + 2 * gap_um, 100, 1500, 700), 3),
    ]
    assert len(polygons(measure(shapes, 1500, 800, merge_distance_um=merge_um), "Tumor")) == foci


@pytest.mark.parametrize(("glass", "tissue"), [((243, 243, 243), (238, 228, 237)), ((236, 229, 236), (226, 200, 222))])
def test_pale_tissue_is_kept_and_tinted_glass_and_gray_dust_are_not(measure, glass, tissue):
    section = disk(1100, 1000, 800)
    colors = np.array([glass, tissue, (120, 120, 120)], np.uint8)
    results = measure([(section, 1), (disk(2100, 200, 90), 2)], 2300, 2000, colors)
    assert results.slides[0].tissue_mm2 == pytest.approx(section.area * PIXEL_MM2, rel=0.01)
