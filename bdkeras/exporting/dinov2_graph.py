"""A DINOv2 encoder written straight into ONNX.

tf2onnx spells out each layer norm and einsum in dozens of nodes, and takes a minute and gigabytes to do so. Here each
block has one matrix for queries, keys and values, its scales folded into its weights, and the forms of layer norm and
GELU that runtimes fuse. All operators are standard.
"""

from typing import Any

import keras
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bdkeras.layers import TokenGrid


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Inputs are the names of other nodes' outputs, or constants."""
        name = f"encoder/{len(self.nodes)}"
        results = [f"{name}:{index}" for index in range(outputs)]
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"encoder/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array.astype("i8" if array.dtype.kind == "i" else "f4"), name))
        return name

    def dense(self, x: str, kernel: np.ndarray, bias: np.ndarray) -> Any:
        return self("Add", self("MatMul", x, kernel), bias)

    def norm(self, x: str, layer: Any) -> Any:
        return self("LayerNormalization", x, *layer.get_weights(), axis=-1, epsilon=layer.epsilon)


def dinov2_graph(encoder: keras.Model, heads: onnx.ModelProto) -> onnx.ModelProto | None:
    """From `image` to `tokens`, in the versions of `heads`. None for any other network."""
    network = encoder.get_layer("pretrained")
    if not hasattr(network, "embeddings") or network.use_swiglu_ffn or network.num_register_tokens:
        return None
    rescaling = next(layer for layer in encoder.layers if isinstance(layer, keras.layers.Rescaling))
    grid = next(layer for layer in encoder.layers if isinstance(layer, TokenGrid))
    graph, embeddings = _Graph(), network.embeddings
    kernel, bias = embeddings.patch_embeddings.projection.get_weights()
    positions = embeddings.interpolated_position_embeddings.numpy()

    x = graph("Add", graph("Mul", graph("Cast", "image", to=TensorProto.FLOAT), rescaling.scale), rescaling.offset)
    x = graph("Transpose", x, perm=[0, 3, 1, 2])
    x = graph("Conv", x, kernel.transpose(3, 2, 0, 1), bias, strides=kernel.shape[:2])
    x = graph("Transpose", graph("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
    positions[:, :1] += embeddings.cls_token.numpy()
    x = graph("Add", graph("Pad", x, [0, 1, 0, 0, 0, 0]), positions)
    for block in network.encoder.layers:
        x = graph("Add", x, _attention(graph, graph.norm(x, block.norm1), block))
        x = graph("Add", x, _mlp(graph, graph.norm(x, block.norm2), block))
    pooling = np.pad(grid.averaging(positions.shape[1] - 1), ((1, 0), (1, 0)))
    pooling[0, 0] = 1
    graph("MatMul", pooling, graph.norm(x, network.layernorm))
    graph.nodes[-1].output[0] = "tokens"

    image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", *encoder.input.shape[1:]])
    tokens = helper.make_tensor_value_info("tokens", TensorProto.FLOAT, ["N", *encoder.output.shape[1:]])
    whole = helper.make_graph(graph.nodes, "encoder", [image], [tokens], graph.constants)
    return helper.make_model(whole, opset_imports=heads.opset_import, ir_version=heads.ir_version)


def _attention(graph: _Graph, x: str, block: Any) -> Any:
    layer = block.attention.attention
    query, key, value = (part.get_weights() for part in (layer.query_dense, layer.key_dense, layer.value_dense))
    width, heads, depth = query[0].shape
    parts = [[weight * depth**-0.5 for weight in query], key, value]
    kernel = np.concatenate([kernel.reshape(width, -1) for kernel, _ in parts], axis=1)
    joined = graph.dense(x, kernel, np.concatenate([bias.ravel() for _, bias in parts]))
    by_head = graph("Transpose", graph("Reshape", joined, [0, 0, 3 * heads, depth]), perm=[0, 2, 1, 3])
    queries, keys, values = graph("Split", by_head, outputs=3, axis=1)
    weights = graph("Softmax", graph("MatMul", queries, graph("Transpose", keys, perm=[0, 1, 3, 2])), axis=-1)
    attended = graph("Reshape", graph("Transpose", graph("MatMul", weights, values), perm=[0, 2, 1, 3]), [0, 0, width])
    (kernel, bias), (scale,) = layer.output_dense.get_weights(), block.layer_scale1.get_weights()
    return graph.dense(attended, kernel.reshape(width, width) * scale, bias * scale)


def _mlp(graph: _Graph, x: str, block: Any) -> Any:
    x = graph.dense(x, *block.mlp.fc1.get_weights())
    x = graph("Mul", graph("Mul", x, graph("Add", graph("Erf", graph("Div", x, 2**0.5)), 1.0)), 0.5)
    (kernel, bias), (scale,) = block.mlp.fc2.get_weights(), block.layer_scale2.get_weights()
    return graph.dense(x, kernel * scale, bias * scale)
