"""Full training: the two parts of a network learn from the same crops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from wsi_engine.models.network import NetworkHeader, NetworkModel
from wsi_engine.models.network_parts import INPUT_SHRINK, GlandShape, JudgeShape
from wsi_engine.training.fields import Example
from wsi_engine.training.network.architecture import GlandNetwork
from wsi_engine.training.network.atlas import Atlas
from wsi_engine.training.network.crops import SIDE, Crops
from wsi_engine.training.network.export import export_glands, export_judge
from wsi_engine.training.network.grading import with_patterns
from wsi_engine.training.network.judge import Judge
from wsi_engine.training.network.learning import Learner, learn
from wsi_engine.training.network.pictures import Picture
from wsi_engine.training.recipe import JudgeRecipe, Recipe
from wsi_engine.training.tissue import TissueTrainer

EXPORT_CROPS = 64
LEAST_EPITHELIUM = 0.3


@dataclass
class NetworkTrainer(TissueTrainer):
    recipe: Recipe

    def sample(self, example: Example, fields: int) -> Picture:
        return Picture.of(example)

    def fit(self, samples: Sequence[Picture]) -> tuple[NetworkModel, dict[str, float]]:
        atlas = Atlas(samples, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
        with _seeded_torch(self.recipe.model.seed):
            glands, judge = train_networks(self.recipe, atlas)
            crops = Crops(atlas, size=EXPORT_CROPS, mining=0, seed=self.recipe.model.seed).batch().rgb
            model = assemble(self.recipe, glands, judge, crops.cpu())
        return graded(model, self.recipe, samples), {"steps": self.recipe.steps}


def graded(model: NetworkModel, recipe: Recipe, pictures: Sequence[Picture]) -> NetworkModel:
    if not recipe.judge:
        return model
    plan = recipe.judge
    return with_patterns(model, pictures, token_um=plan.token_um, batches=plan.pattern_batches, seed=recipe.model.seed)


@contextmanager
def _seeded_torch(seed: int) -> Iterator[None]:
    """Seed torch and spare it slow denormal numbers, for the block alone."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)


def train_networks(recipe: Recipe, atlas: Atlas) -> tuple[GlandNetwork, Judge | None]:
    """Train the recipe's networks, and return them on the CPU."""
    glands = GlandNetwork()
    if recipe.pretrained:
        glands.start_from(_download(recipe.pretrained))
    glands.to(atlas.device, memory_format=torch.channels_last)
    learners = [Learner(glands, glands.learning_rates(recipe.encoder_rate, recipe.decoder_rate), atlas, recipe.steps)]
    if recipe.judge:
        learners.append(_judge_learner(recipe.judge, recipe.decoder_rate, atlas, recipe.steps))
    learn(learners, Crops(atlas, size=recipe.batch, mining=recipe.mining, seed=recipe.model.seed + 1), recipe.steps)
    return glands.cpu(), learners[1].network.cpu() if recipe.judge else None


def _judge_learner(plan: JudgeRecipe, decoder_rate: float, atlas: Atlas, steps: int) -> Learner:
    judge = Judge(layers=plan.layers, token_um=plan.token_um)
    if plan.pretrained:
        judge.start_from(_download(plan.pretrained))
    return Learner(judge, judge.learning_rates(plan.encoder_rate, decoder_rate / 3), atlas, steps)


def _download(repository: str) -> dict[str, torch.Tensor]:
    return load_file(hf_hub_download(repository, "model.safetensors"))


def assemble(recipe: Recipe, glands: GlandNetwork, judge: Judge | None, crops: torch.Tensor) -> NetworkModel:
    """Return a model whose logits are a weighted mean of its parts'. `crops` show the range of each layer's values."""
    onnx, head = export_glands(glands, crops)
    arrays, judge_shape = {"onnx": np.frombuffer(onnx, np.uint8), "head": head}, None
    if judge and recipe.judge:
        judge_onnx, judge_head, stroma = export_judge(judge, crops)
        say = np.array([[recipe.judge.epithelium_weight], [recipe.judge.cancer_weight]], np.float32)
        own, judged = head * (1 - say), judge_head * say
        both = np.column_stack([own[:, :-1], judged[:, :-1], own[:, -1] + judged[:, -1]])
        arrays |= {"head": both, "gate": head, "judge.onnx": np.frombuffer(judge_onnx, np.uint8), "stroma": stroma}
        judge_shape = JudgeShape(window=SIDE * INPUT_SHRINK, descriptors=len(stroma), least_epithelium=LEAST_EPITHELIUM)
    shapes = {"glands": GlandShape(descriptors=head.shape[1] - 1), "judge": judge_shape}
    return NetworkModel(NetworkHeader.model_validate(dict(recipe.model, exposure="standard", **shapes)), arrays)
