"""The one way from a file to a model's input. Training uses it too, so that the two cannot drift apart."""

import io
import os
import re
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, Literal

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from bdscreen.errors import first_line
from bdscreen.files import StrPath
from bdscreen.images.colors import MID_GREY, as_srgb
from bdscreen.images.formats import CAMERA_RAW_SUFFIXES, format_by_content, suffix_of

Pixels = NDArray[np.uint8]
ResizeRule = Literal["stretch", "center_crop", "inner_crop"]
# Tells whether a file's bytes are those that were seen earlier.
Unchanged = Callable[[bytes], bool]
# Opens the file that is being read once more, at its start.
Reopen = Callable[[], BinaryIO]

# Pillow knows more, but some of its decoders start other programs.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "AVIF", "HEIF", "PPM")
JPEG_FORMATS = ("JPEG", "MPO")
END_OF_JPEG = b"\xff\xd9"
MOST_PIXELS = 250_000_000
LONGEST_SIDE = 250_000
MOST_BYTES = 2**30
# Files past either of these are decoded one at a time, so that many threads do not multiply their memory.
LARGE_PIXELS = 40_000_000
LARGE_BYTES = 2**27
SMALL_BYTES = 2**18
# A compressed file that ends in this many zeros is an unfinished download.
ZEROS_OF_A_GAP = 512
# A JPEG is never decoded at a scale that leaves a side shorter than this.
SMALLEST_DRAFT = 336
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
SIXTEEN_BIT_COLOR = re.compile(r"(?P<bands>RGB[AXa]?|LA);16(?P<order>[BLN])")

# A host program's own HEIF plug-in stays.
if "HEIF" not in Image.OPEN:
    pi_heif.register_heif_opener()
_large_file_lock = threading.RLock()


@dataclass(frozen=True)
class Unreadable:
    """Stands in for an image that could not be read, and says why."""

    reason: str


class _StrictPillow:
    """Sets Pillow's limits on truncated and huge images while any read lasts.

    Those two switches are global, and other libraries flip them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._saved = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
                ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = False, MOST_PIXELS
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = self._saved


_strict_pillow = _StrictPillow()


def read_image(path: StrPath, size: int, resize: ResizeRule, unchanged: Unchanged | None = None) -> Pixels | Unreadable:
    """Return the upright first frame as sRGB, uint8, (size, size, 3), or why that cannot be done.

    With `unchanged`, the file is read once, and the pixels come from the very bytes that it accepts.
    """

    def resized(image: Image.Image) -> Image.Image:
        if resize == "stretch":
            return image.resize((size, size), Image.Resampling.BICUBIC)
        margin = 1 / 16 if resize == "inner_crop" else 0.0
        return ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC, bleed=margin)

    image = read_picture(path, size, resized, unchanged)
    return image if isinstance(image, Unreadable) else np.asarray(image)


def read_picture(
    path: StrPath, size: int, shrink: Callable[[Image.Image], Image.Image], unchanged: Unchanged | None = None
) -> Image.Image | Unreadable:
    """Return `shrink(picture)` for a file's upright sRGB picture, or why it cannot be read.

    The picture has enough detail for a side of `size`. `shrink` must return a new image, as the file is then closed.
    """
    try:
        status = os.stat(path)  # noqa: PTH116
        if reason := _refusal(path, status):
            return Unreadable(reason)
        with _strict_pillow, _large_file_lock if status.st_size > LARGE_BYTES else nullcontext():
            # Each system call gives up the interpreter lock, so a small file is read in one.
            if unchanged or status.st_size < SMALL_BYTES:
                with _open_bytes(path) as file:
                    content = file.read()
                if unchanged and not unchanged(content):
                    return Unreadable("the file changed after the run began")
                reopen: Reopen = partial(io.BytesIO, content)
            else:
                reopen = partial(_open_bytes, path)
            with (
                # Given a name, Pillow maps the file into memory, and then misreads a TIFF that is stored on its side.
                reopen() as file,
                _opened(file, size) as image,
                _large_file_lock if image.width * image.height > LARGE_PIXELS else nullcontext(),
            ):
                return shrink(_upright_srgb(image, reopen, size))
    except FileNotFoundError:
        return Unreadable("no such file")
    except UnidentifiedImageError:
        name = format_by_content(path)
        return Unreadable(f"a damaged or unsupported {name} file" if name else "not an image in a supported format")
    except Image.DecompressionBombError:
        return Unreadable(f"too large: the limit is {MOST_PIXELS:,} pixels, and {LONGEST_SIDE:,} a side")
    except Exception as error:  # Decoders raise all kinds of things on damaged files.
        return Unreadable(getattr(error, "strerror", None) or f"damaged or truncated ({first_line(error)})")


def _open_bytes(path: StrPath) -> BinaryIO:
    return open(path, "rb")  # noqa: PTH123


def _refusal(path: StrPath, status: os.stat_result) -> str | None:
    """Return why a file is not worth opening, or None."""
    if not stat.S_ISREG(status.st_mode):
        return "not a regular file"
    if status.st_size == 0:
        return "the file is empty"
    if status.st_size > MOST_BYTES:
        return f"too large: the limit is {MOST_BYTES // 2**30} GiB"
    if suffix_of(os.fspath(path)) in CAMERA_RAW_SUFFIXES:
        return "camera raw files are not supported"
    return None


def _opened(source: BinaryIO, size: int) -> ImageFile.ImageFile:
    """Open an image, reading only its header. A large JPEG is set to decode at ½, ¼ or ⅛ of its size."""
    image = Image.open(source, formats=FORMATS)
    if image.width * image.height > MOST_PIXELS or max(image.size) > LONGEST_SIDE:
        image.close()
        raise Image.DecompressionBombError
    side = max(SMALLEST_DRAFT, size * 3 // 2)
    if image.format in JPEG_FORMATS and min(image.size) >= 2 * side:
        image.draft(None, (side, side))
    return image


def _upright_srgb(image: ImageFile.ImageFile, reopen: Reopen, size: int) -> Image.Image:
    deep = SIXTEEN_BIT_COLOR.fullmatch(str(_raw_mode(image.tile[0].args))) if image.tile else None
    if image.format in JPEG_FORMATS:
        _load_whole_jpeg(image, reopen, size)
    elif image.format in ("WEBP", "AVIF", "HEIF") and _ends_in_zeros(image, reopen):
        raise ValueError("it ends in zeros, as an unfinished download does")
    elif _has_unsupported_depth(image):
        raise UnidentifiedImageError
    image.load()
    # The decoders of TIFF and HEIC turn the picture themselves, and clear the tag.
    turn = _turn(image)
    picture = as_srgb(image, partial(_low_bytes, reopen, deep) if deep else None)
    return picture if turn is None else picture.transpose(turn)


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF data is no reason to lose the picture.
        return None


def _load_whole_jpeg(image: ImageFile.ImageFile, reopen: Reopen, size: int) -> None:
    """Decode a JPEG, and raise a ValueError if its data ends before its last row.

    libjpeg decodes the zeros of an unfinished download, and fills in grey when the end marker comes too soon.
    Both are rare, and there is one test for them: the picture changes when other data takes the place of the ending.
    """
    assert image.fp
    image.fp.seek(-16, os.SEEK_END)
    ending = image.fp.read()
    corner = image.getpixel((image.width - 1, image.height - 1))
    channels = corner if isinstance(corner, tuple) else [corner or 0]
    ends_in_grey = all(abs(value - MID_GREY) <= 1 for value in channels)
    if not any(ending) or (ends_in_grey and ending.endswith(END_OF_JPEG)):
        with reopen() as file:
            data = file.read().rstrip(b"\0").removesuffix(END_OF_JPEG)
        with _opened(io.BytesIO(data + bytes(range(255)) + END_OF_JPEG), size) as other:
            if other.tobytes() != image.tobytes():
                raise ValueError("the picture ends before its last row")


def _ends_in_zeros(image: Image.Image, reopen: Reopen) -> bool:
    """Return whether a file ends in a run of zeros. Compressed pixels never do, but padded EXIF data may."""
    with reopen() as file:
        length = file.seek(0, os.SEEK_END)
        file.seek(max(0, length - ZEROS_OF_A_GAP))
        ending = file.read()
    exif = image.info.get("exif") or b""
    return not any(ending) and not exif.endswith(bytes(ZEROS_OF_A_GAP // 2))


def _has_unsupported_depth(image: ImageFile.ImageFile) -> bool:
    """Return whether this is a 16-bit colour layout for which Pillow would give wrong pixels, and no error."""
    if image.mode not in ("RGB", "RGBA", "CMYK") or not image.tile:
        return False
    tile = image.tile[0]
    tags = getattr(image, "tag_v2", {})
    is_planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2
    if is_planar and tile.codec_name == "raw":
        return max(tags.get(ExifTags.Base.BitsPerSample, [8])) > 8
    return tile.codec_name == "ppm" and tile.args[-1] > 255  # type: ignore[index, operator]


def _raw_mode(arguments: Any) -> Any:
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _low_bytes(reopen: Reopen, deep: re.Match[str]) -> np.ndarray:
    """Return the low bytes of 16-bit colour, which Pillow drops, by decoding again in the other byte order."""
    big_endian = deep["order"] == "B" or (deep["order"] == "N" and sys.byteorder == "big")
    other_order = "L" if big_endian else "B"
    # Pillow has no such mode for grey with alpha. Read as RGBA, the grey's low byte is the second channel.
    is_grey = deep["bands"] == "LA"
    swapped = "RGBA" if is_grey else f"{deep['bands'].upper()};16{other_order}"
    with reopen() as file, Image.open(file, formats=FORMATS) as image:
        image.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in image.tile
        ]
        return np.asarray(image)[..., [1, 1, 1] if is_grey else [0, 1, 2]]
