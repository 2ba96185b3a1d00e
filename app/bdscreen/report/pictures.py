"""Pictures that a page holds within itself."""

import base64
import io
from typing import NamedTuple

from PIL import Image, ImageOps

from bdscreen.common.files import StrPath
from bdscreen.images.fetching import at_hand
from bdscreen.images.reading import Unreadable, read_picture
from bdscreen.images.rendering import AUTOMATIC, Rendering
from bdscreen.images.source import Size

# The longer side of a labelled image that is shown for comparison, of a small picture, and of one that can be opened.
EXAMPLE_SIDE, THUMBNAIL_SIDE, OPENED_SIDE = 128, 192, 512
# That of the pictures of which a page may hold thousands.
SMALL_SIDE = 160


class Picture(NamedTuple):
    """A picture as a data URL, with its own size and that of the upright image which it shows."""

    address: str
    size: Size
    image_size: Size


def data_address(media_type: str, content: bytes) -> str:
    """Return a data URL, by which a page holds a file within itself."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def thumbnail(path: StrPath, side: int = THUMBNAIL_SIDE, rendering: Rendering = AUTOMATIC) -> str | None:
    """Return a picture of an image file as a data URL, or None if the file can no longer be read."""
    picture = picture_of(path, side, rendering)
    return picture.address if picture else None


def picture_of(path: StrPath, side: int, rendering: Rendering) -> Picture | None:
    """Return a picture of an image file that is no longer than `side`, or None if the file can no longer be read."""

    def shrink(image: Image.Image) -> Image.Image:
        if max(image.size) <= side:
            return image.copy()
        if max(image.size) > 20 * min(image.size):  # Its short side would round to nothing.
            return image.resize((side, side))
        return ImageOps.contain(image, (side, side))

    file = at_hand(path)
    sizes: list[Size] = []
    image = file if isinstance(file, Unreadable) else read_picture(file, side, shrink, None, rendering, sizes.append)
    if isinstance(image, Unreadable):
        return None
    image.info = {}  # The page gets passed around, and a photo's tags may say where it was taken.
    content = io.BytesIO()
    image.save(content, "webp", quality=70, method=2)
    return Picture(data_address("image/webp", content.getvalue()), image.size, sizes[0])
