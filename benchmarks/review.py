"""Reviewing in the viewer, with the pathologists' masks in the place of a pathologist.

python -m benchmarks.review ../shared/data/prostate --work scratch/ --unseen MODEL [--only PART...]

MODEL has never seen Cedars, as accuracy/cedars.wsimodel of benchmarks.accuracy.
"""

import argparse
import csv
import json
import shutil
import threading
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest

import wsi_engine
from benchmarks.slides import Slides
from tests.study.lab import feature
from tests.viewer.support import ask, keys, lasso, view_of
from wsi_engine.engine.cluster import connect
from wsi_engine.results.pyramids import shrink
from wsi_engine.settings import TumorRule
from wsi_engine.stages.tumor import outline_tumor
from wsi_engine.study import sampling
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.viewer.server import viewer_server

TILE, POINTS, DRAWS = 1200, 100, 500
LOADED = "() => [...document.querySelectorAll('#map .leaflet-tile')].every(tile => tile.complete)"


def fresh(name):
    shutil.rmtree(options.work / name, ignore_errors=True)
    return options.work / name


@contextmanager
def served(folder):
    with viewer_server(folder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@cache
def tiles():
    """Return each Cedars tile's group, image and mask."""
    rows = csv.DictReader((options.data / "cedars/groups.csv").read_text().splitlines())

    def read(folder, name):
        return np.asarray(Image.open(next(options.data.glob(f"cedars/{folder}/{Path(name).stem}.*"))))[:TILE, :TILE]

    return [(row["group"], read("images", row["image"]), read("masks", row["image"])) for row in rows]


def pave(path, chosen, columns):
    """Write a slide of some tiles, each turned once more than the last. Return its tumor by the masks."""
    turned = [[np.rot90(part, place) for part in tile[1:]] for place, tile in enumerate(chosen)]
    rgb, mask = (
        np.vstack(
            [np.hstack([tile[part] for tile in turned[at : at + columns]]) for at in range(0, len(turned), columns)]
        )
        for part in (0, 1)
    )
    write_scn(path, [Scan.of_image(rgb, 100, 100)])
    labels = shrink(mask)
    return shapely.transform(outline_tumor(TumorRule(), labels, labels > 0, 2), lambda points: np.rint(4 * points))


def spot_checks():
    clean, cancerous = ([tile for tile in tiles() if ((tile[2] == 3).mean() > 0.03) == kind] for kind in (False, True))
    for count in (1, 4, 17):
        random, path = np.random.default_rng(count), options.work / f"checked/{count}.scn"
        chosen = [cancerous[index % len(cancerous)] for index in range(5, 5 + count)] + (clean * 7)[: 35 - count]
        tumor = shapely.union_all(pave(path, [chosen[index] for index in random.permutation(35)], 7))
        shapely.prepare(tumor)
        for name, model in (("network", "network"), ("unseen", options.unseen), ("texture", "texture")):
            results = wsi_engine.run(path, fresh("checked-out"), model=model, client=client)
            (slide,), tissue = (
                ResultsFolder(results.folder).read().slides,
                shapely.union_all(results.outlines(path.name, "Tissue")),
            )
            truth, found = 100 * (tumor & tissue).area / tissue.area, []
            for _ in range(DRAWS):
                check = sampling.draw_check(results.folder, [slide], random)
                check.answers = [bool(shapely.contains_xy(tumor, each.x, each.y)) for each in check.points[:POINTS]]
                found.append(check.estimate())
            _, percents, lows, highs = np.array([each[:4] for each in found]).T
            plain = [
                binomtest(hits, POINTS).proportion_ci(method="wilson")
                for hits in random.binomial(POINTS, truth / 100, DRAWS)
            ]
            print(
                f"masks {truth:.1f}%, {name} {slide.tumor_percent:.1f}%: estimate {percents.mean():.1f}%, holds in "
                f"{np.mean((lows <= truth) & (truth <= highs)):.1%}, {np.mean(highs - lows):.1f} points wide, "
                f"{np.mean(highs - lows) / np.diff(plain).mean() / 100:.0%} of plain counting's"
            )


def teaching():
    """Four slides share no group of tiles. Each pair of them teaches in turn, and the other two are scored."""
    groups = {"A": ("0000", "0004", "0005", "0003"), "B": ("b", "0007"), "C": ("c", "0008"), "D": ("a", "0010", "0011")}
    truths = {}
    for name, own in groups.items():
        chosen = [tile for group in own for tile in [each for each in tiles() if each[0] == group][:3]]
        tumor = pave(options.work / f"taught/{name}/{name}.scn", (chosen * 6)[:6], 3)
        drawn = [feature("Tumor", outline) for outline in tumor]
        (options.work / f"{name}.geojson").write_text(json.dumps(drawn))
        truths[name] = shapely.area(tumor).sum() * 0.25e-6
    before, errors = wsi_engine.run(options.work / "taught", fresh("untaught"), model=options.unseen, client=client), []
    for pair in ("AB", "CD", "AC", "BD", "AD", "BC"):
        out = shutil.copytree(before.folder, fresh("retaught"))
        for name in pair:
            wsi_engine.report(out, corrections=options.work / f"{name}.geojson")
        with served(out) as server:
            for step in ("teaching", "teaching/accept"):
                state = ask(server, step, {})
                while state["step"] in ("teaching", "measuring"):
                    time.sleep(0.2)
                    state = ask(server, "teaching")
                assert state["step"] != "failed", state
        for old, new in zip(before.cases, wsi_engine.open_results(out).cases, strict=True):
            if old.case not in pair:
                errors.append([100 * (each.tumor_mm2 - truths[old.case]) / each.tissue_mm2 for each in (old, new)])
                print(f"taught on {pair}, slide {old.case}: {errors[-1][0]:+.1f} to {errors[-1][1]:+.1f} points")
    print("mean error: {:.1f} to {:.1f} points".format(*np.abs(errors).mean(axis=0)))


def speed():
    slides = Slides(options.data, options.work)
    for path, rejections in ((slides.scattered(), 8), (slides.paved("full", 36_864, 38_400), 0)):
        print(path.stem)
        time_review(path, options.work / f"reviewed-{path.stem}", rejections)


def time_review(path, out, rejections):
    """From a key or the lasso's release to the new figure, or to the last tile of the new place."""
    for review in out.glob("measured/*/*.review*"):
        review.unlink()
    shutil.rmtree(out / "spot-checks", ignore_errors=True)
    foci = len(wsi_engine.run(path, out, client=client).foci)
    with served(out) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(server.address)
        page.wait_for_selector("nav .slide")

        def seconds(act, element, *, with_tiles):
            page.wait_for_function(LOADED)
            page.wait_for_timeout(1000)  # she looks first
            page.evaluate(TIMER, [element, with_tiles])
            act()
            return page.evaluate("window.took") / 1000

        def report(title, times):
            print(f"{title}: median {np.median(times):.2f} s, slowest {max(times):.2f} s")

        def key(name):
            return lambda: page.keyboard.press(name)

        report(f"the next of {foci} foci", [seconds(key("n"), "status", with_tiles=True) for _ in range(min(foci, 12))])
        if rejections:
            report(
                "the figure after rejecting", [seconds(key("x"), "saved", with_tiles=False) for _ in range(rejections)]
            )
        page.keyboard.press("0")
        corners = np.random.default_rng(0).uniform(-8000, 5000, (8, 2)) + view_of(page)[:2]
        loops = [
            lambda at=at, tool=tool: lasso(page, tool, *at, *at + 3000)
            for at, tool in zip(corners, "arae" * 2, strict=True)
        ]
        report("the figure after a lasso", [seconds(loop, "saved", with_tiles=False) for loop in loops])
        start = time.perf_counter()
        ask(server, "saved")
        print(f"the tables {time.perf_counter() - start:.1f} s later")
        start = time.perf_counter()
        ask(server, f"slides/{keys(server)[path.name]}/misses")
        print(f"finding the likely misses: {time.perf_counter() - start:.1f} s")
        report("drawing a spot check", [seconds(key("s"), "case-name", with_tiles=False)])
        report("the next point", [seconds(key("x"), "status", with_tiles=True) for _ in range(12)])


TIMER = f"""([id, withTiles]) => {{
    const element = document.getElementById(id); // #saved also changes before the figure does, and after
    let start;
    for (const kind of ["keydown", "pointerup"]) addEventListener(kind, () => (start = performance.now()), true);
    window.took = new Promise((resolve, reject) => {{
        setTimeout(() => reject(new Error(`#${{id}} did not change`)), 30000);
        const finish = () => (!withTiles || ({LOADED})() ? resolve(performance.now() - start) : setTimeout(finish, 4));
        const isAnswer = () => start && !["Saving…", "Saved"].includes(element.textContent);
        const observer = new MutationObserver(() => isAnswer() && requestAnimationFrame(finish));
        observer.observe(element, {{ childList: true }});
    }});
}}"""
PARTS = {part.__name__: part for part in (speed, spot_checks, teaching)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--unseen", type=Path)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
options = parser.parse_args()
with connect() as client:
    for part in options.only:
        PARTS[part]()
