import json

import numpy as np
import pytest
import shapely
from shapely import Point, box
from shapely.affinity import translate

import wsi_engine
from tests.support import stored
from wsi_engine import InputError
from wsi_engine.annotations.truth import Truth
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.discovery import find_fields

SECOND_REGION = 2500, 1800  # from the bounds


@pytest.fixture
def slide(tissue, tmp_path):
    write_scn(
        tmp_path / "a.scn",
        [Scan.of_image(tissue[600:900, 600:900], 5000, 9000), Scan.of_image(tissue, 7500, 10800)],
    )
    return tmp_path / "a.scn"


def annotate(slide, shapes, origin=SECOND_REGION):
    features = [
        {
            "type": "Feature",
            "geometry": translate(geometry, *origin).__geo_interface__,
            "properties": {"classification": name},
        }
        for name, geometry in shapes
    ]
    slide.with_suffix(".geojson").write_text(json.dumps(features))


def truth_of_second_region(client, slide, **options):
    truth = np.zeros((1500, 2000), np.uint8)
    for field in find_fields(client, [Dataset(path=slide, **options)], 0.5):
        example = field.load(0.5)
        if field.region == 1:
            truth[field.tile.shift(-2500, -1800).slices] = example.truth[example.scored.slices]
    return truth


def test_nested_annotations_override_and_the_rest_is_unlabelled(client, slide):
    holed = box(1300, 500, 1700, 900) - box(1400, 600, 1600, 800)
    annotate(
        slide,
        [
            ("BN", box(600, 600, 700, 700)),
            ("Ignore*", box(800, 800, 900, 900)),
            ("Tumour", box(500, 500, 1000, 1000)),
            ("G4", holed),
            ("Region*", box(300, 300, 1800, 1100)),
        ],
    )
    places = [650, 850, 550, 550, 700, 400, 1200], [650, 850, 950, 1650, 1500, 400, 1000]
    assert truth_of_second_region(client, slide)[places].tolist() == [2, 0, 4, 4, 0, 0, 0]
    assert truth_of_second_region(client, slide, fill_stroma=True)[places].tolist() == [2, 0, 4, 4, 1, 1, 0]


def test_only_annotated_tiles_become_fields(client, slide):
    annotate(slide, [("Tumor", box(500, 500, 1000, 1000))])
    assert [field.tile[:2] for field in find_fields(client, [Dataset(path=slide)], 0.5)] == [SECOND_REGION]


@pytest.mark.parametrize(("frame", "origin"), [("glass", (7500, 10800)), ("region-2", (0, 0))])
def test_the_wrong_frame_is_refused_with_the_one_that_fits(client, slide, frame, origin):
    shapes = [("Tumor", box(500, 500, 1000, 1000))]
    annotate(slide, shapes)
    expected = truth_of_second_region(client, slide)
    annotate(slide, shapes, origin)
    with pytest.raises(InputError, match=f"a.geojson.*only 0%.*--frame {frame}, 100%"):
        truth_of_second_region(client, slide)
    assert np.array_equal(truth_of_second_region(client, slide, frame=frame), expected)


def test_an_unknown_class_is_an_error(client, slide):
    annotate(
        slide,
        [("Tumor", box(500, 500, 900, 900)), ("Nerve", box(950, 500, 990, 900)), (None, box(0, 0, 9, 9))],
    )
    with pytest.raises(InputError, match="'Nerve', 'unclassified'"):
        truth_of_second_region(client, slide)
    assert (
        truth_of_second_region(client, slide, classes={"nerve": "stroma", "unclassified": "ignore"})[600, 970]
        == Truth.STROMA
    )


def test_points_place_the_training_windows(client, slide, section, tmp_path):
    glands = [("Benign" if label == 2 else "Tumor", gland) for label, gland in section.glands]
    points = [
        ("Stroma", shapely.MultiPoint([(1200, 300), (1200, 1200), (1600, 800)])),
        *((name, Point(gland.exterior.coords[0][0] - 35, gland.centroid.y)) for name, gland in glands[:3]),
    ]
    annotate(slide, glands + points)
    model = wsi_engine.train(slide, tmp_path / "model", model="texture", client=client).model
    assert 2 <= len(model.svm.weights) <= 6
    annotate(slide, glands)
    with pytest.raises(InputError, match=r"no stroma.*--fill-stroma"):
        wsi_engine.train(slide, tmp_path / "model", model="texture", client=client)


def test_a_corrected_result_trains_the_next_model(client, slide, section, model, tmp_path):
    """The reviewer overrules the model: the tumor's outline is deleted, and the benign side is ringed instead."""
    results = wsi_engine.run(slide, tmp_path / "out", model=model, client=client)
    path = results.folder / results.slides[0].geojson
    untouched = truth_of_second_region(client, slide, annotations=results.folder)
    assert (untouched[section.labels == 3] == Truth.CANCER).mean() > 0.85
    assert (untouched[section.labels == 1] & Truth.STROMA > 0).mean() > 0.85

    features = [
        item
        for item in json.loads(path.read_bytes())["features"]
        if item["properties"]["classification"]["name"] != "Tumor"
    ]
    ring = translate(box(1200, 0, 2000, 1500), *SECOND_REGION)
    path.write_text(
        json.dumps(
            [
                *features,
                {
                    "type": "Feature",
                    "geometry": ring.__geo_interface__,
                    "properties": {"classification": "Tumor"},
                },
            ]
        )
    )
    wsi_engine.train(slide, tmp_path / "next", model="texture", annotations=results.folder, client=client)
    labels = stored(wsi_engine.run(slide, tmp_path / "again", model=tmp_path / "next", client=client))[1800:, 2500:]
    assert (labels[section.labels == 3] == 2).mean() > 0.8
    assert (labels[section.labels == 2] == 3).mean() > 0.8
    assert wsi_engine.evaluate(slide, model=tmp_path / "next", annotations=path, client=client).seen_in_training == [
        "a.scn"
    ]


def test_a_glands_own_correction_beats_the_outline(client, slide):
    def feature(name, geometry, predicted=None):
        properties = {
            "classification": name,
            "measurements": {"Predicted label": predicted} if predicted else {},
        }
        return {
            "type": "Feature",
            "geometry": translate(geometry, *SECOND_REGION).__geo_interface__,
            "properties": properties,
        }

    features = [
        feature("Tumor", box(500, 500, 1000, 700)),
        feature("Benign gland", box(550, 550, 650, 650), 3),
        feature("Benign gland", box(750, 550, 850, 650), 2),
    ]
    slide.with_suffix(".geojson").write_text(json.dumps(features))
    assert truth_of_second_region(client, slide)[600, [600, 800, 900]].tolist() == [
        Truth.BENIGN,
        Truth.CANCER,
        Truth.TUMOR_REGION,
    ]
