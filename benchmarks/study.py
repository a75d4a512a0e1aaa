"""What a large study adds to the cost of measuring one more slide.

python -m benchmarks.study --slides 10000

One generated slide is measured. Its record, with 20 foci, and its pictures then stand for each of the others, whose
files are stubs that a run only has to recognize.
"""

import argparse
import tempfile
from pathlib import Path

import wsi_engine
from benchmarks.measure import command_cost
from benchmarks.slides import add_stand_ins
from wsi_engine.slides.find import find_slides
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.synthetic.tissue import draw_section, stain_labels

SLIDES_A_CASE, FOCI = 25, 20

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--slides", type=int, default=10_000)
parser.add_argument("--work", type=Path, help="keeps the study")
options = parser.parse_args()


def scan(path, seed):
    write_scn(path, [Scan.of_image(stain_labels(draw_section(2000, 1500, 380, 1).labels), seed, 5)])
    return path


def fill(slides, out):
    wsi_engine.run(scan(slides / "first/A0.scn", 0).parent, out, model="texture", cancer_threshold=0.2)
    for number in range(options.slides - 1):
        path = slides / f"case-{number // SLIDES_A_CASE}/A{number % SLIDES_A_CASE}.scn"
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(number))
    add_stand_ins(out, find_slides(slides), FOCI)


with tempfile.TemporaryDirectory() as temporary:
    work = options.work or Path(temporary)
    slides, out = work / "slides", work / "results"
    fill(slides, out)
    print(f"report, with every page: {command_cost('report', out).seconds:.1f} s")
    for seed, (title, name) in enumerate({"a new case": "new/A0.scn", "an old case": "case-7/B1.scn"}.items(), 1):
        path = scan(slides / name, seed)
        alone = command_cost("run", path, "--out", work / f"alone-{seed}", "--model", "texture").seconds
        seconds, gigabytes, _ = command_cost("run", slides, "--out", out)
        print(f"one more in {title}: {seconds - alone:.1f} s beyond its own {alone:.1f} s, {gigabytes:.1f} GB")
    print(f"nothing new: {command_cost('run', slides, '--out', out).seconds:.1f} s")
    slides = slides.rename(work / "moved")
    print(f"all slides moved: {command_cost('run', slides, '--out', out).seconds:.1f} s")
