"""The one way from a file to a model's input. Training uses it too, so that the two cannot drift apart."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from bdscreen.errors import first_line

Pixels = NDArray[np.uint8]
ResizeRule = Literal["stretch", "center_crop"]

# Pillow knows more, but some of its decoders start other programs.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "AVIF", "PPM")
BACKGROUND = (255, 255, 255)


@dataclass(frozen=True)
class Unreadable:
    reason: str


def read_image(path: Path, size: int, resize: ResizeRule) -> Pixels | Unreadable:
    """Return the upright first frame as RGB, uint8, (size, size, 3), or why that cannot be done."""
    try:
        if not path.is_file():
            return Unreadable("no such file")
        if path.stat().st_size == 0:
            return Unreadable("the file is empty")
        with Image.open(path, formats=FORMATS) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(_resized(_as_rgb(image), size, resize))
    except UnidentifiedImageError:
        return Unreadable("not an image in a supported format")
    except Exception as error:  # Decoders raise all kinds of things on damaged files.
        return Unreadable(getattr(error, "strerror", None) or first_line(error))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _stretched_to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _stretched_to_8_bits(image: Image.Image) -> Image.Image:
    """Sensors seldom fill 16 bits: clipping would give flat white, and dropping the low byte flat black."""
    values = np.asarray(image, dtype=np.float32)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    if low == high:
        return Image.new("L", image.size, 128)
    scaled = np.nan_to_num((values - low) / (high - low), posinf=1, neginf=0)
    return Image.fromarray(np.rint(scaled * 255).astype(np.uint8))


def _resized(image: Image.Image, size: int, resize: ResizeRule) -> Image.Image:
    if resize == "center_crop":
        return ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return image.resize((size, size), Image.Resampling.BICUBIC)
