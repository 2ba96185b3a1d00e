"""Writing an encoder's ONNX graph node by node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bdkeras.backbones.family import network_of
from bdkeras.runtime import keras, layers

OPSET, IR_VERSION = 17, 8
# The input and the output of every encoder's graph.
IMAGE, TOKENS = "image", "tokens"


class Graph:
    """A graph under construction. Calling it adds a node."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Add a node, and return its output's name, or a list of them. Each input is such a name, or a constant."""
        name = f"encoder/{len(self.nodes)}"
        results = [f"{name}:{index}" for index in range(outputs)]
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32, copy=False)
        name = f"encoder/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def rescaled_image(self, scale: Sequence[float], offset: Sequence[float]) -> str:
        """Add the cast of the input to float32, and a scale and an offset for each of its channels."""
        pixels = self("Cast", IMAGE, to=TensorProto.FLOAT)
        return self("Add", self("Mul", pixels, scale), offset)

    def dense(self, x: str, kernel: np.ndarray, bias: np.ndarray) -> str:
        """Add a fully connected layer."""
        return self("Add", self("MatMul", x, kernel), bias)

    def layer_norm(self, x: str, layer: Any) -> str:
        """Add a copy of a Keras LayerNormalization."""
        return self("LayerNormalization", x, *layer.get_weights(), axis=-1, epsilon=layer.epsilon)

    def gelu(self, x: str) -> str:
        """Add an exact GELU, in the form that runtimes fuse."""
        erf = self("Erf", self("Div", x, 2**0.5))
        return self("Mul", self("Mul", x, self("Add", erf, 1.0)), 0.5)

    def patches(self, encoder: Any, projection: Any) -> str:
        """Add a transformer's start: the encoder's normalisation, and the convolution to a sequence, (N, T, e)."""
        rescaling = next(layer for layer in encoder.layers if isinstance(layer, keras.layers.Rescaling))
        images = self("Transpose", self.rescaled_image(rescaling.scale, rescaling.offset), perm=[0, 3, 1, 2])
        kernel, bias = projection.get_weights()
        patches = self("Conv", images, kernel.transpose(3, 2, 0, 1), bias, strides=kernel.shape[:2])
        return self("Transpose", self("Reshape", patches, [0, 0, -1]), perm=[0, 2, 1])

    def queries_keys_values(self, x: str, projections: Sequence[Sequence[np.ndarray]], heads: int) -> list[str]:
        """Add three projections, each a kernel and a bias, as one product. Each result is (N, heads, T, depth).

        The queries come scaled for `attention`.
        """
        query, key, value = projections
        width = len(query[0])
        depth = width // heads
        scaled_query = [weight * depth**-0.5 for weight in query]
        kernels, biases = zip(scaled_query, key, value, strict=True)
        joined_kernel = np.concatenate([kernel.reshape(width, -1) for kernel in kernels], axis=1)
        joined_bias = np.concatenate([bias.ravel() for bias in biases])
        joined = self("Reshape", self.dense(x, joined_kernel, joined_bias), [0, 0, 3 * heads, depth])
        return self("Split", self("Transpose", joined, perm=[0, 2, 1, 3]), outputs=3, axis=1)

    def attention(self, queries: str, keys: str, values: str, width: int) -> str:
        """Add dot-product attention, and join its heads into (N, T, width)."""
        logits = self("MatMul", queries, self("Transpose", keys, perm=[0, 1, 3, 2]))
        attended = self("MatMul", self("Softmax", logits, axis=-1), values)
        return self("Reshape", self("Transpose", attended, perm=[0, 2, 1, 3]), [0, 0, width])

    def ending_in_tokens(self, sequences: Sequence[str], encoder: Any) -> onnx.ModelProto:
        """Add what takes a transformer's blocks, given each one's output, to the tokens. Return the finished model."""
        network = network_of(encoder)
        _, length, width = network.output.shape
        grid = next(layer for layer in encoder.layers if isinstance(layer, layers.TokenGrid))
        last, earlier = self.layer_norm(sequences[-1], network.layernorm), []
        tokens = [self("MatMul", grid.as_matrix(length), last)]
        summary = layers.TokenGrid(1, grid.leading_tokens).as_matrix(length)
        by_name = {f"stage{number}": sequence for number, sequence in enumerate(sequences, start=1)}
        for name in (name for layer in encoder.layers for name in getattr(layer, "block_names", [])):
            # A network that a run has stored keeps the options with which it was loaded.
            norms_every_block = getattr(network, "apply_layernorm", False)
            block = self.layer_norm(by_name[name], network.layernorm) if norms_every_block else by_name[name]
            normed = self("LayerNormalization", block, np.ones(width), np.zeros(width), epsilon=layers.NORM_EPSILON)
            tokens.append(self("MatMul", summary, normed))
            earlier.append(normed)
        for layer in encoder.layers:
            if isinstance(layer, layers.SequencePatches):
                tokens.append(self._patches(layer, last, earlier, length))
        if len(tokens) > 1:
            self("Concat", *tokens, axis=1)
        return self.as_encoder(encoder.input.shape[1], encoder.output.shape[1:])

    def _patches(self, layer: Any, last: str, earlier: Sequence[str], length: int) -> str:
        """Add a copy of a `SequencePatches` layer. The `earlier` blocks have passed a layer norm without weights."""
        from bdkeras.layers.patches import folding

        gain, shift = layer.get_weights()
        total = self("Add", self("Add", self("Mul", self("Sum", *earlier), gain), len(earlier) * shift), last)
        patches = self("Slice", total, [layer.leading_tokens], [length], [1])
        width, own = (matrix := folding(len(gain), len(gain))).shape
        return patches if own == width else self("Pad", self("MatMul", patches, matrix), [0, 0, 0, 0, 0, width - own])

    def as_encoder(self, image_size: int, token_shape: Sequence[int]) -> onnx.ModelProto:
        """Return the finished model, whose tokens are the output of the last node."""
        self.nodes[-1].output[0] = TOKENS
        image = helper.make_tensor_value_info(IMAGE, TensorProto.UINT8, ["N", image_size, image_size, 3])
        tokens = helper.make_tensor_value_info(TOKENS, TensorProto.FLOAT, ["N", *token_shape])
        graph = helper.make_graph(self.nodes, "encoder", [image], [tokens])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        model.graph.initializer.extend(self.constants)  # Each of those helpers would copy them.
        return model
