"""DINOv3's vision transformers (Siméoni et al., 2025).

The weights are gated, and under Meta's own DINOv3 License. An exported model holds them: see docs/using/backbones.md.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bdkeras.backbones.family import TransformerFamily, network_of

if TYPE_CHECKING:
    import onnx

    from bdkeras.backbones.onnx_graph import Graph


class DinoV3(TransformerFamily):
    """Like DINOv2, with rotary positions and four register tokens."""

    title = "a DINOv3 transformer"
    keras_class = "DINOV3Backbone"
    input_name = "pixel_values"
    aliases: ClassVar = {
        "dinov3-small": "hf://facebook/dinov3-vits16-pretrain-lvd1689m",
        "dinov3-base": "hf://facebook/dinov3-vitb16-pretrain-lvd1689m",
        "dinov3-large": "hf://facebook/dinov3-vitl16-pretrain-lvd1689m",
    }
    # keras-hub's stochastic depth for this network cannot train at a free batch size.
    load_options: ClassVar = {"drop_path_rate": 0.0}
    example_config: ClassVar = {
        "model_type": "dinov3_vit",
        "image_size": 32,
        "patch_size": 8,
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_register_tokens": 4,
        "hidden_act": "gelu",
        "use_gated_mlp": False,
        "layerscale_value": 1.0,
        "layer_norm_eps": 1e-5,
        "rope_theta": 100.0,
        "attention_dropout": 0.0,
        "drop_path_rate": 0.0,
        "query_bias": True,
        "key_bias": False,
        "value_bias": True,
        "proj_bias": True,
        "mlp_bias": True,
    }

    def recognizes_config(self, config: Mapping[str, Any]) -> bool:
        """Go by the transformers library's model type. keras-hub has no converter for the ConvNeXt ones."""
        return config.get("model_type") == "dinov3_vit"

    def onnx_graph(self, encoder: Any) -> "onnx.ModelProto | None":
        """Write the graph directly. tf2onnx needs 3 GB for the smallest member."""
        from bdkeras.backbones.onnx_graph import Graph

        network = network_of(encoder)
        if network.hidden_activation != ("silu" if network.use_gated_mlp else "gelu"):
            return None
        graph = Graph()
        rotation = _rotation(network)
        x = _embeddings(graph, encoder, network)
        sequences = []
        for block in network.encoder.layers:
            x = graph("Add", x, _attention(graph, graph.layer_norm(x, block.norm1), block, rotation))
            x = graph("Add", x, _mlp(graph, graph.layer_norm(x, block.norm2), block))
            sequences.append(x)
        return graph.ending_in_tokens(sequences, encoder)


def _embeddings(graph: "Graph", encoder: Any, network: Any) -> str:
    layer = network.embeddings
    leading = 1 + network.num_register_tokens
    # The leading tokens are rows of zeros in front of the patches, to which their values are added.
    values = np.zeros(network.output.shape[1:])
    values[0] = layer.cls_token.numpy()
    if network.num_register_tokens:
        values[1:leading] = layer.register_tokens.numpy()
    patches = graph.patches(encoder, layer.patch_embeddings.projection)
    return graph("Add", graph("Pad", patches, [0, leading, 0, 0, 0, 0]), values)


def _rotation(network: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the factors, (T, depth), of a head's channels and of the same with their two halves swapped."""
    image = np.zeros((1, *network.image_shape), np.float32)
    cosines, sines = (np.array(part, np.float32) for part in network.rope_embedding(image))
    sines[:, : sines.shape[1] // 2] *= -1
    # The leading tokens have no position, and are not turned.
    leading = ((1 + network.num_register_tokens, 0), (0, 0))
    return np.pad(cosines, leading, constant_values=1), np.pad(sines, leading)


def _rotated(graph: "Graph", x: str, cosines: np.ndarray, sines: np.ndarray) -> str:
    first, second = graph("Split", x, outputs=2, axis=-1)
    swapped = graph("Concat", second, first, axis=-1)
    return graph("Add", graph("Mul", x, cosines), graph("Mul", swapped, sines))


def _attention(graph: "Graph", x: str, block: Any, rotation: tuple[np.ndarray, np.ndarray]) -> str:
    layer = block.attention
    projections = [_weights(dense) for dense in (layer.query_dense, layer.key_dense, layer.value_dense)]
    queries, keys, values = graph.queries_keys_values(x, projections, layer.num_heads)
    queries = _rotated(graph, queries, *rotation)
    keys = _rotated(graph, keys, *rotation)
    attended = graph.attention(queries, keys, values, layer.hidden_dim)
    return graph.dense(attended, *_weights(layer.output_dense, block.layer_scale1.lambda1.numpy()))


def _mlp(graph: "Graph", x: str, block: Any) -> str:
    hidden = graph.dense(x, *_weights(block.mlp.up_proj))
    if block.use_gated_mlp:
        gate = graph.dense(x, *_weights(block.mlp.gate_proj))
        silu = graph("Mul", gate, graph("Sigmoid", gate))
        hidden = graph("Mul", silu, hidden)
    else:
        hidden = graph.gelu(hidden)
    return graph.dense(hidden, *_weights(block.mlp.down_proj, block.layer_scale2.lambda1.numpy()))


def _weights(dense: Any, scale: np.ndarray | float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Return a Dense layer's kernel and bias, with a scale of its outputs folded in."""
    bias = dense.bias.numpy() if dense.use_bias else np.zeros(dense.units, np.float32)
    return dense.kernel.numpy() * scale, bias * scale


FAMILY = DinoV3()
