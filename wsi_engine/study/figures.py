"""The figures of a case, from those of its slides."""

import bisect
from collections.abc import Callable, Iterable, Sequence

from wsi_engine.results.patterns import pattern_figures
from wsi_engine.results.records import Measures, percent
from wsi_engine.study.rows import CaseRow, StudySlide

# A spreadsheet would take 1-5 for a date, and garble a dash that is not ASCII.
CAP_BINS = "1 to 5", "6 to 10", *(f"{low + 1} to {low + 10}" for low in range(10, 90, 10)), ">90"
OTHER_METHOD = "other-method"


def sum_up(
    all_slides: Sequence[StudySlide], *, doubts: Iterable[str], way: object, report: str, shrinkage: float
) -> CaseRow:
    """Divide summed tumor by summed tissue, with each slide by its weight.

    There is no figure unless all slides were measured, and alike. `way` is that of the study's method.
    """
    slides = [slide for slide in all_slides if slide.counts]
    measured = [(slide, slide.measures) for slide in slides if slide.measures]
    ways = {slide.way for slide, _ in measured}

    def total(figure: Callable[[Measures], float | None]) -> float:
        return sum(slide.weight * (figure(measures) or 0) for slide, measures in measured)

    has_glands = all(measures.cancer_mm2 is not None for _, measures in measured)
    problems = list(filter(None, doubts))
    if not slides:
        problems.append("Every slide of it is excluded.")
    elif len(measured) < len(slides):
        problems.append(f"{len(slides) - len(measured)} of {len(slides)} slides failed or are missing.")
    elif len(ways) > 1:
        problems.append("Its slides were measured with different models or settings. Run them all again.")
    is_otherwise = bool(ways - {way})
    note = "It was not measured by the study's present method. Run it again before you compare it with other cases."
    (_, model, settings), *_ = ways if len(ways) == 1 else [(0, "", "")]
    case = CaseRow(
        case=all_slides[0].case,
        status="incomplete" if problems else "complete",
        slides=len(slides),
        tissue_mm2=total(lambda each: each.tissue_mm2),
        tumor_mm2=total(lambda each: each.tumor_mm2),
        excluded_mm2=total(lambda each: each.excluded_mm2),
        blurred_mm2=total(lambda each: each.blurred_mm2),
        fat_mm2=total(lambda each: each.fat_mm2),
        calculi=round(total(lambda each: each.calculi)) if has_glands else None,
        shrinkage=shrinkage,
        message=" ".join(problems) or note * is_otherwise,
        report=report,
        flags=sorted({flag for slide in slides for flag in slide.flags}) + [OTHER_METHOD] * is_otherwise,
        reviewed=sum(bool(slide.reviewed) for slide, _ in measured),
        model=model,
        settings=settings,
        carried=_common_cells(slides or all_slides),
    )
    if problems or not case.tissue_mm2:
        return case
    case.tumor_percent = 100 * case.tumor_mm2 / case.tissue_mm2
    case.cap_bin = cap_bin(case.tumor_percent)
    case.tumor_percent_low = percent(total(lambda each: each.tumor_range_mm2[0]), case.tissue_mm2)
    case.tumor_percent_high = percent(total(lambda each: each.tumor_range_mm2[1]), case.tissue_mm2)
    case.tumor_percent_with_fat = percent(case.tumor_mm2, total(lambda each: each.with_and_without_fat[0]))
    if not any(slide.reviewed and measures.counts_fat and measures.fat_mm2 for slide, measures in measured):
        case.tumor_percent_without_fat = percent(case.tumor_mm2, total(lambda each: each.with_and_without_fat[1]))
    case.cancer_percent = percent(total(lambda each: each.cancer_mm2), case.tissue_mm2) if has_glands else None
    if any(measures.is_graded for _, measures in measured):
        low, high = total(lambda each: each.pattern_mm2[0]), total(lambda each: each.pattern_mm2[1])
        is_drawn = 2 * total(lambda each: each.tumor_mm2 * each.has_drawn_patterns) > case.tumor_mm2
        vars(case).update(pattern_figures(low, high, case.tumor_mm2, is_drawn=is_drawn))
    own = [(slide.weight, slide.unreviewed) for slide in slides if slide.unreviewed]
    case.model_tumor_percent = percent(
        sum(weight * each.tumor_mm2 for weight, each in own), sum(weight * each.tissue_mm2 for weight, each in own)
    )
    case.slides_involved = sum(bool(measures.foci) for _, measures in measured)
    case.largest_focus_mm = case.largest_focus_mm2 = 0.0
    if foci := [(focus, slide) for slide, measures in measured for focus in measures.foci]:
        focus, slide = max(foci, key=lambda pair: pair[0].greatest_dimension_mm)
        case.largest_focus_mm, case.largest_focus_mm2 = focus.greatest_dimension_mm, focus.area_mm2
        case.largest_focus_slide = slide.slide
    if all(slide.thickness_mm for slide in slides):
        volumes = (slide.weight * measures.tumor_mm2 * (slide.thickness_mm or 0) for slide, measures in measured)
        case.tumor_volume_mm3 = shrinkage * sum(volumes)
    return case


def cap_bin(figure: float) -> str:
    """Return the College of American Pathologists' bin. They name whole percents, so 1 or more is rounded first."""
    return "<1" if figure < 1 else CAP_BINS[bisect.bisect_left([5, *range(10, 100, 10)], int(figure + 0.5))]


def _common_cells(slides: Sequence[StudySlide]) -> dict[str, str]:
    """Return the carried cells on which all slides agree that have one."""
    cells: dict[str, set[str]] = {}
    for slide in slides:
        for heading, cell in slide.carried.items():
            cells.setdefault(heading, set()).update([cell] if cell else [])
    return {heading: values.pop() for heading, values in cells.items() if len(values) == 1}
