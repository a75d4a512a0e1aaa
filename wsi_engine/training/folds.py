"""Splitting groups into folds."""

from collections.abc import Sequence

import numpy as np
from distributed import Client

from wsi_engine.common.errors import InputError
from wsi_engine.training.discovery import map_examples
from wsi_engine.training.fields import Example, Field


def split_fields(client: Client, fields: Sequence[Field], mpp: float, folds: int) -> list[set[str]]:
    counts = np.array(map_examples(client, _count_truths, fields, mpp))
    return split_groups([field.group for field in fields], counts, folds)


def _count_truths(example: Example) -> np.ndarray:
    return np.bincount(example.truth[::8, ::8].ravel(), minlength=8)


def split_groups(groups: Sequence[str], truth_counts: np.ndarray, folds: int) -> list[set[str]]:
    """Deal whole groups so that each fold gets its share of each class. Row i of the counts belongs to groups[i]."""
    names, members = np.unique(groups, return_inverse=True)
    if not 2 <= folds <= len(names):
        raise InputError(
            f"{len(names)} groups cannot be split into {folds} folds. Give from 2 to as many folds as groups."
        )
    shares = np.zeros((len(names), truth_counts.shape[1] - 1))
    np.add.at(shares, members, truth_counts[:, 1:] / np.maximum(truth_counts[:, 1:].sum(axis=0), 1))
    held = np.zeros((folds, shares.shape[1]))
    dealt: list[set[str]] = [set() for _ in range(folds)]
    for index in np.argsort(-shares.max(axis=1), kind="stable"):
        fold = min(range(folds), key=lambda fold: (held[fold] @ shares[index], len(dealt[fold])))
        held[fold] += shares[index]
        dealt[fold].add(str(names[index]))
    return dealt
