"""The student's encoder as an ONNX graph, with the channels first and each gain folded into its kernel.

tf2onnx would put transposes around every block, which cost as much as the convolutions.
"""

from typing import Any

import keras
import numpy as np
import onnx

from bdkeras import layers
from bdkeras.backbones.family import network_of
from bdkeras.backbones.onnx_graph import IMAGE, Graph
from bdkeras.layers.mobilenet import Activation, is_depthwise, run_mobilenet
from bdkeras.layers.student import ROOT_EPSILON


class _NetworkGraph(Graph):
    """A graph with the `Operations` of one network."""

    def __init__(self, network: layers.MobileNet) -> None:
        super().__init__()
        self._network = network

    def convolve(self, name: str, x: str, activation: Activation, stride: int = 1) -> str:
        kernel, gain, bias = (variable.numpy() for variable in self._network.weights_of(name))
        kernel = kernel.transpose((2, 3, 0, 1) if is_depthwise(name) else (3, 2, 0, 1)) * gain[:, None, None, None]
        groups, margin = len(kernel) if is_depthwise(name) else 1, kernel.shape[-1] // 2
        x = self("Conv", x, kernel, bias, strides=[stride] * 2, pads=[margin] * 4, group=groups)
        if activation == "hard_sigmoid":
            return self("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        return x if activation == "linear" else self({"relu": "Relu", "hard_swish": "HardSwish"}[activation], x)

    def mean(self, x: str) -> str:
        return self("GlobalAveragePool", x)

    def add(self, x: str, y: str) -> str:
        return self("Add", x, y)

    def multiply(self, x: str, y: str) -> str:
        return self("Mul", x, y)


def student_graph(model: keras.Model) -> onnx.ModelProto:
    """Return a `student_encoder` or a `feature_model` in ONNX, from a uint8 `image` to `tokens`."""
    network, by_class = network_of(model), {type(layer): layer for layer in model.layers}
    graph = _NetworkGraph(network)
    reading = run_mobilenet(graph, network.shapes, _normalized(graph, by_class[keras.layers.Rescaling]))
    means = graph("Flatten", graph("Concat", *reading.means, axis=1))
    features = graph("Div", means, graph("Sqrt", graph("Add", graph("Abs", means), ROOT_EPSILON)))

    if to_tokens := by_class.get(layers.StudentTokens):
        whole = graph("Unsqueeze", graph.dense(features, *to_tokens.get_weights()), [1])
        grid = by_class[layers.TokenGrid]
        _, side, _, channels = grid.input.shape
        cells = graph("MatMul", grid.averaging(side**2), _sequence(graph, reading.coarse))
        tokens = [whole, _padded(graph, cells, to_tokens.width - channels)]
        if to_patches := by_class.get(layers.MapPatches):
            halved = graph("AveragePool", reading.fine, kernel_shape=[2, 2], strides=[2, 2])
            patches = graph("Concat", *(_patches(graph, each) for each in (halved, reading.middle)), axis=2)
            channels = sum(each.shape[-1] for each in to_patches.input[1:])
            tokens.append(_padded(graph, patches, to_tokens.width - channels))
        graph("Concat", *tokens, axis=1)
    return graph.as_encoder(model.input.shape[1], model.output.shape[1:])


def _normalized(graph: Graph, rescaling: keras.layers.Rescaling) -> Any:
    """Add the input's scaling. It follows the transposition, as it is ten times slower on three values at a time."""
    planes = graph("Cast", graph("Transpose", IMAGE, perm=[0, 3, 1, 2]), to=onnx.TensorProto.FLOAT)
    scale, offset = (np.reshape(values, (-1, 1, 1)) for values in (rescaling.scale, rescaling.offset))
    return graph("Add", graph("Mul", planes, scale), offset)


def _sequence(graph: Graph, feature_map: str) -> Any:
    return graph("Transpose", graph("Reshape", feature_map, [0, 0, -1]), perm=[0, 2, 1])


def _padded(graph: Graph, sequence: str, zeros: int) -> Any:
    return graph("Pad", sequence, [0, 0, 0, 0, 0, zeros])


def _patches(graph: Graph, feature_map: str) -> Any:
    """Add what `MapPatches` makes of one map."""
    smoothed = _sequence(graph, graph("AveragePool", feature_map, kernel_shape=[3, 3], pads=[1] * 4))
    squared = graph("ReduceSumSquare", smoothed, axes=[-1])
    return graph("Div", smoothed, graph("Sqrt", graph("Add", squared, 1e-12)))
