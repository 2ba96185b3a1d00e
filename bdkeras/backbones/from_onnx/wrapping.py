"""Putting an ONNX encoder between the nodes that take `image` to its input, and its output to `tokens`.

A file need not declare its shapes, and may declare a batch size that it does not need, so the encoder is run on a few
images of noise to learn them.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from bdkeras.backbones.base import scale_and_offset
from bdkeras.backbones.family import Pretrained
from bdkeras.backbones.from_onnx.reading import read_interface, read_model, shape_text
from bdkeras.backbones.from_onnx.rewriting import ready_to_join, simplified
from bdkeras.backbones.onnx_graph import IMAGE, Graph
from bdkeras.runtime import layers
from bdscreen.common.errors import UsageError, first_line

# A class token and eight registers.
MOST_LEADING_TOKENS = 9
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Trial:
    """A run of the encoder that worked.

    Attributes:
        layout: "NCHW" or "NHWC".
        inputs: A batch of the size that the file asks for, and then one more image.
        output: The result for that batch.
    """

    layout: str
    inputs: np.ndarray
    output: np.ndarray


def wrapped_encoder(weights: Pretrained, image_size: int, grid: int) -> onnx.ModelProto:
    """Return a model from uint8 `image`, (N, size, size, 3), to `tokens`, (N, 1 + grid², e).

    An encoder that gives one vector has a grid of 1.
    """
    assert weights.output
    network = simplified(read_model(weights.path), weights.output)
    trial = _tried(network, weights, image_size)
    network = ready_to_join(network)

    graph = Graph()
    inputs = _network_input(graph, network, weights, trial.layout)
    if _takes_any_batch(network, trial):
        features = _network_on_all(graph, network, inputs)
    else:
        features = _network_in_fixed_batches(graph, network, inputs, trial)
    features = graph("Cast", features, to=TensorProto.FLOAT)
    token_shape = _tokens(graph, features, trial.output.shape[1:], image_size, grid)

    model = graph.as_encoder(image_size, token_shape)
    model.ir_version = network.ir_version
    del model.opset_import[:]
    model.opset_import.extend(network.opset_import)
    return model


def _tried(network: onnx.ModelProto, weights: Pretrained, image_size: int) -> Trial:
    """Run the encoder in each layout that it allows. Exactly one must work."""
    interface = read_interface(weights.path)
    batch = interface.batch or 1
    images = np.random.default_rng(0).uniform(0, 1, (batch + 1, image_size, image_size, 3))
    images[-1] *= 2  # An encoder that scales by its batch's range must notice this one.
    if interface.takes_bytes:
        images *= 127
    images = images.astype(helper.tensor_dtype_to_np_dtype(_input_type(network)))

    run = layers.onnx_runner(network.SerializeToString())
    trials, problems = [], []
    for layout in interface.layouts:
        inputs = images.transpose(0, 3, 1, 2) if layout == "NCHW" else images
        try:
            trials.append(Trial(layout, inputs, run(inputs[:batch])))
        except Exception as error:  # onnxruntime's exceptions share no base class.
            problems.append(f"as {layout}, {first_line(error)}")
    if not trials:
        raise UsageError(f"it does not run on images of {image_size} px (data.image_size): {'; '.join(problems)}")
    if len(trials) > 1:
        raise UsageError("its input could be NCHW or NHWC. Export it with a channel axis that is fixed at 3")
    if trials[0].output.shape[:1] != (batch,):
        raise UsageError(f"its output {shape_text(trials[0].output.shape)} does not start with the batch of {batch}")
    return trials[0]


def _takes_any_batch(network: onnx.ModelProto, trial: Trial) -> bool:
    """Return whether the encoder runs on one more image than in the trial, with no effect on the others' results."""
    run = layers.onnx_runner(network.SerializeToString())
    if not _close(run(trial.inputs[:-1]), trial.output):
        raise UsageError("its output is random, is not finite, or changes when it is converted to a newer opset")
    try:
        return _close(run(trial.inputs)[:-1], trial.output)
    except Exception:  # onnxruntime's exceptions share no base class.
        return False


def _close(values: np.ndarray, expected: np.ndarray) -> bool:
    tolerance = TOLERANCE * np.abs(expected).max()
    return values.shape == expected.shape and np.allclose(values, expected, rtol=0, atol=tolerance)


def _input_type(network: onnx.ModelProto) -> int:
    return network.graph.input[0].type.tensor_type.elem_type


def _network_input(graph: Graph, network: onnx.ModelProto, weights: Pretrained, layout: str) -> str:
    images = IMAGE
    if _input_type(network) != TensorProto.UINT8:
        images = graph.rescaled_image(*scale_and_offset(weights.mean, weights.deviation))
        images = graph("Cast", images, to=_input_type(network))
    return graph("Transpose", images, perm=[0, 3, 1, 2]) if layout == "NCHW" else images


def _network_on_all(graph: Graph, network: onnx.ModelProto, inputs: str) -> str:
    graph("Identity", inputs)
    graph.nodes[-1].output[0] = network.graph.input[0].name
    graph.nodes += network.graph.node
    graph.constants += network.graph.initializer
    return network.graph.output[0].name


def _network_in_fixed_batches(graph: Graph, network: onnx.ModelProto, inputs: str, trial: Trial) -> str:
    """Add a loop over batches of the trial's size. The first images are repeated to fill the last batch."""
    batch = len(trial.output)
    count = graph("Gather", graph("Shape", inputs), 0)
    batches = graph("Div", graph("Add", count, batch - 1), batch)
    rows = graph("Mod", graph("Range", 0, graph("Mul", batches, batch), 1), count)
    stacked = graph("Gather", inputs, graph("Reshape", rows, [-1, batch]))
    results = graph("Scan", stacked, body=network.graph, num_scan_inputs=1)
    flattened = graph("Reshape", results, [-1, *trial.output.shape[1:]])
    return graph("Gather", flattened, graph("Range", 0, count, 1))


def _tokens(graph: Graph, features: str, shape: tuple[int, ...], image_size: int, grid: int) -> tuple[int, int]:
    """Add the nodes that reduce the encoder's output, of `shape` for each image, to tokens. Return their shape."""
    leading_tokens = 0
    if sum(size > 1 for size in shape) == 1:  # A vector, perhaps as a map of 1 × 1.
        length, width, grid = 1, math.prod(shape), 1
    elif len(shape) == 2:
        length, width = shape
        leading_tokens = _leading_tokens(length, image_size)
    elif len(shape) == 3 and shape[0] == shape[1] != shape[2]:
        length, width = shape[0] ** 2, shape[2]
    elif len(shape) == 3 and shape[0] != shape[1] == shape[2]:
        length, width = shape[1] ** 2, shape[0]
        features = graph("Transpose", features, perm=[0, 2, 3, 1])
    else:
        raise UsageError(
            f"its output {shape_text((None, *shape))} is not a vector, tokens, or a square map whose channels can be "
            "told from its sides. Choose another encoder.output or data.image_size"
        )
    sequence = graph("Reshape", features, [-1, length, width])
    graph("MatMul", layers.TokenGrid(grid, leading_tokens).as_matrix(length), sequence)
    return 1 + grid**2, width


def _leading_tokens(length: int, image_size: int) -> int:
    """Return how many tokens of a sequence come before a square of patches."""
    sides = [side for side in range(1, math.isqrt(length) + 1) if length - side**2 <= MOST_LEADING_TOKENS]
    if len(sides) > 1:
        sides = [side for side in sides if image_size % side == 0]
    if len(sides) != 1:
        raise UsageError(
            f"its {length} tokens cannot be divided, in exactly one way, into up to {MOST_LEADING_TOKENS} leading ones "
            "and a square of patches. Choose another encoder.output or data.image_size"
        )
    return length - sides[0] ** 2
