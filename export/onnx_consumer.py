"""Use a bdkeras model with only onnxruntime and Pillow: python onnx_consumer.py MODEL.onnx IMAGE..."""

import io
import json
import sys
from contextlib import suppress

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps


def prepare(path: str, size: int, resize: str) -> np.ndarray:
    """An opaque 8-bit photo as the model takes it."""
    with Image.open(path) as file:
        file.draft(None, (max(336, size * 3 // 2),) * 2)
        image = ImageOps.exif_transpose(file).convert("RGB")
        if file.mode == "RGB" and (profile := file.info.get("icc_profile")):
            with suppress(ImageCms.PyCMSError):
                ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True)
    if resize == "stretch":
        return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC, (resize == "inner_crop") / 16))


if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["bdkeras"])
    for path in sys.argv[2:]:
        pixels = prepare(path, metadata["image_size"], metadata["resize"])
        (scores,), (novelty,) = session.run(["scores", "novelty"], {"image": pixels[None]})
        label = "novel" if float(novelty) > metadata["threshold"] else metadata["class_names"][scores.argmax()]
        print(path, label, novelty, sep="\t")
