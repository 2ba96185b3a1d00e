"""Decoding a JPEG only if all its picture is there, with or without the marker that should end it."""

import io
import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from PIL import Image, ImageFile

from bdscreen.images.levels import MID_GREY

END = b"\xff\xd9"
START_OF_SCAN = 0xDA
STARTS_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
PROGRESSIVE_FRAMES = (0xC2, 0xCA)
COEFFICIENTS = 64
# Any marker but those for restarts, which belong to a scan's data.
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# Stand-ins for missing data. A decoder that was cut off at a restart reads on only after the right restart marker.
FILLERS = [
    b"".join(data + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8)) + data
    for data in (bytes(range(255)), b"\xaa" * 255, b"\xff\x00" * 255)
]
# A JPEG is never decoded at a scale that leaves a side shorter than this.
SMALLEST_DRAFT = 336
REDUCTIONS = (8, 4, 2)
REDUCIBLE_FRAMES = (0xC0, 0xC1)
# Encoders write about 10. Each is a pass over the whole picture, however few bytes it has.
USUAL_SCANS = 32


def load_whole(image: ImageFile.ImageFile, file: BinaryIO, size: int | None) -> Image.Image:
    """Return a JPEG decoded with enough detail for a side of `size`, or raise if its data ends too soon.

    libjpeg decodes the zeros of an unfinished download, fills in grey when the end marker comes too soon, and fails
    when there is none. There is one test for all three: a cut picture changes when other data follows its own.
    """
    file.seek(-16, os.SEEK_END)
    ending = file.read()
    try:
        _load(image, size)
    except OSError:
        if data := _closed(_content(file), size):
            return _decoded(data, size)
        raise
    if not any(ending) or (_ends_in_grey(image) and ending.endswith(END)):
        content = _content(file)
        data = content.rstrip(b"\0").removesuffix(END)
        if _decoded(data + FILLERS[0] + END, size).tobytes() != image.tobytes() and not _closed(content, size):
            raise ValueError("the picture ends before its last row")
    return image


def cost(image: Image.Image, file: BinaryIO, size: int | None) -> int:
    """Return the number of pixels that `load_whole` works through.

    Only a JPEG with a single scan gains from a reduced scale. Of any other, libjpeg keeps all the coefficients.
    """
    pixels, scans, components = image.width * image.height, 0, None
    for kind, segment, _ in _segments(_content(file)):
        if kind in REDUCIBLE_FRAMES:
            components = segment[5:6]
        elif kind == START_OF_SCAN:
            if not scans and segment[:1] == components:
                side = _draft_side(image, size)
                return pixels // (next(by for by in REDUCTIONS if min(image.size) >= by * side) ** 2 if side else 1)
            scans += 1
    return pixels * max(scans, USUAL_SCANS) // USUAL_SCANS


def _draft_side(image: Image.Image, size: int | None) -> int | None:
    """Return the shortest side that is enough for `size`, or None if the JPEG is to be decoded in full."""
    if size is None:
        return None
    side = max(SMALLEST_DRAFT, size * 3 // 2)
    return side if min(image.size) >= 2 * side else None


def _load(image: ImageFile.ImageFile, size: int | None) -> None:
    """Decode a JPEG, at ½, ¼ or ⅛ of its size if it is large."""
    if side := _draft_side(image, size):
        image.draft(None, (side, side))
    image.load()


def _decoded(content: bytes, size: int | None) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=["JPEG"])
    _load(image, size)
    return image


def _content(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _ends_in_grey(image: Image.Image) -> bool:
    corner = image.getpixel((image.width - 1, image.height - 1))
    values = corner if isinstance(corner, tuple) else (corner or 0,)
    return min(values) >= MID_GREY - 1 and max(values) <= MID_GREY + 1


def _closed(content: bytes, size: int | None) -> bytes | None:
    """Return a JPEG with an end marker after its last scan, or None if some of the picture is missing."""
    if (end := _end_of_last_scan(content)) is None:
        return None
    # One zero may be data, but a run of them is the gap in a download.
    data = content[: min(end, len(content[:end].rstrip(b"\0")) + 1)].rstrip(b"\xff")
    pixels = _decoded(data + END, size).tobytes()
    return data + END if all(_decoded(data + filler + END, size).tobytes() == pixels for filler in FILLERS) else None


def _end_of_last_scan(content: bytes) -> int | None:
    """Return where the scan that completes the picture stops at the latest, or None if there is no such scan."""
    missing: set[tuple[int, int]] = set()
    progressive = False
    for kind, segment, place in _segments(content):
        if kind in STARTS_OF_FRAME:
            progressive = kind in PROGRESSIVE_FRAMES
            missing = {(component, index) for component in segment[6::3] for index in range(COEFFICIENTS)}
        elif kind == START_OF_SCAN:
            first, last, bits = segment[-3:] if progressive else (0, COEFFICIENTS - 1, 0)
            if not bits & 0x0F:  # No lower bits are left for a later scan.
                missing -= {(component, index) for component in segment[1:-3:2] for index in range(first, last + 1)}
            if not missing:
                return after.start() if (after := MARKER.search(content, place)) else len(content)
    return None


def _segments(content: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Yield each whole segment of the first picture: its marker's kind, its content, and where it ends."""
    place = 2
    while (marker := MARKER.search(content, place)) and marker[0] != END:
        start = marker.end()
        place = start + int.from_bytes(content[start : start + 2])
        if place > len(content):
            return
        yield marker[0][1], content[start + 2 : place], place
