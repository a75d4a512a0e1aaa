"""Random numbers for a batch: one draw a crop, shaped to broadcast over (crop, channel, y, x)."""

import torch
from torch import Tensor


class Chance:
    def __init__(self, size: int, seed: int, device: torch.device) -> None:
        self.size, self.device = size, device
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.size, channels, 1, 1, generator=self.generator, device=self.device)

    def normal(self, sd: float, *shape: int) -> Tensor:
        return sd * torch.randn(self.size, *(shape or (1, 1, 1)), generator=self.generator, device=self.device)

    def coin(self, probability: float) -> Tensor:
        return self.uniform(0, 1) < probability
