"""Write the bundled `fast` model: the gland network of `network` alone, at its own operating point.

python recipes/fast.py network.wsimodel fast.wsimodel
"""

import sys
from pathlib import Path

from wsi_engine.models.file import load_model, save_model

OPERATING_POINT = {"cancer_bias": -0.7}  # from benchmarks/calibration.py

stored = load_model(sys.argv[1])
network = stored.model
fast = network.without_judge().adjusted(network.settings.model_copy(update=OPERATING_POINT))
save_model(Path(sys.argv[2]), fast, stored.provenance)
