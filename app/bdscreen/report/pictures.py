"""Pictures that a page holds within itself."""

import base64
import io

from PIL import Image, ImageOps

from bdscreen.common.files import StrPath
from bdscreen.images.fetching import at_hand
from bdscreen.images.reading import Unreadable, read_picture
from bdscreen.images.rendering import AUTOMATIC, Rendering

# The longer side of a labelled image that is shown for comparison, of a small picture, and of one that can be opened.
EXAMPLE_SIDE, THUMBNAIL_SIDE, OPENED_SIDE = 128, 192, 512


def data_address(media_type: str, content: bytes) -> str:
    """Return a data URL, by which a page holds a file within itself."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def thumbnail(path: StrPath, side: int = THUMBNAIL_SIDE, rendering: Rendering = AUTOMATIC) -> str | None:
    """Return a picture of an image file as a data URL, or None if the file can no longer be read."""

    def shrink(image: Image.Image) -> Image.Image:
        if max(image.size) <= side:
            return image.copy()
        if max(image.size) > 20 * min(image.size):  # Its short side would round to nothing.
            return image.resize((side, side))
        return ImageOps.contain(image, (side, side))

    file = at_hand(path)
    image = file if isinstance(file, Unreadable) else read_picture(file, side, shrink, rendering=rendering)
    if isinstance(image, Unreadable):
        return None
    image.info = {}  # The page gets passed around, and a photo's tags may say where it was taken.
    content = io.BytesIO()
    image.save(content, "webp", quality=70, method=2)
    return data_address("image/webp", content.getvalue())
