"""Flag what a reader of a slide's figures should know."""

import math

from wsi_engine.models.file import StoredModel
from wsi_engine.results.records import SlideRecord
from wsi_engine.stages.survey import Survey

COARSE_SCAN = 1.5  # times the model's pixel size
NOTABLE_SHARE = 0.05  # of the tissue; more blur or ink than this is flagged


def flag_slide(record: SlideRecord, survey: Survey, stored: StoredModel, given_mpp: float | None) -> None:
    """Add flags and their messages to the record of a measured slide."""
    assert record.measures
    measures, mpp = record.measures, max(survey.slide.frame.slide_mpp)
    if not len(survey.tissue):
        record.flag("no-tissue", "No tissue was found.")
    elif survey.likeness.is_foreign:
        record.flag("unfamiliar", "Most of it does not look like prostate. Exclude it if it is not.")
    elif survey.likeness.doubts_size:
        looks = mpp * survey.likeness.size_error
        record.flag("unfamiliar", f"Its pixels look more like {looks:.2g} than {mpp:.2g} µm. Check their size.")
    if measures.blurred_mm2 > NOTABLE_SHARE * measures.tissue_mm2:
        record.flag("blurred", f"{measures.blurred_mm2 / measures.tissue_mm2:.0%} of its tissue is out of focus.")
    if measures.excluded_mm2 > NOTABLE_SHARE * measures.tissue_mm2:
        record.flag("marks", f"{measures.excluded_mm2:.3g} mm² under ink or dust is left out.")
    if mpp > COARSE_SCAN * stored.model.layout.mpp:
        record.flag("coarse-scan", f"At {mpp:.3g} µm a pixel, the scan is coarser than the model was trained for.")
    if given_mpp and not math.isclose(mpp, given_mpp, rel_tol=0.02):
        record.flag("own-mpp", f"The slide's own pixel size, {mpp:.4g} µm, was used instead of --mpp.")
