"""What several test files need."""

import csv
import json
import math
import uuid
from pathlib import Path

import numpy as np
import pytest
import shapely
import zarr
from PIL import Image
from shapely.geometry import shape

from wsi_engine.imaging import pixels
from wsi_engine.models.base import Features, Grid, Layout

SHARED = Path(__file__).parents[2] / "shared" / "data"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the real data in ../shared/data/{name} is absent")
    return SHARED / name


def rgba(rgb):
    return pixels.from_image(Image.fromarray(rgb))


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stored(results, index=0, image=".", level=0):
    return zarr.open_array(results.folder / results.slides[index].zarr / image / str(level), mode="r")[...]


def polygons(results, name, index=0):
    features = json.loads((results.folder / results.slides[index].geojson).read_bytes())["features"]
    return [shape(item["geometry"]) for item in features if item["properties"]["classification"]["name"] == name]


def check_for_qupath(path):
    """The rules of QuPath's importer, 0.4 to 0.7. One broken rule loses the whole file."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    assert path.suffix == ".geojson"
    collection = json.loads(path.read_bytes(), parse_constant=refuse)
    assert collection["type"] == "FeatureCollection"
    for feature in collection["features"]:
        properties, geometry = feature["properties"], feature["geometry"]
        assert feature["type"] == "Feature"
        assert uuid.UUID(feature["id"])
        assert properties.get("name", "") is not None
        assert properties["objectType"] in ("annotation", "detection")
        name, color = properties["classification"]["name"], properties["classification"]["color"]
        assert ":" not in name
        assert not name.endswith("*")
        assert [type(value) is int and 0 <= value <= 255 for value in color] == [True] * 3
        assert all(
            type(value) in (int, float) and math.isfinite(value) for value in properties["measurements"].values()
        )
        assert geometry["type"] == "Polygon"
        for ring in geometry["coordinates"]:
            assert len(ring) >= 4
            assert ring[0] == ring[-1]
            assert np.array(ring).dtype.kind == "i"
            assert np.abs(ring).max() < 2**24  # exact as 32-bit floats
        assert shape(geometry).area > 0
        assert shape(geometry).is_valid, shapely.is_valid_reason(shape(geometry))
    assert len({feature["id"] for feature in collection["features"]}) == len(collection["features"])
    return len(collection["features"])


FLAT_COLORS = np.array([(243, 243, 243), (230, 150, 200), (150, 90, 200), (190, 30, 120)], np.uint8)


class ColorModel:
    """Reads the labels back from an image in FLAT_COLORS, so that geometry can be tested without a classifier."""

    kind, extractor = "colors", ""
    layout = Layout(0.5, {"green": Grid(2, 1, "uint8")}, 16, 1024, 0, 0, 16, 2)

    def extract_features(self, rgba, stain):
        return Features(rgba[..., 1] < 200, {"green": rgba[::2, ::2, 1:2]})

    def predict_probabilities(self, descriptors, points):
        green = descriptors.grid("green", points).astype(int)
        return np.eye(4, dtype=np.float32)[abs(green - FLAT_COLORS[:, 1]).argmin(axis=2), 1:]


EXPOSURES = {
    "density 0.25": {"density": 0.25},
    "density 0.5": {"density": 0.5},
    "density 1.8": {"density": 1.8},
    "glass 175": {"light": (175, 175, 175)},
    "glass 255": {"light": (255, 255, 255)},
    "yellow cast": {"light": (245, 235, 200)},
    "blue cast": {"light": (210, 230, 250)},
    "pink cast": {"light": (245, 225, 240)},
}


def exposed(rgb, glass, density=1.0, light=None):
    """A scan whose glass has this gray, with its stain so many times as dense, or its glass in another color."""
    levels = (np.arange(256)[:, None] / glass) ** density * (light or (glass,) * 3)
    return np.stack(
        [levels[:, channel].round().clip(0, 255).astype(np.uint8)[rgb[..., channel]] for channel in range(3)], -1
    )
