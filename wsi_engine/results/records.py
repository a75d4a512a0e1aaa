"""What is known of each slide and case. The tables are made from these records."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel


class Measures(BaseModel):
    tissue_mm2: float
    tumor_mm2: float
    stroma_mm2: float
    benign_mm2: float
    cancer_mm2: float
    calculi: int


class SlideRecord(BaseModel):
    format: Literal[1] = 1
    case: str
    slide: str
    source: str  # the slide's absolute path
    fingerprint: str = ""
    status: Literal["ok", "failed"]
    message: str = ""
    flags: list[str] = []
    measures: Measures | None = None
    model: str  # hash of the model file
    settings: str  # hash of `settings_used`
    settings_used: dict[str, float | str] = {}
    slide_mpp: tuple[float, float] | None = None
    version: str
    geojson: str = ""  # relative to the results folder, as is `zarr`
    zarr: str = ""

    @property
    def tumor_percent(self) -> float | None:
        return _percent(self.measures.tumor_mm2, self.measures.tissue_mm2) if self.measures else None


class CaseRecord(BaseModel):
    case: str
    status: Literal["complete", "incomplete"]
    slides: int
    tissue_mm2: float
    tumor_mm2: float
    tumor_percent: float | None
    calculi: int
    message: str
    report: str  # relative to the results folder

    def in_words(self) -> str:
        if self.tumor_percent is None:
            return f"no percentage. {self.message or 'No tissue was found.'}"
        return f"{self.tumor_percent:.1f}% tumor in {self.tissue_mm2:,.1f} mm² of tissue"

    @classmethod
    def sum_up(cls, slides: Sequence[SlideRecord], report: str) -> "CaseRecord":
        """Summed tumor over summed tissue, and no percentage unless all slides were measured, and alike."""
        measured = [slide.measures for slide in slides if slide.measures]
        tissue, tumor = (
            sum(areas.tissue_mm2 for areas in measured),
            sum(areas.tumor_mm2 for areas in measured),
        )
        problem = ""
        if len(measured) < len(slides):
            problem = f"{len(slides) - len(measured)} of {len(slides)} slides failed."
        elif len({(slide.model, slide.settings) for slide in slides}) > 1:
            problem = "Its slides were measured with different models or settings. Run them all again."
        return cls(
            case=slides[0].case,
            status="incomplete" if problem else "complete",
            slides=len(slides),
            tissue_mm2=tissue,
            tumor_mm2=tumor,
            tumor_percent=None if problem else _percent(tumor, tissue),
            calculi=sum(areas.calculi for areas in measured),
            message=problem,
            report=report,
        )


def _percent(tumor: float, tissue: float) -> float | None:
    return 100 * tumor / tissue if tissue else None
