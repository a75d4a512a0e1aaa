"""A slide at a chosen pixel size."""

import math
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging import pixels
from wsi_engine.imaging.boxes import Box, ceil_div, paste, read_mirrored
from wsi_engine.imaging.frames import LabelBox, RegionBox, ScanBox
from wsi_engine.slides.colors import srgb_table, to_srgb
from wsi_engine.slides.planes import ArrayPlane, Plane, Region, ResampledPlane
from wsi_engine.slides.slide import Slide

WHOLE_RATIO_TOLERANCE = 0.05


class Frame(NamedTuple):
    """The pixel grid of an analysis. Its corner is that of the slide's bounds."""

    downsample: tuple[float, float]  # full-resolution pixels to a pixel, in x and y
    slide_mpp: tuple[float, float]

    @classmethod
    def near(cls, mpp: float, slide_mpp: tuple[float, float]) -> "Frame":
        """Return the grid for a model that wants `mpp`.

        A ratio that is nearly whole is made whole: scanners differ by a few percent, and resampling by
        1.01 would blur some pixels and not others. Areas use the true size.
        """
        x, y = (_snap(mpp / side) for side in slide_mpp)
        return cls((x, y), slide_mpp)

    def coarser(self, factor: float) -> "Frame":
        return Frame((self.downsample[0] * factor, self.downsample[1] * factor), self.slide_mpp)

    @property
    def mpp(self) -> tuple[float, float]:
        return self.downsample[0] * self.slide_mpp[0], self.downsample[1] * self.slide_mpp[1]

    @property
    def pixel_mm2(self) -> float:
        return self.mpp[0] * self.mpp[1] / 1e6

    @property
    def mean_mpp(self) -> float:
        """The side of a square pixel of the same area."""
        return math.sqrt(math.prod(self.mpp))

    def place(self, box: ScanBox) -> LabelBox:
        """Return where a box of full-resolution pixels lies on this grid."""
        x, y = self.downsample
        size = Box(0, 0, max(round(box.width / x), 1), max(round(box.height / y), 1))
        return size.shift(round(box.left / x), round(box.top / y))


def _snap(ratio: float) -> float:
    return float(round(ratio)) if abs(round(ratio) / ratio - 1) <= WHOLE_RATIO_TOLERANCE else ratio


class View:
    """Reads a slide on a frame, from the coarsest level that is fine enough."""

    def __init__(self, slide: Slide, frame: Frame) -> None:
        self.slide, self.frame = slide, frame
        self.regions = [frame.place(region.box) for region in slide.regions]
        self.extent = Box(0, 0, max(box.right for box in self.regions), max(box.bottom for box in self.regions))
        self._planes = [_plane(region, frame) for region in slide.regions]

    def read_region(self, index: int, box: RegionBox) -> np.ndarray:
        """Return RGBA of a box inside one region, counted from that region's corner."""
        with self.slide.reading():
            rgba, table = self._planes[index].read(box), srgb_table(self.slide.profile)
        return rgba if table is None else to_srgb(rgba, table)

    def read(self, box: Box) -> np.ndarray:
        """Return RGBA of any box on the frame."""
        if len(self.regions) == 1 and box.clip(self.extent) == box:
            return self.read_region(0, box)
        rgba = pixels.unscanned(box.shape)
        for index, region in enumerate(self.regions):
            if region.overlaps(box):
                part = region.clip(box)
                paste(rgba, box, self.read_region(index, part.relative_to(region)), part)
        return rgba


def _plane(region: Region, frame: Frame) -> Plane:
    def ratio(level: Plane) -> tuple[float, float]:
        x, y = _level_downsample(region.box, level.extent)
        return frame.downsample[0] / x, frame.downsample[1] / y

    fine_enough = [level for level in region.levels if min(ratio(level)) >= 1 - WHOLE_RATIO_TOLERANCE]
    level = fine_enough[-1] if fine_enough else region.levels[0]
    return ResampledPlane(level, ratio(level), Box.of_shape(frame.place(region.box).shape))


def _level_downsample(full: Box, level: Box) -> tuple[float, float]:
    """Return a level's downsample in x and y. It is whole if the size is only rounded, as 2302 for 9210 / 4."""
    whole = max(round(max(full.shape) / max(level.shape)), 1)
    if all(
        big // whole - 1 <= small <= ceil_div(big, whole) + 1
        for big, small in zip(full.shape, level.shape, strict=True)
    ):
        return whole, whole
    return full.width / level.width, full.height / level.height


def resample_image(rgba: np.ndarray, mpp: float, model_mpp: float, zoom: int = 1) -> tuple[np.ndarray, Frame]:
    """Return an image in memory, resampled exactly as a slide's region would be, but `zoom` times finer."""
    frame, whole = Frame.near(model_mpp, (mpp, mpp)), Box.of_shape(rgba.shape)
    plane = _plane(Region(whole, [ArrayPlane(rgba)]), frame.coarser(1 / zoom))
    return read_mirrored(plane.read, plane.extent, frame.place(whole).times(zoom)), frame


def resize_labels(labels: np.ndarray, shape: tuple[int, ...], ratio: tuple[float, float]) -> np.ndarray:
    """Resize by nearest neighbor, with `ratio` old pixels to a new one."""
    if ratio == (1, 1):
        return labels
    for axis, step in enumerate(ratio[::-1]):
        centers = ((np.arange(shape[axis]) + 0.5) * step).astype(np.int64)
        labels = labels.take(np.minimum(centers, labels.shape[axis] - 1), axis=axis)
    return labels
