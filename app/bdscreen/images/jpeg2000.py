"""JPEG 2000 files with deep values or more bands than a picture has."""

import struct
from typing import BinaryIO

import numpy as np
from PIL import UnidentifiedImageError

from bdscreen.images.limits import check_size
from bdscreen.images.ordinary import Ordinary
from bdscreen.images.source import Channels, Kind, Raster, Source, shown
from bdscreen.images.transparency import split_alpha

START_OF_CODESTREAM = b"\xff\x4f\xff\x51"
# After those markers: the far corner, the near corner, the number of components, and the first one's depth.
SIZE_SEGMENT = struct.Struct(">8x4I16xHB")
USUAL_HEADER_BYTES = 2**16
# The box that says "the colour space is CMYK".
CMYK_BOX = b"colr\1\0\0\0\0\0\x0c"


def open_jpeg2000(file: BinaryIO) -> Source:
    """Return the source that suits a JPEG 2000 file's depth and bands."""
    header = file.read(USUAL_HEADER_BYTES)
    if START_OF_CODESTREAM not in header[: -SIZE_SEGMENT.size]:
        header += file.read()
    start = header.find(START_OF_CODESTREAM)
    if not 0 <= start <= len(header) - SIZE_SEGMENT.size:
        raise UnidentifiedImageError
    right, bottom, left, top, count, depth = SIZE_SEGMENT.unpack_from(header, start)
    bits, signed = (depth & 0x7F) + 1, depth > 0x7F
    if (bits <= 8 and not signed and count in (1, 3)) or CMYK_BOX in header[:start]:
        return Ordinary(file)
    return Components(file, right - left, bottom - top, count, bits, signed)


class Components(Source):
    """A file whose values Pillow would shift, or cut to 8 bits."""

    def __init__(self, file: BinaryIO, width: int, height: int, count: int, bits: int, signed: bool) -> None:
        self._file = file
        self.pixels, self.channels, self.deep = width * height, count, bits > 8 or signed
        self.alpha = self.alpha_may_be_data = count in (2, 4)
        self.decoded_bytes = self.pixels * count * 4  # OpenJPEG works in 32 bits.
        check_size(width, height, self.decoded_bytes)

    def decode(self, channels: Channels) -> Raster:
        import imagecodecs

        wanted = shown(channels, self.channels)
        self._file.seek(0)
        bands = np.atleast_3d(imagecodecs.jpeg2k_decode(self._file.read(), planar=False))
        kind: Kind = "color" if self.channels in (3, 4) else "bands"
        if not self.alpha:
            return Raster(bands[..., wanted], kind)
        values, alpha = split_alpha(bands, channels)
        return Raster(values, kind, alpha)
