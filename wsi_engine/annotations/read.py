"""Reading annotations: GeoJSON from QuPath 0.2 to 0.6, and XML from ImageScope and ASAP."""

import gzip
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from wsi_engine.common.errors import InputError
from wsi_engine.imaging.labels import Pattern
from wsi_engine.vectors.geojson import AREA, PREDICTED_LABEL, PREDICTED_PATTERN

ANNOTATION_SUFFIXES = (".geojson", ".json", ".geojson.gz", ".json.gz", ".geojson.zip", ".zip", ".xml")
LARGEST_ANNOTATION_BYTES = 500 * 2**20  # unpacked
UNCLASSIFIED = "unclassified"
ELLIPSE, ARROW, RULER = "2", "3", "4"  # ImageScope's region types


class Annotation(NamedTuple):
    name: str  # its class; the parts of a derived class are joined by ": "
    geometry: BaseGeometry  # valid, in full-resolution pixels
    predicted: int | None = None  # the label that wsi-engine gave it, if it is one of its glands
    id: str = ""
    stated_um2: float | None = None  # its area as wsi-engine wrote it, which QuPath keeps through an edit
    predicted_pattern: Pattern = Pattern.NONE  # if it is one of wsi-engine's areas of a pattern


def read_annotations(path: Path) -> list[Annotation]:
    try:
        found: list[Annotation] = []
        for content in _contents(path):
            found += _read_xml(content) if path.suffix.lower() == ".xml" else _read_geojson(json.loads(content))
        if not np.isfinite(shapely.get_coordinates([item.geometry for item in found])).all():
            raise ValueError("a coordinate is not a number")
        return [item._replace(geometry=_valid(item.geometry)) for item in found if not item.geometry.is_empty]
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, RuntimeError),
        *(ValueError, LookupError, TypeError, AttributeError, shapely.errors.ShapelyError),
    ) as error:
        cause = f"an object has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} cannot be read as annotations ({cause}). "
            "Export it again, as GeoJSON from QuPath or as XML from ImageScope or ASAP."
        ) from error


def _valid(geometry: BaseGeometry) -> BaseGeometry:
    flat = shapely.force_2d(geometry)
    return flat if flat.is_valid else shapely.make_valid(flat, method="structure")


def _contents(path: Path) -> Iterator[bytes]:
    room = LARGEST_ANNOTATION_BYTES

    def read(file: IO[bytes] | gzip.GzipFile) -> bytes:
        nonlocal room
        with file:
            content = file.read(room + 1)
        room -= len(content)
        if room < 0:
            raise InputError(f"{path} holds more than {LARGEST_ANNOTATION_BYTES // 2**20} MB. Export fewer objects.")
        return content

    if path.suffix.lower() != ".zip":
        yield read(gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb"))
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.lower().endswith("json") and Path(name).name[0] != "."]
        if not names:
            raise ValueError("the archive holds no GeoJSON")
        yield from (read(archive.open(name)) for name in names)


def _read_geojson(node: Any) -> Iterator[Annotation]:
    if isinstance(node, list) or node["type"].lower() == "featurecollection":
        for feature in node if isinstance(node, list) else node["features"]:
            yield from _read_geojson(feature)
    elif node["type"].lower() != "feature":
        yield Annotation(UNCLASSIFIED, shape(node))
    elif node["geometry"]:
        properties = node.get("properties") or {}
        measurements = properties.get("measurements") or {}
        if isinstance(measurements, list):
            measurements = {entry["name"]: entry["value"] for entry in measurements}
        predicted = measurements.get(PREDICTED_LABEL)
        pattern = {3: Pattern.LOW, 4: Pattern.HIGH}.get(measurements.get(PREDICTED_PATTERN, 0), Pattern.NONE)
        area = (
            measurements.get(AREA) if predicted or pattern or len(measurements) == 1 else None
        )  # QuPath adds more than that
        yield Annotation(
            name=_class_name(properties),
            geometry=shape(node["geometry"]),
            predicted=predicted and int(predicted),
            id=str(node.get("id") or ""),
            stated_um2=area if isinstance(area, int | float) else None,
            predicted_pattern=pattern,
        )


def _class_name(properties: dict[str, Any]) -> str:
    name = properties.get("classification")
    if isinstance(name, dict):
        name = name.get("name") or ": ".join(name.get("names", ()))
    return str(name or properties.get("name") or UNCLASSIFIED)


def _read_xml(content: bytes) -> Iterator[Annotation]:
    root = ElementTree.fromstring(content)
    if root.tag == "ASAP_Annotations":
        yield from map(_read_asap, root.iter("Annotation"))
    elif root.tag == "Annotations":
        for layer in root.iter("Annotation"):
            yield from _read_imagescope(layer)
    else:
        raise ValueError(f"its root element is {root.tag}")


def _coordinates(elements: list[ElementTree.Element]) -> np.ndarray:
    """Read points as rows of x and y. Both programs write a decimal comma where the computer's language has one."""
    return np.array([[float(item.attrib[axis].replace(",", ".")) for axis in "XY"] for item in elements]).reshape(-1, 2)


def _outline(points: np.ndarray) -> BaseGeometry:
    if len(points) > 2:
        return shapely.Polygon(points)
    return shapely.LineString(points) if len(points) == 2 else shapely.MultiPoint(points)


def _read_asap(element: ElementTree.Element) -> Annotation:
    points = _coordinates(sorted(element.iter("Coordinate"), key=lambda item: int(item.attrib["Order"])))
    group, name = element.get("PartOfGroup", "None"), element.get("Name", "")
    name = group if group != "None" else UNCLASSIFIED if name.startswith("Annotation ") else name
    is_points = element.get("Type", "").lower() in ("dot", "pointset")
    return Annotation(name or UNCLASSIFIED, shapely.MultiPoint(points) if is_points else _outline(points))


def _read_imagescope(layer: ElementTree.Element) -> Iterator[Annotation]:
    """Yield a layer's regions.

    A class may be written in a region's text, the layer's name, or the layer's attribute.
    """
    names = [layer.get("Name")]
    for attribute in layer.iterfind("Attributes/Attribute"):
        names.append(attribute.get("Value") if attribute.get("Name") == "Description" else attribute.get("Name"))
    layer_name = next(filter(None, names), f"layer {layer.get('Id')}")
    drawn, cut_out = [], []
    for region in layer.iter("Region"):
        points = _coordinates(region.findall("Vertices/Vertex"))
        if region.get("Type") == ELLIPSE and len(points) == 2:
            turn = np.linspace(0, 2 * np.pi, 128, endpoint=False)
            points = points.mean(axis=0) + np.ptp(points, axis=0) / 2 * np.column_stack([np.cos(turn), np.sin(turn)])
        if region.get("Type") in (ARROW, RULER):
            continue
        geometry = _valid(_outline(points))
        if region.get("NegativeROA") == "1":
            cut_out.append(geometry)
        else:
            drawn.append(Annotation(region.get("Text") or layer_name, geometry))
    for item in drawn:
        holes = [hole for hole in cut_out if not hole.covers(item.geometry)]  # an island in a hole stays
        yield item._replace(geometry=item.geometry.difference(shapely.union_all(holes))) if holes else item
