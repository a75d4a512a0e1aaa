"""Many seeded faults, each followed by the same command. It needs root, to mount a disk that can be filled.

python -m benchmarks.faults --runs 100
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.faults import Rig

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--runs", type=int, default=100)
options = parser.parse_args()

trials = defaultdict(list)
with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), "texture") as rig:
    for seed in range(options.runs):
        fault, differences, repeated = rig.trial(seed)
        trials[fault].append((not differences, repeated))
        print(f"{seed} {fault}: {differences or 'identical'}, {repeated:.1%} done again", flush=True)
for fault, outcomes in trials.items():
    same, repeated = zip(*outcomes, strict=True)
    print(f"{fault}: {sum(same)} of {len(same)} identical, at most {max(repeated):.1%} done again")
raise SystemExit(not all(same and repeated < 0.1 for outcomes in trials.values() for same, repeated in outcomes))
