"""Reading back the GeoJSON that wsi-engine wrote."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import orjson
import shapely
from shapely.geometry import shape

from wsi_engine.vectors.geojson import CLASSES, HEADER, SEPARATOR
from wsi_engine.vectors.outlines import Polygons

ID_LENGTH = 8  # of the part of an id that a record keeps


def read_polygons(path: Path, names: Collection[str]) -> dict[str, Polygons]:
    """Return the polygons of some classes, in the pixels of a ScanBox."""
    return parse_polygons(path.read_bytes(), names)


def parse_polygons(content: bytes, names: Collection[str]) -> dict[str, Polygons]:
    found: dict[str, list[shapely.Geometry]] = {name: [] for name in names}
    if content.startswith(HEADER) and not any(CLASSES[name].is_detection for name in names if name in CLASSES):
        end = content.find(SEPARATOR, max(content.rfind(b'"annotation"'), 0))  # the far larger detections follow
        content = content[:end] + b"]}" if end > 0 else content
    for feature in orjson.loads(content)["features"]:
        if (name := feature["properties"]["classification"]["name"]) in found:
            found[name].append(shape(feature["geometry"]))
    return {name: shapely.get_parts(np.array(polygons, object)) for name, polygons in found.items()}


def object_ids(content: bytes, *, with_detections: bool) -> set[str]:
    """Return how the objects' ids begin. The annotations come first in the file."""
    end = len(content) if with_detections else content.rfind(b'"annotation"')
    return {each.decode() for each in re.findall(rb'"id":"(\w{%d})' % ID_LENGTH, content[: max(end, 0)])}


def file_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
