"""Rewriting a network's 3 × 3 convolutions by Winograd's minimal filtering, F(4 × 4, 3 × 3) in Lavin and Gray 2016.

It gives the same outputs, up to rounding, with a quarter of the products. ONNX Runtime does not do so by itself.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

TILE, SPAN = 4, 6  # the sides of a square of outputs, and of its inputs
LEAST_CHANNELS = 64  # with fewer, the transforms cost what the products save
MOST_STACKED_CHANNELS = 256  # with more, it pays that the runtime packs each plain matrix ahead of time
POINTS = np.array([0, 1, -1, 2, -2])  # at which the polynomials are evaluated, besides infinity
PLAIN = {"dilations": [1, 1], "group": 1, "kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [1, 1]}


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


# The transforms of weights, of inputs and of products, along one side of a square.
OF_WEIGHTS, OF_INPUTS, OF_PRODUCTS = (
    each.astype(np.float32) for each in (_evaluation(3), np.linalg.inv(_evaluation(SPAN)).T, _evaluation(TILE).T)
)


def split_and_rewrite(content: bytes) -> tuple[bytes, bytes, bytes]:
    """Return a network's weights, its own steps, and steps with fewer products. ONNX is the weights followed by either.

    Each plain 3 × 3 convolution of many channels whose size is known is rewritten.
    """
    model = onnx.load_from_string(content)
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    shapes = {each.name: [side.dim_value for side in each.type.tensor_type.shape.dim] for each in inferred}
    sizes = {each.name: list(each.dims) for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT}
    is_recent = any(each.version >= 11 for each in model.opset_import if each.domain in ("", "ai.onnx"))
    nodes = []
    for node in model.graph.node:
        given = (
            {each.name: helper.get_attribute_value(each) for each in node.attribute} if node.op_type == "Conv" else {}
        )
        if is_recent and "pads" in given and PLAIN | given == PLAIN:
            weights, shape = sizes.get(node.input[1], [0]), shapes.get(node.output[0], [0])
            if weights[2:] == [3, 3] and min(weights[:2]) >= LEAST_CHANNELS and len(shape) == 4 and all(shape[2:]):
                nodes += _steps(node, *weights[:2], *shape[2:])
                continue
        nodes.append(node)
    own, fewer = (onnx.ModelProto(graph=onnx.GraphProto(node=each)) for each in (model.graph.node, nodes))
    model.graph.ClearField("node")
    return model.SerializeToString(), own.SerializeToString(), fewer.SerializeToString()


def _steps(convolution: onnx.NodeProto, outputs: int, inputs: int, height: int, width: int) -> list[onnx.NodeProto]:
    """Return the nodes for one convolution. They work on the axes y, x, image and channel."""
    nodes: list[onnx.NodeProto] = []

    def step(kind: str, *arguments: str | np.ndarray | list[int], **attributes: object) -> str:
        names = [
            each if isinstance(each, str) else step("Constant", value=numpy_helper.from_array(np.array(each)))
            for each in arguments
        ]
        nodes.append(helper.make_node(kind, names, [f"{convolution.output[0]}/{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def transformed(matrix: np.ndarray, squares: str, shape: list[int]) -> str:
        """Multiply along the first two axes, those of a square."""
        rows = step("MatMul", matrix, step("Reshape", squares, [matrix.shape[1], -1]))
        return step("Reshape", step("MatMul", matrix, step("Reshape", rows, [*matrix.shape, -1])), shape)

    source, weights, *bias = filter(None, convolution.input)
    rows, columns = -(-height // TILE), -(-width // TILE)
    y, x, row, column = np.indices((SPAN, SPAN, rows, columns))
    gathered = ((TILE * row + y) * (TILE * columns + 2) + TILE * column + x).ravel()
    y, x = np.indices((height, width))
    placed = ((y % TILE * TILE + x % TILE) * rows + y // TILE) * columns + x // TILE

    weights = step("Transpose", weights, perm=[2, 3, 1, 0])
    weights = transformed(OF_WEIGHTS, weights, [SPAN**2, inputs, outputs])  # the runtime does this once
    pads = [1, 1, 0, 0, TILE * rows + 1 - height, TILE * columns + 1 - width, 0, 0]
    pixels = step("Pad", step("Transpose", source, perm=[2, 3, 0, 1]), pads)
    squares = step("Gather", step("Reshape", pixels, [(TILE * rows + 2) * (TILE * columns + 2), -1]), gathered)
    spectra = transformed(OF_INPUTS, squares, [SPAN**2, -1, inputs])
    if inputs <= MOST_STACKED_CHANNELS:
        products = step("MatMul", spectra, weights)
    else:
        pairs = ([step("Gather", each, np.array(index)) for each in (spectra, weights)] for index in range(SPAN**2))
        products = step("Concat", *(step("MatMul", *pair) for pair in pairs), axis=0)
    image = step("Gather", transformed(OF_PRODUCTS, products, [TILE**2 * rows * columns, -1, outputs]), placed)
    step("Transpose", step("Add", image, *bias) if bias else image, perm=[2, 3, 0, 1])
    nodes[-1].output[0] = convolution.output[0]
    return nodes
