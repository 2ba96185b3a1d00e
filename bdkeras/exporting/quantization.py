"""Rewriting an ONNX model's backbone in int8 or fp16. The heads are small and sensitive, and stay float32."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bdscreen.common.files import writing_to
from bdscreen.common.parallel import map_ahead
from bdscreen.images.reading import Pixels
from bdscreen.model.sessions import open_session

TOKENS = "tokens"
# Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which full-range weights would overflow.
LARGEST_WEIGHT = 63
# The opset in which ReduceMax's axes changed from an attribute to an input. A user's ONNX encoder may have it.
AXES_AS_INPUT_SINCE = 18
# Smaller kernels are a sixteenth of a student's weights, so rounding them would save little.
FEWEST_WEIGHTS_TO_ROUND = 30_000
SHARED_CONSTANTS = {
    "int8/step": np.float32(1 / 127),
    "int8/tiny": np.float32(1e-12),
    "int8/one": np.float32(1),
    "int8/zero": np.uint8(128),
}


def backbone_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the nodes that a pretrained backbone's tokens, or else the embedding, depend on."""
    producer = {output: node for node in model.graph.node for output in node.output}
    waiting = [TOKENS if TOKENS in producer else "embedding"]
    needed = set()
    while waiting:
        name = waiting.pop()
        if name in producer and name not in needed:
            needed.add(name)
            waiting += producer[name].input
    return [node for node in model.graph.node if needed.intersection(node.output)]


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the advice of onnxruntime's tools, which is meant for their caller and not for our user."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def to_fp16(model: onnx.ModelProto, weights_only: bool = False) -> onnx.ModelProto:
    """Return the model with its backbone in float16, or only the weights. Its input and outputs keep their types."""
    if weights_only:
        return _with_stored_factors(model, lambda weights: [weights.astype(np.float16)])
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    # Averages stay too: tf2onnx writes a variance with them, whose squares can overflow.
    halved = {node.name for node in backbone_nodes(model) if node.op_type != "GlobalAveragePool"}
    kept = [node.name for node in model.graph.node if node.name not in halved]
    with _quietly():
        converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True, node_block_list=kept))
        converted.topological_sort()
    _skip_round_trips(converted.model.graph)
    return converted.model


def _skip_round_trips(graph: onnx.GraphProto) -> None:
    """Remove the casts to float16 and back that the converter puts between two nodes which it leaves in float32."""

    def casts_to(kind: int) -> list[onnx.NodeProto]:
        return [
            node for node in graph.node if node.op_type == "Cast" and helper.get_node_attr_value(node, "to") == kind
        ]

    floats = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    halved = {node.output[0]: node for node in casts_to(TensorProto.FLOAT16) if node.input[0] in floats}
    for node in casts_to(TensorProto.FLOAT):
        if node.input[0] in halved:
            node.CopyFrom(helper.make_node("Identity", halved[node.input[0]].input, node.output, node.name))
    used = {name for node in graph.node for name in node.input}
    for name in halved.keys() - used:
        graph.node.remove(halved[name])


def to_int8(model: onnx.ModelProto, samples: Pixels, weights_only: bool = False) -> onnx.ModelProto:
    """Return the model with its backbone in int8: dynamically for a transformer, statically for a convolutional one.

    In neither scheme does an image's result depend on its batch, as it would with the usual dynamic one.
    `weights_only` is for a student, whose decisions int8 activations would change, and at no gain in speed.
    """
    sizes = {constant.name: np.prod(constant.dims) for constant in model.graph.initializer}
    nodes = backbone_nodes(model)
    products = [node for node in nodes if node.op_type == "MatMul" and node.input[1] in sizes]
    convolutions = [node for node in nodes if node.op_type == "Conv" and node.input[1] in sizes]

    def weight_count(layers: list[onnx.NodeProto]) -> int:
        return sum(sizes[node.input[1]] for node in layers)

    # First, as quantising may change the given model.
    mean = _mean_tokens(model, samples) if any(TOKENS in node.output for node in nodes) else None
    if weights_only:
        quantized = _with_stored_factors(model, _int8_factors)
    elif weight_count(products) > weight_count(convolutions):
        quantized = _with_a_scale_for_each_token(model, {node.name for node in products})
    else:
        quantized = _with_fixed_scales(model, [node.name for node in nodes], samples)
    if mean is not None:
        _shift_tokens(quantized, mean - _mean_tokens(quantized, samples))
    return quantized


def _mean_tokens(model: onnx.ModelProto, samples: Pixels) -> np.ndarray:
    """Return the mean of a pretrained backbone's tokens over some images."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.output.append(onnx.ValueInfoProto(name=TOKENS))
    session = open_session(copy.SerializeToString())
    return np.mean(list(map_ahead(lambda image: session.run([TOKENS], {"image": image[None]})[0], samples)), axis=0)


def _shift_tokens(model: onnx.ModelProto, shift: np.ndarray) -> None:
    """Add a constant to the tokens. Rounded weights move a task's images all alike, which adapted features magnify."""
    place, last = next((place, node) for place, node in enumerate(model.graph.node) if TOKENS in node.output)
    last.output[list(last.output).index(TOKENS)] = "int8/tokens"
    model.graph.initializer.append(numpy_helper.from_array(shift.astype(np.float32), "int8/shift"))
    model.graph.node.insert(place + 1, helper.make_node("Add", ["int8/tokens", "int8/shift"], [TOKENS]))


def _with_stored_factors(
    model: onnx.ModelProto, factors_of: Callable[[np.ndarray], list[np.ndarray]]
) -> onnx.ModelProto:
    """Store each of the backbone's large kernels as its factors, the first of a smaller type. Return the model.

    A runtime multiplies them out once, as it loads the file, and then computes in float32.
    """
    graph = model.graph
    kernels = {node.input[1] for node in backbone_nodes(model) if node.op_type in ("Conv", "MatMul")}
    large = [
        each for each in graph.initializer if each.name in kernels and np.prod(each.dims) >= FEWEST_WEIGHTS_TO_ROUND
    ]
    for kernel in large:
        name, factors = kernel.name, factors_of(numpy_helper.to_array(kernel))
        stored = [numpy_helper.from_array(factor, f"{name}/{index}") for index, factor in enumerate(factors)]
        nodes = [helper.make_node("Cast", [stored[0].name], [f"{name}/floats"], to=TensorProto.FLOAT)]
        for scales in stored[1:]:
            nodes.append(helper.make_node("Mul", [nodes[-1].output[0], scales.name], [f"{scales.name}/scaled"]))
        nodes[-1].output[0] = name
        graph.initializer.remove(kernel)
        graph.initializer.extend(stored)
        for node in reversed(nodes):
            graph.node.insert(0, node)
    return model


def _int8_factors(weights: np.ndarray) -> list[np.ndarray]:
    """Return bytes and two scales, one for each input channel and one for each output, whose product is the kernel.

    A student's features differ so much in size that the outputs' scales alone would give several times the error.
    """

    def largest(values: np.ndarray, channel_axis: int) -> np.ndarray:
        others = tuple(axis for axis in range(values.ndim) if axis != channel_axis)
        return np.maximum(np.abs(values).max(axis=others, keepdims=True), np.float32(1e-12))

    outputs, inputs = (1, 0) if weights.ndim == 2 else (0, 1)
    of_inputs = largest(weights, inputs)
    of_outputs = largest(weights / of_inputs, outputs) / 127
    return [np.rint(weights / of_inputs / of_outputs).astype(np.int8), of_inputs, of_outputs]


def _with_a_scale_for_each_token(model: onnx.ModelProto, names: set[str]) -> onnx.ModelProto:
    """Replace the named MatMul nodes by int8 products that scale each token on its own.

    A transformer has a few tokens of very large values, and one scale for all would flatten the rest.
    """
    constants = {constant.name: constant for constant in model.graph.initializer}
    added = {name: np.asarray(value) for name, value in SHARED_CONSTANTS.items()}
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset >= AXES_AS_INPUT_SINCE:
        added["int8/last_axis"] = np.array([-1], np.int64)
    nodes = []
    for node in model.graph.node:
        if node.name not in names:
            nodes.append(node)
            continue
        prefix = f"{node.name}/int8"
        weights = numpy_helper.to_array(constants[node.input[1]])
        scales = np.maximum(np.abs(weights).max(axis=0), 1e-12) / LARGEST_WEIGHT
        added[f"{prefix}/weights"] = np.rint(weights / scales).astype(np.int8)
        added[f"{prefix}/columns"] = scales.astype(np.float32)
        nodes += _int8_product(node, prefix, opset)
    used = {name for node in nodes for name in node.input}
    kept = [constant for name, constant in constants.items() if name in used]
    kept += [numpy_helper.from_array(np.asarray(value), name) for name, value in added.items()]
    graph = helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, kept)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def _int8_product(node: onnx.NodeProto, own: str, opset: int) -> list[onnx.NodeProto]:
    """Return the nodes that stand in for a MatMul. The names of their tensors start with `own`.

    They scale each row of the input to bytes, multiply in integers, and undo the columns' and the rows' scales.
    """
    if opset >= AXES_AS_INPUT_SINCE:
        largest = helper.make_node("ReduceMax", [f"{own}/size", "int8/last_axis"], [f"{own}/largest"])
    else:
        largest = helper.make_node("ReduceMax", [f"{own}/size"], [f"{own}/largest"], axes=[-1])
    return [
        helper.make_node("Abs", [node.input[0]], [f"{own}/size"]),
        largest,
        helper.make_node("Max", [f"{own}/largest", "int8/tiny"], [f"{own}/range"]),
        helper.make_node("Mul", [f"{own}/range", "int8/step"], [f"{own}/rows"]),
        helper.make_node("Div", [node.input[0], f"{own}/rows"], [f"{own}/scaled"]),
        helper.make_node("QuantizeLinear", [f"{own}/scaled", "int8/one", "int8/zero"], [f"{own}/bytes"]),
        helper.make_node("MatMulInteger", [f"{own}/bytes", f"{own}/weights", "int8/zero"], [f"{own}/sums"]),
        helper.make_node("Cast", [f"{own}/sums"], [f"{own}/floats"], to=TensorProto.FLOAT),
        helper.make_node("Mul", [f"{own}/floats", f"{own}/columns"], [f"{own}/partly"]),
        helper.make_node("Mul", [f"{own}/partly", f"{own}/rows"], node.output),
    ]


def _with_fixed_scales(model: onnx.ModelProto, names: list[str], samples: Pixels) -> onnx.ModelProto:
    """Quantise the named nodes statically, with the ranges that their activations take on `samples`."""
    from onnxruntime.quantization import QuantType, quantize_static

    feeds = ({"image": image[None]} for image in samples)
    advice = "Set TMPDIR to a writable folder that has room."
    with writing_to(tempfile.gettempdir(), advice), tempfile.TemporaryDirectory() as folder, _quietly():
        result = Path(folder, "model.onnx")
        quantize_static(
            model,
            result,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", "Relu", "MaxPool"],
            nodes_to_quantize=names,
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
        )
        return onnx.load(result)
