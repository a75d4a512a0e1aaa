"""All training pictures in flat tensors, so that a batch is cut from them in a few operations on any device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from wsi_engine.annotations.classes import TRUTH_BITS
from wsi_engine.annotations.truth import Truth
from wsi_engine.imaging.exposure import BRIGHT_GRAY
from wsi_engine.models.network_parts import CELL, INPUT_SHRINK
from wsi_engine.training.network.pictures import Picture

CELL_PIXELS = CELL // INPUT_SHRINK
CLASS_SHARES = 0.2, 0.4, 0.4  # of each dataset's crops: stroma, benign and cancer
TISSUE_SHARE_BINS = 4
LABEL_EVIDENCE = 2.0  # the log-odds that lying in a tumor region adds to the learners'


class Atlas:
    """`pixels` has a row for each pixel, `logits` for each cell of 6 µm, and `shapes` for each picture.

    `logits` are for epithelium and for cancer if epithelium: what the learners have given so far.
    """

    def __init__(self, pictures: Sequence[Picture], device: torch.device) -> None:
        def column(values: object) -> Tensor:
            return torch.as_tensor(np.asarray(values), device=device)

        def numbered(names: Sequence[str]) -> Tensor:
            return column(np.unique(names, return_inverse=True)[1])

        self.device = device
        self.pixels = column(np.concatenate([picture.pixels.reshape(-1, 4) for picture in pictures]))
        self.shapes = column([picture.pixels.shape[:2] for picture in pictures])
        self.cell_shapes = -(-self.shapes // CELL_PIXELS)
        self.first_pixel, self.first_cell = (_starts(shapes.prod(1)) for shapes in (self.shapes, self.cell_shapes))
        self.densities = column([picture.density for picture in pictures]).float()
        self.shares = column([picture.share for picture in pictures]).float()
        self.groups = numbered([f"{picture.lab}/{picture.group}" for picture in pictures])
        self.datasets = numbered([picture.dataset for picture in pictures])
        self.labs = numbered([picture.lab for picture in pictures])

        self.owners = torch.repeat_interleave(self.cell_shapes.prod(1))  # the picture of each cell
        place = torch.arange(len(self.owners), device=device) - self.first_cell[self.owners]
        columns = self.cell_shapes[self.owners, 1]
        self.centers = torch.stack([place // columns, place % columns]) * CELL_PIXELS + CELL_PIXELS // 2
        centers = self.read(self.owners, *self.centers)
        self.truths, rgb = centers[:, 3] & TRUTH_BITS, centers[:, :3].float()
        self.is_tissue = (rgb.mean(1) < BRIGHT_GRAY).float()
        self.logits = torch.zeros(len(self.owners), 2, device=device)

        tissue = self._picture_sums(self.is_tissue)
        self.tissue_shares = tissue / self.cell_shapes.prod(1)
        colors = self._picture_sums(optical_density(rgb) * self.is_tissue[:, None]) + 5  # a blank picture is gray
        self.hues = colors / colors.mean(1, keepdim=True)
        self.is_tumor_free = self._picture_sums(is_tumor(self.truths).float()) == 0

    def _picture_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.shapes), *values.shape[1:]).index_add_(0, self.owners, values)

    def read(self, pictures: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
        """Return the four bytes of pixels at whole coordinates, with each picture mirrored at its edges."""
        height, width = self.shapes[pictures].unbind(-1)
        places = self.first_pixel[pictures] + _mirror(ys, height) * width + _mirror(xs, width)
        return self.pixels.view(torch.int32)[:, 0][places][..., None].view(torch.uint8)

    def cells_at(self, pictures: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
        """Return the cells that hold the pixels which `read` gives."""
        height, width = self.shapes[pictures].unbind(-1)
        rows, columns = _mirror(ys, height) // CELL_PIXELS, _mirror(xs, width) // CELL_PIXELS
        return self.first_cell[pictures] + rows * self.cell_shapes[pictures, 1] + columns

    def note(self, cells: Tensor, logits: Tensor, weights: Tensor) -> None:
        """Move the logits of some cells toward what a learner has just given for them."""
        cells, weights = cells.flatten(), weights.reshape(-1, 1)
        change = weights * (logits.permute(0, 2, 3, 1).flatten(0, 2) - self.logits[cells])
        repeats = torch.zeros_like(self.is_tissue).index_add_(0, cells, weights[:, 0])[cells, None]
        self.logits.index_add_(0, cells, 0.5 * change / repeats.clamp(min=1))

    def chances(self, mining: float) -> Tensor:
        """Return how likely a crop is to be cut at each cell.

        Each dataset gives its share, with benign glands as often as cancer, so that knowing an image's source
        tells nothing of its class. A large group counts for less than its size, and so does a common share of
        white. Tissue without cancer counts up to `mining` times more where it has passed for cancer.
        """
        truths, (epithelium, cancer) = self.truths, self.logits.sigmoid().unbind(1)
        gland = torch.where(is_ambiguous(truths), epithelium, (truths != int(Truth.STROMA)).float())
        tumor = is_tumor(truths)
        hardness = 1 + mining * epithelium * cancer
        believed = (self.logits[:, 1] + LABEL_EVIDENCE).sigmoid()
        masses = (1 - gland) * ~tumor * hardness, gland * ~tumor * hardness, gland * tumor * believed
        datasets, count = self.datasets[self.owners], int(self.datasets.max()) + 1
        whiteness = (self.tissue_shares[self.owners] * TISSUE_SHARE_BINS).long().clamp(max=TISSUE_SHARE_BINS - 1)
        chances = torch.zeros_like(gland)
        for mass, share in zip(masses, CLASS_SHARES, strict=True):
            mass = mass * (self.is_tissue + 0.02) * (truths > 0)
            for kinds in (self.groups[self.owners], datasets * TISSUE_SHARE_BINS + whiteness):
                totals = kinds.bincount(mass)
                mass = mass / (totals + 0.5 * totals.sum() / (totals > 0).sum().clamp(min=1) + 1e-9)[kinds].sqrt()
            chances += share * mass / (datasets.bincount(mass, count)[datasets] + 1e-9)
        return chances / (datasets.bincount(chances, count)[datasets] + 1e-9) * self.shares[self.owners]


def is_tumor(truths: Tensor) -> Tensor:
    """Mark where any epithelium is cancer."""
    return (truths == int(Truth.CANCER)) | (truths == int(Truth.TUMOR_REGION))


def is_ambiguous(truths: Tensor) -> Tensor:
    """Mark where the label does not say whether it is stroma or epithelium."""
    return (truths == int(Truth.NOT_CANCER)) | (truths == int(Truth.TUMOR_REGION))


def optical_density(rgb: Tensor) -> Tensor:
    return -(rgb.clamp(min=4) / 255).log()


def _starts(sizes: Tensor) -> Tensor:
    return sizes.cumsum(0) - sizes


def _mirror(positions: Tensor, size: Tensor) -> Tensor:
    phase = positions % (2 * size)
    return torch.minimum(phase, 2 * size - 1 - phase)
