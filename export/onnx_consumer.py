"""Use a bdkeras model with only onnxruntime and Pillow: python onnx_consumer.py MODEL.onnx IMAGE..."""

import io
import json
import sys
from contextlib import suppress

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps


def prepare(path: str, size: int, resize: str) -> np.ndarray:
    """Read an opaque 8-bit photo as the model takes it."""
    with Image.open(path) as file:
        shortest_side = max(336, size * 3 // 2)
        file.draft(None, (shortest_side, shortest_side))  # Decodes a large JPEG at a smaller scale.
        image = ImageOps.exif_transpose(file).convert("RGB")
        if file.mode == "RGB" and (profile := file.info.get("icc_profile")):
            with suppress(ImageCms.PyCMSError):
                ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True)
    if resize == "stretch":
        return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))
    margin = 1 / 16 if resize == "inner_crop" else 0.0
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC, bleed=margin))


if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["bdkeras"])
    if metadata["format_version"] > 1:
        sys.exit("This model has its own channels or scale, or is newer than this example. Use bdscreen.")
    for path in sys.argv[2:]:
        pixels = prepare(path, metadata["image_size"], metadata["resize"])
        (scores,), (novelty,) = session.run(["scores", "novelty"], {"image": pixels[None]})
        label = "novel" if float(novelty) > metadata["threshold"] else metadata["class_names"][scores.argmax()]
        print(path, label, novelty, sep="\t")
