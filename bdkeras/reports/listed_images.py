"""The images that a page of results lists: the first with their pictures, and the others by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bdscreen.common.parallel import map_ahead
from bdscreen.images.rendering import Rendering
from bdscreen.report.pictures import OPENED_SIDE, thumbnail

# A page holds its pictures within itself, at some tens of kilobytes each.
PICTURES_OF_A_KIND = 120


class Listed(NamedTuple):
    """An image, the lines of its caption, and its picture as a data URL if the page holds one."""

    path: Path
    caption: Sequence[str]
    picture: str | None = None

    @property
    def address(self) -> str:
        """The URL of the file itself."""
        return self.path.absolute().as_uri()


def with_pictures(images: Sequence[Listed], rendering: Rendering) -> list[Listed]:
    """Return all the images, with a picture for each of the first that can still be read."""

    def pictured(image: Listed) -> Listed:
        return image._replace(picture=thumbnail(image.path, OPENED_SIDE, rendering))

    return [*map_ahead(pictured, images[:PICTURES_OF_A_KIND]), *images[PICTURES_OF_A_KIND:]]
