"""The splits of the real data that the network's figures rest on.

Every choice of architecture, recipe and operating point is made on the development set: RINGS and every
fourth PANDA slide. Nothing in it is ever scored as a test.
"""

from pathlib import Path

from wsi_engine.models.file import Provenance, load_model, save_model
from wsi_engine.models.network import MPP, NetworkModel
from wsi_engine.training.discovery import find_fields
from wsi_engine.training.folds import split_fields
from wsi_engine.training.train import prepare

RECIPE = Path(__file__).parents[1] / "recipes" / "network.toml"
FOLDS = 3


class Splits:
    def __init__(self, client, data):
        datasets, self.trainer = prepare(data, None, {"recipe": RECIPE})
        self.fields = find_fields(client, datasets, MPP)
        slides = [
            sorted({field.group for field in self.of("panda-patches") if field.labels == truth})
            for truth in sorted({field.labels for field in self.of("panda-patches")})
        ]
        tuning_slides = {slide for kind in slides for slide in kind[::4]}
        self.development = tuning_slides | {field.group for field in self.of("rings")}
        self.arvaniti = {field.group for field in self.of("arvaniti-patches")}
        tested = [slide for kind in slides for slide in kind if slide not in tuning_slides]
        cedars = split_fields(client, self.of("cedars"), MPP, FOLDS)
        self.folds = [groups | set(tested[fold::FOLDS]) for fold, groups in enumerate(cedars)]

    def of(self, name, groups=None):
        chosen = [field for field in self.fields if field.dataset.path.name == name]
        return [field for field in chosen if groups is None or field.group in groups]

    def train_without(self, client, groups, path):
        """A future of the network that saw neither these groups nor Arvaniti. An earlier one at `path` is reused."""
        fields = [field for field in self.fields if field.group not in groups | self.arvaniti]
        return client.submit(_train, self.trainer, _Opaque(fields), path, pure=False)


class _Opaque:
    def __init__(self, fields):
        self.fields = fields


def _train(trainer, opaque, path):
    if not path.exists():
        fitted, _ = trainer.fit([trainer.sample(field.load(MPP), 1) for field in opaque.fields])
        save_model(path, fitted, Provenance())
    model = load_model(path).model
    return NetworkModel(trainer.recipe.model, model.onnx, model.head)
