"""Crops as other labs might have stained and scanned them. All have the shape (crop, 3, height, width)."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wsi_engine.imaging.stains import STAINS_FROM_DENSITY
from wsi_engine.training.network.chance import Chance

JPEG_BLOCK = 8


def restain(density: Tensor, hues: Tensor, chance: Chance) -> Tensor:
    """Turn optical densities into levels, with the given hues, other dyes, and an error in the measured exposure."""
    to_stains, dyes, _ = _constants(chance.device)
    amounts = chance.normal(0.2, 1, 3).exp()
    mixing = to_stains * amounts @ (dyes + chance.normal(0.06, 3, 3))
    mixed = torch.einsum("bchw,bcd->bdhw", density, mixing) * hues * chance.normal(0.13).exp()
    mixed = mixed.mean(1, keepdim=True).lerp(mixed, chance.normal(0.2).exp())  # saturation
    contrasted = 0.5 * (2 * mixed.clamp(min=0)) ** chance.normal(0.15).exp()
    glass = chance.normal(0.03) + chance.normal(0.015, 3, 1, 1)
    return 255 * (-(contrasted + glass).clamp(min=0)).exp()


def rescan(rgb: Tensor, chance: Chance) -> Tensor:
    """Change the resolution, sharpness, color resolution, noise and compression."""
    for factor, share in ((2, 0.12), (3, 0.05)):
        coarse = functional.interpolate(functional.avg_pool2d(rgb, factor), scale_factor=factor, mode="bilinear")
        rgb = torch.where(chance.coin(share), coarse, rgb)
    blurred = functional.avg_pool2d(rgb, 3, 1, 1, count_include_pad=False)
    luma, blurred_luma = rgb.mean(1, keepdim=True), blurred.mean(1, keepdim=True)
    chroma = (rgb - luma).lerp(blurred - blurred_luma, chance.uniform(-0.7, 1))
    luma = luma.lerp(blurred_luma, chance.uniform(-1.3, 0.8))
    luma = luma + chance.normal(1, *luma.shape[1:]) * chance.uniform(-3, 4).clamp(min=0)
    luma = torch.where(chance.coin(0.3), _compress(luma, chance.uniform(1, 5)), luma)
    return (luma + chroma).clamp(0, 255)


def _compress(luma: Tensor, step: Tensor) -> Tensor:
    """Round each block's cosine transform as JPEG does, more coarsely at high frequencies."""
    cosines = _constants(luma.device)[2]
    blocks = luma[:, 0].unflatten(2, (-1, JPEG_BLOCK)).unflatten(1, (-1, JPEG_BLOCK))
    frequency = torch.arange(JPEG_BLOCK, device=luma.device)
    steps = step[..., None] * (1 + 0.7 * (frequency[:, None, None] + frequency))
    spectrum = torch.einsum("brycx,uy,vx->brucv", blocks, cosines, cosines)
    return torch.einsum("brucv,uy,vx->brycx", (spectrum / steps).round() * steps, cosines, cosines).reshape(luma.shape)


@cache
def _constants(device: torch.device) -> tuple[Tensor, ...]:
    """Return the matrices from densities to stains and back, and the orthonormal cosine transform."""
    frequency, position = np.ogrid[:JPEG_BLOCK, :JPEG_BLOCK]
    cosines = np.cos(math.pi * frequency * (position + 0.5) / JPEG_BLOCK)
    matrices = (
        STAINS_FROM_DENSITY,
        np.linalg.inv(STAINS_FROM_DENSITY),
        cosines / np.linalg.norm(cosines, axis=1)[:, None],
    )
    return tuple(torch.tensor(matrix, dtype=torch.float32, device=device) for matrix in matrices)
