"""The network that tells prostate from other organs, and the true size of a pixel. It has the gland network's shape."""

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

from recipes.checks.pictures import THUMBNAIL_MPP, as_scanned, drawing, drawn_cells
from wsi_engine.imaging.stains import STAINS_FROM_DENSITY
from wsi_engine.models.checks import MPP, WINDOW
from wsi_engine.training.network.architecture import GlandNetwork
from wsi_engine.training.network.chance import Chance
from wsi_engine.training.network.export import export_glands
from wsi_engine.training.network.learning import half_precision
from wsi_engine.training.recipe import Recipe

BATCH, STEPS = 48, 3000
PROSTATE = {  # how often each set is drawn from
    **{"tolkach non-cancer": 2, "tolkach cancer": 2, "tolkach stroma": 1, "tolkach fields": 2, "panda": 4, "rings": 3},
    **{"cedars": 3, "arvaniti": 2, "biopsies": 2},
}
OTHER_ORGANS = {"colon odd": 3, "colon even": 3, "colon stroma": 1, "skin": 1, "head and neck": 1}
THUMBNAILS = {"thumbnails odd": 1, "thumbnails even": 1}
LARGEST_ERROR = 3.5  # in octaves, as are all errors of size
EXCHANGE = STAINS_FROM_DENSITY[:, [1, 0, 2]] @ np.linalg.inv(STAINS_FROM_DENSITY)  # hematoxylin for eosin


def train_likeness(sets, random):
    """Return the network as ONNX, and its head: the log-odds of another organ, and the error of the pixel size."""
    drawings = [drawing(random) for _ in range(600)] + [drawn_cells(random, is_fat=index % 2) for index in range(40)]
    prostate, organs, thumbnails = (
        [sets[name] for name in kind if name in sets for _ in range(kind[name])]
        for kind in (PROSTATE, OTHER_ORGANS, THUMBNAILS)
    )

    def pick(choices):
        pictures = choices[random.integers(len(choices))]
        return pictures[random.integers(len(pictures))]

    def example():
        """Return a crop, whether it is of another organ (NaN where that is not asked), and its error of size."""
        kind, error = random.random(), random.uniform(-0.4, 0.4)
        if kind < 0.1:
            return pick([drawings]).crop(random, WINDOW, MPP * 2 ** random.uniform(-1, 1)), 0, 0
        if kind < 0.15:
            return (
                pick(thumbnails).crop(random, WINDOW, THUMBNAIL_MPP * 2 ** random.uniform(-0.5, 0.5)),
                np.nan,
                LARGEST_ERROR,
            )
        if kind < 0.5:
            error = random.uniform(-LARGEST_ERROR, LARGEST_ERROR)
            while (picture := pick(prostate * 2 + organs)).width_um < WINDOW * MPP * 2**error / 2.5:
                pass  # it would be mostly mirrored
            return picture.crop(random, WINDOW, MPP * 2**error), np.nan, error
        crop = pick(organs if kind < 0.68 else prostate).crop(random, WINDOW, MPP * 2**error)
        if kind > 0.96:  # no organ looks so; it keeps the network from taking all that is not colon for prostate
            return (255 * np.exp(np.log(crop.clip(4) / 255) @ EXCHANGE)).clip(0, 255).astype(np.uint8), 1, np.nan
        return crop, kind < 0.68, error

    network, chance, recipe = GlandNetwork(), Chance(BATCH, 0, torch.device("cpu")), Recipe()
    network.start_from(load_file(hf_hub_download(recipe.pretrained, "model.safetensors")))
    rates = network.learning_rates(3 * recipe.encoder_rate, recipe.decoder_rate)
    groups = [
        {"params": [each for each in rates if rates[each] == rate], "lr": rate} for rate in sorted(set(rates.values()))
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [each["lr"] for each in groups], STEPS, pct_start=0.1)
    for _ in range(STEPS):
        crops, *targets = zip(*(example() for _ in range(BATCH)), strict=True)
        rgb, (is_foreign, error) = as_scanned(crops, chance), torch.tensor(np.array(targets, np.float32))
        with half_precision(chance.device):
            foreign, size = network(rgb).float().mean((2, 3)).T
        known, sized = is_foreign.isfinite(), error.isfinite()
        loss = functional.binary_cross_entropy_with_logits(foreign[known], 0.02 + 0.96 * is_foreign[known])
        optimizer.zero_grad()
        (loss + functional.smooth_l1_loss(size[sized], error[sized], beta=0.2)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2)
        optimizer.step()
        schedule.step()
    onnx, head = export_glands(network.eval(), as_scanned([example()[0] for _ in range(BATCH)], chance))
    return {"likeness.onnx": np.frombuffer(onnx, np.uint8), "likeness.head": head}
