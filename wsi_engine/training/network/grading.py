"""Teaching a trained network the Gleason pattern: a linear head on its judge's tokens, as one descriptor more.

The judge runs on every gland anyway, so the pattern costs no time, and the other descriptors stay as they were.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from sklearn.linear_model import LogisticRegression

from wsi_engine.imaging.labels import Pattern
from wsi_engine.models.base import sigmoid
from wsi_engine.models.heads import apply_head
from wsi_engine.models.network import NetworkModel
from wsi_engine.models.runtime import import_runtime, run_network
from wsi_engine.training.network.atlas import CELL_PIXELS, Atlas
from wsi_engine.training.network.crops import SIDE, Crops
from wsi_engine.training.network.export import as_windows
from wsi_engine.training.network.pictures import PATTERN_SHIFT, Picture

BATCH = 16
EVIDENCE = 10.0  # the weight of all samples together
LEAST_TOKENS = 10  # of graded tissue, for a crop to be a sample
STEPS_A_LOGIT, EVEN = 16, 128  # the descriptor is a byte


def with_patterns(
    model: NetworkModel, pictures: Sequence[Picture], *, token_um: int, batches: int, seed: int
) -> NetworkModel:
    """Return a network that also gives the pattern, or the same if it has no judge or the pictures lack a pattern."""
    graded = [picture for picture in pictures if (picture.pixels[..., 3] >> PATTERN_SHIFT).any()]
    if not (model.judge and graded):
        return model
    judge = onnx.load_from_string(model.judge.onnx)
    crops = Crops(Atlas(graded, torch.device("cpu")), size=BATCH, mining=0, seed=seed)
    samples = list(_samples(model, crops, batches, SIDE // token_um))
    if len({pattern for _, pattern, _ in samples}) < 2:
        return model
    *weights, bias = _fit(*zip(*samples, strict=True))
    _add_descriptor(judge, np.array(weights) * STEPS_A_LOGIT, bias * STEPS_A_LOGIT + EVEN, SIDE // token_um)
    head = np.pad(np.insert(model.head[:2], -1, 0, axis=1), ((0, 1), (0, 0)))
    head[2, -2:] = 1 / STEPS_A_LOGIT, -EVEN / STEPS_A_LOGIT
    shape = model.judge.shape.model_copy(update={"descriptors": model.judge.shape.descriptors + 1})
    arrays = {"judge.onnx": np.frombuffer(judge.SerializeToString(), np.uint8), "head": head}
    arrays["stroma"] = np.append(model.judge.stroma, np.uint8(EVEN))
    return NetworkModel(model.settings.model_copy(update={"judge": shape}), model.arrays | arrays)


def _tokens(judge: onnx.ModelProto) -> str:
    """Return the name of the judge's last tokens, shape (1, token, value)."""
    return next(node.output[0] for node in reversed(judge.graph.node) if node.op_type == "LayerNormalization")


def _samples(model: NetworkModel, crops: Crops, batches: int, across: int) -> Iterator[tuple[np.ndarray, Pattern, int]]:
    """Yield the mean token of each pattern in each crop, with its lab. As in a run, a token counts as it is cancer."""
    assert model.judge
    judge, runtime = onnx.load_from_string(model.judge.onnx), import_runtime()
    judge.graph.output.append(helper.make_tensor_value_info(_tokens(judge), onnx.TensorProto.FLOAT, None))
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(judge.SerializeToString(), options)
    for batch in (crops.batch() for _ in range(batches)):
        parts = as_windows(batch.rgb), batch.patterns, batch.weights, batch.labs
        for window, patterns, weights, labs in zip(*(each.numpy() for each in parts), strict=True):
            if not patterns.any():
                continue
            judged, (tokens,) = session.run(None, {"pixels": window[None]})
            drawn = run_network(model.glands.onnx, window, (*patterns.shape, -1))
            described = np.concatenate([drawn, judged[0]], axis=2)
            cancer = weights * (sigmoid(apply_head(described, model.head[:2])).prod(axis=2) + 0.02)
            for pattern in (Pattern.LOW, Pattern.HIGH):
                inside = (patterns == pattern) & (weights > 0)
                if inside.mean() * len(tokens) >= LEAST_TOKENS:
                    say = (cancer * inside).reshape(across, -1, across, len(cancer) // across).sum(axis=(1, 3)).ravel()
                    yield say @ tokens / say.sum(), pattern, int(labs[inside][0])


def _fit(tokens: Sequence[np.ndarray], patterns: Sequence[Pattern], labs: Sequence[int]) -> np.ndarray:
    """Return weights and a bias. Each lab's two patterns weigh alike, so that a lab's look tells none."""
    counts, features = Counter(zip(labs, patterns, strict=True)), np.array(tokens)
    weights = np.array([1 / counts[kind] for kind in zip(labs, patterns, strict=True)]) / len(counts)
    center, spread = features.mean(axis=0), features.std(axis=0) + 1e-6
    regression = LogisticRegression(C=EVIDENCE, max_iter=1000)
    slopes = regression.fit((features - center) / spread, np.equal(patterns, Pattern.HIGH), weights).coef_[0] / spread
    return np.append(slopes, regression.intercept_[0] - slopes @ center)


def _add_descriptor(judge: onnx.ModelProto, weights: np.ndarray, bias: float, across: int) -> None:
    """Append to each cell's descriptors a byte that is linear in its token."""
    owners = np.arange(SIDE // CELL_PIXELS) * across // (SIDE // CELL_PIXELS)
    steps: Sequence[tuple[str, list, dict]] = (
        ("MatMul", [np.float32(weights)], {}),
        ("Reshape", [np.array([-1])], {}),
        ("Add", [np.float32(bias + 0.5)], {}),
        ("Clip", [np.float32(0), np.float32(255)], {}),
        ("Cast", [], {"to": onnx.TensorProto.UINT8}),
        ("Gather", [(owners[:, None] * across + owners)[None, ..., None]], {}),
    )
    graph, last = judge.graph, _tokens(judge)
    graph.node[-1].output[0] = others = f"others {len(graph.node)}"
    for kind, values, attributes in steps:
        constants = [numpy_helper.from_array(np.asarray(each), f"{others}/{kind}/{i}") for i, each in enumerate(values)]
        graph.initializer.extend(constants)
        inputs, last = [last, *(each.name for each in constants)], f"{others}/{kind}"
        graph.node.append(helper.make_node(kind, inputs, [last], **attributes))
    graph.node.append(helper.make_node("Concat", [others, last], ["descriptors"], axis=3))
    graph.output[0].type.tensor_type.ClearField("shape")
