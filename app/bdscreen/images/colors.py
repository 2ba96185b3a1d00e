"""From any decoded image to opaque 8-bit sRGB. docs/using/data.md states the rules."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

BACKGROUND = (255, 255, 255)
MID_GREY = 128
# 16-bit values that span less than this come from a sensor with fewer bits, or from a narrow band of one.
WIDE_SPAN = 2**14
# This share of the values at each end is left out of an image's range.
OUTLIER_SHARE = 0.001
# A lowest or highest value this many spans away from all the others is a filler for "no data".
FILL_SPANS = 16
SMALLEST_DATA_SHARE = 0.1
VALUES_FOR_THE_RANGE = 1_000_000

# For 16-bit colour, of which Pillow keeps the high bytes: a function that gives the low ones, (H, W, 3).
LowBytes = Callable[[], np.ndarray]


def as_srgb(image: Image.Image, low_bytes: LowBytes | None = None) -> Image.Image:
    """Return an image as opaque 8-bit sRGB: deep values are scaled, a profile is applied, and alpha lies on white."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _deep_grey(image)
    elif low_bytes:
        image = _deep_color(image, low_bytes)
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
    return Image.composite(image, Image.new("RGB", image.size, BACKGROUND), alpha) if alpha else image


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


def _deep_grey(image: Image.Image) -> Image.Image:
    """Return a grey image of 16 or 32 bits, or of floats, in 8 bits."""
    values = np.asarray(image)
    low, high = _usual_range(values)
    # Pillow opens 16-bit PGM files as 32-bit integers.
    sixteen_bit = image.mode.startswith("I;16") or (image.format == "PPM" and image.mode == "I")
    uses_full_range = sixteen_bit and high - low >= WIDE_SPAN
    grey = Image.fromarray(_scaled(values, 0, 65535) if uses_full_range else _stretched(values))
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:  # TIFF's "white is zero".
        grey = ImageOps.invert(grey)
    if (key := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != key).convert("L"))
    return grey


def _deep_color(image: Image.Image, low_bytes: LowBytes) -> Image.Image:
    """Return a 16-bit colour image in 8 bits: its high bytes, or stretched if its values span a narrow band."""
    high_bytes = np.asarray(image)[..., :3]
    low, high = _usual_range(high_bytes)
    levels_used = np.count_nonzero(image.histogram()[:256])
    if high - low >= WIDE_SPAN / 256 and levels_used > FILL_SPANS:
        return image  # Plainly wide, so the second decoding is saved.
    values = high_bytes.astype(np.uint16) << 8 | low_bytes()
    low, high = _usual_range(values)
    if high - low >= WIDE_SPAN:
        return image
    color = Image.fromarray(_stretched(values))
    if image.has_transparency_data:
        color.putalpha(image.convert("RGBA").getchannel("A"))
    return color


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """Return the lowest and highest value, less the extremes: a hot pixel or a filler would turn the rest black."""
    flat = values.ravel()
    # An odd stride that is no multiple of 3 meets every channel.
    stride = flat.size // VALUES_FOR_THE_RANGE // 6 * 6 + 1
    sample = flat[::stride]
    sample = np.sort(sample[np.isfinite(sample)])
    if sample.size:
        low, high = _trimmed_range(sample)
        inner = sample[(sample > sample[0]) & (sample < sample[-1])]
        if inner.size > sample.size * SMALLEST_DATA_SHARE:
            inner_low, inner_high = _trimmed_range(inner)
            if 0 < (inner_high - inner_low) * FILL_SPANS < high - low:
                return inner_low, inner_high
        if low < high:
            return low, high
    finite = flat[np.isfinite(flat)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _trimmed_range(ordered: np.ndarray) -> tuple[float, float]:
    outliers = int(ordered.size * OUTLIER_SHARE)
    return float(ordered[outliers]), float(ordered[-1 - outliers])


def _stretched(values: np.ndarray) -> np.ndarray:
    low, high = _usual_range(values)
    return _scaled(values, low, high) if low < high else np.full(values.shape, MID_GREY, np.uint8)


def _scaled(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 255, and NaN to 0."""
    result = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), 256):  # In bands, because float64 takes eight times the memory.
        band = (values[top : top + 256].astype(np.float64) - low) * (255 / (high - low))
        result[top : top + 256] = np.rint(np.nan_to_num(band).clip(0, 255))
    return result
