"""Every timing, from one run on an otherwise idle machine.

python -m benchmarks.speed ../shared/data/prostate --work scratch/
"""

import argparse
import itertools
import shutil
import threading
import time
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from distributed import get_task_stream
from PIL import Image

import wsi_engine
from benchmarks.measure import bare_read_seconds, command_cost
from wsi_engine.engine.cluster import connect
from wsi_engine.imaging.boxes import Box
from wsi_engine.report.tiles import LAYERS
from wsi_engine.report.viewer import viewer_server
from wsi_engine.slides.scn_writer import paved_scan, write_scn

MODELS = "texture", "network"


def paved(name, images, width, height, share=0.64, mpp=0.5):
    path = options.work / name / f"{name}.scn"
    if not path.exists():
        write_scn(path, [paved_scan(images, Box(0, 0, width, height).shift(10_778, 35_096), share)], mpp=mpp)
    return path


def time_runs(title, path):
    bare = bare_read_seconds(path)
    for model in MODELS:
        out = options.work / "results" / path.stem / model
        seconds, gigabytes = command_cost("run", path, "--out", out, "--model", model, "--workers", 2)
        stored = sum(file.stat().st_size for file in out.glob("measured/*/*.zarr/**/*") if file.is_file())
        geojson = next(out.glob("measured/*/*.geojson")).stat().st_size
        print(
            f"{title}, {model}: {seconds:.1f} s, {seconds / bare:.1f} × the bare read of {bare:.1f} s, "
            f"{gigabytes:.2f} GB, zarr {stored / path.stat().st_size:.0%} of the slide, GeoJSON {geojson / 1e6:.1f} MB",
            flush=True,
        )


def time_finished(path, out):
    print(f"a finished slide again: {command_cost('run', path, '--out', out).seconds:.1f} s")
    print(f"report: {command_cost('report', out).seconds:.1f} s")
    with viewer_server(out) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        seconds = []
        for layer, level in itertools.product(LAYERS, range(8)):
            start, place = time.perf_counter(), 70 >> level
            urlopen(f"http://127.0.0.1:{server.server_port}/tiles/0/{layer}/{-level}/{place}/{place}").read()
            seconds.append(time.perf_counter() - start)
        server.shutdown()
    print(f"a viewer tile: median {1000 * np.median(seconds):.0f} ms, slowest {1000 * max(seconds):.0f} ms")


def profile(path):
    with connect(workers=2) as client:
        for model in MODELS:
            wsi_engine.run(biopsy, options.work / "results" / "warm", model=model, client=client)
            with get_task_stream(client) as stream:
                wsi_engine.run(path, options.work / "results" / "profile", model=model, client=client)
            seconds = {}
            for task in stream.data:
                name = str(task["key"]).strip("('").split("-")[0]
                spans = (span["stop"] - span["start"] for span in task["startstops"] if span["action"] == "compute")
                seconds[name] = seconds.get(name, 0) + sum(spans)
            shares = {name: value / sum(seconds.values()) for name, value in seconds.items()}
            print(f"worker time, {model}:", *(f"{name} {share:.0%}" for name, share in shares.items() if share > 0.01))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--work", type=Path, required=True, help="keeps the paved slides, about 1 GB")
options = parser.parse_args()

cedars, biopsy = options.data / "cedars", options.data / "panda-slide" / "biopsy.tiff"
tiles = [np.asarray(Image.open(path)) for path in sorted((cedars / "images").iterdir())]
core = [np.asarray(Image.open(path)) for path in (options.data / "arvaniti-cores").glob("*.jpg")]
shutil.rmtree(options.work / "results", ignore_errors=True)  # a finished slide would be skipped
for model in MODELS:  # fills the kernel cache
    command_cost("run", biopsy, "--out", options.work / "results" / "warm", "--model", model)

time_runs("36,864 × 38,400", paved("full", tiles, 36_864, 38_400))
time_finished(paved("full", tiles, 36_864, 38_400), options.work / "results" / "full" / "network")
time_runs("40× cores, 24,800 × 24,800", paved("forty", core, 24_800, 24_800, mpp=0.25))
time_runs("biopsy", biopsy)
profile(paved("quarter", tiles, 18_432, 19_200))
for model in MODELS:
    data = cedars, "--mpp", 0.5, "--model", model, "--workers", 2
    print(f"train, {model}: {command_cost('train', *data, '--out', options.work / 'a.wsimodel').seconds:.1f} s")
    print(f"evaluate, {model}: {command_cost('evaluate', *data, '--out', options.work / 'evaluation').seconds:.1f} s")
    wsi_engine.segment(tiles[-1], 0.5, model)
    start = time.perf_counter()
    for tile in tiles[:10]:
        wsi_engine.segment(tile, 0.5, model)
    print(f"segment, {model}: {100 * (time.perf_counter() - start):.0f} ms a tile")
print(f"--help: {command_cost('--help').seconds:.2f} s")
