"""What a program hands to a `Predictor`: paths, bytes, file objects, PIL images and arrays."""

import io
import os
import threading
from collections.abc import Iterable, Mapping
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

from bdscreen.common.errors import UsageError, first_line
from bdscreen.common.files import StrPath
from bdscreen.images.in_memory import InMemory
from bdscreen.images.ordinary import FORMATS

Handed = StrPath | bytes | bytearray | memoryview | BinaryIO | Image.Image | np.ndarray

TAKES = "a path, a file's bytes, a file opened in binary mode, a PIL image or a uint8 array"
ARRAY_SHAPES = "(height, width) for grey, (height, width, 3) for RGB or (height, width, 4) for RGBA"

# Threads may be handed the same open file, and would move each other's place in it.
_reading = threading.Lock()


def is_in_memory(value: object) -> bool:
    """Tell whether this is one image, or one array of images, that is given as itself and not by a path."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "USO"  # A column of a table may hold paths.
    return isinstance(value, bytes | bytearray | memoryview | Image.Image) or hasattr(value, "read")


def each_of(images: Handed | Iterable[Handed]) -> Iterable[str | InMemory]:
    """Yield one image, or several, as the reader takes them. Raise a UsageError for anything that is no image."""
    is_stack = isinstance(images, np.ndarray) and images.ndim == 4
    is_one = isinstance(images, str | os.PathLike | Mapping) or (is_in_memory(images) and not is_stack)
    several = images if isinstance(images, Iterable) and not is_one else [images]
    return (_readable(image, f"image {index}") for index, image in enumerate(several))


def _readable(image: object, place: str) -> str | InMemory:
    if isinstance(image, str | os.PathLike):
        return os.fsdecode(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return InMemory(place, bytes(image))
    if isinstance(image, np.ndarray):
        return InMemory(place, _picture(image, place))
    if isinstance(image, Image.Image):
        return InMemory(_name(getattr(image, "filename", None), place), _file_or_picture(image, place))
    if hasattr(image, "read"):
        return InMemory(_name(getattr(image, "name", None), place), _content(image, place))  # type: ignore[arg-type]
    advice = " Turn a tensor into an array with .numpy()." if hasattr(image, "numpy") else ""
    raise UsageError(f"Each image should be {TAKES}, and {place} is of type {type(image).__name__}.{advice}")


def _name(own: object, place: str) -> str:
    return os.fsdecode(own) if own and isinstance(own, str | bytes | os.PathLike) else place


def _content(file: BinaryIO, place: str) -> bytes:
    """Return all that an open file holds: from its start if it can go back there, as `Image.open` does."""
    try:
        if isinstance(file, io.TextIOBase):
            content = None
        elif hasattr(file, "seekable") and file.seekable():
            with _reading:
                file.seek(0)
                content = file.read()
        else:
            content = file.read()
    except ValueError as error:
        raise UsageError(f"The file of {place} should be open for reading: {first_line(error)}.") from error
    if not isinstance(content, bytes | bytearray):
        raise UsageError(f'A file should be opened in binary mode, as by open(path, "rb"), and {place} is not.')
    return bytes(content)


def _file_or_picture(image: Image.Image, place: str) -> bytes | Image.Image | Exception:
    """Return a copy of a picture; or its file, if Pillow has only opened it, to be decoded as its path would be."""
    file = getattr(image, "fp", None)
    is_undecoded = isinstance(image, ImageFile.ImageFile) and bool(image.tile)
    if is_undecoded and file and not image.tell() and image.format in (*FORMATS, "MPO"):
        return _content(file, place)
    try:
        with _reading:
            picture = image.copy()  # The caller may go on to the next frame while this one waits for its turn.
    except Exception as error:  # Decoders raise all kinds of things on damaged files.
        if file is None:
            raise UsageError(f"The file of {place} was closed too soon. Pass it within its `with` block.") from error
        return error
    picture.format = image.format
    return picture


def _picture(array: np.ndarray, place: str) -> Image.Image:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels not in (1, 3, 4) or not array.size:
        is_channels_first = array.ndim == 3 and array.size and array.shape[0] in (1, 3, 4)
        advice = " If its channels come first, pass array.transpose(1, 2, 0)." if is_channels_first else ""
        raise UsageError(f"An array should be {ARRAY_SHAPES}, and {place} is {array.shape}.{advice}")
    if array.dtype != np.uint8:
        # Its scale is not guessed: a dark image from 0 to 255 may lie between 0 and 1 as well.
        span = f" from {array.min():g} to {array.max():g}" if array.dtype.kind in "iuf" else ""
        raise UsageError(
            f"An array should be uint8, from 0 for black to 255 for white, and {place} is {array.dtype}{span}. "
            "Scale it to that range with no normalising, and then call .astype('uint8')."
        )
    # Copied, as a camera's loop may fill the same array again while this image waits for its turn.
    return Image.fromarray(np.array(array.reshape(array.shape[:2]) if channels == 1 else array))
