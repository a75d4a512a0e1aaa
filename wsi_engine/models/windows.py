"""Other people's networks, which read one square window at a time, in floats and at a pixel size of their own."""

import math
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from wsi_engine.imaging import background, pixels
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import Exposure, bright_pixels, standardize
from wsi_engine.models.base import MPP, WORKER_MB, Layout
from wsi_engine.models.runtime import run_batch

FINEST_MPP, COARSEST_MPP = 0.1, 10.0
SHORTEST_SPAN_UM, LONGEST_SPAN_UM = 16, 1200
HALF_BLOCK = 1200  # pixels; a block is small, since such a network takes long
LARGEST_ALIGNMENT = 2400
PIXELS_A_CALL = 7 * 224**2  # an odd number of windows keeps the rows of a matrix off one line of the cache
MEMORY_PER_FILE_BYTE = 12  # the file, its weights as they are used, and the runtime's copies of both

Color = tuple[float, float, float]


class WindowShape(BaseModel):
    """What a model file says of such a network. Lengths are in pixels of 0.5 µm, but for `input_size`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    cell: int = Field(ge=1, le=LARGEST_ALIGNMENT)  # to one vector of its outputs
    cells: int = Field(ge=1, le=1000)  # along the side of a window, without its margins
    margin: int = Field(default=0, ge=0, le=LARGEST_ALIGNMENT)  # that a window shares with its neighbors
    zoom: int = Field(ge=1, le=5)  # the slide is read so many times finer
    input_size: int = Field(ge=1, le=4096)  # a window is resized to this
    mean: Color  # of the levels, which go up to 255
    sd: Color
    channels_last: bool = False
    memory_mb: int = Field(ge=1)  # that a worker needs

    @classmethod
    def fitting(cls, *, mpp: float, side: int, cells: int, margin: int = 0, file_size: int, **rest: object) -> Self:
        """Return the shape for windows of `side` pixels of `mpp` µm, as nearly as the grids allow."""
        cell = round((side * mpp / MPP - 2 * margin) / cells)
        if math.lcm(cell * cells, 8) > LARGEST_ALIGNMENT:
            cell = 8 * round(cell / 8)
        own = {"cell": cell, "cells": cells, "margin": margin, "zoom": max(round(MPP / mpp), 1)}
        return cls.model_validate(own | {"memory_mb": WORKER_MB + MEMORY_PER_FILE_BYTE * file_size // 2**20} | rest)

    @property
    def stride(self) -> int:
        return self.cell * self.cells

    def layout(self, **rest: object) -> Layout:
        alignment = math.lcm(self.stride, 8)
        if alignment > LARGEST_ALIGNMENT:
            raise ValueError("its windows are too large")
        return Layout(
            mpp=MPP,
            alignment=alignment,
            block_size=2 * alignment * max(HALF_BLOCK // alignment, 1),
            context=max(self.margin, background.REACH),
            overhang=0,
            zoom=self.zoom,
            memory_mb=self.memory_mb,
            **rest,  # type: ignore[arg-type]
        )


class WindowNetwork(NamedTuple):
    shape: WindowShape
    onnx: bytes
    for_gpu: tuple[int, bytes] | None = None  # if its steps were rewritten: where they begin, and the network's own

    def as_it_came(self) -> "WindowNetwork":
        return WindowNetwork(self.shape, self.onnx[: self.for_gpu[0]] + self.for_gpu[1]) if self.for_gpu else self

    def run(self, windows: np.ndarray, gpu: int | None = None) -> np.ndarray:
        """Return the outputs, channels first, for RGB bytes of shape (count, input_size, input_size, 3)."""
        shape = self.shape
        mean, sd = np.array([shape.mean, shape.sd], np.float32)[..., None, None]
        scaled = (np.ascontiguousarray(windows.transpose(0, 3, 1, 2)) - mean) / sd
        outputs = run_batch(self.onnx, np.moveaxis(scaled, 1, -1) if shape.channels_last else scaled, gpu)
        return np.moveaxis(outputs, -1, 1) if shape.channels_last else outputs


class WindowModel:
    """What imported models and encoders share. `remote` runs the network in place of this process, as on a GPU."""

    network: WindowNetwork
    layout: Layout
    remote: Callable[[np.ndarray], np.ndarray] | None = None

    def find_foreground(self, rgba: np.ndarray, exposure: Exposure) -> np.ndarray:
        """Return the foreground of the pixels that `extract_features` is given, without their context."""
        if self.layout.zoom > 1:
            rgba = np.array(pixels.as_image(rgba).reduce(self.layout.zoom))
        box = Box.of_shape(rgba.shape).grow(-self.layout.context)
        bright = bright_pixels(standardize(rgba, exposure), box.grow(background.REACH))
        return background.foreground_mask(bright) & (rgba[box.slices][..., 3] > 127)

    def describe(
        self, rgba: np.ndarray, foreground: np.ndarray, values: int, reduce: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return `values` floats for each cell, and zeros for the windows without foreground.

        `reduce` turns the network's output for one window into an array of shape (values, cells, cells).
        """
        shape, box = self.network.shape, Box.of_shape(foreground.shape)
        grid, image = np.zeros((*box.cells(shape.cell).shape, values), np.float16), pixels.as_image(rgba)

        def cut(core: Box) -> np.ndarray:
            window = image.crop(core.shift(*[self.layout.context] * 2).grow(shape.margin).times(shape.zoom))
            return np.asarray(window.resize((shape.input_size,) * 2, Image.Resampling.BILINEAR))[..., :3]

        wanted = (core for core in box.blocks(shape.stride) if foreground[core.slices].any())
        while cores := list(islice(wanted, max(PIXELS_A_CALL // shape.input_size**2, 1))):
            outputs = (self.remote or self.network.run)(np.stack(list(map(cut, cores))))
            for core, output in zip(cores, outputs, strict=True):
                grid[core.cells(shape.cell).slices] = np.moveaxis(reduce(output), 0, -1)
        return grid
