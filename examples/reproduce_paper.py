"""Make Tables 3, 4 and 5 and Figure 8 of Gertych et al. 2015 again, from a folder of image and mask pairs.

python examples/reproduce_paper.py pairs/ --mpp 0.5 --out paper/
"""

import argparse
from pathlib import Path

from wsi_engine import WsiEngineError
from wsi_engine.engine.cluster import connect
from wsi_engine.reports.paper import write_paper
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.paper.tables import run_experiments

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("pairs", type=Path, help="a folder with images/, masks/ and groups.csv")
parser.add_argument("--mpp", type=float, required=True, help="µm a pixel of the images")
parser.add_argument("--out", type=Path, default=Path("paper"))
parser.add_argument("--folds", type=int, default=3)
options = parser.parse_args()

try:
    with connect() as client:
        results = run_experiments(client, Dataset(path=options.pairs, mpp=options.mpp), options.folds)
except WsiEngineError as error:
    raise SystemExit(error) from None
write_paper(options.out, results)
tables = results.tables
for setting, row in tables["headline"].rows.items():
    print(setting, *(f"{name} {row[name].mean:.1f}" for name in tables["headline"].figures), sep="\n  ")
print(f"All tables and the figure are in {options.out / 'paper.html'}.")
