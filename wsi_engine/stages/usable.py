"""Whether a surveyed slide can give a right number."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_engine.common.errors import SlideError
from wsi_engine.imaging import hues
from wsi_engine.models.checks import Likeness

LEAST_CLEAR_SHARE = 0.05
NOT_HE = "Only brightfield H&E can be measured: take it out of the folder."


class Census(NamedTuple):
    """Counts of pixels of 2 µm, which add up over the blocks of a slide."""

    stained: int  # in the colors of H&E
    marked: int
    black: int
    clear: int
    hue_sums: np.ndarray


def require_usable(
    path: Path,
    census: Census,
    likeness: Likeness,
    *,
    mpp: float,
    scanned: float,
    section: int,
    hidden: int,
    blurred: int,
) -> None:
    """Raise SlideError if a slide is not H&E, is not of its pixel size, or is mostly hidden or blurred.

    The last four arguments count pixels of 2 µm.
    """
    is_dark_field = census.clear <= LEAST_CLEAR_SHARE * (scanned - census.black)  # the black is no fill around glass
    if census.marked + census.black * is_dark_field > max(5 * census.stained, 0.02 * scanned) or hidden > section:
        raise SlideError(f"{path} is mostly dark, gray or of another color than H&E. {NOT_HE}")
    if hues.lacks_eosin(census.hue_sums):
        raise SlideError(f"{path} has no eosin, like an immunostain. {NOT_HE}")
    if section and hues.has_swapped_channels(census.hue_sums):
        raise SlideError(f"{path} has red and blue exchanged, or is not H&E. Convert it again, as RGB, or take it out.")
    if likeness.contradicts_size:
        looks = mpp * 2 ** round(math.log2(likeness.size_error))
        raise SlideError(
            f"{path} is said to have {mpp:.3g} µm a pixel, but its tissue looks as if that were about {looks:.2g} µm. "
            f"Give the true size with --mpp{', or the full scan if this is an overview' * (looks > mpp)}."
        )
    if 2 * blurred > section:
        raise SlideError(f"{path} is mostly out of focus. Check its pixel size, or scan it again.")
