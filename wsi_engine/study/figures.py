"""The figures of a case, from those of its slides."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from wsi_engine.results.records import SlideRecord, percent
from wsi_engine.study.rows import CaseRow

CAP_BINS = "1–5", "6–10", *(f"{low + 1}–{low + 10}" for low in range(10, 90, 10)), ">90"


def sum_up(all_slides: Sequence[SlideRecord], *, doubt: str, report: str, shrinkage: float) -> CaseRow:
    """Divide summed tumor by summed tissue. There is no figure unless all slides were measured, and alike."""
    slides = [slide for slide in all_slides if slide.counts]
    measured = [slide.measures for slide in slides if slide.measures]
    problems = [doubt] if doubt else []
    if len(measured) < len(slides):
        problems.append(f"{len(slides) - len(measured)} of {len(slides)} slides failed.")
    elif len({(slide.model, slide.settings) for slide in slides}) > 1:
        problems.append("Its slides were measured with different models or settings. Run them all again.")
    case = CaseRow(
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
            case.tumor_percent_without_fat = percent(case.tumor_mm2, max(case.tissue_mm2 - case.fat_mm2, 0))
        case.cancer_percent = percent(sum(each.cancer_mm2 for each in measured), case.tissue_mm2)
        case.slides_involved = sum(bool(each.foci) for each in measured)
        case.largest_focus_mm = largest.greatest_dimension_mm if largest else 0.0
        case.largest_focus_mm2 = largest.area_mm2 if largest else 0.0
        case.tumor_volume_mm3 = _volume(slides, shrinkage)
    return case


def cap_bin(figure: float) -> str:
    """Return the College of American Pathologists' bin. They name whole percents, so 1 or more is rounded first."""
    return "<1" if figure < 1 else CAP_BINS[bisect.bisect_left([5, *range(10, 100, 10)], int(figure + 0.5))]


def _volume(slides: Sequence[SlideRecord], shrinkage: float) -> float | None:
    """Return area × slice thickness × shrinkage. Levels of one block show the same slice, and are averaged."""
    blocks = defaultdict(list)
    for slide in slides:
        if slide.measures is None or slide.thickness_mm is None:
            return None
        blocks[slide.block.casefold() or slide.source].append(slide.measures.tumor_mm2 * slide.thickness_mm)
    return shrinkage * sum(map(fmean, blocks.values()))
