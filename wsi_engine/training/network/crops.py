"""Random crops of labelled images, as other labs might have stained and scanned them."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from wsi_engine.imaging.pixels import as_image, magenta
from wsi_engine.imaging.stains import STAINS_FROM_DENSITY
from wsi_engine.labels import Truth
from wsi_engine.models.network import CELL, INPUT_SHRINK
from wsi_engine.training.fields import Example

SIDE = 192
OUTPUT_SHRINK = CELL // INPUT_SHRINK
BRIGHT_WEIGHT = 0.15  # lumens teach little, and masks disagree about them
CANCER_PATCH_SHARE = 0.4
SPLICED_SHARE = 0.5
TRIMMED_SHARE = 0.25
DENSITY = -np.log(np.arange(256, dtype=np.float32).clip(2) / 255)


class Picture(NamedTuple):
    """An example at the network's pixel size."""

    rgb: np.ndarray
    truth: np.ndarray
    density: np.ndarray  # the mean optical density of its tissue
    group: str
    pool: tuple[str, int]  # its dataset, and its truth if it is a patch
    share: float

    @classmethod
    def of(cls, example: Example) -> "Picture":
        rgb = np.ascontiguousarray(
            np.asarray(as_image(example.rgba[example.scored.slices]).reduce(INPUT_SHRINK))[..., :3]
        )
        truth = np.ascontiguousarray(example.truth[example.scored.slices][::INPUT_SHRINK, ::INPUT_SHRINK])
        colors = rgb[::4, ::4].reshape(-1, 3)
        stained = colors[magenta(colors) > 12]
        density = DENSITY[stained if len(stained) > 20 else colors].mean(axis=0).clip(0.08)
        patch_truth, share = int(truth[0, 0]) * example.is_patch, example.dataset.share
        if patch_truth:
            share *= CANCER_PATCH_SHARE if patch_truth & Truth.CANCER else 1 - CANCER_PATCH_SHARE
        return cls(rgb, truth, density, example.group, (repr(example.dataset), patch_truth), share)


class Batch(NamedTuple):
    rgb: np.ndarray
    truth: np.ndarray
    weight: np.ndarray
    is_cancer_patch: np.ndarray


class Crops:
    def __init__(self, pictures: Sequence[Picture], seed: int) -> None:
        self.random = np.random.default_rng(seed)
        pools = defaultdict(list)
        for picture in pictures:
            pools[picture.pool].append(picture)
        self.pools = list(pools.values())
        self.pictures = [picture for pool in self.pools for picture in pool]
        self.cumulative = np.cumsum(np.concatenate([_chances(pool) for pool in self.pools]))

    def batch(self, size: int) -> Batch:
        """One draw from each stretch of the pictures, so that every batch has the same mixture."""
        draws = (np.arange(size) + self.random.random(size)) / size * self.cumulative[-1]
        crops = [self._crop(self.pictures[index]) for index in np.searchsorted(self.cumulative, draws)]
        return self._splice(Batch(*map(np.stack, zip(*crops, strict=True))))

    def _splice(self, batch: Batch) -> Batch:
        """Lay a strip of one crop over another. A gland must be judged by itself, not by the tissue beside it."""
        spliced = Batch(*(array.copy() for array in batch))
        cells = SIDE // OUTPUT_SHRINK
        for index in np.flatnonzero(self.random.random(len(batch.rgb)) < SPLICED_SHARE):
            other, width, axis = self.random.integers([0, cells // 4, 0], [len(batch.rgb), cells // 2 + 1, 2])
            for target, source, scale in zip(spliced[:3], batch[:3], (OUTPUT_SHRINK, 1, 1), strict=True):
                target[index].swapaxes(0, axis)[: width * scale] = source[other].swapaxes(0, axis)[: width * scale]
            spliced.is_cancer_patch[index] = False
        return spliced

    def _crop(self, picture: Picture) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        image, truth = self._cut(picture)
        weight = np.where(np.asarray(image.convert("L").reduce(OUTPUT_SHRINK)) > 215, BRIGHT_WEIGHT, 1)
        rgb = np.asarray(self._rescan(self._restain(np.asarray(image), picture.density)))
        if self.random.random() >= TRIMMED_SHARE:
            return rgb, np.asarray(truth), weight.astype(np.float32), bool(picture.pool[1] & Truth.CANCER)
        glass = self._glass()
        weight[glass[OUTPUT_SHRINK // 2 :: OUTPUT_SHRINK, OUTPUT_SHRINK // 2 :: OUTPUT_SHRINK]] = 0
        return np.where(glass[..., None], np.uint8(255), rgb), np.asarray(truth), weight.astype(np.float32), False

    def _glass(self) -> np.ndarray:
        """One side of a ragged line. Without these, the edge of a section passes for the lining of a benign gland."""
        angle, (ys, xs) = self.random.uniform(0, 2 * np.pi), np.ogrid[-SIDE // 2 : SIDE // 2, -SIDE // 2 : SIDE // 2]
        along, across = xs * np.cos(angle) + ys * np.sin(angle), ys * np.cos(angle) - xs * np.sin(angle)
        edge = self.random.uniform(0.1, 0.4) * SIDE + self.random.normal(0, self.random.uniform(0, 8), 20)
        return across > np.interp(along, np.linspace(-SIDE, SIDE, len(edge)), edge)

    def _cut(self, picture: Picture) -> tuple[Image.Image, Image.Image]:
        """A square around a labelled point, a little stretched, and turned or flipped."""
        zoom, stretch = self.random.uniform(-1, 1, 2) * (0.22, 0.07)
        sides = (SIDE * np.exp([zoom + stretch, zoom - stretch])).astype(int)
        labelled = np.argwhere(picture.truth[::8, ::8]) * 8
        center = self.random.choice(labelled) if len(labelled) else np.zeros(2, int)
        corner = np.clip(center - sides // 2, 0, np.maximum(picture.truth.shape - sides, 0))
        box = tuple(slice(start, start + side) for start, side in zip(corner, sides, strict=True))
        margins = [(0, side - size) for side, size in zip(sides, picture.truth[box].shape, strict=True)]
        image = Image.fromarray(np.pad(picture.rgb[box], [*margins, (0, 0)], "symmetric")).resize((SIDE, SIDE))
        truth = Image.fromarray(np.pad(picture.truth[box], margins, "symmetric"))
        truth = truth.resize((SIDE // OUTPUT_SHRINK,) * 2, Image.Resampling.NEAREST)
        turn = int(self.random.integers(len(Image.Transpose) + 1))
        if turn == len(Image.Transpose):
            return image, truth
        return image.transpose(Image.Transpose(turn)), truth.transpose(Image.Transpose(turn))

    def _restain(self, rgb: np.ndarray, density: np.ndarray) -> Image.Image:
        """Move toward another picture's colors, so that color gives no class away, and vary the two dyes."""
        random = self.random
        pool = self.pools[random.integers(len(self.pools))]
        pull = random.uniform(0.5, 1) * (random.random() < 0.75)
        strength = (pool[random.integers(len(pool))].density / density) ** pull * np.exp(random.normal(0, 0.12))
        dyes = np.linalg.inv(STAINS_FROM_DENSITY) + random.normal(0, 0.05, (3, 3))
        mixing = STAINS_FROM_DENSITY * np.exp(random.normal(0, [0.22, 0.22, 0.3])) @ dyes * strength
        mixed = (DENSITY[rgb].reshape(-1, 3) @ mixing.astype(np.float32)).clip(1e-3)
        contrasted = 0.5 * (2 * mixed) ** np.float32(np.exp(random.normal(0, 0.15)))
        light = 255 * random.uniform(0.93, 1.04) * random.normal(1, 0.01, 3)
        return Image.fromarray((np.exp(-contrasted) * light).clip(0, 255).astype(np.uint8).reshape(rgb.shape))

    def _rescan(self, image: Image.Image) -> Image.Image:
        random, optics = self.random, self.random.random()
        if optics < 0.35:
            image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1)))
        elif optics < 0.65:
            image = image.filter(ImageFilter.UnsharpMask(random.uniform(0.7, 2), int(random.integers(30, 130)), 0))
        if random.random() < 0.3:
            buffer = io.BytesIO()
            image.save(buffer, "JPEG", quality=int(random.integers(55, 95)))
            image = Image.open(buffer)
        return image


def _chances(pool: Sequence[Picture]) -> np.ndarray:
    """A large group counts for less than its size, and pictures of benign glands, which are scarce, count double."""
    sizes = Counter(picture.group for picture in pool)
    chances = np.array([sizes[each.group] ** -0.6 * (1 + ((each.truth == Truth.BENIGN).mean() > 0.1)) for each in pool])
    return chances / chances.sum() * pool[0].share
