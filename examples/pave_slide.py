"""Pave a Leica .scn of any size with a folder of real tiles.

python examples/pave_slide.py tiles/ slides/case-1/paved.scn --size 36864 38400
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from wsi_engine.imaging.boxes import Box
from wsi_engine.synthetic.scn_writer import paved_scan, write_scn

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("tiles", type=Path, help="a folder of JPEG, PNG or TIFF tiles")
parser.add_argument("slide", type=Path, help="the .scn to write")
parser.add_argument("--size", type=int, nargs=2, default=(12000, 9600), metavar=("WIDTH", "HEIGHT"))
parser.add_argument("--tissue-share", type=float, default=0.64)
parser.add_argument("--mpp", type=float, default=0.5, help="µm a pixel of the tiles")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

paths = [path for path in options.tiles.glob("[!.]*") if path.suffix.lower() in Image.registered_extensions()]
if not paths:
    parser.error(f"{options.tiles} holds no images. Name the folder that the tiles are in.")
if options.slide.exists():
    parser.error(f"{options.slide} exists. Give a new name.")
images = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(paths)]
region = Box(0, 0, *options.size).shift(10_778, 35_096)  # a scan lies somewhere on the glass
write_scn(options.slide, [paved_scan(images, region, options.tissue_share, options.seed)], mpp=options.mpp)
print(f"Wrote {options.slide}.")
