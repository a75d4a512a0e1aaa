"""Every timing, from one run on an otherwise idle machine.

python -m benchmarks.speed ../shared/data/prostate --work scratch/ [--peer PYTHON] [--only PART...]
"""

import argparse
import logging
import shutil
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from distributed import Client, SubprocessCluster, get_task_stream
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import wsi_engine
from benchmarks.measure import bare_read_seconds, command_cost
from benchmarks.slides import Slides, add_stand_ins
from tests import oracle
from wsi_engine.engine.cluster import connect
from wsi_engine.models.file import load_model
from wsi_engine.slides.find import SlideFile

MODELS = "texture", "fast", "network"
SERIAL_TASKS = "open_slide", "join_overviews", "complete_store", "write_geojson", "measure_areas", "check_files"


def fresh(name):
    shutil.rmtree(options.work / "results" / name, ignore_errors=True)
    return options.work / "results" / name


def full_size():
    return slides.paved("full", 36_864, 38_400)


def time_runs(title, path, models=MODELS):
    """The bare read is timed before and after each run, because a shared machine's speed drifts."""
    costs, after = {}, bare_read_seconds(path)
    for model in models:
        out, before = fresh(f"{path.stem}-{model}"), after
        costs[model] = seconds, gigabytes, largest_mb = command_cost(
            "run", path, "--out", out, "--model", model, "--workers", 2
        )
        after = bare_read_seconds(path)
        stored = sum(file.stat().st_size for file in out.glob("measured/*/*.zarr/**/*") if file.is_file())
        geojson, bare = next(out.glob("measured/*/*.geojson")).stat().st_size, (before + after) / 2
        print(
            f"{title}, {model}: {seconds:.1f} s, {seconds / bare:.1f} × the bare read of {bare:.1f} s, "
            f"{gigabytes:.2f} GB and {largest_mb} MB in one process, "
            f"zarr {stored / path.stat().st_size:.0%} of the slide, GeoJSON {geojson / 1e6:.1f} MB"
        )
    return costs


def full():
    """Only the runs of `large`."""
    time_runs("36,864 × 38,400", full_size())


def large():
    two = time_runs("36,864 × 38,400", full_size())["network"]
    one = command_cost("run", full_size(), "--out", fresh("one-worker"), "--workers", 1)
    print(f"two workers are {one.seconds / two.seconds:.2f} × as fast as one")
    _time_finished(options.work / "results" / "full-network")


def _time_finished(out):
    print(f"a finished slide again: {command_cost('run', full_size(), '--out', out).seconds:.1f} s")
    print(f"a new threshold: {command_cost('report', out, '--cancer-threshold', 0.6, '--workers', 2).seconds:.1f} s")
    for number in range(39):
        (stub := full_size().parent / "stubs" / f"{number}.scn").parent.mkdir(exist_ok=True)
        stub.write_text(str(number))
    add_stand_ins(out, [SlideFile(full_size().parent.name, path) for path in sorted(stub.parent.iterdir())])
    seconds, (page,) = command_cost("report", out).seconds, out.glob("reports/*.html")
    print(f"the report on 40 such slides: {seconds:.1f} s, {page.stat().st_size / 1e6:.1f} MB")


def whole_mount():
    time_runs(
        "whole mount, one tumor", slides.paved("mount", 100_000, 80_000, slides.tiles_with_cancer(0.5, 1)), ["network"]
    )


def small():
    path = slides.paved("tenth", 11_648, 12_160)
    costs = time_runs("11,648 × 12,160", path)
    if options.peer:
        peer = min(command_cost(path, program=(options.peer, Path(__file__).with_name("peer.py"))) for _ in range(2))
        ratios = (f"{model} {peer.seconds / cost.seconds:.1f} ×" for model, cost in costs.items())
        print(f"HistomicsTK: {peer.seconds:.1f} s. Faster than that:", *ratios)
    time_runs("40×, 24,800 × 24,800", slides.paved("forty", 24_800, 24_800, slides.cores, mpp=0.25))
    time_runs("biopsy", slides.biopsy)
    time_runs("one tile", slides.paved("one", 1200, 1200))


def formats():
    time_runs("JPEG, 15,360 × 15,360", slides.paved("square", 15_360, 15_360), ["network"])
    time_runs("the same in JPEG 2000", slides.jpeg_2000(levels=3), ["network"])
    time_runs("and without a pyramid", slides.jpeg_2000(levels=1), ["network"])


def first_run():
    program = "env", f"NUMBA_CACHE_DIR={fresh('kernels').absolute()}", sys.executable, "-m", "wsi_engine"
    first, second = (command_cost("run", slides.biopsy, "--out", fresh("first"), program=program) for _ in range(2))
    print(f"compiling adds {first.seconds - second.seconds:.0f} s to the first run")


def _task_seconds(stream):
    return [
        (task["key"][0], span["stop"] - span["start"])
        for task in stream.data
        for span in task["startstops"]
        if span["action"] == "compute"
    ]


def cohort():
    (folder, bad), process, memory, done = slides.cohort(), psutil.Process(), [], threading.Event()

    def watch():
        while not done.wait(1):
            memory.append([process.memory_info().rss, sum(each.memory_info().rss for each in process.children(True))])

    with connect(workers=2) as client, get_task_stream(client) as stream:
        threading.Thread(target=watch).start()
        start = time.perf_counter()
        results = wsi_engine.run(folder, fresh("cohort"), client=client)
        seconds = time.perf_counter() - start
        done.set()
    tasks = _task_seconds(stream)
    quarters = np.array([part.max(axis=0) for part in np.array_split(np.array(memory) / 1e6, 4)]).T.round().tolist()
    print(f"200 small slides: {seconds:.0f} s, worker use {sum(each for _, each in tasks) / 2 / seconds:.0%}")
    print(
        f"exactly the bad slides failed: {bad == {str(folder / slide.case / slide.slide) for slide in results.failed}}"
    )
    print("MB in each quarter of the run: client {}, scheduler and workers {}".format(*quarters))


def profile():
    with connect(workers=2) as client:
        for model in MODELS:
            wsi_engine.run(slides.biopsy, fresh("warm"), model=model, client=client)
            with get_task_stream(client) as stream:
                wsi_engine.run(full_size(), fresh("profile"), model=model, client=client)
            tasks, totals = _task_seconds(stream), Counter()
            for name, seconds in tasks:
                totals[name] += seconds
            longest = (max(seconds for name, seconds in tasks if name == kind) for kind in totals)
            shares = (f"{name} {seconds / totals.total():.0%}" for name, seconds in totals.most_common(7))
            serial = sum(totals[name] for name in SERIAL_TASKS) + max(t for name, t in tasks if name == "stitch_class")
            print(f"{model}: {len(tasks)} tasks, {totals.total():.1f} s on workers:", *shares)
            print(f"  serial {serial:.1f} s, longest chain {sum(longest):.1f} s")


def scheduling():
    """The processor time of a scheduler of its own, and of the client, beyond what each uses when idle."""

    def clocks():
        return np.array([time.perf_counter(), client.run_on_scheduler(time.process_time), time.process_time()])

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with SubprocessCluster(n_workers=2, threads_per_worker=1, **private) as cluster, Client(cluster) as client:
        wsi_engine.run(slides.biopsy, fresh("warm"), client=client)
        time.sleep(5)  # that run's tasks are released
        start = clocks()
        time.sleep(30)
        idle = (middle := clocks()) - start
        wsi_engine.run(full_size(), fresh("scheduling"), client=client)
        busy = clocks() - middle
    print(
        "a full-size slide costs the scheduler {:.2f} s and the client {:.2f} s".format(
            *(busy - idle * busy[0] / idle[0])[1:]
        )
    )


def interfaces():
    for model in MODELS:
        data = options.data / "cedars", "--mpp", 0.5, "--model", model, "--workers", 2
        print(f"train, {model}: {command_cost('train', *data, '--out', options.work / 'a.wsimodel').seconds:.1f} s")
        print(f"evaluate, {model}: {command_cost('evaluate', *data, '--out', fresh('evaluation')).seconds:.1f} s")
    warm = {model: _segment_seconds(model) for model in MODELS}
    plain = _plain_seconds(slides.tiles[10][:1200, :1200])
    for model, seconds in warm.items():
        print(f"segment, {model}: {1000 * seconds:.0f} ms a tile, {plain / seconds:.0f} × the plain {plain:.1f} s")
    print(f"--help: {command_cost('--help').seconds:.2f} s")


def _segment_seconds(model):
    wsi_engine.segment(slides.tiles[-1], 0.5, model)
    start = time.perf_counter()
    for tile in slides.tiles[:10]:
        wsi_engine.segment(tile, 0.5, model)
    return (time.perf_counter() - start) / 10


def _plain_seconds(rgb):
    """The paper in scikit-image and scikit-learn, with classifiers of the bundled model's settings."""
    settings, stain = load_model("texture").model.settings, wsi_engine.stain_statistics([rgb])
    labels = wsi_engine.segment(rgb, 0.5, "texture")[::48, ::48].ravel()
    _, first, second = oracle.describe(rgb, stain, settings, step=24)
    svm = make_pipeline(StandardScaler(), SVC(gamma=1 / 450)).fit(first[::2, ::2].reshape(len(labels), -1), labels > 1)
    forest = RandomForestClassifier(settings.trees, random_state=0).fit(second.reshape(len(labels), -1), labels == 3)
    start = time.perf_counter()
    oracle.segment(rgb, stain, settings, svm, forest)
    return time.perf_counter() - start


PARTS = {
    part.__name__: part
    for part in (full, large, small, formats, first_run, cohort, profile, scheduling, interfaces, whole_mount)
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--work", type=Path, required=True, help="keeps the paved slides, about 5 GB")
parser.add_argument("--peer", help="a Python that has HistomicsTK")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS)[1:])
options = parser.parse_args()

slides = Slides(options.data, options.work.absolute() / "slides")
for model in MODELS:  # fills the kernel cache
    command_cost("run", slides.biopsy, "--out", fresh("warm"), "--model", model)
for name in options.only:
    PARTS[name]()
