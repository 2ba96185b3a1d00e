"""What a page needs to know of an image's own file, found without decoding it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

HEADER_BYTES = 32
# JPEG, WebP, GIF, BMP, and PNG of up to 8 bits. A browser would show deeper pixels darker than the model reads them.
_VIEWABLE = re.compile(rb"\xff\xd8\xff|RIFF....WEBP|GIF8|BM|\x89PNG.{20}[\x01-\x08]", re.DOTALL)


class Original(NamedTuple):
    """A file's size in bytes, and whether a browser can show it."""

    size: int
    is_viewable: bool


def glance_at(path: Path) -> Original | None:
    """Read a file's start, and return None if that fails or it is empty."""
    try:
        with path.open("rb", buffering=0) as file:
            size, header = os.fstat(file.fileno()).st_size, file.read(HEADER_BYTES)
    except (OSError, ValueError):
        return None
    return Original(size, _VIEWABLE.match(header) is not None) if header else None
