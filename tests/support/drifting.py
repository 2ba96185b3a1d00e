"""Images of three classes and a novel kind, which can be given a cast, and a model that has a summary of them."""

import io

import numpy as np
import onnx
from PIL import Image

from bdkeras.calibration.drift_reference import summarize
from bdscreen.model.drift import Observed
from bdscreen.model.file import OUTPUTS, ModelFile
from bdscreen.model.training_summary import ONNX_KEY
from color_model import write_color_model

COLORS = [(210, 60, 60), (60, 210, 60), (60, 60, 210), (70, 70, 70)]


def scene(kind, seed, cast=0):
    color = np.array(COLORS[kind]) + np.random.default_rng(seed).normal(0, 5, 3) + [0, cast, -cast]
    return np.full((8, 8, 3), color.clip(0, 255), np.uint8)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_watched_model(path):
    outputs = ModelFile(write_color_model(path)).run(np.stack([scene(seed % 4, seed) for seed in range(400)]), OUTPUTS)
    pool = [Observed.of(dict(zip(outputs, image, strict=True))) for image in zip(*outputs.values(), strict=True)]
    model = onnx.load(path)
    model.metadata_props.add(key=ONNX_KEY, value=summarize("mcolors", [], pool, 3, 0.0).to_json())
    onnx.save(model, path)
