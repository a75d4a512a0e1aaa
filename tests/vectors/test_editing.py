"""Edits against plain GEOS, and masks against its test of points, on seeded shapes with many holes."""

import numpy as np
import pytest
import shapely
from scipy import ndimage

from wsi_engine.imaging.boxes import Box
from wsi_engine.vectors import editing, outlines
from wsi_engine.vectors.raster import Rings

BOX = Box(0, 0, 200, 200)


def blobs(random):
    mask = np.pad(ndimage.gaussian_filter(random.normal(size=(198, 198)), 2) > -0.08, 1)
    return outlines.finish(np.concatenate(outlines.trace(mask, BOX)), (4, 4))


@pytest.mark.parametrize("seed", range(6))
def test_edits_equal_the_plain_overlay_and_stay_valid(seed):
    random = np.random.default_rng(seed)
    polygons = blobs(random)
    for _ in range(6):
        loop = shapely.Polygon(random.uniform(0, 600, 2) + random.uniform(-40, 240, (5, 2)))
        area, whole = (
            shapely.MultiPolygon(list(editing.as_polygons(shapely.make_valid(loop)))),
            shapely.union_all(polygons),
        )
        assert (editing.part_within(polygons, area) ^ (whole & area)).area < area.length
        polygons, expected = (
            (editing.add(polygons, area), whole | area)
            if random.random() < 0.5
            else (editing.cut(polygons, area), whole - area)
        )
        assert shapely.is_valid(polygons).all()
        assert (shapely.union_all(polygons) ^ expected).area < area.length  # corners are rounded


@pytest.mark.parametrize("seed", range(3))
def test_a_pixel_is_inside_if_its_center_is(seed):
    random = np.random.default_rng(seed)
    polygons, scale, box = blobs(random), tuple(random.uniform(2, 5, 2)), Box(-9, 20, 150, 170)
    ys, xs = np.mgrid[box.top : box.bottom, box.left : box.right] + 0.5
    expected = shapely.contains_xy(shapely.union_all(polygons), xs * scale[0], ys * scale[1])
    assert np.array_equal(Rings.of(polygons).mask(box, scale), expected)
