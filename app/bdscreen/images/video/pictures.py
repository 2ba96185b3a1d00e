"""From a decoded frame to the picture that a player shows."""

import struct
from fractions import Fraction
from typing import NamedTuple

from av import VideoFrame
from av.sidedata.sidedata import Type
from PIL import Image

from bdscreen.images.limits import check_size


class Display(NamedTuple):
    """How a video's frames are shown: the width of a pixel over its height, and then the turns, in their order."""

    pixel_aspect: Fraction
    turns: tuple[Image.Transpose, ...]

    @classmethod
    def of(cls, frame: VideoFrame, pixel_aspect: Fraction | None) -> "Display":
        """Return what a frame's display matrix asks for, to the nearest quarter turn."""
        matrix = frame.side_data.get(Type.DISPLAYMATRIX)
        # It takes (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix is not None else (1, 0, 0, 0, 1)
        is_sideways = abs(b) + abs(c) > abs(a) + abs(d)
        across, down = (c, b) if is_sideways else (a, d)
        wanted = {
            Image.Transpose.TRANSPOSE: is_sideways,
            Image.Transpose.FLIP_LEFT_RIGHT: across < 0,
            Image.Transpose.FLIP_TOP_BOTTOM: down < 0,
        }
        return cls(pixel_aspect or Fraction(1), tuple(turn for turn in wanted if wanted[turn]))

    def picture_of(self, frame: VideoFrame) -> Image.Image:
        """Return a frame upright, in RGB and with square pixels."""
        size = max(1, round(frame.width * self.pixel_aspect)), frame.height
        check_size(*size)
        picture = Image.fromarray(frame.to_ndarray(format="rgb24", threads=1))
        if size != picture.size:
            picture = picture.resize(size, Image.Resampling.BICUBIC)
        for turn in self.turns:
            picture = picture.transpose(turn)
        return picture
