"""What is known of each slide and case. Tables and reports are made from these records."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np
import shapely
from pydantic import BaseModel

from wsi_engine.slides.find import SlideFile

CAP_BINS = "1–5", "6–10", *(f"{low + 1}–{low + 10}" for low in range(10, 90, 10)), ">90"


class Focus(BaseModel):
    """One tumor region on one section."""

    area_mm2: float
    greatest_dimension_mm: float
    box: tuple[int, int, int, int]  # in the GeoJSON's pixels
    certainty: float | None = None  # the mean probability of cancer in its cancer glands

    @classmethod
    def of_polygons(cls, polygons: np.ndarray, mpp: tuple[float, float]) -> list["Focus"]:
        """Largest first."""
        foci = []
        for polygon in polygons:
            corners = shapely.get_coordinates(polygon.convex_hull) * mpp / 1000
            span = np.linalg.norm(corners[:, None] - corners, axis=2).max()
            foci.append(
                cls(area_mm2=polygon.area * mpp[0] * mpp[1] / 1e6, greatest_dimension_mm=span, box=polygon.bounds)
            )
        return sorted(foci, key=lambda focus: -focus.area_mm2)


class Review(BaseModel):
    """The figures of a slide's corrected outlines. They take the place of the model's."""

    format: Literal[1] = 1
    fingerprint: str  # of the slide that they were drawn on
    tissue_mm2: float
    tumor_mm2: float
    outlined_away_mm2: float
    foci: list[Focus]


class Measures(BaseModel):
    tissue_mm2: float
    tumor_mm2: float
    stroma_mm2: float
    benign_mm2: float
    cancer_mm2: float
    calculi: int
    foci: list[Focus]
    size_mm: tuple[float, float]  # of the bounds
    tumor_range_mm2: tuple[float, float]  # over the range of the cancer threshold
    excluded_mm2: float = 0  # under marks, or outlined away
    blurred_mm2: float = 0
    fat_mm2: float = 0

    @property
    def shown_foci(self) -> dict[str, int]:
        """The foci that get a close-up, by the picture's name."""
        others = {index: focus.certainty for index, focus in enumerate(self.foci) if index and focus.certainty}
        least_certain = {"least-certain": min(others, key=others.__getitem__)} if others else {}
        return {"largest": 0, **least_certain} if self.foci else {}


class SlideRecord(BaseModel):
    format: Literal[1] = 1
    case: str  # as stored, its folder's; as read, the one that the grouping gives it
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
    version: str = ""
    geojson: str = ""  # relative to the results folder, as is `zarr`
    zarr: str = ""
    geojson_fingerprints: dict[str, str] = {}  # of the files as they were written, by name
    classified: str = ""  # hash of all that went into its probabilities, which serve again under another rule
    export_lumina: bool = False
    reviewed: str = ""  # the file of its corrected outlines
    block: str = ""
    thickness_mm: float | None = None

    @property
    def file(self) -> SlideFile:
        return SlideFile(self.case, Path(self.source))

    @property
    def tumor_percent(self) -> float | None:
        return _percent(self.measures.tumor_mm2, self.measures.tissue_mm2) if self.measures else None

    @property
    def counts(self) -> bool:
        """Whether it belongs in its case's sums."""
        return self.status != "excluded" and "copy" not in self.flags

    @property
    def request(self) -> str:
        """All that went into it. An equal request is not run again."""
        return f"{self.classified}{self.settings}{self.export_lumina:d}"

    def beside(self, suffix: str) -> str:
        """The path of another of its files."""
        return f"{self.geojson.removesuffix('.geojson')}.{suffix}"

    def flag(self, name: str, message: str) -> None:
        self.flags, self.message = [*self.flags, name], f"{self.message} {message}".strip()


class CaseRecord(BaseModel):
    case: str
    status: Literal["complete", "incomplete"]
    slides: int  # without excluded ones and copies
    tissue_mm2: float
    tumor_mm2: float
    excluded_mm2: float
    blurred_mm2: float
    fat_mm2: float
    calculi: int
    message: str
    report: str  # relative to the results folder
    tumor_percent: float | None = None  # this and all below need a complete case
    cap_bin: str | None = None
    tumor_percent_low: float | None = None  # over the range of the cancer threshold
    tumor_percent_high: float | None = None
    tumor_percent_without_fat: float | None = None
    cancer_percent: float | None = None
    slides_involved: int | None = None
    largest_focus_mm: float | None = None
    largest_focus_mm2: float | None = None
    tumor_volume_mm3: float | None = None
    shrinkage: float = 1

    def in_words(self) -> str:
        if self.tumor_percent is None:
            return f"no percentage. {self.message or 'No tissue was measured.'}"
        return f"{self.tumor_percent:.1f}% tumor in {self.tissue_mm2:,.1f} mm² of tissue"

    @classmethod
    def sum_up(cls, all_slides: Sequence[SlideRecord], doubt: str, report: str, shrinkage: float) -> "CaseRecord":
        """Summed tumor over summed tissue, and no figure unless all slides were measured, and alike."""
        slides = [slide for slide in all_slides if slide.counts]
        measured = [slide.measures for slide in slides if slide.measures]
        problems = [doubt] if doubt else []
        if len(measured) < len(slides):
            problems.append(f"{len(slides) - len(measured)} of {len(slides)} slides failed.")
        elif len({(slide.model, slide.settings) for slide in slides}) > 1:
            problems.append("Its slides were measured with different models or settings. Run them all again.")
        case = cls(
            case=all_slides[0].case,
            status="incomplete" if problems else "complete",
            slides=len(slides),
            tissue_mm2=sum(each.tissue_mm2 for each in measured),
            tumor_mm2=sum(each.tumor_mm2 for each in measured),
            excluded_mm2=sum(each.excluded_mm2 for each in measured),
            blurred_mm2=sum(each.blurred_mm2 for each in measured),
            fat_mm2=sum(each.fat_mm2 for each in measured),
            shrinkage=shrinkage,
            calculi=sum(each.calculi for each in measured),
            message=" ".join(problems),
            report=report,
        )
        if not problems and case.tissue_mm2:
            foci = [focus for each in measured for focus in each.foci]
            largest = max(foci, key=lambda focus: focus.greatest_dimension_mm, default=None)
            case.tumor_percent = 100 * case.tumor_mm2 / case.tissue_mm2
            case.cap_bin = cap_bin(case.tumor_percent)
            low, high = 100 * np.sum([each.tumor_range_mm2 for each in measured], axis=0) / case.tissue_mm2
            case.tumor_percent_low, case.tumor_percent_high = float(low), float(high)
            if not any(slide.reviewed and slide.measures and slide.measures.fat_mm2 for slide in slides):
                case.tumor_percent_without_fat = _percent(case.tumor_mm2, max(case.tissue_mm2 - case.fat_mm2, 0))
            case.cancer_percent = _percent(sum(each.cancer_mm2 for each in measured), case.tissue_mm2)
            case.slides_involved = sum(bool(each.foci) for each in measured)
            case.largest_focus_mm = largest.greatest_dimension_mm if largest else 0.0
            case.largest_focus_mm2 = largest.area_mm2 if largest else 0.0
            case.tumor_volume_mm3 = _volume(slides, shrinkage)
        return case


def cap_bin(percent: float) -> str:
    """The College of American Pathologists' bins name whole percents, so a figure of 1 or more is rounded first."""
    return "<1" if percent < 1 else CAP_BINS[bisect.bisect_left([5, *range(10, 100, 10)], int(percent + 0.5))]


def _volume(slides: Sequence[SlideRecord], shrinkage: float) -> float | None:
    """Area × slice thickness × shrinkage. Levels of one block show the same slice, and are averaged."""
    blocks = defaultdict(list)
    for slide in slides:
        if slide.measures is None or slide.thickness_mm is None:
            return None
        blocks[slide.block.casefold() or slide.source].append(slide.measures.tumor_mm2 * slide.thickness_mm)
    return shrinkage * sum(map(fmean, blocks.values()))


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None
