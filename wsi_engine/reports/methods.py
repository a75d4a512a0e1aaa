"""The methods paragraph of a paper, from a study's stored facts."""

from collections import Counter

from wsi_engine.models.file import bundled_hashes
from wsi_engine.results.patterns import DRAWN_GROUP_LIMITS, GROUP_LIMITS
from wsi_engine.study.cases import Study
from wsi_engine.study.rows import StudySlide


def methods_paragraph(study: Study) -> str:
    """Describe how the cases that have a figure were measured."""
    cases = {case.case for case in study.cases if case.tumor_percent is not None}
    listed = [slide for slide in study.slides if slide.case in cases]
    slides = [slide for slide in listed if slide.counts]
    if not slides:
        return "No case has a figure yet."
    sizes = sorted({f"{max(slide.slide_mpp):.2f}" for slide in slides if slide.slide_mpp})
    scanned = sizes[0] if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]}"
    versions = " and ".join(sorted({slide.version for slide in slides}))
    sentences = [
        f"Tumor was measured with wsi-engine {versions} on {_count(len(slides), 'H&E slide')} of "
        f"{_count(len(cases), 'prostatectomy', 'prostatectomies')}, scanned at {scanned} µm per pixel."
    ]
    ways = Counter(slide.way for slide in slides)
    for way, count in ways.most_common():
        subject = f"On {_count(count, 'slide')}, tissue" if len(ways) > 1 else "Tissue"
        sentences.append(_way_in_words(subject, next(slide for slide in slides if slide.way == way)))
    sentences.append(
        "A case's tumor percentage was its summed tumor area over its summed tissue area, which included gland lumens "
        f"and left out glass, {'fat, ' * (not any(each.measures.counts_fat for each in slides if each.measures))}"
        "pen marks and ink."
    )
    if checked := sum(case.spot_check_points is not None for case in study.cases):
        sentences.append(
            f"In {_count(checked, 'case')}, the percentage was also estimated by point counting, at random points in "
            "strata of the model's map, judged without that map."
        )
    if on_gpu := sum(slide.device == "cuda" for slide in slides):
        sentences.append(f"For {_count(on_gpu, 'slide')}, the network ran on a GPU.")
    if any(case.estimated_grade_group for case in study.cases):
        sentences.append(
            "Tumor was divided into Gleason pattern 3 and pattern 4 or 5, and the Grade Group was estimated from the "
            "latter's share, with cut-offs at {}, {} and {}%.".format(*GROUP_LIMITS)
        )
        if any(slide.measures and slide.measures.has_drawn_patterns for slide in slides):
            sentences.append("Where a reviewer drew patterns, those were {}, {} and {}%.".format(*DRAWN_GROUP_LIMITS))
    if any(slide.weight != 1 for slide in slides):
        sentences.append("Levels of one block, and serial sections on one slide, were averaged.")
    if reviewed := sum(bool(slide.reviewed) for slide in slides):
        sentences.append(f"On {_count(reviewed, 'slide')}, reviewed outlines took the place of the model's.")
    if any(case.tumor_volume_mm3 is not None for case in study.cases):
        factor = study.ledger.shrinkage
        correction = f"multiplied by {factor:g} for shrinkage" if factor != 1 else "without a correction for shrinkage"
        sentences.append(f"Tumor volume was tumor area times slice thickness, {correction}.")
    if excluded := sum(slide.message.startswith("Excluded") for slide in listed if slide.status == "excluded"):
        sentences.append(f"The study's manifest excluded {_count(excluded, 'further slide')}.")
    if without := len(study.cases) - len(cases):
        sentences.append(f"No figure was obtained for {_count(without, 'further case')}.")
    return " ".join(sentences)


def _way_in_words(subject: str, slide: StudySlide) -> str:
    name, used = bundled_hashes().get(slide.model), slide.settings_used
    model = f"the bundled model '{name}'" if name else f"a model of the kind '{slide.model_kind}'"
    has_glands = slide.measures and slide.measures.cancer_mm2 is not None
    classes, called = ("stroma, benign epithelium or cancer", "epithelium") if has_glands else ("cancer or not", "it")
    parts = "glands, their lumens and the stroma between glands" if has_glands else "and the tissue between parts"
    return (
        f"{subject} was classified as {classes} by {model} (SHA-256 beginning {slide.model}; "
        f"method version {slide.method}), and {called} was called cancer above a probability of "
        f"{used['cancer_threshold']:g}. Tumor comprised the cancer {parts} less than {used['merge_distance_um']:g} µm "
        f"apart, without benign {'glands' if has_glands else 'tissue'} and without foci under "
        f"{used['smallest_focus_mm2']:g} mm²."
    )


def _count(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"
