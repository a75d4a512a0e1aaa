"""Writing GeoJSON that QuPath 0.4 and later imports."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import shapely

from wsi_engine.common.files import replacing
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import ScanBox
from wsi_engine.imaging.labels import COLORS, PATTERN_COLORS, Label, Pattern
from wsi_engine.vectors.outlines import Polygons

FORMAT_VERSION = 1
HEADER, SEPARATOR = b'{"type":"FeatureCollection","wsi_engine_format":%d,"features":[' % FORMAT_VERSION, b",\n"
REGION_SLACK = 16  # pixels that an outline may reach into a neighboring region without belonging to it
AREA = "Area µm^2"
PREDICTED_LABEL = "Predicted label"  # a measurement, which outlives a change of class in QuPath
PREDICTED_PATTERN = "Predicted pattern"  # 3, or 4 for 4 or 5


class ObjectClass(NamedTuple):
    name: str
    color: tuple[int, int, int]  # QuPath drops the whole file over a class without one
    is_detection: bool = False  # QuPath handles these by the million
    label: Label | None = None


TISSUE = ObjectClass("Tissue", (90, 90, 90))
TUMOR = ObjectClass("Tumor", (200, 0, 0))
CANCER_GLAND = ObjectClass("Cancer gland", COLORS[Label.CANCER], True, Label.CANCER)
BENIGN_GLAND = ObjectClass("Benign gland", COLORS[Label.BENIGN], True, Label.BENIGN)
CALCULUS = ObjectClass("Calculus", COLORS[Label.CALCULUS], True, Label.CALCULUS)
LUMEN = ObjectClass("Lumen", (86, 180, 233), True)
STROMA = ObjectClass("Stroma", (150, 200, 150))  # only in reviews
PATTERNS = {
    Pattern.LOW: ObjectClass("Pattern 3", PATTERN_COLORS[Pattern.LOW], True),
    Pattern.HIGH: ObjectClass("Pattern 4 or 5", PATTERN_COLORS[Pattern.HIGH], True),
}
DRAWN_PATTERNS = {  # a reviewer's, by the name of the model's
    kind.name: ObjectClass(kind.name.replace("Pattern", "Gleason"), kind.color) for kind in PATTERNS.values()
}
CLASSES = {kind.name: kind for kind in (TISSUE, TUMOR, *PATTERNS.values(), CANCER_GLAND, BENIGN_GLAND, CALCULUS, LUMEN)}


def encode_features(
    polygons: Polygons, kind: ObjectClass, pixel_um2: float, measurements: Mapping[str, list[float]] | None = None
) -> bytes:
    """Encode valid polygons with whole coordinates as GeoJSON features, separated by commas."""
    if not len(polygons):
        return b""
    _, points, (ring_starts, polygon_starts) = shapely.to_ragged_array(polygons)
    points = points.astype(np.int32)
    rings = [points[start:stop] for start, stop in pairwise(ring_starts.tolist())]
    columns = {AREA: np.round(shapely.area(polygons) * pixel_um2, 1).tolist(), **(measurements or {})}
    predicted = {PREDICTED_LABEL: kind.label} if kind.label else {}
    features = [
        {
            "type": "Feature",
            "id": stable_id(kind, rings[start]),
            "geometry": {"type": "Polygon", "coordinates": rings[start:stop]},
            "properties": {
                "objectType": "detection" if kind.is_detection else "annotation",
                "classification": {"name": kind.name, "color": kind.color},
                "measurements": dict(zip(columns, values, strict=True), **predicted),
            },
        }
        for (start, stop), *values in zip(pairwise(polygon_starts.tolist()), *columns.values(), strict=True)
    ]
    return orjson.dumps(features, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]


def stable_id(kind: ObjectClass, shell: np.ndarray) -> uuid.UUID:
    """Return a UUID that is the same for the same class and outline in every run."""
    return uuid.UUID(bytes=hashlib.sha256(kind.name.encode() + shell.tobytes()).digest()[:16], version=4)


def write_features(path: Path, encoded: Iterable[bytes], *, is_durable: bool = False) -> None:
    with replacing(path) as partial_file, partial_file.open("wb") as file:
        file.write(HEADER)
        for index, features in enumerate(filter(None, encoded)):
            file.writelines([SEPARATOR * bool(index), features])
        file.write(b"]}\n")
        if is_durable:
            file.flush()
            os.fsync(file.fileno())


def split_by_region(path: Path, encoded: Iterable[bytes], regions: Sequence[ScanBox]) -> list[Path]:
    """Write a file for each scanned region, counted from its corner, beside the slide's. Return their paths.

    QuPath's Bio-Formats reader opens each region as an image of its own.
    """
    parts: list[list[bytes]] = [[] for _ in regions]
    for feature in (feature for each in encoded for feature in orjson.loads(b"[%b]" % each)):
        rings = [np.array(ring) for ring in feature["geometry"]["coordinates"]]
        box = Box(*rings[0].min(axis=0), *rings[0].max(axis=0))
        for region, part in zip(regions, parts, strict=True):
            if region.grow(-REGION_SLACK).overlaps(box) or region.overlaps(box.center()):
                feature["geometry"]["coordinates"] = [ring - region[:2] for ring in rings]
                part.append(orjson.dumps(feature, option=orjson.OPT_SERIALIZE_NUMPY))
    paths = [path.with_suffix(f".region-{number + 1}.geojson") for number in range(len(parts))]
    for region_path, part in zip(paths, parts, strict=True):
        write_features(region_path, part)
    return paths
