"""The gland network: ResNet-18 up to its third stage, and a light decoder."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsi_engine.models.network_parts import STEM_STRIDE

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_SD = (58.395, 57.12, 57.375)
DESCRIPTOR_LENGTH = 48
ENCODER = "conv1", "bn1", "layer"


def normalize(rgb: Tensor) -> Tensor:
    """Scale levels of shape (crop, 3, height, width) as the pretrained weights expect."""
    channels = zip(rgb.unbind(1), IMAGENET_MEAN, IMAGENET_SD, strict=True)
    return torch.stack([(levels - mean) / sd for levels, mean, sd in channels], 1)


class Residual(nn.Module):
    """A basic ResNet block. Its attributes are named as in the pretrained weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        projection = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*(projection if stride > 1 else []))

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (change + self.downsample(features)).relu_()


def _mix(inputs: int, outputs: int, size: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _double(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


class GlandNetwork(nn.Module):
    """RGB at 1 µm a pixel to two logits every 6 µm: epithelium, and cancer if epithelium.

    The first convolution strides by 3 where ResNet's strides by 2. It still sees every pixel of a
    nucleus, while the rest costs less than half and sees half as far again.
    """

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, STEM_STRIDE, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Residual(64, 64), Residual(64, 64))
        self.layer2 = nn.Sequential(Residual(64, 128), Residual(128, 128))
        self.layer3 = nn.Sequential(Residual(128, 256), Residual(256, 256))
        self.from_coarse = _mix(256, 64, 1)
        self.from_middle = _mix(128, 64, 1)
        self.middle = _mix(64, DESCRIPTOR_LENGTH, 3)
        self.from_fine = _mix(64, DESCRIPTOR_LENGTH, 1)
        self.fine = _mix(DESCRIPTOR_LENGTH, DESCRIPTOR_LENGTH, 1)
        self.head = nn.Conv2d(DESCRIPTOR_LENGTH, 2, 1)

    def describe(self, scaled: Tensor) -> Tensor:
        stem = self.bn1(self.conv1(scaled)).relu_()
        fine = self.layer1(functional.max_pool2d(stem, 3, 2, 1))
        middle = self.layer2(fine)
        coarse = self.layer3(middle)
        merged = self.middle(_double(self.from_coarse(coarse)) + self.from_middle(middle))
        return self.fine(_double(merged) + self.from_fine(fine))

    def forward(self, rgb: Tensor) -> Tensor:
        return self.head(self.describe(normalize(rgb).contiguous(memory_format=torch.channels_last)))

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        """Take the weights of ResNet-18. Its batch statistics stay fixed, which carries over to other labs better."""
        self.load_state_dict(weights, strict=False)
        for name, layer in self.named_children():
            layer.train(not name.startswith(ENCODER))

    def learning_rates(self, encoder: float, decoder: float) -> dict[nn.Parameter, float]:
        return {values: encoder if name.startswith(ENCODER) else decoder for name, values in self.named_parameters()}
