"""The rows of the tables, which Python callers get too. docs/results.md defines their columns."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from pydantic import Field

from wsi_engine.results.patterns import pattern_figures
from wsi_engine.results.records import Measures, SlideRecord, percent


class StudySlide(SlideRecord):
    """A record in its study: `case` is the grouping's, `measures` follow its review, and `message` holds no path."""

    key: str = ""
    content: str = ""
    unreviewed: Measures | None = None
    reviewed: str = ""  # the file of its corrected outlines
    revision: str | None = None  # of its review, as is `checked`
    checked: list[str] = Field(default_factory=list)
    awaits_review: bool = False
    block: str = ""
    thickness_mm: float | None = None
    sections: int = 1
    weight: float = 0  # in its case's sums
    carried: dict[str, str] = Field(default_factory=dict)

    @property
    def counts(self) -> bool:
        """Whether it belongs in its case's sums."""
        return self.status != "excluded" and "copy" not in self.flags

    def fail(self, message: str) -> None:
        self.status, self.message, self.flags = "failed", message, []
        self.measures = self.unreviewed = None


@dataclass(kw_only=True)
class SlideRow:
    """A row of slides.csv. The figures are None unless the slide was measured and counts in its case."""

    case: str
    slide: str
    status: Literal["ok", "failed", "excluded"]
    message: str
    tissue_mm2: float | None = None
    tumor_mm2: float | None = None
    tumor_percent: float | None = None
    stroma_mm2: float | None = None
    benign_mm2: float | None = None
    cancer_mm2: float | None = None
    calculi: int | None = None
    excluded_mm2: float | None = None
    flags: list[str]
    reviewed: bool
    model: str
    settings: str
    geojson: str  # relative to the results folder, as is `zarr`
    zarr: str
    block: str
    thickness_mm: float | None
    blurred_mm2: float | None = None
    fat_mm2: float | None = None
    model_tumor_percent: float | None = None  # before any review
    weight: float
    method: int | None = None
    tumor_percent_with_fat: float | None = None
    pattern3_mm2: float | None = None
    pattern45_mm2: float | None = None
    pattern45_percent: float | None = None
    estimated_grade_group: str | None = None
    device: str
    carried: dict[str, str]  # the manifest's other columns, which the table has one by one

    @classmethod
    def of(cls, slide: StudySlide) -> "SlideRow":
        values: dict[str, Any] = vars(slide) | {
            "reviewed": bool(slide.reviewed),
            "method": slide.measures and slide.method,
        }
        if slide.measures and slide.unreviewed and slide.counts:
            values |= vars(slide.measures) | {"tumor_percent": slide.tumor_percent}
            values["tumor_percent_with_fat"] = percent(slide.measures.tumor_mm2, slide.measures.with_and_without_fat[0])
            values |= pattern_figures(
                *slide.measures.pattern_mm2, slide.measures.tumor_mm2, is_drawn=slide.measures.has_drawn_patterns
            )
            values["model_tumor_percent"] = percent(slide.unreviewed.tumor_mm2, slide.unreviewed.tissue_mm2)
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})


@dataclass(kw_only=True)
class CaseRow:
    """A row of cases.csv. The figures that may be None need a complete case."""

    case: str
    status: Literal["complete", "incomplete"]
    slides: int  # without excluded ones and copies
    tissue_mm2: float
    tumor_mm2: float
    tumor_percent: float | None = None
    report: str  # relative to the results folder
    cap_bin: str | None = None
    cancer_percent: float | None = None
    slides_involved: int | None = None
    largest_focus_mm: float | None = None
    largest_focus_mm2: float | None = None
    calculi: int | None
    tumor_volume_mm3: float | None = None
    message: str
    tumor_percent_low: float | None = None  # over the range of the cancer threshold
    tumor_percent_high: float | None = None
    tumor_percent_without_fat: float | None = None
    excluded_mm2: float
    blurred_mm2: float
    fat_mm2: float
    shrinkage: float
    flags: list[str]
    reviewed: int  # how many of its slides are
    model_tumor_percent: float | None = None  # before any review
    largest_focus_slide: str | None = None
    model: str  # empty unless its slides share it, as is `settings`
    settings: str
    tumor_percent_with_fat: float | None = None
    pattern3_mm2: float | None = None
    pattern45_mm2: float | None = None
    pattern45_percent: float | None = None
    estimated_grade_group: str | None = None
    spot_check_percent: float | None = None
    spot_check_low: float | None = None  # of its 95% interval
    spot_check_high: float | None = None
    spot_check_points: int | None = None
    carried: dict[str, str]  # the manifest's other columns, where its slides agree

    def in_words(self) -> str:
        if self.tumor_percent is None:
            return f"no percentage. {self.message or 'No tissue was measured.'}"
        return (
            f"{percent_in_words(self.tumor_percent)} tumor in {self.tissue_mm2:,.1f} mm² of tissue"
            + f". {self.message}" * bool(self.message)
        )


@dataclass(kw_only=True)
class FocusRow:
    """A row of foci.csv: one tumor region on one section."""

    case: str
    slide: str
    block: str
    focus: int  # from 1, by area within the slide
    area_mm2: float
    greatest_dimension_mm: float
    certainty: float | None  # the mean probability of cancer in its cancer glands
    left: int  # its box, in the GeoJSON's pixels
    top: int
    right: int
    bottom: int
    x_mm: float  # the middle of that box, from the corner of the slide's bounds
    y_mm: float
    reviewed: bool
    pattern3_mm2: float | None = None
    pattern45_mm2: float | None = None
    pattern45_percent: float | None = None
    estimated_grade_group: str | None = None

    @classmethod
    def all_of(cls, slide: StudySlide) -> list["FocusRow"]:
        if not (slide.measures and slide.slide_mpp and slide.counts):
            return []
        return [
            cls(
                case=slide.case,
                slide=slide.slide,
                block=slide.block,
                focus=number,
                area_mm2=focus.area_mm2,
                greatest_dimension_mm=focus.greatest_dimension_mm,
                certainty=focus.certainty,
                left=focus.box[0],
                top=focus.box[1],
                right=focus.box[2],
                bottom=focus.box[3],
                x_mm=(focus.box[0] + focus.box[2]) * slide.slide_mpp[0] / 2000,
                y_mm=(focus.box[1] + focus.box[3]) * slide.slide_mpp[1] / 2000,
                reviewed=bool(slide.reviewed),
                **pattern_figures(
                    focus.pattern3_mm2, focus.pattern45_mm2, focus.area_mm2, is_drawn=slide.measures.has_drawn_patterns
                ),
            )
            for number, focus in enumerate(slide.measures.foci, 1)
        ]


def percent_in_words(percent: float | None) -> str:
    """Round a percentage so that a little is not none, and less than 1 is not 1."""
    if percent is None:
        return "–"
    if 0 < percent < 1:
        return "<0.01%" if percent < 0.01 else f"{min(percent, 0.99):.2f}%"
    return f"{percent:.1f}%"
