"""What is known of each slide. Tables and reports are made from these records."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from pydantic import BaseModel

from wsi_engine.slides.find import as_text, text_to_path
from wsi_engine.vectors.outlines import Polygons


@dataclass(slots=True)  # a study holds some hundred thousand
class Focus:
    """One tumor region on one section."""

    area_mm2: float
    greatest_dimension_mm: float
    box: tuple[int, int, int, int]  # in the GeoJSON's pixels
    certainty: float | None = None  # the mean probability of cancer in its cancer glands
    pattern3_mm2: float | None = None
    pattern45_mm2: float | None = None

    @property
    def place(self) -> str:
        return place_of(self.box)

    @classmethod
    def of_polygons(
        cls, polygons: Polygons, mpp: tuple[float, float], shares: Sequence[tuple[float, float]] | None = None
    ) -> list["Focus"]:
        """Measure polygons in pixels of `mpp` µm, in their order. `shares` are those of the two patterns in each."""
        foci = []
        for polygon in polygons:
            corners = shapely.get_coordinates(polygon.convex_hull) * mpp / 1000
            span = np.linalg.norm(corners[:, None] - corners, axis=2).max()
            left, top, right, bottom = map(int, polygon.bounds)
            foci.append(cls(polygon.area * mpp[0] * mpp[1] / 1e6, float(span), (left, top, right, bottom)))
        for focus, (low, high) in zip(foci, shares or (), strict=False):
            focus.pattern3_mm2, focus.pattern45_mm2 = low * focus.area_mm2, high * focus.area_mm2
        return foci


class Review(BaseModel):
    """The figures of a slide's corrected outlines. They take the place of the model's."""

    format: Literal[1, 2] = 2
    fingerprint: str  # of the slide that they were drawn on
    tissue_mm2: float
    tumor_mm2: float
    outlined_away_mm2: float
    foci: list[Focus]
    # Format 1 lacks the rest, and keeps the model's areas of stroma and epithelium.
    labelled: dict[str, int | float | None] = {}  # the model's stroma, epithelium and calculi, divided by the outlines
    is_graded: bool = False
    has_drawn_patterns: bool = False
    regions: list[int] | None = None  # the scanned regions that were reviewed, from 0; the others keep the model's
    request: str | None = None  # of the result that these figures were worked out with
    files: list[str] = []  # hashes of the files that it was taken from
    revision: str = ""  # a hash of what the reviewer last made of it
    checked: list[str] = []  # the places of the foci and suggestions that were answered in the viewer
    is_partial: bool = False  # only the figures that follow from the outlines alone are worked out so far

    def fits(self, record: "SlideRecord") -> bool:
        """Tell whether the figures are those for the slide's present labels."""
        return self.request in (None, record.request)

    def applied_to(self, measures: "Measures") -> "Measures":
        figures = {name: getattr(self, name) for name in ("tissue_mm2", "tumor_mm2", "is_graded", "has_drawn_patterns")}
        figures["excluded_mm2"] = measures.excluded_mm2 + self.outlined_away_mm2
        figures["tumor_range_mm2"] = self.tumor_mm2, self.tumor_mm2
        certainties = {focus.box: focus.certainty for focus in measures.foci}
        figures["foci"] = [replace(focus, certainty=certainties.get(focus.box)) for focus in self.foci]
        return measures.model_copy(update=figures | self.labelled)


class Measures(BaseModel):
    tissue_mm2: float
    tumor_mm2: float
    stroma_mm2: float | None  # these four need a model that draws glands
    benign_mm2: float | None
    cancer_mm2: float | None
    calculi: int | None
    foci: list[Focus]
    size_mm: tuple[float, float]  # of the bounds
    tumor_range_mm2: tuple[float, float]  # over the range of the cancer threshold
    excluded_mm2: float = 0  # under marks, or outlined away
    blurred_mm2: float = 0
    fat_mm2: float = 0
    counts_fat: bool = True  # as tissue; only method 1 does
    is_graded: bool = False  # its foci have patterns
    has_drawn_patterns: bool = False  # a reviewer drew some, and so confirmed the rest

    @property
    def pattern_mm2(self) -> tuple[float | None, float | None]:
        """The areas of pattern 3, and of 4 or 5."""
        if not self.is_graded:
            return None, None
        return sum(each.pattern3_mm2 or 0 for each in self.foci), sum(each.pattern45_mm2 or 0 for each in self.foci)

    @property
    def with_and_without_fat(self) -> tuple[float, float]:
        """The mm² of tissue with its fat, and without."""
        with_fat = self.tissue_mm2 + self.fat_mm2 * (not self.counts_fat)
        return with_fat, max(with_fat - self.fat_mm2, 0)

    @property
    def beyond_the_rule(self) -> tuple[float, ...]:
        """The figures that no tumor rule changes."""
        epithelium = (self.benign_mm2 or 0) + (self.cancer_mm2 or 0)
        return self.tissue_mm2, self.stroma_mm2 or 0, epithelium, self.calculi or 0

    @property
    def shown_foci(self) -> dict[str, int]:
        """The foci that get a close-up, by the picture's name: the longest, and a less certain one."""
        if not self.foci:
            return {}
        lengths = [focus.greatest_dimension_mm for focus in self.foci]
        largest = 0 if self.counts_fat else lengths.index(max(lengths))  # method 1 drew that of the largest area
        others = {index: each.certainty for index, each in enumerate(self.foci) if index != largest and each.certainty}
        least = min(others, key=others.__getitem__, default=None)
        is_doubted = least is not None and others[least] < (self.foci[largest].certainty or 1)
        return {"largest": largest} | ({"least-certain": least} if is_doubted and least is not None else {})


class SlideRecord(BaseModel):
    format: Literal[1, 2] = 2
    case: str  # its folder's name
    slide: str
    source: str  # the slide's absolute path
    fingerprint: str = ""
    status: Literal["ok", "failed", "excluded"]
    message: str = ""
    flags: list[str] = []
    measures: Measures | None = None
    model: str = ""  # hash of the model file
    model_kind: str = ""
    settings: str = ""  # hash of `settings_used`
    settings_used: dict[str, float | str] = {}
    slide_mpp: tuple[float, float] | None = None
    given_mpp: float | None = None
    version: str = ""  # of wsi-engine
    method: int = 1  # the version of its method
    geojson: str = ""  # relative to the results folder, as is `zarr`
    zarr: str = ""
    geojson_fingerprints: dict[str, str] = {}  # of the files as they were written, by name
    outline_ids: list[str] = []  # how the ids of Tissue and Tumor begin, in this result and all earlier ones
    is_first_result: bool = False
    classified: str = ""  # hash of all that went into its probabilities, which serve again under another rule
    described: str = ""  # the same of its descriptors, if they are kept; they serve again under another head
    export_lumina: bool = False
    date: str = ""  # on which it was classified
    device: str = "cpu"  # that ran its network

    @property
    def path(self) -> Path:
        return text_to_path(self.source)

    @property
    def tumor_percent(self) -> float | None:
        return percent(self.measures.tumor_mm2, self.measures.tissue_mm2) if self.measures else None

    @property
    def way(self) -> tuple[int, str, str]:
        """What slides must share for their figures to be comparable."""
        return self.method, self.model, self.settings

    @property
    def public_message(self) -> str:
        """The message without the folders above the slide, since tables and pages get mailed."""
        if not (self.message and self.source):
            return self.message
        folder = as_text(f"{self.path.parent}{os.sep}")
        return self.message.replace(folder, "").replace(repr(f"{self.path.parent}{os.sep}")[1:-1], "")

    @property
    def request(self) -> str:
        """All that went into it. An equal request is not run again."""
        return f"{self.classified}{self.settings}{self.export_lumina:d}"

    def beside(self, suffix: str) -> str:
        """Return the path of another of its files."""
        return f"{self.geojson.removesuffix('.geojson')}.{suffix}"

    def flag(self, name: str, message: str) -> None:
        self.flags, self.message = [*self.flags, name], f"{self.message} {message}".strip()


def place_of(bounds: Sequence[float]) -> str:
    """Name a focus by its box."""
    return "_".join(str(int(edge)) for edge in bounds)


def percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None
