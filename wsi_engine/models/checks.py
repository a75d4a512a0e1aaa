"""The two small networks of the quality checks. They read standard glass and stain at 2 µm, whatever the model.

recipes/checks trains them.
"""

from collections.abc import Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from wsi_engine.imaging.boxes import Box
from wsi_engine.models.heads import apply_head
from wsi_engine.models.network_parts import STEM_STRIDE
from wsi_engine.models.runtime import run_network

WEIGHTS = Path(__file__).with_name("checks.npz")
MPP = 2.0
FAT_CELL, FAT_REACH, FAT_TILE = 8, 64, 512  # pixels: to a verdict, that it depends on, and that are judged at once
PALE_CELL, PALE_GREENS = 32, (205, 253)  # a square of fat has such a mean; tissue is darker and glass brighter
SURE_FAT = 2.3  # log-odds, which an area of fat must reach somewhere
WINDOW = 72  # pixels
LEAST_WINDOWS, MOST_WINDOWS = 4, 48
FOREIGN_SHARE = 0.5
DOUBTFUL_SIZE, WRONG_SIZE = 1.4, 1.75  # factors, either way


class Likeness(NamedTuple):
    """What a slide's tissue looks like."""

    foreign: float = 0  # the share of its windows that look like another organ
    size_error: float = 1  # how many times larger its pixels look than they are said to be

    @property
    def is_foreign(self) -> bool:
        return self.foreign > FOREIGN_SHARE

    @property
    def doubts_size(self) -> bool:
        return not 1 / DOUBTFUL_SIZE < self.size_error < DOUBTFUL_SIZE

    @property
    def contradicts_size(self) -> bool:
        return not 1 / WRONG_SIZE < self.size_error < WRONG_SIZE


def find_fat(green: np.ndarray) -> np.ndarray:
    """Mark the fat in a green channel, but for a margin of FAT_REACH."""
    image, is_fat = Image.fromarray(green), np.zeros(green.shape, bool)
    means, inner = np.asarray(image.reduce(PALE_CELL)), Box.of_shape(green.shape).grow(-FAT_REACH)
    is_pale = (means >= PALE_GREENS[0]) & (means <= PALE_GREENS[1])
    for place in Box.of_shape(inner.shape).blocks(FAT_TILE):
        tile = place.shift(FAT_REACH, FAT_REACH).clip(inner)
        if is_pale[tile.cells(PALE_CELL).slices].any():
            box = tile.grow(FAT_REACH).align(2 * FAT_CELL)
            levels = np.asarray(image.crop(box))
            odds = run_network(_networks(WEIGHTS)["fat.onnx"], levels, box.cells(FAT_CELL).shape)
            if odds.max() > SURE_FAT:
                is_kept = ndimage.binary_propagation(odds > SURE_FAT, mask=odds > 0)
                odds = np.where(is_kept, odds, -abs(odds))
                smooth = np.asarray(Image.fromarray(odds).resize(levels.shape[::-1], Image.Resampling.BILINEAR))
                is_fat[tile.slices] = smooth[tile.relative_to(box).slices] > 0
    return is_fat


def judge_likeness(windows: Iterable[np.ndarray]) -> Likeness:
    """Judge RGBA squares of WINDOW pixels. Those with little stain tell nothing."""
    networks, across, verdicts = _networks(WEIGHTS), WINDOW // STEM_STRIDE, []
    head = np.frombuffer(networks["likeness.head"], np.float32).reshape(2, -1)
    for rgba in islice((each for each in windows if (each[..., 1] < PALE_GREENS[0]).mean() > 0.2), MOST_WINDOWS):
        packed = rgba.reshape(across, STEM_STRIDE, across, -1).swapaxes(1, 2).reshape(across, across, -1)
        descriptors = run_network(networks["likeness.onnx"], packed, (-1, head.shape[1] - 1))
        verdicts.append(apply_head(descriptors, head).mean(axis=0))
    if len(verdicts) < LEAST_WINDOWS:
        return Likeness()
    foreign, octaves = np.transpose(verdicts)
    return Likeness(float((foreign > 0).mean()), float(2 ** octaves.mean()))


@cache
def _networks(path: Path) -> dict[str, bytes]:
    with np.load(path) as arrays:
        return {name: array.tobytes() for name, array in arrays.items()}
