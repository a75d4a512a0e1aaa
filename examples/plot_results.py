"""Plot a results folder: each case's tumor percentage, and the slide with the largest focus.

python examples/plot_results.py results/ plot.png
"""

import argparse

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.colors import ListedColormap

import wsi_engine

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("results")
parser.add_argument("plot")
options = parser.parse_args()

results = wsi_engine.open_results(options.results)
figure, (bars, section) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")

cases = pd.DataFrame(results.cases).dropna(subset="tumor_percent")
bars.barh(cases.case, cases.tumor_percent)
bars.set(xlabel="tumor, % of the tissue", title=f"{len(cases)} of {len(results.cases)} cases have a figure")

if results.foci:
    focus = max(results.foci, key=lambda focus: focus.area_mm2)
    labels = results.map(focus, "labels", level=2)
    colors = ListedColormap(["white", "khaki", "steelblue", "chocolate", "seagreen"])  # one for each Label
    section.imshow(labels.array, colors, vmin=-0.5, vmax=4.5, extent=labels.extent_um, interpolation="nearest")
    for tumor in results.outlines(focus, "Tumor", unit="um"):
        section.plot(*tumor.exterior.xy, color="black")
    section.set(xlabel="µm", title=f"{focus.case}/{focus.slide}")
figure.savefig(options.plot)
