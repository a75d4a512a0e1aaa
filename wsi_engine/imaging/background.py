"""The background mask of Gertych et al. 2015, section 3.1: glass and lumens."""

import numpy as np

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.morphology import close_disk

SMALLEST_BLOB = 50
CLOSING_RADIUS = 7
REACH = SMALLEST_BLOB + 2 * CLOSING_RADIUS  # a blob may be a line one pixel wide


def background_mask(bright: np.ndarray) -> np.ndarray:
    """Clean a mask of bright pixels. The result is exact at REACH pixels or more from the border."""
    blobs = runs.drop_small(runs.find_runs(bright), SMALLEST_BLOB)
    return close_disk(runs.to_mask(blobs, Box.of_shape(bright.shape)), CLOSING_RADIUS)


def foreground_mask(bright: np.ndarray) -> np.ndarray:
    """Return what is not background, without the margin of REACH."""
    return ~background_mask(bright)[REACH:-REACH, REACH:-REACH]
