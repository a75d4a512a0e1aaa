"""The `texture` model: an SVM finds epithelium, and a random forest calls it benign or cancer."""

from collections.abc import Mapping

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import LatticeBox
from wsi_engine.imaging.interpolation import interpolate, linear_taps
from wsi_engine.models.base import FeatureMaps, join_stages, sigmoid
from wsi_engine.models.forest import Forest
from wsi_engine.models.svm import SLOPE, Svm
from wsi_engine.models.texture_descriptors import TextureExtractor
from wsi_engine.settings import TextureSettings


class TextureModel(TextureExtractor):
    kind = "texture"
    extractor = ""  # its descriptors are not scored again

    def __init__(self, settings: TextureSettings, svm: Svm, forest: Forest) -> None:
        super().__init__(settings)
        if not (svm.fits(self.stroma_stage.length) and forest.fits(self.gland_stage.length)):
            raise ValueError("its classifiers do not fit its descriptors")
        self.svm, self.forest = svm, forest

    @classmethod
    def from_parts(cls, settings: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> "TextureModel":
        svm = Svm(*(arrays[f"svm.{name}"] for name in Svm._fields))
        forest = Forest(*(arrays[f"forest.{name}"] for name in Forest._fields))
        return cls(TextureSettings.model_validate(settings), svm, forest)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"svm": self.svm._asdict(), "forest": self.forest._asdict()}
        return {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}

    def predict_probabilities(self, descriptors: FeatureMaps, points: LatticeBox) -> np.ndarray:
        return join_stages(self.epithelium(descriptors, points), self.cancer(descriptors, points))

    def epithelium(self, descriptors: FeatureMaps, points: LatticeBox) -> np.ndarray:
        histograms = self.stroma_stage.at(descriptors, points, self.settings.lattice_step)
        decisions = self.svm.decide(histograms.reshape(-1, histograms.shape[2]))
        return sigmoid(SLOPE * decisions).reshape(points.shape)

    def cancer(self, descriptors: FeatureMaps, points: LatticeBox) -> np.ndarray:
        """Return the forest's vote. It works at half resolution, so on every other point of the lattice."""
        step = 2 * self.settings.lattice_step
        voting = descriptors.image.cells(step)
        rows = linear_taps(np.arange(points.top, points.bottom) / 2, voting.bottom - 1)
        columns = linear_taps(np.arange(points.left, points.right) / 2, voting.right - 1)
        voters = Box(columns.start, rows.start, columns.stop, rows.stop)
        texture = self.gland_stage.at(descriptors, voters, step)
        votes = self.forest.vote(texture.reshape(-1, texture.shape[2])).reshape(*voters.shape, 1)
        return interpolate(votes, rows, columns, voters.top, voters.left)[..., 0]
