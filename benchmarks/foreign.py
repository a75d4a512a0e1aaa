"""Other people's models on the engine: against WSInfer, and within the memory that a file declares.

python -m benchmarks.foreign ../shared/data/prostate --work scratch/ [--peer PYTHON] [--only PART...]

PYTHON has wsinfer installed, with zarr 2. It fetches its registry, so it gets a local one, and no network.
"""

import argparse
import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import tifffile
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import wsi_engine
from benchmarks.measure import command_cost
from benchmarks.slides import Slides

PATCH, SIDE, NAMES = 175, 224, ["grade3", "grade4or5", "benign"]
MOMENTS = {"mean": [0.6462, 0.507, 0.8055], "std": [0.1381, 0.1674, 0.1358]}


def fresh(name):
    shutil.rmtree(options.work / name, ignore_errors=True)
    return options.work / name


def classifier():
    """A ResNet-34 shaped like WSInfer's for the prostate. Its head is fitted to Cedars, so its probabilities vary."""
    folder = options.work / "resnet34"
    if not folder.exists():
        network, patches, classes = timm.create_model("resnet34.a1_in1k", True, num_classes=3).eval(), [], []
        for tile, mask in zip(slides.tiles, sorted(options.data.glob("cedars/grade-masks/*")), strict=True):
            for y, x in np.ndindex(3, 3):
                place = np.s_[400 * y :, 400 * x :]
                patches.append(Image.fromarray(tile[place][:PATCH, :PATCH]).resize((SIDE, SIDE)))
                classes.append({3: 0, 4: 1}.get(np.asarray(Image.open(mask))[place][PATCH // 2, PATCH // 2], 2))
        scaled = torch.tensor(np.float32((np.array(patches) / 255 - MOMENTS["mean"]) / MOMENTS["std"]))
        with torch.no_grad():
            features = network.forward_head(network.forward_features(scaled.permute(0, 3, 1, 2)), pre_logits=True)
        head = LogisticRegression(max_iter=1000).fit(features, classes)
        network.fc.load_state_dict({"weight": torch.tensor(head.coef_), "bias": torch.tensor(head.intercept_)})
        folder.mkdir(parents=True)
        torch.jit.script(network).save(folder / "torchscript_model.pt")
        steps = {"Resize": {"size": SIDE}, "ToTensor": {}, "Normalize": MOMENTS}
        config = {"spec_version": "1.0", "architecture": "resnet34", "num_classes": 3, "class_names": NAMES}
        config |= {"patch_size_pixels": PATCH, "spacing_um_px": 0.5}
        config["transform"] = [{"name": name, "arguments": arguments} for name, arguments in steps.items()]
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def plain_slide():
    """22.5 mm² of real tissue, as a pyramid that both programs read from the same corner."""
    path = options.work / "plain" / "slide.tif"
    if not path.exists():
        tiles = [tile[:1200, :1200] for tile in slides.tiles * 3][:63]
        rgb = np.vstack([np.hstack(tiles[start : start + 9]) for start in range(0, 63, 9)])
        image = Image.fromarray(np.pad(rgb, ((1400, 1400), (1400, 1400), (0, 0)), constant_values=243))
        path.parent.mkdir(parents=True)
        with tifffile.TiffWriter(path) as tiff:
            for factor in (1, 4, 16):
                size = {"resolution": (2e4 / factor,) * 2, "resolutionunit": "centimeter", "metadata": None}
                level = np.asarray(image.reduce(factor))
                tiff.write(level, tile=(256, 256), compression="jpeg", subfiletype=int(factor > 1), **size)
    return path


def wsinfer():
    folder, slide, home = classifier(), plain_slide(), fresh("home")
    (home / ".wsinfer-zoo").mkdir(parents=True)
    (home / ".wsinfer-zoo/wsinfer-zoo-registry.json").write_text('{"models": {}}')
    alone = "unshare", "--map-root-user", "--net", "env", f"HOME={home.absolute()}", "HF_HUB_OFFLINE=1"
    theirs = command_cost(
        *("run", "--wsi-dir", slide.parent, "--results-dir", fresh("theirs"), "--num-workers", os.cpu_count()),
        *("--config", folder / "config.json", "--model-path", folder / "torchscript_model.pt"),
        program=(*alone, options.peer, "-m", "wsinfer"),
    )
    wsi_engine.import_model(folder, model := options.work / "resnet34.wsimodel")
    ours = command_cost("run", slide, "--out", fresh("ours"), "--model", model)
    bundled = command_cost("run", slide, "--out", fresh("bundled"))
    print(
        f"WSInfer {theirs.seconds:.1f} s; imported {ours.seconds:.1f} s, {theirs.seconds / ours.seconds:.2f} × as fast"
    )
    print(f"network {bundled.seconds:.1f} s, {theirs.seconds / bundled.seconds:.1f} × as fast")

    results = wsi_engine.open_results(options.work / "ours")
    cancer, high = results.map("slide.tif", "probabilities").array[..., 2], results.map("slide.tif", "patterns").array
    patches = list(csv.DictReader((options.work / "theirs/model-outputs-csv/slide.csv").read_text().splitlines()))
    centers = tuple((np.array([int(patch[key]) for patch in patches]) + PATCH // 2) // 16 for key in ("miny", "minx"))
    cancer, high = (each.compute()[centers] / 255 for each in (cancer, high))
    is_shared = results.map("slide.tif", "probabilities").array.compute()[centers].any(axis=1)
    expected = np.array([[float(patch[f"prob_{name}"]) for name in NAMES] for patch in patches])
    errors = abs(np.column_stack([cancer * (1 - high), cancer * high, 1 - cancer]) - expected)[is_shared]
    print(
        f"{is_shared.sum()} of its {len(patches)} patches are on tissue; SD of its probabilities {expected.std():.2f}"
    )
    print(f"they differ by {errors.mean():.4f} on average, and {errors.max():.4f} at most")


def encoder():
    path = options.work / "dinov2-base.wsimodel"
    if not path.exists():
        wsi_engine.train(options.data / "cedars", path, mpp=0.5, encoder="facebook/dinov2-base", encoder_mpp=4)
    slide, declared = slides.paved("full", 36_864, 38_400), wsi_engine.load_model(path).model.layout.memory_mb
    cost = command_cost("run", slide, "--out", fresh("encoded"), "--model", path, "--keep-descriptors", "--workers", 2)
    print(f"DINOv2-base at 4 µm: {cost.seconds:.0f} s, {cost.largest_mb} MB in one process, of {declared} declared")
    wsi_engine.train(options.data / "cedars", other := fresh("other.wsimodel"), mpp=0.5, model=path, cancer_bias=1)
    print(f"another head: {command_cost('report', options.work / 'encoded', '--model', other).seconds:.0f} s")


PARTS = {part.__name__: part for part in (wsinfer, encoder)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--peer")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
options = parser.parse_args()
slides = Slides(options.data, options.work)
for part in options.only:
    PARTS[part]()
