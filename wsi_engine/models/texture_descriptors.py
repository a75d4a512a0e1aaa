"""The descriptors of Gertych et al. 2015, sections 3.1 and 4: histograms of stains and local patterns."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging import background
from wsi_engine.imaging.boxes import Box, ceil_div, read_mirrored
from wsi_engine.imaging.frames import LatticeBox
from wsi_engine.imaging.histograms import INTENSITY_BINS, count_cells, count_intensities, sum_windows
from wsi_engine.imaging.interpolation import cubic_taps, interpolate
from wsi_engine.imaging.patterns import HALVING_REACH, VARIANCE_BINS, halve, pattern_codes
from wsi_engine.imaging.stains import REFERENCE_STAIN, Stain, separate_stains
from wsi_engine.models.base import FeatureMaps, Features, Grid, Layout
from wsi_engine.settings import TextureSettings

VARIANCE_EDGES = (8.0 * np.arange(1, VARIANCE_BINS)) ** 2  # equally spaced in standard deviation
BLOCK_SIZE = 4864  # out of step with 512-pixel JPEG tiles, so that a halo seldom costs a whole ring of them
HEMATOXYLIN, EOSIN = 0, 1


class Descriptor(NamedTuple):
    """The stains whose intensities and patterns a descriptor holds, and the patterns' P and R."""

    intensities: tuple[int, ...]
    patterns: tuple[int, ...] = ()
    points: int = 0
    radius: int = 0

    @property
    def pattern_bins(self) -> int:
        return (self.points + 2) * VARIANCE_BINS

    @property
    def length(self) -> int:
        return len(self.intensities) * INTENSITY_BINS + len(self.patterns) * self.pattern_bins


_ONE, _BOTH = (HEMATOXYLIN,), (HEMATOXYLIN, EOSIN)
DESCRIPTORS = {  # the paper's Table 2
    1: Descriptor(_BOTH),
    2: Descriptor(_ONE),
    3: Descriptor(_ONE, _ONE, 8, 1),
    4: Descriptor(_BOTH, _BOTH, 8, 1),
    5: Descriptor((), _ONE, 8, 1),
    6: Descriptor((), _BOTH, 8, 1),
    7: Descriptor(_ONE, _ONE, 24, 3),
    8: Descriptor(_BOTH, _BOTH, 24, 3),
    9: Descriptor((), _ONE, 24, 3),
    10: Descriptor((), _BOTH, 24, 3),
}


class Stage(NamedTuple):
    """The windows of one stage, in full-resolution pixels. Window k is centered on pixel k × stride."""

    name: str
    window: int
    stride: int
    shrink: int  # full-resolution pixels to a pixel of this stage
    length: int

    def at(self, descriptors: FeatureMaps, points: LatticeBox, step: int) -> np.ndarray:
        """Return the descriptors, shape (rows, columns, length), at a box of points `step` pixels apart."""
        image, half = descriptors.image, self.window // self.stride // 2
        last_row, last_column = (ceil_div(side, self.stride) for side in image.shape)
        rows = cubic_taps(np.arange(points.top, points.bottom) * step / self.stride, last_row)
        columns = cubic_taps(np.arange(points.left, points.right) * step / self.stride, last_column)
        cells = Box(columns.start, rows.start, columns.stop - 1, rows.stop - 1).grow(half)
        counted = Box(0, 0, last_column + half, last_row + half)
        counts = read_mirrored(lambda box: descriptors.grid(self.name, box), counted, cells)
        windows = sum_windows(np.ascontiguousarray(counts), 2 * half)
        windows *= np.float32((self.shrink / self.window) ** 2)
        if windows.shape[:2] == points.shape and step == self.stride:
            return windows
        return interpolate(windows, rows, columns, rows.start, columns.start)


class TextureExtractor:
    STROMA_WINDOW = 64

    def __init__(self, settings: TextureSettings) -> None:
        self.settings = settings
        self.descriptor = DESCRIPTORS[settings.descriptor]
        self.stroma_stage = self._stage("intensities", self.STROMA_WINDOW, 1, DESCRIPTORS[1])
        self.gland_stage = self._stage("texture", settings.window, 2, self.descriptor)

    def _stage(self, name: str, window: int, shrink: int, descriptor: Descriptor) -> Stage:
        stride = window // 4 if self.settings.interpolate else self.settings.lattice_step
        return Stage(name, window * shrink, stride * shrink, shrink, descriptor.length)

    @cached_property
    def layout(self) -> Layout:
        stages = self.stroma_stage, self.gland_stage
        return Layout(
            mpp=0.5,
            grids={stage.name: Grid(stage.stride, stage.length, "uint16") for stage in stages},
            alignment=max(self.gland_stage.stride, 16),
            block_size=min(512 * self.stroma_stage.stride, BLOCK_SIZE),
            context=background.REACH,
            overhang=self.gland_stage.window // 2,
            reach=self.gland_stage.window // 2 + 2 * self.gland_stage.stride + 64,
            lattice_step=self.settings.lattice_step,
        )

    def extract_features(self, rgba: np.ndarray, stain: Stain) -> Features:
        box = Box.of_shape(rgba.shape).grow(-self.layout.context)
        *stains, bright = separate_stains(rgba, stain, REFERENCE_STAIN)
        foreground = ~background.background_mask(bright)[box.slices]
        intensities = [count_intensities(plane[box.slices], foreground, self.stroma_stage.stride) for plane in stains]
        grids = {
            self.stroma_stage.name: np.concatenate(intensities, axis=2),
            self.gland_stage.name: self._count_texture(stains, box, foreground),
        }
        return Features(foreground, grids)

    def _count_texture(self, stains: list[np.ndarray], box: Box, foreground: np.ndarray) -> np.ndarray:
        descriptor, cell = self.descriptor, self.gland_stage.stride // 2
        counted = (foreground[::2] & foreground[1::2]).view(np.uint16) == 0x0101  # all four pixels
        margin = descriptor.radius + 1
        halves = {
            index: halve(np.ascontiguousarray(stains[index][box.grow(2 * margin + HALVING_REACH).slices]))
            for index in {*descriptor.intensities, *descriptor.patterns}
        }
        inside = Box.of_shape(counted.shape).shift(margin, margin)
        counts = [count_intensities(halves[index][inside.slices], counted, cell) for index in descriptor.intensities]
        for index in descriptor.patterns:
            codes = pattern_codes(halves[index], descriptor.points, descriptor.radius, VARIANCE_EDGES)
            counts.append(count_cells(codes, counted, cell, descriptor.pattern_bins))
        return np.concatenate(counts, axis=2)
