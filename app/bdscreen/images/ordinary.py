"""The formats that Pillow decodes."""

import logging
import os
from typing import BinaryIO

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from bdscreen.images import jpeg
from bdscreen.images.limits import Refusal, check_memory, check_size
from bdscreen.images.source import Channels, Raster, Size, Source, shown
from bdscreen.images.transparency import is_alpha, split_alpha

# Pillow knows more, but some of its decoders start other programs.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "AVIF", "HEIF", "PPM", "JPEG2000")
JPEG_FORMATS = ("JPEG", "MPO")
GREY_MODES = ("1", "L", "LA", "I", "F")
# A compressed file that ends in this many zeros is an unfinished download.
ZEROS_OF_A_GAP = 512
# What sets a picture upright, by its EXIF orientation.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ON_ITS_SIDE = (5, 6, 7, 8)

# A host program's own HEIF plug-in stays.
if "HEIF" not in Image.OPEN:
    pi_heif.register_heif_opener()
# libpng remarks on every odd chunk.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


class Ordinary(Source):
    """A file opened by Pillow. With a `size`, a large JPEG is decoded with just enough detail for that side."""

    def __init__(self, file: BinaryIO, size: int | None = None) -> None:
        self._file, self._size = file, size
        # Given a name, Pillow maps the file into memory, and then misreads a TIFF that is stored on its side.
        self._opened = image = Image.open(file, formats=FORMATS)
        self._describe(image, layout=image.tile[0].args if image.format == "PNG" and image.tile else None)
        if _is_deep_color_ppm(image):
            raise UnidentifiedImageError
        if image.format == "JPEG2000":
            self.decoded_bytes = self.pixels * self.channels * 4  # OpenJPEG works in 32 bits.
        elif self._deep_png:
            self.decoded_bytes = self.pixels * (4 + self.channels * 2)  # Pillow's copy, and the whole values.

    def _describe(self, image: Image.Image, layout: object) -> None:
        """Note what the header says. `layout` is how a PNG stores its pixels, in Pillow's words."""
        check_size(*image.size)
        self.image = image
        self._stored_size = image.size
        self.pixels = image.width * image.height
        self._deep_png = layout in ("RGB;16B", "RGBA;16B", "LA;16B")
        self._colors = 1 if image.mode.partition(";")[0] in GREY_MODES or layout == "LA;16B" else 3
        self.deep = self._deep_png or image.mode.startswith(("I", "F"))
        self.alpha = image.has_transparency_data
        self.channels = self._colors + self.alpha
        # People keep infrared in the fourth channel of a PNG, but hardly in the lossy formats.
        self.alpha_may_be_data = layout in ("RGBA", "RGBA;16B")

    def decode(self, channels: Channels) -> Image.Image | Raster:
        shown(channels, self.channels)  # Refuses a missing channel before any decoding.
        image = self._loaded()
        profile = image.info.get("icc_profile")
        if image.mode.startswith(("I", "F")):
            values = np.asarray(image)
            if image.format == "PPM" and image.mode == "I":  # Pillow opens 16-bit PGM files as 32-bit integers.
                values = values.astype(np.uint16)
            key = image.info.get("transparency")
            alpha = None if key is None else (values != key) * np.uint8(255)
            values = values.astype(values.dtype.newbyteorder("="), copy=False)
            return Raster(values[..., None][..., shown(channels, 1)], alpha=alpha, profile=profile)
        if not self.deep and channels in (None, (1, 2, 3)) and (not self.alpha_may_be_data or _has_true_alpha(image)):
            return image
        mode = ("L" if self._colors == 1 else "RGB") + "A" * self.alpha
        bands = self._sixteen_bits() if self._deep_png else np.atleast_3d(np.asarray(image.convert(mode)))
        alpha = None
        if self.alpha_may_be_data:
            values, alpha = split_alpha(bands, channels, trusted=True)
        elif self.alpha and self.channels not in (channels or ()):
            values, alpha = bands[..., shown(channels, self._colors)], np.asarray(image.convert("RGBA"))[..., 3]
        else:
            values = bands[..., shown(channels, self.channels)]
        if self._deep_png and self._colors == 1 and channels is None:
            values = values.repeat(3, axis=2)  # Grey with alpha follows the rule for 16-bit colour.
        return Raster(values, alpha=alpha, profile=profile)

    def cost(self) -> int:
        return jpeg.cost(self.image, self._file, self._size) if self.image.format in JPEG_FORMATS else super().cost()

    def upright(self, picture: Image.Image) -> Image.Image:
        turn = TURNS.get(self._orientation())
        return picture if turn is None else picture.transpose(turn)

    def full_size(self, upright: Image.Image) -> Size:
        if self.image.format not in JPEG_FORMATS:
            return upright.size
        width, height = self._stored_size
        return (height, width) if self._orientation() in ON_ITS_SIDE else (width, height)

    def planes(self) -> int:
        # A photo's other images are previews and depth maps.
        return 1 if self.image.format in (*JPEG_FORMATS, "HEIF") else getattr(self.image, "n_frames", 1)

    def _orientation(self) -> int:
        if self.image.format == "JPEG" and "exif" not in self.image.info and "xmp" not in self.image.info:
            return 1
        try:
            # The decoders of TIFF and HEIC turn the picture themselves, and clear the tag.
            orientation = self.image.getexif().get(ExifTags.Base.Orientation, 1)
            return orientation if orientation in TURNS else 1
        except Exception:  # Damaged EXIF data is no reason to lose the picture.
            return 1

    def _loaded(self) -> Image.Image:
        if self.image.format in JPEG_FORMATS:
            return jpeg.load_whole(self._opened, self._file, self._size)
        if self.image.format in ("WEBP", "AVIF", "HEIF") and self._ends_in_zeros():
            raise ValueError("it ends in zeros, as an unfinished download does")
        if self.image.format == "HEIF":  # libheif ends the whole process if its threads find no room.
            check_memory(self.pixels // 2)
        self.image.load()
        return self.image

    def _ends_in_zeros(self) -> bool:
        """Return whether the file ends in a run of zeros. Compressed pixels never do, but padded EXIF data may."""
        self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - ZEROS_OF_A_GAP))
        exif = self.image.info.get("exif") or b""
        return not any(self._file.read()) and not exif.endswith(bytes(ZEROS_OF_A_GAP // 2))

    def _sixteen_bits(self) -> np.ndarray:
        """Return all the bands of a 16-bit PNG, of which Pillow keeps only the high bytes."""
        import imagecodecs

        self._file.seek(0)
        return imagecodecs.png_decode(self._file.read())


class Decoded(Ordinary):
    """A picture that a program has made or decoded itself. The rules for colour, alpha and turning apply to it too."""

    def __init__(self, image: Image.Image) -> None:
        if not image.width or not image.height:
            raise Refusal("the image has no pixels")
        self._describe(image, layout=image.mode if image.format in ("PNG", None) else None)

    def cost(self) -> int:
        return self.pixels

    def _loaded(self) -> Image.Image:
        return self.image


def _is_deep_color_ppm(image: ImageFile.ImageFile) -> bool:
    """Return whether this is a 16-bit colour PPM, for which Pillow would give wrong pixels, and no error."""
    if image.format != "PPM" or image.mode != "RGB":
        return False
    return image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] > 255  # type: ignore[index, operator]


def _has_true_alpha(image: Image.Image) -> bool:
    """Return whether the fourth channel of an RGBA image is alpha. One clear pixel settles it."""
    if image.getchannel("A").getextrema()[0] in (0, 255):
        return True
    bands = np.asarray(image)
    return is_alpha(bands[..., 3], bands[..., :3], trusted=True)
