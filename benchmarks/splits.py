"""The splits of the real data that the network's figures rest on.

Every choice of architecture and recipe is made on the development set: RINGS and every fourth PANDA slide. Nothing in
it is ever scored as a test. The operating point comes from RINGS alone, so no left-out lab helps to choose it.
"""

from pathlib import Path

from wsi_engine.models.base import MPP
from wsi_engine.models.file import Provenance, load_model, save_model
from wsi_engine.training.discovery import find_fields
from wsi_engine.training.folds import split_fields
from wsi_engine.training.recipe import read_recipe

RECIPES = Path(__file__).parents[1] / "recipes"
LABS = "arvaniti", "panda", "tolkach"  # each is left out together with a third of the Cedars groups
STEPS = 1200  # a third of the recipe's; each split trains for about 20 minutes on one core


class Splits:
    """`left_out` has, for the name of each split, the fields that its network never sees."""

    def __init__(self, client, data, work, steps=STEPS):
        self.recipe, self.work, self.steps = read_recipe(RECIPES / "network.toml"), work, steps
        self.fields = find_fields(client, self.recipe.datasets(data), MPP)
        panda, cedars = self.of("panda"), self.of("cedars")
        truths = {field.labels for field in panda}
        slides = [sorted({field.group for field in panda if field.labels == truth}) for truth in truths]
        self.development_slides = {slide for kind in slides for slide in kind[::4]}
        self.left_out = {"development": self.of("rings") + [f for f in panda if f.group in self.development_slides]}
        for lab, groups in zip(LABS, split_fields(client, cedars, MPP, len(LABS)), strict=True):
            self.left_out[lab] = self.of(lab) + [field for field in cedars if field.group in groups]
        self.left_out["cedars"] = cedars  # for the patterns, of which it is one of three labs

    def cedars(self, split):
        return [field for field in self.left_out[split] if field.dataset.lab == "cedars"]

    def of(self, lab):
        return [field for field in self.fields if field.dataset.lab == lab]

    def models(self, split):
        """The files of a split's `network` and `fast`, at the recipe's operating points. Trained weights are reused."""
        trained = self.work / f"{split}.wsimodel"
        if not trained.exists():
            from wsi_engine.training.network.fit import NetworkTrainer

            trainer = NetworkTrainer(self.recipe.model_copy(update={"steps": self.steps}))
            hidden = {field.image for field in self.left_out[split]}
            pictures = [trainer.sample(field.load(MPP), 1) for field in self.fields if field.image not in hidden]
            save_model(trained, trainer.fit(pictures)[0], Provenance())
        network = load_model(trained).model.adjusted(self.recipe.model)
        models = {"network": network, "fast": network.without_judge().adjusted(load_model("fast").model.settings)}
        for name, model in models.items():
            save_model(self.work / f"{split}-{name}.wsimodel", model, Provenance())
        return {name: self.work / f"{split}-{name}.wsimodel" for name in models}
