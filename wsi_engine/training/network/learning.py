"""The training loop, and the teacher's reading of the atlas."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from wsi_engine.training.network.atlas import CELL_PIXELS, Atlas
from wsi_engine.training.network.crops import CELL_CENTERS, SIDE, Crops
from wsi_engine.training.network.loss import PartialLabelLoss

WARM_UP = 0.08  # of the steps
WEIGHT_DECAY = 0.03
REWEIGHINGS = 8  # how often the crops follow what the learners have seen
WINDOW_STEP = 28 * CELL_PIXELS  # the teacher's windows overlap

log = logging.getLogger(__name__)


def _half_precision(device: torch.device) -> torch.autocast:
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
            with _half_precision(crops.atlas.device):
                logits = learner.network(batch.rgb)
            losses.append(learner.loss(logits, batch))
            votes.append(logits.detach().float())
            learner.optimizer.zero_grad()
            losses[-1].backward()
            nn.utils.clip_grad_norm_(learner.network.parameters(), 2)
            learner.optimizer.step()
            learner.schedule.step()
            learner.average(learner.means, learner.weights, step)
        if not crops.atlas.is_taught:
            crops.atlas.note(batch.cells, torch.stack(votes).mean(0), batch.weights)
            if step % math.ceil(steps / REWEIGHINGS) == 0:
                crops.weigh()
        if step % 100 == 0:
            log.info("step %d of %d: loss %s", step, steps, ", ".join(f"{loss.item():.3f}" for loss in losses))
    for learner in learners:
        for values, mean in zip(learner.weights, learner.means, strict=True):
            values.copy_(mean)
        learner.network.eval()


@torch.no_grad()
def read_atlas(network: nn.Module, atlas: Atlas, batch: int) -> Tensor:
    """Return a network's logits for each cell: the mean over overlapping windows, each turned another way."""
    corners = [
        (picture, top, left)
        for picture, (height, width) in enumerate(atlas.shapes.tolist())
        for top in _window_starts(height)
        for left in _window_starts(width)
    ]
    axis = torch.arange(SIDE, device=atlas.device)
    centrality = (torch.minimum(axis, axis.flip(0)) + 1.0).clamp(max=SIDE / 4)
    say = (centrality[:, None] * centrality)[CELL_CENTERS]
    totals = torch.zeros(len(atlas.owners), 3, device=atlas.device)
    windows = torch.tensor(corners, device=atlas.device)
    for turn in range(2):
        for part in windows.split(batch):
            pictures, top, left = part.T[..., None, None]
            ys, xs = (top + axis[:, None]).expand(-1, -1, SIDE), (left + axis).expand(-1, SIDE, -1)
            rgb = atlas.read(pictures, ys, xs)[..., :3].permute(0, 3, 1, 2).float()
            with _half_precision(atlas.device):
                logits = network(rgb.rot90(turn, (2, 3))).float().rot90(-turn, (2, 3)).permute(0, 2, 3, 1)
            votes = torch.cat([logits, torch.ones_like(logits[..., :1])], -1) * say[..., None]
            cells = atlas.cells_at(pictures, ys[CELL_CENTERS], xs[CELL_CENTERS])
            totals.index_add_(0, cells.flatten(), votes.flatten(0, 2))
    return totals[:, :2] / totals[:, 2:].clamp(min=1e-6)


def _window_starts(size: int) -> list[int]:
    """Return where windows begin along one side of a picture, in whole cells.

    A small picture lies in the middle of one.
    """
    spare = math.ceil((size - SIDE) / CELL_PIXELS)
    if spare <= 0:
        return [spare // 2 * CELL_PIXELS]
    gaps = math.ceil(spare * CELL_PIXELS / WINDOW_STEP)
    return [spare * gap // gaps * CELL_PIXELS for gap in range(gaps + 1)]
