"""A model file with a local score, written by hand: a good part is green, and a spot that lacks green is strange."""

import json
from pathlib import Path

import onnx
import onnx.parser
from PIL import Image

GOOD, CRACKED = (0, 255, 0), (0, 200, 255)
GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
spots (uint8[N, 32, 32, 3] image) => (float[N, {count}] scores, float[N] novelty, float[N, 3] embedding,
                                      float[N, 8, 8] anomaly_map)
    <float full = {{255}}, float one = {{1}}, int64 green = {{1}}, int64[{count}] channels = {{{channels}}}> {{
    pixels = Cast<to = 1>(image)
    shares = Div(pixels, full)
    embedding = ReduceMean<axes = [1, 2], keepdims = 0>(shares)
    scores = Gather<axis = 1>(embedding, channels)
    planes = Transpose<perm = [0, 3, 1, 2]>(shares)
    cells = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(planes)
    greenness = Gather<axis = 1>(cells, green)
    anomaly_map = Sub(one, greenness)
    novelty = ReduceMax<axes = [1, 2], keepdims = 0>(anomaly_map)
}}"""


def write_spot_model(path, class_names=("good",), **changes):
    """An image is flagged if one of its 8 × 8 cells is under half green. A second class is that of blue images."""
    count = len(class_names)
    model = onnx.parser.parse_model(GRAPH.format(count=count, channels=", ".join("12"[:count])))
    metadata = {
        "format_version": 1,
        "model_id": "mspots",
        "class_names": list(class_names),
        "image_size": 32,
        "resize": "stretch",
        "threshold": 0.5,
        "calibration": {"source": "validation", "known_novelty": [step / 36 for step in range(19)]},
        "provenance": {},
        "map_range": [0.0, 1.0],
    }
    onnx.helper.set_model_props(model, {"bdkeras": json.dumps(metadata | changes)})
    onnx.save(model, path)
    return path


def part(spot=None, size=(64, 48), color=GOOD):
    """`spot` is the centre of a black square, in shares of the width and the height."""
    image = Image.new("RGB", size, color)
    if spot:
        x, y, reach = round(spot[0] * size[0]), round(spot[1] * size[1]), min(size) // 8
        image.paste(0, (x - reach, y - reach, x + reach, y + reach))
    return image


def write_part(path, *look, **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    part(*look, **more).save(path)
