"""Tiny ONNX encoders: one convolution to patches, then one of several endings."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SIZE, PATCH, SIDE, WIDTH = 16, 4, 4, 8
KERNEL = np.random.default_rng(0).normal(0, 0.2, (WIDTH, 3, PATCH, PATCH)).astype(np.float16)
# The names are those of an exported model's own values, with which they must not clash.
ENDINGS = {
    "NCHW": ("scores", ["N", WIDTH, "h", "w"]),
    "NHWC": ("attention", ["N", "h", "w", WIDTH]),
    "patches": ("tokens", ["N", "T", WIDTH]),
    "sequence": ("sequence", ["N", "T", WIDTH]),
    "1x1": ("pooled", ["N", WIDTH, 1, 1]),
    "vector": ("embedding", ["N", WIDTH]),
}


def write_encoder(
    path, endings=("NCHW",), shape=("N", 3, SIZE, SIZE), dtype=np.float32, opset=17, batch=0, leading=2, **saving
):
    """A `batch` other than 0 is built into the nodes. A "sequence" starts with `leading` copies of the maximum."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    floats = np.float32 if dtype == np.uint8 else dtype
    float_kind = helper.np_dtype_to_tensor_dtype(np.dtype(floats))
    node = helper.make_node
    nodes = [
        node("Cast", ["image"], ["floats"], to=float_kind),
        node("Transpose", ["floats"], ["x"], perm=[0, 3, 1, 2] if shape[3] == 3 else [0, 1, 2, 3]),
        node("Conv", ["x", "kernel"], ["patches"], strides=[PATCH, PATCH]),
        node("Reshape", ["patches", "same"], ["checked"]),
        node("Relu", ["checked"], ["scores"]),
        node("Transpose", ["scores"], ["attention"], perm=[0, 2, 3, 1]),
        node("Reshape", ["attention", "flat"], ["tokens"]),
        node("GlobalMaxPool", ["scores"], ["pooled"]),
        node("Flatten", ["pooled"], ["embedding"]),
        node("Reshape", ["pooled", "flat"], ["first"]),
        node("Concat", ["first"] * leading + ["tokens"], ["sequence"], axis=1),
    ]
    constants = {"kernel": KERNEL.astype(floats), "same": np.int64([batch, 0, 0, 0]), "flat": np.int64([0, -1, WIDTH])}
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("image", kind, shape)],
        [helper.make_tensor_value_info(ENDINGS[name][0], float_kind, ENDINGS[name][1]) for name in endings],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)]), path, **saving)
    return path


def feature_map(inputs):
    """What the encoders compute, in NumPy: (N, SIZE, SIZE, 3) to (N, SIDE, SIDE, WIDTH)."""
    patches = inputs.reshape(-1, SIDE, PATCH, SIDE, PATCH, 3)
    return np.maximum(np.einsum("nhiwjc,ecij->nhwe", patches, KERNEL.astype(np.float64)), 0)
