"""What a page needs to know of an image's own file, found without decoding it."""

import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

SAMPLE_BYTES = 16_384
# JPEG, WebP, GIF, BMP, and PNG of up to 8 bits. A browser would show deeper pixels darker than the model reads them.
_VIEWABLE = re.compile(rb"\xff\xd8\xff|RIFF....WEBP|GIF8|BM|\x89PNG.{20}[\x01-\x08]", re.DOTALL)


class Original(NamedTuple):
    """`stamp` changes when the file gets another image, but not when it is copied or touched."""

    stamp: str
    is_viewable: bool


def glance_at(path: Path) -> Original | None:
    """Read a file's start, middle and end, and return None if that fails."""
    try:
        with path.open("rb", buffering=0) as file:
            size, parts = os.fstat(file.fileno()).st_size, []
            for start in sorted({0, *(max(0, size - SAMPLE_BYTES) // share for share in (2, 1))}):
                file.seek(start)
                parts.append(file.read(SAMPLE_BYTES))
    except (OSError, ValueError):
        return None
    return Original(f"{size:x}-{zlib.crc32(b''.join(parts)):x}", _VIEWABLE.match(parts[0]) is not None)
