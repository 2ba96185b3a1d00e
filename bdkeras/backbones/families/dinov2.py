"""DINOv2 (Oquab et al., 2023), with or without register tokens. Its weights are under Apache 2.0.

Its ONNX graph is written directly. tf2onnx spells out each layer norm and einsum in dozens of nodes, and takes a minute
and gigabytes to do so. Here each block has one matrix for queries, keys and values, its scales folded into its weights,
and the forms of layer norm and GELU that runtimes fuse. All operators are standard.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from bdkeras.backbones.family import TransformerFamily, network_of

if TYPE_CHECKING:
    import onnx

    from bdkeras.backbones.onnx_graph import Graph


class DinoV2(TransformerFamily):
    """The family of the default backbone."""

    title = "a DINOv2"
    keras_class = "DINOV2Backbone"
    input_name = "images"
    aliases: ClassVar = {
        "dinov2-small": "hf://facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "dinov2-base": "hf://facebook/dinov2-base@f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "dinov2-large": "hf://facebook/dinov2-large@47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    }
    # In transformers this only concerns the feature maps for dense prediction, and every saved config.json has it on.
    # keras-hub would put the last layer norm on the earlier blocks, so the same weights would give other features.
    load_options: ClassVar = {"apply_layernorm": False}
    example_config: ClassVar = {
        "model_type": "dinov2",
        "image_size": 32,
        "patch_size": 8,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "mlp_ratio": 2,
        "layerscale_value": 1.0,
        "use_swiglu_ffn": False,
        "hidden_dropout_prob": 0.0,
        "drop_path_rate": 0.0,
    }

    def recognizes_config(self, config: Mapping[str, Any]) -> bool:
        """Go by the transformers library's model type."""
        return config.get("model_type") in ("dinov2", "dinov2_with_registers")

    def config_in_effect(self, config: Mapping[str, Any]) -> Mapping[str, Any]:
        """Leave out an `apply_layernorm` that is on. A digest that covers it keys features that had that norm."""
        return {key: value for key, value in config.items() if not (key == "apply_layernorm" and value)}

    def onnx_graph(self, encoder: Any) -> "onnx.ModelProto | None":
        """Write the graph directly, unless the network has SwiGLU or register tokens."""
        from bdkeras.backbones.onnx_graph import Graph

        network = network_of(encoder)
        if network.use_swiglu_ffn or network.num_register_tokens:
            return None
        graph = Graph()
        x = _embeddings(graph, encoder, network.embeddings)
        sequences = []
        for block in network.encoder.layers:
            x = graph("Add", x, _attention(graph, graph.layer_norm(x, block.norm1), block))
            x = graph("Add", x, _mlp(graph, graph.layer_norm(x, block.norm2), block))
            sequences.append(x)
        return graph.ending_in_tokens(sequences, encoder)


def _embeddings(graph: "Graph", encoder: Any, layer: Any) -> str:
    patches = graph.patches(encoder, layer.patch_embeddings.projection)
    # The class token is a row of zeros in front, to which its value is added along with the positions.
    positions = layer.interpolated_position_embeddings.numpy()
    positions[:, :1] += layer.cls_token.numpy()
    return graph("Add", graph("Pad", patches, [0, 1, 0, 0, 0, 0]), positions)


def _attention(graph: "Graph", x: str, block: Any) -> str:
    layer = block.attention.attention
    projections = [dense.get_weights() for dense in (layer.query_dense, layer.key_dense, layer.value_dense)]
    kernel, bias = layer.output_dense.get_weights()
    heads, _, width = kernel.shape
    queries, keys, values = graph.queries_keys_values(x, projections, heads)
    attended = graph.attention(queries, keys, values, width)
    (scale,) = block.layer_scale1.get_weights()
    return graph.dense(attended, kernel.reshape(width, width) * scale, bias * scale)


def _mlp(graph: "Graph", x: str, block: Any) -> str:
    hidden = graph.gelu(graph.dense(x, *block.mlp.fc1.get_weights()))
    kernel, bias = block.mlp.fc2.get_weights()
    (scale,) = block.layer_scale2.get_weights()
    return graph.dense(hidden, kernel * scale, bias * scale)


FAMILY = DinoV2()
