import logging
import os

import dask
import numpy as np
import pytest
from distributed import Client
from PIL import Image

import wsi_engine
from wsi_engine.synthetic.tissue import draw_section, stain_labels

os.environ.setdefault("OMP_NUM_THREADS", "1")  # torch's threads crawl when another test has the other core
dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.system-monitor.gil.enabled": False})


@pytest.fixture(autouse=True)
def own_log():
    """Undo what a call of `main` does to the log."""
    yield
    log = logging.getLogger("wsi_engine")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def client():
    with Client(
        processes=False,
        n_workers=1,
        threads_per_worker=2,
        dashboard_address=None,
        host="127.0.0.1",
        protocol="tcp://",
        set_as_default=False,
    ) as client:
        yield client


@pytest.fixture(scope="session")
def section():
    return draw_section(2000, 1500, 380, seed=1)


@pytest.fixture(scope="session")
def tissue(section):
    """Generated tissue with benign glands and a tumor."""
    return stain_labels(section.labels)


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """Four generated image and mask pairs in three groups."""
    folder = tmp_path_factory.mktemp("pairs")
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for seed in range(4):
        labels = np.ascontiguousarray(draw_section(2000, 1400, 300, seed + 10).labels[300:1100, 500:1800])
        Image.fromarray(stain_labels(labels, seed)).save(folder / "images" / f"tile{seed}.png", compress_level=1)
        Image.fromarray(labels).save(folder / "masks" / f"tile{seed}.png")
    (folder / "groups.csv").write_text("image,group\ntile0.png,a\ntile1.png,a\ntile2.png,b\ntile3.png,c\n")
    return folder


@pytest.fixture(scope="session")
def model(pairs, client, tmp_path_factory):
    """A texture model for generated tissue."""
    path = tmp_path_factory.mktemp("model") / "generated.wsimodel"
    wsi_engine.train(pairs, path, model="texture", mpp=0.5, client=client)
    return path
