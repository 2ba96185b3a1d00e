"""Knowing a file by its bytes, whatever it is called and wherever it is moved."""

import hashlib
from contextlib import suppress
from pathlib import Path

KEY_BYTES = 16


def key_of(content: bytes) -> bytes:
    """Return the content key of a file that holds these bytes."""
    return hashlib.sha256(content).digest()[:KEY_BYTES]


def content_key(path: Path) -> bytes:
    """Return a hash of a file's bytes, by which an image is known whatever it is called.

    A file that cannot be opened gets a key from its name, and the reader later says what is wrong.
    """
    with suppress(OSError):
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()[:KEY_BYTES]
    return key_of(b"unreadable " + bytes(Path(path.name)))
