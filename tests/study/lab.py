"""A lab's folders, with small flat slides whose tumor is known."""

import html
import json
import shutil

import numpy as np
import pytest

import wsi_engine
from tests.support import FLAT_COLORS, ColorModel, rows
from wsi_engine.models.file import Provenance, StoredModel
from wsi_engine.study.rows import percent_in_words
from wsi_engine.synthetic.scn_writer import Scan, write_scn

SIDE = 400
SMALLEST_FOCUS_MM2 = 0.001  # a slide has 0.04
COLORS = StoredModel(ColorModel(), Provenance(), "colors")


def painted(percent, width=SIDE):
    """Cancer in the top `percent` of the rows, and stroma below."""
    labels = np.ones((SIDE, width), np.uint8)
    labels[: SIDE * percent // 100] = 3
    return FLAT_COLORS[labels]


def feature(name, geometry):
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": {"classification": name}}


def class_of(item):
    return item["properties"]["classification"]["name"]


class Lab:
    def __init__(self, root, client):
        self.root, self.client, self.scans = root, client, 0
        self.slides, self.out, self.corrections = root / "in", root / "out", root / "corrected"

    def scan(self, name, percent=0, scans=None):
        """Each scan has other bytes, and another width than the last."""
        self.scans += 1
        image = painted(percent, SIDE + 4 * (self.scans % 2))
        write_scn(self.slides / name, scans or [Scan.of_image(image, self.scans, 5)], quality=95)
        return self.slides / name

    def with_two_cases(self):
        """P1 is half tumor, and P2 a fifth."""
        for name, percent in (("P1/A1.scn", 100), ("P1/A2.scn", 0), ("P2/B1.scn", 20)):
            self.scan(name, percent)
        self.run()
        return self

    def move(self, old, new):
        (self.slides / new).parent.mkdir(parents=True, exist_ok=True)
        (self.slides / old).rename(self.slides / new)

    def delete(self, name):
        shutil.rmtree(self.slides / name) if (self.slides / name).is_dir() else (self.slides / name).unlink()

    def sheet(self, text, name="manifest.csv"):
        (self.root / name).write_text(text, "utf-8")
        return self.root / name

    def run(self, below="", **options):
        if not (self.out / "study.json").exists():
            options["smallest_focus_mm2"] = SMALLEST_FOCUS_MM2
        return wsi_engine.run(self.slides / below, self.out, **{"model": COLORS, "client": self.client} | options)

    def report(self, **options):
        return wsi_engine.report(self.out, client=self.client, **options)

    def resolve(self, case, answer, **options):
        return wsi_engine.resolve(self.out, case, answer, **options)

    def objects(self, name):
        return json.loads((self.out / "measured" / name).read_bytes())["features"]

    def export(self, name, features):
        (self.corrections / name).parent.mkdir(parents=True, exist_ok=True)
        (self.corrections / name).write_text(json.dumps(features))

    def correct(self, name, features, **options):
        shutil.rmtree(self.corrections, ignore_errors=True)
        self.export(name, features)
        return self.report(corrections=self.corrections, **options)

    def figures(self):
        """Each case's percentage, once it is clear that all outputs agree on it."""
        results, table = wsi_engine.open_results(self.out), rows(self.out / "cases.csv")
        assert [row["case"] for row in table] == [case.case for case in results.cases]
        assert {path.name for path in self.out.glob("reports/*.html")} == {row["report"][8:] for row in table}
        slides, foci, index = (
            rows(self.out / "slides.csv"),
            rows(self.out / "foci.csv"),
            (self.out / "index.html").read_text("utf-8"),
        )
        for case, row in zip(results.cases, table, strict=True):
            page, figure = self.out / case.report, case.tumor_percent
            words = html.escape(percent_in_words(figure))
            assert json.loads(page.with_suffix(".json").read_bytes())["tumor_percent"] == figure
            assert (row["status"], row["tumor_percent"]) == (case.status, "" if figure is None else f"{figure:.6f}")
            assert ("No tumor percentage" if figure is None else f">{words} tumor") in page.read_text("utf-8")
            assert f'>{case.slides}</td><td data-value="{-1 if figure is None else figure}">{words}<' in index
            if figure is not None:
                own = [slide for slide in slides if slide["case"] == case.case and slide["tumor_mm2"]]
                summed = sum(float(slide["weight"]) * float(slide["tumor_mm2"]) for slide in own)
                in_foci = sum(float(focus["area_mm2"]) for focus in foci if focus["case"] == case.case)
                assert summed == pytest.approx(case.tumor_mm2, abs=1e-4)
                assert in_foci == pytest.approx(sum(float(slide["tumor_mm2"]) for slide in own), abs=1e-3)
        return {case.case: case.tumor_percent for case in results.cases}

    def has(self, **figures):
        expected = {case.replace("_2", " (2)"): figure for case, figure in figures.items()}
        found = self.figures()
        assert found == pytest.approx(expected, abs=1.5), found
