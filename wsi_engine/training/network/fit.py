"""The training loop, with masks as dense labels and patches as weak ones."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from wsi_engine.labels import Truth
from wsi_engine.models.file import Provenance
from wsi_engine.models.network import MPP, NetworkModel
from wsi_engine.training.fields import Example
from wsi_engine.training.network.architecture import GlandNetwork
from wsi_engine.training.network.crops import Batch, Crops, Picture
from wsi_engine.training.network.export import export
from wsi_engine.training.recipe import Recipe

ENCODER = "conv1", "bn1", "layer"
BENIGN_WEIGHT = 1.5
CANCER_PATCH_WEIGHT = 0.7  # it may also hold benign glands
FALSE_CANCER_WEIGHT = 0.5
MISSED_CANCER_WEIGHT = 0.08

log = logging.getLogger(__name__)


class NetworkTrainer(NamedTuple):
    recipe: Recipe

    @property
    def mpp(self) -> float:
        return MPP

    @property
    def inherited(self) -> Provenance:
        return Provenance()

    def sample(self, example: Example, fields: int) -> Picture:
        return Picture.of(example)

    def fit(self, samples: Sequence[Picture]) -> tuple[NetworkModel, dict[str, float]]:
        recipe, crops = self.recipe, Crops(samples, self.recipe.model.seed)
        torch.manual_seed(recipe.model.seed)
        torch.set_flush_denormal(True)
        network = GlandNetwork()
        if recipe.pretrained:
            network.load_state_dict(load_file(hf_hub_download(recipe.pretrained, "model.safetensors")), strict=False)
        network.to(memory_format=torch.channels_last)
        halves = [
            {"params": [value for name, value in network.named_parameters() if name.startswith(ENCODER) == is_encoder]}
            for is_encoder in (True, False)
        ]
        optimizer = torch.optim.AdamW(halves, weight_decay=0.02, fused=True)
        rates = [recipe.encoder_rate, recipe.decoder_rate]
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, rates, recipe.steps, pct_start=0.08, cycle_momentum=False
        )
        average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(1 - 8 / recipe.steps), use_buffers=True)
        for name, layer in network.named_children():  # the pretrained statistics carry over to other labs better
            layer.train(not (recipe.pretrained and name.startswith(ENCODER)))
        for step in range(1, recipe.steps + 1):
            batch = crops.batch(recipe.batch)
            loss = partial_label_loss(network(torch.from_numpy(batch.rgb)), batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            average.update_parameters(network)
            if step % 100 == 0:
                log.info("step %d of %d: loss %.3f", step, recipe.steps, loss.item())
        network.load_state_dict(average.module.state_dict())
        onnx, head = export(network.eval(), [crops.batch(recipe.batch).rgb for _ in range(8)])
        return NetworkModel(recipe.model, onnx, head), {"steps": recipe.steps}


def partial_label_loss(logits: Tensor, batch: Batch) -> Tensor:
    """A label that allows stroma teaches only the cancer logit, and only where the network sees epithelium."""
    truth, weight, is_cancer_patch = map(torch.from_numpy, batch[1:])
    epithelium, cancer = logits.unbind(1)

    def holds(value: Truth) -> Tensor:
        return weight * (truth == int(value))

    def mean(losses: Tensor, weights: Tensor) -> Tensor:
        return (losses * weights).sum() / weights.sum().clamp(min=1)

    def entropy(logit: Tensor, target: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logit, 0.02 + 0.96 * target, reduction="none")

    exact = holds(Truth.STROMA) + holds(Truth.BENIGN) + holds(Truth.CANCER)
    loss = mean(entropy(epithelium, truth != int(Truth.STROMA)), exact)
    weak = BENIGN_WEIGHT * holds(Truth.NOT_CANCER) + CANCER_PATCH_WEIGHT * holds(Truth.TUMOR_REGION)
    glands = BENIGN_WEIGHT * holds(Truth.BENIGN) + holds(Truth.CANCER) + weak * (epithelium.detach().sigmoid() + 0.05)
    loss = loss + mean(entropy(cancer, truth & int(Truth.CANCER) > 0), glands)
    called = epithelium.sigmoid() * cancer.sigmoid()
    loss = loss + FALSE_CANCER_WEIGHT * mean(-(1 - called + 1e-4).log(), holds(Truth.NOT_CANCER))
    if is_cancer_patch.any():  # at least a quarter of such a patch should be called cancer
        patches = called[is_cancer_patch].flatten(1)
        likeliest = patches.topk(patches.shape[1] // 4).values.mean(1)
        loss = loss - MISSED_CANCER_WEIGHT * (likeliest + 1e-4).log().mean()
    return loss
