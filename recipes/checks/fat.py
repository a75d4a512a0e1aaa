"""The network that finds fat. It runs over whole slides, so it is tiny, and reads the green channel alone."""

import io

import numpy as np
import torch
from scipy import ndimage
from torch import nn
from torch.nn import functional

from recipes.checks.pictures import as_scanned, drawing, drawn_cells
from wsi_engine.models.checks import FAT_CELL, MPP
from wsi_engine.training.network.chance import Chance

SIDE, BATCH, STEPS, RATE = 96, 48, 5000, 4e-3
FAT = {"tolkach fat": 6, "colon fat": 1, "drawn fat": 1}  # how often each set is drawn from
NOT_FAT = {
    **{"tolkach non-cancer": 6, "tolkach cancer": 3, "tolkach stroma": 4, "tolkach fields": 1, "panda": 2, "rings": 3},
    **{"cedars": 2, "arvaniti": 2, "colon odd": 1, "colon even": 1, "drawn lumens": 1, "drawings": 1},
}
FALSE_FAT_WEIGHT = 3  # prostate taken for fat is lost from the denominator


def _layer(inputs, outputs, size=3, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - stride + 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class FatNetwork(nn.Module):
    """Green levels, shape (crop, height, width), to the log-odds of fat every FAT_CELL pixels."""

    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(_layer(1, 16, 8, 4), _layer(16, 24, 4, 2))
        self.coarse = nn.Sequential(_layer(24, 32, 4, 2), _layer(32, 32), _layer(32, 24))
        self.head = nn.Sequential(_layer(24, 16, 1), nn.Conv2d(16, 1, 1))

    def forward(self, green):
        fine = self.fine(((263 - green[:, None].float()) / 64).sqrt())  # the root brings out faint membranes
        return self.head(fine + functional.interpolate(self.coarse(fine), scale_factor=2.0, mode="bilinear"))[:, 0]


def train_fat(sets, random):
    """Return the network as ONNX. It learns from crops that are pieced together of fat, other tissue and glass."""
    sets = sets | {
        "drawn fat": [drawn_cells(random, is_fat=True) for _ in range(100)],
        "drawn lumens": [drawn_cells(random, is_fat=False) for _ in range(100)],
        "drawings": [drawing(random) for _ in range(200)],
    }
    fat, others = ([sets[name] for name in kind if name in sets for _ in range(kind[name])] for kind in (FAT, NOT_FAT))
    fields = [ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), random.uniform(14, 40)) for _ in range(500)]

    def cut(choices):
        pictures = choices[random.integers(len(choices))]
        return pictures[random.integers(len(pictures))].crop(random, SIDE, MPP * 2 ** random.uniform(-0.5, 0.5))

    def patch(share):
        field = fields[random.integers(len(fields))]
        return field <= np.quantile(field[::4, ::4], share) + (share == 1)

    def example():
        rgb, is_fat = cut(others), np.zeros((SIDE, SIDE), bool)
        if random.random() < 0.45:
            is_fat = patch(min(random.uniform(0.25, 1.4), 1))
            rgb = np.where(is_fat[..., None], cut(fat), rgb)
        elif random.random() < 0.3:
            rgb = np.where(patch(0.5)[..., None], cut(others), rgb)
        is_glass = patch(min(random.uniform(0.2, 1.3), 1)) & (random.random() < 0.33)
        return rgb | is_glass[..., None] * np.uint8(255), is_fat & ~is_glass

    def shade():
        """Return the faint steps, streaks and grain of a scanner's glass, in gray levels."""
        grain = random.normal(size=(SIDE // 4, SIDE // 4)).repeat(4, 0).repeat(4, 1) + random.normal(size=(SIDE, SIDE))
        streaks = random.normal(size=SIDE // 2).repeat(2)
        steps = sum(patch(random.random()) * random.exponential(3) for _ in range(2))
        return ((grain + streaks) * random.exponential(0.7) + steps).clip(0) * (random.random() < 0.7)

    network, chance = FatNetwork(), Chance(BATCH, 0, torch.device("cpu"))
    optimizer = torch.optim.AdamW(network.parameters(), RATE, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=STEPS)
    for step in range(STEPS):
        if step % 4 == 0:  # cutting costs more than learning, so each batch is shown in four turns
            crops, masks = zip(*(example() for _ in range(BATCH)), strict=True)
            shades = torch.tensor(np.array([shade() for _ in crops], np.float32))
            green = (as_scanned(crops, chance, 0.3)[:, 1] * (1 - shades / 255)).round()
            target = functional.avg_pool2d(torch.from_numpy(np.stack(masks)).float(), FAT_CELL)
        green, target = green.rot90(1, (1, 2)), target.rot90(1, (1, 2))
        weights = FALSE_FAT_WEIGHT + (1 - FALSE_FAT_WEIGHT) * target.ceil()
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(network(green), target, weights).backward()
        optimizer.step()
        schedule.step()
    onnx, sides = io.BytesIO(), {"pixels": {1: "height", 2: "width"}, "fat": {1: "rows", 2: "columns"}}
    names = {"input_names": ["pixels"], "output_names": ["fat"], "dynamic_axes": sides}
    torch.onnx.export(network.eval(), (green[:1].byte(),), onnx, opset_version=20, dynamo=False, **names)
    return {"fat.onnx": np.frombuffer(onnx.getvalue(), np.uint8)}
