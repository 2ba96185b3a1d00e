"""A model file written by hand, which classifies by mean colour. It takes no training and no TensorFlow."""

import json

import numpy as np
import onnx
import onnx.parser

GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
colors (uint8[N, {size}, {size}, 3] image) => (float[N, 3] scores, float[N] novelty, float[N, 3] embedding,
                                               float[N, 2, 2] attention)
    <float full = {{255}}, float half = {{0.6}}, float ten = {{10}}> {{
    pixels = Cast<to = 1>(image)
    shares = Div(pixels, full)
    scores = ReduceMean<axes = [1, 2], keepdims = 0>(shares)
    embedding = Identity(scores)
    top = ReduceMax<axes = [1], keepdims = 0>(scores)
    gap = Sub(half, top)
    novelty = Mul(gap, ten)
    planes = Transpose<perm = [0, 3, 1, 2]>(shares)
    cells = AveragePool<kernel_shape = [{cell}, {cell}], strides = [{cell}, {cell}]>(planes)
    attention = ReduceMean<axes = [1], keepdims = 0>(cells)
}}"""


def write_color_model(path, class_names=("red", "green", "blue"), size=8, **changes):
    """An image is novel if no channel's mean reaches 60%."""
    model = onnx.parser.parse_model(GRAPH.format(size=size, cell=size // 2))
    metadata = {
        "format_version": 1,
        "model_id": "mcolors",
        "class_names": list(class_names),
        "image_size": size,
        "resize": "stretch",
        "threshold": 0.0,
        "calibration": {"source": "validation", "known_novelty": np.linspace(-3.8, 0.2, 99).tolist()},
        "provenance": {},
    }
    onnx.helper.set_model_props(model, {"bdkeras": json.dumps(metadata | changes)})
    onnx.save(model, path)
    return path
