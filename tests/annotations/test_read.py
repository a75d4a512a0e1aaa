import gzip
import json
import zipfile

import pytest
import shapely

from tests.support import shared
from wsi_engine import InputError
from wsi_engine.annotations import read as annotations
from wsi_engine.annotations.read import read_annotations

SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [10, 0], [10, 10], [0, 10], [0, 0]]]}
FEATURE = {"type": "Feature", "geometry": SQUARE, "properties": {"classification": {"name": "Tumor"}}}


def summary(path):
    return [(item.name, round(item.geometry.area)) for item in read_annotations(path)]


def test_every_real_file_parses():
    found = {
        path.name: read_annotations(path)
        for folder in ("qupath", "xml")
        for path in shared(f"formats/{folder}").iterdir()
    }
    assert len(found) == 14
    assert all(items and all(item.geometry.is_valid for item in items) for items in found.values())
    assert [item.name for item in found["written-by-qupath-0.6.0.geojson"]] == [
        "Tumor: Gleason 4",
        "Stroma",
        "Ignore*",
        "unclassified",
    ]
    first = found["aperio-TCGA-EJ-5518-01Z-00-DX1.xml"][0]
    assert (first.name, first.geometry.area) == (
        "CaP",
        pytest.approx(29046449.6, rel=0.01),
    )  # ImageScope's own figure


@pytest.mark.parametrize(
    "content",
    [
        {"type": "FeatureCollection", "features": [FEATURE]},
        [
            FEATURE
            | {
                "id": "PathAnnotationObject",
                "properties": {"classification": {"name": "Tumor", "colorRGB": -3670016}, "measurements": []},
            }
        ],
        FEATURE | {"properties": {"classification": "Tumor", "measurements": {"a": float("nan")}}},
        FEATURE | {"properties": {"classification": None, "name": "Tumor"}},
    ],
)
def test_each_qupath_style_plain_or_packed(tmp_path, content):
    text = json.dumps(content)
    (tmp_path / "a.json").write_text(text, "utf-8-sig")
    (tmp_path / "a.geojson.GZ").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", text)
        archive.writestr("__MACOSX/._a.geojson", b"\0")
    assert [summary(path) for path in tmp_path.iterdir()] == [[("Tumor", 100)]] * 3


def test_imagescope_ellipses_negative_pen_and_rulers(tmp_path):
    def region(points, attributes=""):
        vertices = "".join(f"<Vertex X={x!r} Y={y!r}/>" for x, y in points)
        return f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"

    regions = [
        region([("0", "0"), ("100,0", "0"), ("100", "100"), ("0", "100")]),
        region([("10", "10"), ("20", "10"), ("20", "20"), ("10", "20")], 'NegativeROA="1"'),
        region([("200", "0"), ("220", "10")], 'Type="2" Text="Benign"'),
        region([("300", "0"), ("320", "10")], 'Type="4"'),
    ]
    (tmp_path / "a.xml").write_text(
        f'<Annotations><Annotation Name="G3"><Regions>{"".join(regions)}</Regions></Annotation></Annotations>'
    )
    assert summary(tmp_path / "a.xml") == [("G3", 9900), ("Benign", 157)]


def test_asap_orders_its_points_and_mends_a_bow_tie(tmp_path):
    points = "".join(
        f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>'
        for order, x, y in [(2, 10, 0), (0, 0, 0), (1, 10, 10), (3, 0, 10)]
    )
    items = "".join(
        f'<Annotation Type="{kind}" PartOfGroup="tumor"><Coordinates>{points}</Coordinates></Annotation>'
        for kind in ("Spline", "PointSet")
    )
    (tmp_path / "a.xml").write_text(f"<ASAP_Annotations><Annotations>{items}</Annotations></ASAP_Annotations>")
    assert summary(tmp_path / "a.xml") == [("tumor", 50), ("tumor", 0)]
    assert isinstance(read_annotations(tmp_path / "a.xml")[1].geometry, shapely.MultiPoint)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", ""),
        ("a.json", "{}"),
        ("a.json", "[1]"),
        ("a.json", '{"type": "Blob"}'),
        ("a.xml", "<svg/>"),
        ("a.zip", "x"),
        ("a.json.gz", "x"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name} cannot be read.*Export it again"):
        read_annotations(tmp_path / name)


def test_the_size_limit_is_on_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(annotations, "LARGEST_ANNOTATION_BYTES", 2**20)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b" " * 2**21))
    with pytest.raises(InputError, match="more than 1 MB"):
        read_annotations(tmp_path / "a.json.gz")
