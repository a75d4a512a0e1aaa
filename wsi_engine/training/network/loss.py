"""What a network learns from a batch: masks are dense labels, and a patch's label is a weak and noisy one."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from wsi_engine.annotations.truth import Truth
from wsi_engine.training.network.atlas import is_ambiguous, is_tumor
from wsi_engine.training.network.crops import Batch

SMOOTHING = 0.01
BENIGN_IN_TUMOR = 0.1  # how often a benign gland lies under a tumor region's label
STROMA_WEIGHT = 0.1  # stroma far from any tumor learns that it is no cancer, should it pass for epithelium
FALSE_CANCER_WEIGHT = 0.5
MISSED_CANCER_WEIGHT = 0.3
LEAST_CANCER_SHARE = 0.3  # of a tumor region's tissue


class PartialLabelLoss:
    """It remembers how much benign and cancer epithelium each lab has shown, and weighs the two alike."""

    def __init__(self, labs: int, device: torch.device) -> None:
        self.seen = torch.zeros(labs, 2, device=device)

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return the loss of `logits` of shape (crop, 2, rows, columns): epithelium, and cancer if epithelium."""
        truths, weights = batch.truths, batch.weights * (batch.truths > 0)
        epithelium, cancer = logits.float().unbind(1)
        ambiguous, tumor = is_ambiguous(truths), is_tumor(truths)
        in_region, no_cancer = ambiguous & tumor, truths & int(Truth.CANCER) == 0

        gland = torch.where(ambiguous, epithelium.detach().sigmoid(), (truths != int(Truth.STROMA)).float())
        loss = _mean(_entropy(epithelium, gland), weights * ~ambiguous)

        # A gland in a tumor region is cancer, unless the network is sure that it is not.
        evidence = cancer.detach() - math.log(BENIGN_IN_TUMOR)
        target = torch.where(in_region, evidence.sigmoid(), tumor.float())
        glands = weights * gland * (tumor | no_cancer)
        stroma = weights * (1 - gland) * batch.is_tumor_free
        balance = self._balance(glands, target, batch.labs)
        loss = loss + _mean(_entropy(cancer, target), glands * balance + STROMA_WEIGHT * stroma)

        called = epithelium.sigmoid() * cancer.sigmoid()
        false_cancer = -(1.0001 - called).log()
        loss = loss + FALSE_CANCER_WEIGHT * _mean(false_cancer, weights * no_cancer * (ambiguous | batch.is_tumor_free))

        # Without this, cancer that forms no glands would pass for stroma.
        region = (weights * in_region).sum((1, 2))
        share = (called * weights * in_region).sum((1, 2)) / (region + 1)
        return loss + MISSED_CANCER_WEIGHT * _mean((LEAST_CANCER_SHARE / (share + 0.02)).log().relu(), region)

    def _balance(self, glands: Tensor, target: Tensor, labs: Tensor) -> Tensor:
        classes = torch.stack([1 - target, target], -1)
        self.seen *= 0.98
        by_lab = functional.one_hot(labs.flatten(), len(self.seen)).float()
        self.seen += by_lab.T @ (glands[..., None] * classes).flatten(0, 2)
        factors = ((self.seen.mean(1, keepdim=True) + 1) / (self.seen + 1)).clamp(max=3)
        return (factors[labs] * classes).sum(-1)


def _entropy(logits: Tensor, target: Tensor) -> Tensor:
    smoothed = SMOOTHING + (1 - 2 * SMOOTHING) * target
    return functional.binary_cross_entropy_with_logits(logits, smoothed, reduction="none")


def _mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1)
