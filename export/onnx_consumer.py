"""Use a bdkeras model with only onnxruntime and Pillow: python onnx_consumer.py MODEL.onnx IMAGE..."""

import json
import sys
from collections.abc import Iterator

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def classify(model: str, paths: list[str]) -> Iterator[tuple[str, str, float]]:
    """Yield (path, label, novelty) for opaque 8-bit images."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["bdkeras"])
    size = (metadata["image_size"],) * 2
    resize = ImageOps.fit if metadata["resize"] == "center_crop" else Image.Image.resize
    for path in paths:
        with Image.open(path) as image:
            pixels = np.asarray(resize(ImageOps.exif_transpose(image).convert("RGB"), size, Image.Resampling.BICUBIC))
        scores, novelty = session.run(["scores", "novelty"], {"image": pixels[None]})
        is_novel = novelty[0] > metadata["threshold"]
        yield path, "novel" if is_novel else metadata["class_names"][scores[0].argmax()], float(novelty[0])


if __name__ == "__main__":
    for row in classify(sys.argv[1], sys.argv[2:]):
        print(*row, sep="\t")
