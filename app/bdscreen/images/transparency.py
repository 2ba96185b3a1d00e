"""Telling alpha from a band of data, and choosing the ground that a picture with alpha lies on."""

from functools import reduce

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageStat

from bdscreen.images.source import Channels, shown

WHITE, BLACK = (255, 255, 255), (0, 0, 0)
# A colour with no channel below this can hardly be told from white.
LIGHT = 208
MOST_DARK_SHARE = 0.1
# A mask is opaque on at least this share of what it shows, unless it is a soft one. Data seldom saturates so much.
OPAQUE_SHARE = 0.25
STRAY_SHARE = 0.01
# Measurements stray from a straight line through their neighbours by more than this share of their value.
GRAIN = 0.01
ROWS_TO_JUDGE = 256


def split_alpha(bands: np.ndarray, channels: Channels, trusted: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values to show, and the last band as 8-bit alpha unless it is data or is named as a channel.

    `trusted` is for formats in which that band is nearly always alpha.
    """
    count = bands.shape[2]
    if count in (channels or ()) or not is_alpha(bands[..., -1], bands[..., :-1], trusted):
        return bands[..., shown(channels, count)], None
    return bands[..., shown(channels, count - 1)], as_alpha(bands[..., -1])


def is_alpha(band: np.ndarray, colors: np.ndarray, trusted: bool = False) -> bool:
    """Return whether a band that a file calls alpha is one. Many programs call any fourth band so, infrared too."""
    opaque, lowest, highest = _opaque(band), float(band.min()), float(band.max())
    if not 0 <= lowest <= highest <= opaque:
        return False
    if trusted and lowest == 0:
        return True
    visible = band > 0
    share = np.count_nonzero(band == opaque) / max(1, int(np.count_nonzero(visible)))
    if share >= (STRAY_SHARE if trusted else OPAQUE_SHARE):
        return True
    if highest < opaque / 8:
        return trusted and _is_smooth(band)
    is_veil = not (visible & (band != highest)).any()
    is_one_ink = not (visible & (colors != colors[np.unravel_index(band.argmax(), band.shape)]).any(axis=2)).any()
    fades_out = trusted or (lowest == 0 and (highest == opaque or float(band[visible].min()) < opaque / 32))
    return is_veil or is_one_ink or (fades_out and _is_smooth(band))


def is_multiplied_in(band: np.ndarray, colors: np.ndarray) -> bool:
    """Return whether the colours fade out with a band, as they do with premultiplied alpha."""
    return bool(band.min() == 0 < band.max() <= _opaque(band) and (colors <= band[..., None]).all())


def as_alpha(band: np.ndarray) -> np.ndarray:
    """Return an alpha band of any depth as uint8."""
    if band.dtype.kind == "u":
        return (band >> 8 * (band.itemsize - 1)).astype(np.uint8)
    return np.rint(band * np.float32(255 / _opaque(band))).astype(np.uint8)


def ground_for(colors: Image.Image, alpha: Image.Image) -> tuple[int, int, int]:
    """Return white, or black for a light drawing that white would hide."""
    lowest, highest = alpha.getextrema()
    if lowest == highest:
        return WHITE
    dark = reduce(ImageChops.darker, colors.split()).point([255] * LIGHT + [0] * (256 - LIGHT))
    ink, dark_ink = _total(alpha), _total(ImageChops.multiply(alpha, dark))
    clear = 255 * alpha.width * alpha.height - ink
    # A light page with dark print and rounded corners loses nothing on white.
    if dark_ink > min(ink * MOST_DARK_SHARE, clear):
        return WHITE
    # Nor does a light shape with a dark outline.
    outline = ImageChops.subtract(alpha, alpha.filter(ImageFilter.MinFilter(3)))
    return WHITE if _total(ImageChops.multiply(outline, dark)) > _total(outline) / 2 else BLACK


def _opaque(band: np.ndarray) -> float:
    return 1 if band.dtype.kind == "f" else np.iinfo(band.dtype).max


def _is_smooth(band: np.ndarray) -> bool:
    """Return whether most of what a band shows is a gradient, with none of the grain that measurements have."""
    rows = band[:: len(band) // ROWS_TO_JUDGE + 1].astype(np.float32)
    middles, bends = rows[:, 1:-1], np.abs(np.diff(rows, 2))
    rounding = 0 if band.dtype.kind == "f" else 2
    is_rough = (bends > np.maximum(rounding, middles * GRAIN))[middles > 0]
    return bool(np.count_nonzero(is_rough) <= is_rough.size / 4)


def _total(image: Image.Image) -> float:
    return ImageStat.Stat(image).sum[0]
