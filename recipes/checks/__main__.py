"""Train the two networks of the quality checks. It takes about 15 minutes on one core.

python -m recipes.checks ../shared/data wsi_engine/models/checks.npz
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from recipes.checks.fat import train_fat
from recipes.checks.likeness import train_likeness
from recipes.checks.pictures import HELD_OUT, real_sets

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("--hold-out", action="store_true", help="leave out the sets that benchmarks/quality.py scores")
options = parser.parse_args()

torch.manual_seed(0)
torch.set_flush_denormal(True)
sets = {name: each for name, each in real_sets(options.data).items() if not (options.hold_out and name in HELD_OUT)}
random = np.random.default_rng(0)
np.savez_compressed(options.out, **train_fat(sets, random), **train_likeness(sets, random))
