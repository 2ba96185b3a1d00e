"""Images that are handed over, not named: a file's bytes, and pictures that are decoded already."""

from dataclasses import dataclass

from PIL import Image

from bdscreen.common.files import StrPath


@dataclass(frozen=True)
class InMemory:
    """An image under the name that its row will have. Nothing is ever opened by that name.

    `content` is an exception if the image's own decoder has failed already.
    """

    name: str
    content: bytes | Image.Image | Exception

    def __str__(self) -> str:
        return self.name


# All that the reader takes.
Readable = StrPath | InMemory
