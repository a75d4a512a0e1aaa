"""Labelled examples as the network sees them: standard glass and stain, at 1 µm a pixel."""

from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.exposure import standardize
from wsi_engine.imaging.pixels import as_image
from wsi_engine.models.network_parts import INPUT_SHRINK
from wsi_engine.training.fields import Example

PATTERN_SHIFT = 3


class Picture(NamedTuple):
    pixels: np.ndarray  # shape (height, width, 4): red, green, blue, and Truth with Pattern above it
    density: float  # of its stain before it was made standard
    group: str
    dataset: str
    lab: str
    share: float  # of its dataset

    @classmethod
    def of(cls, example: Example) -> "Picture":
        dataset, exposure = example.dataset, example.stain.exposure
        pixels = np.array(as_image(standardize(example.rgba[example.scored.slices], exposure)).reduce(INPUT_SHRINK))
        labels = example.truth | example.patterns << PATTERN_SHIFT
        pixels[..., 3] = labels[example.scored.slices][::INPUT_SHRINK, ::INPUT_SHRINK]
        lab = dataset.lab or str(dataset.path)
        return cls(
            pixels=pixels,
            density=exposure.density,
            group=example.group,
            dataset=repr(dataset),
            lab=lab,
            share=dataset.share,
        )
