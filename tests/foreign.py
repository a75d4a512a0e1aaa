"""Small networks as other people might have written them. They read the flat colors of `support.FLAT_COLORS`."""

import json

import numpy as np
import pytest

from tests.support import FLAT_COLORS

onnx = pytest.importorskip("onnx", reason="the train extra is not installed")
from onnx import TensorProto, helper, numpy_helper  # noqa: E402

MEAN, STD = [0.7, 0.5, 0.6], [0.2, 0.3, 0.25]
HIGH = (110, 30, 140)  # a further color, for pattern 4
COLORS = np.array([*FLAT_COLORS, HIGH])
NAMES = ["background", "stroma", "benign", "grade3", "grade4or5"]


def write_network(folder, *, dense, side=64, mpp=0.5, classes=range(5), softmax=False, channels_last=False, **changes):
    """Write a network that gives each pixel, or a patch's mean, the class of the nearest color. Return its path."""
    centers = ((COLORS[list(classes)] / 255 - MEAN) / STD).astype(np.float32)
    weights = {"weights": 8 * centers[..., None, None], "bias": -4 * (centers**2).sum(axis=1)}
    steps = [("Transpose", {"perm": [0, 3, 1, 2]})] * channels_last + [("Conv", {})]
    steps += [("GlobalAveragePool", {}), ("Flatten", {})] * (not dense) + [("Softmax", {"axis": 1})] * softmax
    steps += [("Transpose", {"perm": [0, 2, 3, 1]})] * (channels_last and dense)
    nodes = [
        helper.make_node(kind, [f"x{index}", *(weights if kind == "Conv" else ())], [f"x{index + 1}"], **options)
        for index, (kind, options) in enumerate(steps)
    ]
    shape = ["batch", side, side, 3] if channels_last else ["batch", 3, side, side]
    ends = [
        [helper.make_tensor_value_info(*end)] for end in (("x0", 1, shape), (f"x{len(steps)}", TensorProto.FLOAT, None))
    ]
    graph = helper.make_graph(
        nodes, "colors", *ends, [numpy_helper.from_array(weights[name], name) for name in weights]
    )
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "model.onnx"
    )
    write_config(folder, [NAMES[index] for index in classes], side, mpp, **changes)
    return folder / "model.onnx"


def write_config(folder, names, side, mpp, **changes):
    config = {
        "spec_version": "1.0",
        "architecture": "resnet10t",
        "num_classes": len(names),
        "class_names": names,
        "patch_size_pixels": side,
        "spacing_um_px": mpp,
        "transform": [
            {"name": "Resize", "arguments": {"size": side}},
            {"name": "ToTensor"},
            {"name": "Normalize", "arguments": {"mean": MEAN, "std": STD}},
        ],
    }
    (folder / "config.json").write_text(json.dumps(config | changes))


def graded_labels():
    """A section of 1.0 × 0.7 mm with two foci: 0.06 mm² of pattern 3 alone, and 0.12 mm² that is 60% pattern 4."""
    labels = np.zeros((1700, 2300), np.uint8)
    labels[150:1550, 150:2150] = 1
    labels[300:600, 1500:1900] = 2
    labels[300:700, 300:900] = 3
    labels[900:1380, 300:1300] = 3
    labels[900:1380, 700:1300] = 4
    return labels
