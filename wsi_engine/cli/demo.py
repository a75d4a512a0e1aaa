"""The whole workflow on generated slides."""

from pathlib import Path
from typing import Any

import shapely
from shapely.affinity import translate

from wsi_engine.api.results import Results
from wsi_engine.api.training import train
from wsi_engine.common.errors import InputError
from wsi_engine.engine.cluster import connect
from wsi_engine.imaging.labels import COLORS, Label
from wsi_engine.pipeline import run
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.synthetic.tissue import Section, draw_section, stain_labels
from wsi_engine.vectors.geojson import ObjectClass, encode_features, write_features

WIDTH, HEIGHT = 2600, 2000
RULE: dict[str, Any] = {"merge_distance_um": 100}  # generated glands stand farther apart than real ones
TRAINING_SLIDE = "training/generated.scn"
TUMOR_RADII = {  # one for each scanned region
    TRAINING_SLIDE: [520],
    "slides/case-1/generated-a.scn": [600],
    "slides/case-1/generated-b.scn": [350, 0],
    "slides/case-2/generated-a.scn": [260],
    "slides/case-2/generated-b.scn": [0],
}


def demo(folder: Path, workers: int | None = None) -> Results:
    """Write generated slides with annotations, train on one, and measure the others."""
    if folder.is_file() or (any(folder.glob("*")) and not (folder / TRAINING_SLIDE).exists()):
        raise InputError(f"{folder} holds other files. Give the demo a new folder with --out.")
    for seed, (name, radii) in enumerate(TUMOR_RADII.items()):
        _write_slide(folder / name, [draw_section(WIDTH, HEIGHT, radius, seed) for radius in radii], seed)
    model = folder / "generated.wsimodel"
    with connect(workers=workers) as client:
        train(folder / "training", model, model="texture", client=client, fill_stroma=True)
        return run(folder / "slides", folder / "results", model=model, client=client, progress=True, **RULE)


def _write_slide(path: Path, sections: list[Section], seed: int) -> None:
    scans, features = [], []
    for index, section in enumerate(sections):
        corner = 150 * index, (HEIGHT + 500) * index
        scans.append(Scan.of_image(stain_labels(section.labels, seed), 3000 + corner[0], 5000 + corner[1]))
        drawn = {
            ObjectClass("Region*", (0, 0, 180)): [section.outline],
            ObjectClass("Benign", COLORS[Label.BENIGN]): [
                gland for label, gland in section.glands if label == Label.BENIGN
            ],
            ObjectClass("Tumor", COLORS[Label.CANCER]): [
                gland for label, gland in section.glands if label == Label.CANCER
            ],
        }
        for kind, polygons in drawn.items():
            placed = shapely.set_precision([translate(polygon, *corner) for polygon in polygons], 1)
            features.append(encode_features(placed, kind, 0.25))
    write_scn(path, scans)
    write_features(path.with_suffix(".geojson"), features)
