"""Files that each take another way through the reader, and a model that tells apart every way of reading them."""

import shutil

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser
import tifffile
from PIL import Image

from color_model import write_color_model
from places import PUBLIC_FORMATS

FORMATS = PUBLIC_FORMATS / "images"
GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
pixels (uint8[N, 8, 8, 3] image) => (float[N, 3] scores, float[N] novelty, float[N, 3] embedding) {
    values = Cast<to = 1>(image)
    flat = Flatten(values)
    embedding = MatMul(flat, weights)
    scores = Sigmoid(embedding)
    novelty = ReduceMean<axes = [1], keepdims = 0>(embedding)
}"""


def write_pixel_model(path):
    """Each pixel has weights of its own, so a picture that is turned, or decoded otherwise, gets other scores."""
    model = onnx.parser.parse_model(GRAPH)
    weights = np.random.default_rng(0).integers(-8, 9, (192, 3)) / 2**13
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), "weights"))
    model.metadata_props.extend(onnx.load(write_color_model(path)).metadata_props)
    onnx.save(model, path)


def picture(seed=0, size=(40, 30)):
    pixels = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def write_mixed_files(folder):
    """HEIC is among them if the public format files are here, as nothing that is installed can write it."""
    (folder / "deep").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(0).save(folder / "rotated.jpg", exif=exif)
    picture(1, (1600, 1400)).save(folder / "large.jpg", exif=exif)
    picture(2).convert("CMYK").save(folder / "cmyk.jpg")
    picture(3).convert("P").save(folder / "deep" / "palette.gif")
    picture(4).save(folder / "deep" / "é & #1 + 50%.webp")
    picture(5).save(folder / "deep.png")
    picture(6).save(folder / "no-extension", "PNG")
    clear = picture(7)
    clear.putalpha(Image.linear_gradient("L").resize(clear.size).point(lambda value: 255 * (value > 99)))
    clear.save(folder / "alpha.png")
    tifffile.imwrite(folder / "sixteen.tif", np.asarray(picture(8), np.uint16)[..., 0] * 16)
    (folder / "cut.jpg").write_bytes((folder / "large.jpg").read_bytes()[:5000])
    (folder / "empty.png").touch()
    (folder / "text.jpg").write_text("no image")
    for file in [*FORMATS.glob("heic/*_*"), *FORMATS.glob("exif/*6*")]:
        shutil.copy(file, folder)
    return folder
