"""The ONNX export."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from google.protobuf.message import DecodeError
from tf2onnx.handler import tf_op
from tf2onnx.utils import make_name

from bdkeras.backbones.encoder import ENCODER, HEADS, family_of
from bdkeras.backbones.onnx_graph import IMAGE, OPSET, TOKENS
from bdkeras.backbones.student_graph import student_graph
from bdkeras.data.cache import GRAPHS, cache_folder
from bdkeras.exporting.metadata_update import stamped
from bdkeras.exporting.signature import input_spec, output_names, serving_function, verify
from bdkeras.runtime import Tensor, Tensors
from bdscreen.common.files import replacing
from bdscreen.images.reading import Pixels
from bdscreen.model.file import Outputs
from bdscreen.model.metadata import Metadata
from bdscreen.model.sessions import open_session

# Each image takes a pretrained encoder a while, in both runtimes, and a frozen one is the same in every run.
FROZEN_SAMPLES = 3


@tf_op("Erfc")
class _Erfc:
    """Converts Erfc, which exact GELU uses and ONNX lacks. tf2onnx alone writes a file that does not load."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        """Rewrite the node as 1 - Erf."""
        one = graph.make_const(make_name("one"), np.float32(1).reshape(()))
        erf = graph.make_node("Erf", [node.input[0]])
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


@contextmanager
def _prompt_collection() -> Iterator[None]:
    """Make Python collect garbage promptly, by hiding the existing objects from its collector.

    tf2onnx copies the graph, weights and all, for each of its passes, and the old copies are cyclic garbage. The more
    objects Python tracks, the more rarely it collects that, and TensorFlow has very many.
    """
    if gc.get_freeze_count():  # They are hidden already, and must stay so.
        yield
        return
    gc.freeze()
    gc.collect()
    try:
        yield
    finally:
        gc.unfreeze()


def _converted(
    function: Callable[[Tensor], Tensors], spec: tf.TensorSpec, shapes: Mapping[str, Any]
) -> onnx.ModelProto:
    """Convert a function with tf2onnx. `shapes` gives its outputs in their order."""
    traced = tf.function(function, input_signature=[spec], autograph=False)
    with _prompt_collection():
        model, _ = tf2onnx.convert.from_function(traced, input_signature=[spec], opset=OPSET)
    _store_captured_tensors(model.graph, traced)
    del model.graph.output[:]
    for name, shape in shapes.items():
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", *shape[1:]]))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    return model


def _store_captured_tensors(graph: onnx.GraphProto, traced: Any) -> None:
    """Make constants of the tensors that layers hold beside their weights, which tf2onnx takes for more inputs."""
    captured = {placeholder.name: tensor for tensor, placeholder in traced.get_concrete_function().graph.captures}
    for value in [value for value in graph.input if value.name in captured]:
        graph.initializer.append(onnx.numpy_helper.from_array(captured[value.name].numpy(), value.name))
        graph.input.remove(value)


def convert(classifier: keras.Model, metadata: Metadata) -> onnx.ModelProto:
    """Return the classifier in ONNX. A pretrained encoder and the heads are made apart, and then joined."""
    shapes = {name: classifier.output[name].shape for name in output_names(classifier)}
    training = metadata.provenance["training"]
    if training not in ("frozen", "finetuned", "taught"):
        return _converted(serving_function(classifier), input_spec(classifier), shapes)
    heads = classifier.get_layer(HEADS)
    heads_graph = _converted(serving_function(heads), tf.TensorSpec(heads.input.shape, name=TOKENS), shapes)
    heads_graph = onnx.compose.add_prefix(heads_graph, "heads/", rename_inputs=False, rename_outputs=False)
    if training == "taught":
        return _joined(student_graph(classifier.get_layer(ENCODER)), heads_graph)
    # Fine-tuned weights are of this run alone.
    cache_key = metadata.provenance["backbone_digest"] if training == "frozen" else None
    return _joined(encoder_graph(classifier.get_layer(ENCODER), cache_key), heads_graph)


def encoder_graph(encoder: keras.Model, cache_key: str | None = None) -> onnx.ModelProto:
    """Return the encoder in ONNX, as its family writes it or else as tf2onnx converts it.

    A conversion is slow, so it is kept in the cache if there is a key for the weights.
    """
    family = family_of(encoder)
    if family and (graph := family.onnx_graph(encoder)):
        return graph
    if cache_key is None:
        return _converted_encoder(encoder)
    sizes = f"{encoder.input.shape[1]}-{encoder.output.shape[1]}"
    cached = cache_folder() / GRAPHS / f"{cache_key}-{sizes}-{keras.__version__}-{tf2onnx.__version__}.onnx"
    with suppress(OSError, DecodeError):
        return onnx.load(cached)
    model = _converted_encoder(encoder)
    with suppress(OSError), replacing(cached) as temporary:  # An export needs no writable cache.
        temporary.write_bytes(model.SerializeToString())
    return model


def _converted_encoder(encoder: keras.Model) -> onnx.ModelProto:
    def encode(image: Tensor) -> Tensors:
        return {TOKENS: encoder(tf.cast(image, tf.float32))}

    return _converted(encode, input_spec(encoder), {TOKENS: encoder.output.shape})


def _joined(encoder: onnx.ModelProto, heads: onnx.ModelProto) -> onnx.ModelProto:
    """Add the heads to the encoder, whose tokens they take, and return it. An encoder's versions may be the later.

    onnx's `merge_models` would copy and check all the encoder's weights several times.
    """
    versions = {imported.domain: imported.version for imported in encoder.opset_import}
    if versions[""] > OPSET:
        heads = onnx.version_converter.convert_version(heads, versions[""])
    encoder.opset_import.extend(imported for imported in heads.opset_import if imported.domain not in versions)
    encoder.functions.extend(heads.functions)
    graph = encoder.graph
    graph.node.extend(heads.graph.node)
    graph.initializer.extend(heads.graph.initializer)
    # The tokens keep their shape, so that the graph can be cut there again.
    graph.value_info.extend([*graph.output, *heads.graph.value_info])
    del graph.output[:]
    graph.output.extend(heads.graph.output)
    return encoder


def write_onnx(
    classifier: keras.Model, metadata: Metadata, samples: Pixels, path: Path, properties: dict[str, str] | None = None
) -> float:
    """Write the classifier as an ONNX file, and return its largest difference from Keras on `samples`.

    `path` changes only once the new file has passed that verification.
    """
    model = convert(classifier, metadata)
    if metadata.provenance["training"] == "frozen":
        samples = samples[:FROZEN_SAMPLES]
    with replacing(path) as temporary:
        temporary.write_bytes(stamped(model, metadata, properties or {}))
        return verify(classifier, partial(_run, open_session(temporary)), samples)


def _run(session: onnxruntime.InferenceSession, images: Pixels) -> Outputs:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {IMAGE: images}), strict=True))
