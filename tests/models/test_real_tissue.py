"""Floors for the bundled networks on real tissue. They guard against faults; docs/network.md has the accuracy."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import wsi_engine
from tests.support import EXPOSURES, exposed, shared, stored
from wsi_engine.imaging.labels import Label
from wsi_engine.synthetic.scn_writer import Scan, write_scn


@pytest.mark.parametrize(("model", "least_found", "most_false"), [("network", 0.8, 0.02), ("fast", 0.75, 0.02)])
def test_a_biopsy_that_training_never_saw(client, tmp_path, model, least_found, most_false):
    folder = shared("prostate/panda-slide")
    mask = tifffile.imread(folder / "biopsy-mask.tiff")[2::4, 2::4, 0]
    labels = stored(wsi_engine.run(folder / "biopsy.tiff", tmp_path, model=model, client=client), level=1)
    labels = labels[: mask.shape[0], : mask.shape[1]]
    clear = ndimage.distance_transform_edt(mask < 3) > 50  # over 100 µm from any cancer
    found, false = (np.mean(labels[where & (labels > 0)] == Label.CANCER) for where in (mask >= 3, clear))
    assert found > least_found
    assert false < most_false


@pytest.mark.parametrize("name", ["lab-2-2", "lab-3-7"])
def test_a_field_that_is_all_tumor(client, tmp_path, name):
    results = wsi_engine.run(shared(f"prostate/tolkach-regions/{name}.jpg"), tmp_path, mpp=0.5, client=client)
    assert results.slides[0].tumor_percent > 85


@pytest.fixture(scope="module")
def tumor_percent(client, tmp_path_factory):
    """Of stroma, benign glands and cancer on glass, under some exposure."""
    names = "0002", "0003", "0008", "0013"
    tiles = [np.asarray(Image.open(shared(f"prostate/cedars/images/{name}.jpg")))[:1200, :1200] for name in names]
    rgb = np.pad(np.hstack(tiles), ((300, 300), (300, 300), (0, 0)), constant_values=243)

    def measure(**change):
        folder = tmp_path_factory.mktemp("exposed")
        write_scn(folder / "a.scn", [Scan.of_image(exposed(rgb, 243, **change), 100, 100)])
        return wsi_engine.run(folder / "a.scn", folder / "out", client=client).slides[0].tumor_percent

    return measure


def test_stain_density_and_lamp_hardly_move_the_tumor_percentage(tumor_percent):
    original = tumor_percent()
    assert 15 < original < 30
    for name, change in EXPOSURES.items():
        assert tumor_percent(**change) == pytest.approx(original, abs=2), name
