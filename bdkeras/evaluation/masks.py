"""Reading a defect's mask, and laying it over the model's square input."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bdscreen.images.reading import Unreadable, read_image, reason_for, seen_box
from bdscreen.images.source import Size
from bdscreen.model.metadata import Metadata

# A mask with more levels than this has soft edges or JPEG's noise, and is cut at half its highest.
MOST_EXACT_LEVELS = 16
# A JPEG that is darker than this throughout is noise on an empty mask.
JPEG_NOISE = 16
# Shapes whose ratios of width to height are this close, as a logarithm, are the same.
SAME_SHAPE = 0.05


def defect_shares(image: Path, masks: Sequence[Path], metadata: Metadata, size: Size) -> np.ndarray | Unreadable:
    """Return the share of defect in each pixel of the model's input at `size`, as float32 (h, w); or why it has none.

    A mask covers its whole upright image, whatever its own size. Several are joined.
    """
    sizes: list[Size] = []
    pixels = read_image(image, 1, "stretch", rendering=metadata.rendering, note_size=sizes.append)
    if isinstance(pixels, Unreadable):
        return Unreadable(f"its image cannot be read: {pixels.reason}")
    (width, height), shares = sizes[0], []
    left, top, right, bottom = seen_box((width, height), metadata.resize)
    for path in masks:
        if isinstance(mask := read_mask(path), Unreadable):
            return mask
        rows, columns = mask.shape
        shape, own = math.log(width / height), math.log(columns / rows)
        if abs(shape + own) < SAME_SHAPE < abs(shape - own):
            return Unreadable(f"turned on its side: it is {columns} × {rows}, and the upright image {width} × {height}")
        if mask.any():
            box = (left * columns / width, top * rows / height, right * columns / width, bottom * rows / height)
            shares.append(np.asarray(Image.fromarray(mask).convert("F").resize(size, Image.Resampling.BOX, box)) / 255)
    return np.max(shares, axis=0).clip(0, 1) if shares else Unreadable("empty")


def read_mask(path: Path) -> np.ndarray | Unreadable:
    """Return an upright mask as bool (height, width), true on the defect; or why it cannot be read."""
    try:
        with Image.open(path) as file:
            is_lossy = file.format == "JPEG"
            levels = _levels(ImageOps.exif_transpose(file))
    except Exception as error:  # Decoders raise all kinds of things on damaged files.
        return Unreadable(reason_for(error))
    if is_lossy:
        return levels > max(levels.max() / 2, JPEG_NOISE)
    return levels > (levels.max() / 2 if len(np.unique(levels)) > MOST_EXACT_LEVELS else 0)


def _levels(mask: Image.Image) -> np.ndarray:
    """Return a number for each pixel, which is 0 on black, on clear, or else on a palette's first entry."""
    if mask.mode != "P" and len(mask.getbands()) == 1:
        return np.asarray(mask)
    pixels = np.asarray(mask.convert("RGBA"))
    brightness, alpha = pixels[..., :3].max(axis=2), pixels[..., 3]
    if not alpha.all():
        visible = np.where(alpha > 0, brightness, 0)
        return visible if visible.any() else alpha
    has_black_and_color = brightness.any() and not brightness.all()
    return np.asarray(mask) if mask.mode == "P" and not has_black_and_color else brightness
