"""Which files give other pixels than they did in the first release, so that their cached features are stale."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from bdscreen.common.files import StrPath
from bdscreen.images.colors import colors_and_alpha
from bdscreen.images.formats import format_by_content
from bdscreen.images.levels import eight_bits
from bdscreen.images.limits import pillow_limits
from bdscreen.images.opening import opened
from bdscreen.images.rendering import AUTOMATIC
from bdscreen.images.source import Raster, Source
from bdscreen.images.transparency import WHITE, ground_for

PILLOW_MOST_SAMPLES = 6
TYPES_THAT_PILLOW_KEEPS = ("<u2", ">u2", "<i2", "<i4", "<f4")


def reads_differently(path: StrPath) -> bool:
    """Return whether the first release read a file, and to other pixels than it gives now.

    That release took the first page as Pillow opens it, took any fourth band for alpha, and laid it on white.
    """
    name = format_by_content(path)
    if name in (None, "JPEG", "JPEG2000"):
        return False
    try:
        if name == "DICOM":  # Some are valid TIFF files as well.
            with _by_pillow(path) as image:
                return image.load() is not None
        with opened(path) as source:
            if name == "TIFF":
                return _tiff_differs(path, source)
            return source.alpha and _alpha_differs(source.decode(None))
    except Exception:  # It has no pixels now, or had none then.
        return False


def _alpha_differs(decoded: Image.Image | Raster) -> bool:
    """Return whether what was taken for alpha is now data, or now lies on a dark ground."""
    colors, alpha = colors_and_alpha(decoded, AUTOMATIC)
    return alpha is None or ground_for(colors, alpha) != WHITE


def _tiff_differs(path: StrPath, source: Source) -> bool:
    from bdscreen.images.tiff import Bands

    if not isinstance(source, Bands):
        return source.alpha and _alpha_differs(source.decode(None))
    if source.page.samplesperpixel > PILLOW_MOST_SAMPLES:
        return False
    is_planar = source.page.tags.valueof("PlanarConfiguration") == 2
    with _by_pillow(path) as image:
        is_grey = len(image.getbands()) == 1
        if source.deep and not is_grey and is_planar and image.tile[0].codec_name == "raw":
            return False  # Raw 16-bit planes of colour were refused.
        if (is_grey and source.channels > 1) or (image.has_transparency_data and _alpha_differs(source.decode(None))):
            image.load()  # Raises if that release had no pixels for it.
            return True
        if source.deep and source.filler() is not None and _filler_matters(source.decode(None)):
            return True
        # Pillow mistakes the sign or the byte order of some types, and loses some of what is stored in planes.
        stored_type = source.tiff.byteorder + np.dtype(source.page.dtype).str[1:]
        if not is_planar and (not is_grey or stored_type in TYPES_THAT_PILLOW_KEEPS):
            return False
        raster, before = source.decode(None), np.atleast_3d(np.asarray(image))
    if is_grey:
        return not np.array_equal(before, raster.values, equal_nan=True)
    if raster.alpha is not None and not np.array_equal(before[..., -1], raster.alpha):
        return True
    return source.deep and not np.array_equal(eight_bits(raster), raster.values >> 8)


def _filler_matters(raster: Raster) -> bool:
    return not np.array_equal(eight_bits(raster), eight_bits(replace(raster, filler=None)))


@contextmanager
def _by_pillow(path: StrPath) -> Iterator[ImageFile.ImageFile]:
    with pillow_limits, Path(path).open("rb") as file, Image.open(file, formats=["TIFF"]) as image:
        yield image
