"""Random crops of the atlas: turned, scaled, spliced with each other and trimmed with glass."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wsi_engine.annotations.classes import TRUTH_BITS
from wsi_engine.imaging.exposure import BRIGHT_GRAY
from wsi_engine.training.network.appearance import rescan, restain
from wsi_engine.training.network.atlas import CELL_PIXELS, Atlas, optical_density
from wsi_engine.training.network.chance import Chance
from wsi_engine.training.network.pictures import PATTERN_SHIFT

SIDE = 240  # pixels of 1 µm; the judge's window
BRIGHT_WEIGHT = 0.15  # lumens teach little, and masks disagree about them
SPLICED_SHARE = 0.35
FILLED_SHARE = 0.5  # of the crops that reach past their picture; the others show it mirrored, as a run does
TRIMMED_SHARE = 0.35
CELL_CENTERS = (..., slice(CELL_PIXELS // 2, None, CELL_PIXELS), slice(CELL_PIXELS // 2, None, CELL_PIXELS))


class Batch(NamedTuple):
    """`rgb` has the shape (crop, 3, SIDE, SIDE) and levels to 255. The others have a value for each cell."""

    rgb: Tensor
    cells: Tensor  # their numbers in the atlas
    truths: Tensor
    patterns: Tensor
    weights: Tensor
    labs: Tensor
    is_tumor_free: Tensor  # whether the cell's whole picture is


class Crops:
    def __init__(self, atlas: Atlas, *, size: int, mining: float, seed: int) -> None:
        self.atlas, self.chance, self.mining = atlas, Chance(size, seed, atlas.device), mining
        self.weigh()
        chances = self.cumulative.diff(prepend=self.cumulative.new_zeros(1)).float()
        self.usual_hue = chances @ atlas.hues[atlas.owners]
        axis = torch.arange(SIDE, device=atlas.device) - (SIDE - 1) / 2
        self.ys, self.xs = axis.view(1, 1, -1, 1), axis.view(1, 1, 1, -1)

    def weigh(self) -> None:
        """Work out where to cut, from what the atlas now holds."""
        chances = self.atlas.chances(self.mining).double()
        self.cumulative = (chances / chances.sum()).cumsum(0)

    def batch(self) -> Batch:
        atlas, chance = self.atlas, self.chance
        cells = torch.searchsorted(self.cumulative, chance.uniform(0, 0.999999).double())
        pictures = atlas.owners[cells]
        ys, xs, is_outside = self._coordinates(pictures, *atlas.centers[:, cells])
        rgb = self._interpolate(pictures, ys, xs)
        at_centers = pictures, ys[CELL_CENTERS].round().long(), xs[CELL_CENTERS].round().long()
        truths, cut_cells = atlas.read(*at_centers)[..., 3], atlas.cells_at(*at_centers)
        weights = torch.where(
            functional.avg_pool2d(rgb.mean(1, keepdim=True), CELL_PIXELS) > BRIGHT_GRAY, BRIGHT_WEIGHT, 1
        )

        # Each picture loses most of its own hue, and the finished crop gets another's. Color then tells no class.
        hues = atlas.hues[pictures.flatten()][..., None, None] / self.usual_hue[:, None, None]
        strength = atlas.densities[pictures] ** chance.uniform(0, 0.5) / hues ** chance.uniform(0.3, 1.3).clamp(max=1)
        density = optical_density(rgb) * strength

        # A gland must be judged by itself, not by the tissue beside it, nor by lying at the section's edge.
        is_spliced = (is_outside & chance.coin(FILLED_SHARE)) | (self._ragged_side() & chance.coin(SPLICED_SHARE))
        density = torch.where(is_spliced, density.roll(1, 0), density)
        truths, weights, cut_cells = (
            torch.where(is_spliced[CELL_CENTERS], values.roll(1, 0), values) for values in (truths, weights, cut_cells)
        )
        is_glass = self._ragged_side() & chance.coin(TRIMMED_SHARE)
        weights = weights * ~is_glass[CELL_CENTERS]

        rgb = rescan(restain(density * ~is_glass, hues.roll(2, 0), chance), chance)
        cells, owners = cut_cells[:, 0], atlas.owners[cut_cells[:, 0]]
        return Batch(
            rgb=rgb,
            cells=cells,
            truths=truths[:, 0] & TRUTH_BITS,
            patterns=truths[:, 0] >> PATTERN_SHIFT,
            weights=weights[:, 0],
            labs=atlas.labs[owners],
            is_tumor_free=atlas.is_tumor_free[owners],
        )

    def _coordinates(self, pictures: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return where each pixel of a crop near (y, x) lies in its picture, and whether that is past the edge."""
        chance, (height, width) = self.chance, self.atlas.shapes[pictures].unbind(-1)

        def middle(wanted: Tensor, size: Tensor) -> Tensor:
            margin = (size / 2).clamp(max=0.45 * SIDE)
            return (wanted + chance.uniform(-70, 70)).clamp(margin, size - margin) + chance.uniform(-25, 25)

        turns = chance.uniform(0, 4)
        angle = torch.where(chance.coin(0.5), turns, turns.floor()) * (math.pi / 2)
        zoom, stretch = chance.uniform(-0.22, 0.22), chance.uniform(-0.07, 0.07)
        down = self.ys * (zoom + stretch).exp()
        across = self.xs * (zoom - stretch).exp() * torch.where(chance.coin(0.5), -1, 1)
        ys = middle(y, height) + down * angle.cos() + across * angle.sin()
        xs = middle(x, width) + across * angle.cos() - down * angle.sin()
        return ys, xs, (ys < 0) | (ys >= height) | (xs < 0) | (xs >= width)

    def _interpolate(self, pictures: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
        top, left = ys.floor(), xs.floor()
        down, across, top, left = (ys - top)[..., None], (xs - left)[..., None], top.long(), left.long()

        def along(row: Tensor) -> Tensor:
            first, second = (self.atlas.read(pictures, row, column).float() for column in (left, left + 1))
            return first.lerp(second, across)

        return along(top).lerp(along(top + 1), down)[:, 0, ..., :3].permute(0, 3, 1, 2).contiguous()

    def _ragged_side(self) -> Tensor:
        """Return one side of a ragged line through each crop."""
        chance = self.chance
        angle = chance.uniform(0, 2 * math.pi)
        along, across = self.xs * angle.cos() + self.ys * angle.sin(), self.ys * angle.cos() - self.xs * angle.sin()
        edge = chance.uniform(-0.1, 0.4) * SIDE
        for wavelength, height in ((300, 30), (70, 8), (17, 2)):
            phase = along * (2 * math.pi / wavelength) * chance.uniform(0.7, 1.4) + chance.uniform(0, 2 * math.pi)
            edge = edge + chance.uniform(0, height) * phase.sin()
        return across > edge
