"""The training loop."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from wsi_engine.training.network.atlas import Atlas
from wsi_engine.training.network.crops import Crops
from wsi_engine.training.network.loss import PartialLabelLoss

WARM_UP = 0.08  # of the steps
WEIGHT_DECAY = 0.03
REWEIGHINGS = 8  # how often the crops follow what the learners have seen

log = logging.getLogger(__name__)


def half_precision(device: torch.device) -> torch.autocast:
    """Use 16-bit products, where the processor has them."""
    is_native = device.type == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


class Learner:
    """A network with its optimizer, and a running mean of its weights."""

    def __init__(self, network: nn.Module, rates: dict[nn.Parameter, float], atlas: Atlas, steps: int) -> None:
        self.network = network.to(atlas.device)
        groups = defaultdict(list)
        for values, rate in rates.items():
            groups[rate, WEIGHT_DECAY * (values.ndim in (2, 4))].append(values)
        options = [{"params": values, "lr": rate, "weight_decay": decay} for (rate, decay), values in groups.items()]
        self.optimizer = torch.optim.AdamW(options, fused=True)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer,
            lambda step: min((step + 1) / (WARM_UP * steps), 1) * (0.55 + 0.45 * math.cos(math.pi * step / steps)),
        )
        self.loss = PartialLabelLoss(int(atlas.labs.max()) + 1, atlas.device)
        self.weights = [values for values in network.state_dict().values() if values.is_floating_point()]
        self.means = [values.clone() for values in self.weights]
        self.average = get_ema_multi_avg_fn(1 - 6 / steps)


def learn(learners: Sequence[Learner], crops: Crops, steps: int) -> None:
    """Train networks on the same crops, each with its own loss, and leave them with their mean weights."""
    for step in range(1, steps + 1):
        batch, losses, votes = crops.batch(), [], []
        for learner in learners:
            with half_precision(crops.atlas.device):
                logits = learner.network(batch.rgb)
            losses.append(learner.loss(logits, batch))
            votes.append(logits.detach().float())
            learner.optimizer.zero_grad()
            losses[-1].backward()
            nn.utils.clip_grad_norm_(learner.network.parameters(), 2)
            learner.optimizer.step()
            learner.schedule.step()
            learner.average(learner.means, learner.weights, step)
        crops.atlas.note(batch.cells, torch.stack(votes).mean(0), batch.weights)
        if step % math.ceil(steps / REWEIGHINGS) == 0:
            crops.weigh()
        if step % 100 == 0:
            log.info("step %d of %d: loss %s", step, steps, ", ".join(f"{loss.item():.3f}" for loss in losses))
    for learner in learners:
        for values, mean in zip(learner.weights, learner.means, strict=True):
            values.copy_(mean)
        learner.network.eval()
