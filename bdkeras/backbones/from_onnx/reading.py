"""Reading an ONNX encoder's file, and what it declares about its input and outputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from bdkeras.backbones.family import require_exportable
from bdscreen.common.errors import Error, UsageError, first_line

INPUT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.UINT8)
# For each layout of the input, the axis of its channels and those of its sides.
LAYOUTS = {"NCHW": (1, (2, 3)), "NHWC": (3, (1, 2))}

# None stands for a free dimension.
Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Interface:
    """What an encoder's file declares.

    Attributes:
        layouts: The keys of `LAYOUTS` that the input's shape allows. Both, if it leaves the channels free.
        image_size: The input's side, if that is fixed.
        batch: The number of images in the input, if that is fixed.
        takes_bytes: The input is uint8, so the encoder normalises it itself.
        outputs: The shape of each output, by name.
    """

    layouts: tuple[str, ...]
    image_size: int | None
    batch: int | None
    takes_bytes: bool
    outputs: dict[str, Shape]


def read_interface(path: Path) -> Interface:
    """Return what the file declares, or raise an error if it is no image encoder that an export could hold."""
    if not path.is_file():
        raise UsageError(f"The encoder {path} does not exist.")
    status = path.stat()
    return _interface(path, (status.st_mtime_ns, status.st_size))


def read_model(path: Path, with_external_data: bool = True) -> onnx.ModelProto:
    """Return the file's model."""
    try:
        return onnx.load(path, format="protobuf", load_external_data=with_external_data)
    except Exception as error:  # Protobuf's, onnx's and the system's share no base class.
        raise Error(f"The encoder {path} cannot be read: {first_line(error)}.") from error


def image_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that must be fed. Old files list their weights among the inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield the graph, and the bodies of its loops and branches at any depth."""
    yield graph
    for node in graph.node:
        yield from subgraphs_of(node)


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """Yield the bodies of a loop or a branch, at any depth."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from graphs_in(attribute.g)


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yield the weights, and the constants that nodes hold."""
    for graph in graphs_in(model.graph):
        yield from graph.initializer
        for node in graph.node:
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def shape_text(shape: Shape) -> str:
    """Return a shape for a message, with ? for a free dimension."""
    return f"({', '.join(str(size or '?') for size in shape)})"


# The settings ask for the image size many times, and the file may be large.
@lru_cache(maxsize=4)
def _interface(path: Path, _version: tuple[int, int]) -> Interface:
    model = read_model(path, with_external_data=False)
    _require_small_enough(model, path)
    inputs = image_inputs(model.graph)
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs) or "none"
        raise UsageError(f"The encoder {path} must have one input, the images. It has: {names}.")
    kind = inputs[0].type.tensor_type.elem_type
    if kind not in INPUT_TYPES:
        raise UsageError(f"The encoder {path} must take floats or uint8, and takes {TensorProto.DataType.Name(kind)}.")

    shape = _shape_of(inputs[0]) or (None,) * 4
    layouts = tuple(layout for layout in LAYOUTS if _fits(shape, layout))
    if not layouts:
        raise UsageError(
            f"The encoder {path} must take square RGB images, as (N, 3, size, size) or (N, size, size, 3). "
            f"It takes {shape_text(shape)}."
        )
    _, side_axes = LAYOUTS[layouts[0]]
    return Interface(
        layouts=layouts,
        image_size=shape[side_axes[0]] or shape[side_axes[1]],
        batch=shape[0],
        takes_bytes=kind == TensorProto.UINT8,
        outputs={value.name: _shape_of(value) for value in model.graph.output},
    )


def _shape_of(value: onnx.ValueInfoProto) -> Shape:
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim)


def _fits(shape: Shape, layout: str) -> bool:
    if len(shape) != 4:
        return False
    channel_axis, side_axes = LAYOUTS[layout]
    fixed_sides = {shape[axis] for axis in side_axes} - {None}
    return shape[channel_axis] in (3, None) and len(fixed_sides) <= 1 and fixed_sides != {3}


def _require_small_enough(model: onnx.ModelProto, path: Path) -> None:
    size = 0
    for tensor in tensors_in(model):
        stored_as = TensorProto.FLOAT if tensor.data_type == TensorProto.FLOAT16 else tensor.data_type
        size += math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(stored_as).itemsize
    require_exportable(size, path)
