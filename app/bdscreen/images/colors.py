"""From any decoded image to opaque 8-bit sRGB. docs/using/images.md states the rules."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from bdscreen.images.levels import eight_bits
from bdscreen.images.rendering import Rendering
from bdscreen.images.source import Raster
from bdscreen.images.transparency import ground_for


def as_srgb(decoded: Image.Image | Raster, rendering: Rendering) -> Image.Image:
    """Return an image as opaque 8-bit sRGB, laid on a ground if it has alpha."""
    colors, alpha = colors_and_alpha(decoded, rendering)
    return Image.composite(colors, Image.new("RGB", colors.size, ground_for(colors, alpha)), alpha) if alpha else colors


def colors_and_alpha(decoded: Image.Image | Raster, rendering: Rendering) -> tuple[Image.Image, Image.Image | None]:
    """Return an image's colours in 8-bit sRGB, and its alpha if it has any."""
    image = _as_image(decoded, rendering) if isinstance(decoded, Raster) else decoded
    profile = image.info.get("icc_profile")
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode != "CMYK" and image.mode != "RGB":
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return image, alpha


def _as_image(raster: Raster, rendering: Rendering) -> Image.Image:
    """Return a raster in 8 bits, with one channel as grey, or else each in its colour."""
    levels = eight_bits(raster, rendering.scale)
    if raster.white_is_zero:
        levels = ~levels
    channels = rendering.channels or range(1, levels.shape[2] + 1)
    bands = [Image.fromarray(band) for band in np.moveaxis(levels, 2, 0)]
    if len(channels) == 1:
        bands *= 3
    else:
        dark, lit = Image.new("L", bands[0].size), iter(bands)
        bands = [next(lit) if channel else dark for channel in (*channels, 0)[:3]]
    if raster.alpha is None:
        image = Image.merge("RGB", bands)
    else:
        mode = "RGBa" if raster.premultiplied else "RGBA"
        image = Image.merge(mode, [*bands, Image.fromarray(raster.alpha)]).convert("RGBA")
    # A profile describes the file's own red, green and blue.
    if rendering.channels in (None, (1, 2, 3)):
        image.info["icc_profile"] = raster.profile
    return image


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the conversion from an ICC profile to sRGB, or None if it is sRGB, damaged, or for another mode."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
