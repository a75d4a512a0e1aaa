"""The rows of the tables, which Python callers get too. docs/results.md defines their columns."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from wsi_engine.results.records import SlideRecord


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

    @classmethod
    def of(cls, record: SlideRecord) -> "SlideRow":
        values: dict[str, Any] = dict(record, message=record.public_message, reviewed=bool(record.reviewed))
        if record.measures and record.counts:
            values |= dict(record.measures, tumor_percent=record.tumor_percent)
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
    calculi: int
    tumor_volume_mm3: float | None = None
    message: str
    tumor_percent_low: float | None = None  # over the range of the cancer threshold
    tumor_percent_high: float | None = None
    tumor_percent_without_fat: float | None = None
    excluded_mm2: float
    blurred_mm2: float
    fat_mm2: float
    shrinkage: float

    def in_words(self) -> str:
        if self.tumor_percent is None:
            return f"no percentage. {self.message or 'No tissue was measured.'}"
        return f"{self.tumor_percent:.1f}% tumor in {self.tissue_mm2:,.1f} mm² of tissue"


@dataclass(kw_only=True)
class FocusRow:
    """One tumor region on one section."""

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

    @classmethod
    def all_of(cls, record: SlideRecord) -> list["FocusRow"]:
        return [
            cls(
                case=record.case,
                slide=record.slide,
                block=record.block,
                focus=number,
                **focus.model_dump(exclude={"box"}),
                **dict(zip(("left", "top", "right", "bottom"), focus.box, strict=True)),
            )
            for number, focus in enumerate(record.measures.foci if record.measures and record.counts else (), 1)
        ]
