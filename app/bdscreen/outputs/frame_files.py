"""Saving a video's frames as image files, which is what `fit` and `update` take labels for."""

import hashlib
import io
from pathlib import Path

from PIL import Image

from bdscreen.common.content import content_key, key_of
from bdscreen.common.destinations import Destinations, Kind
from bdscreen.common.files import replacing, write_text
from bdscreen.images.fetching import at_hand
from bdscreen.images.formats import is_clutter
from bdscreen.images.in_memory import InMemory
from bdscreen.images.video.names import frame_in
from bdscreen.inputs.left_out import FRAMES_MARKER
from bdscreen.inputs.scanning import find_images
from bdscreen.outputs.sorted_folder import shortened

MARKER_TEXT = "bdscreen saved these frames for labelling, and does not take them for images to screen.\n"

FRAMES_FOLDER = Kind(
    "a folder of frames that --review saved",
    (),
    lambda root: all(is_clutter(entry.name) for entry in root.iterdir()) or (root / FRAMES_MARKER).is_file(),
    lambda root: "it holds images, and frames would be mixed with them" if any(find_images([root])) else None,
)


class FrameFolder:
    """The folder NAME-frames beside an `output`, which it claims. Labels may point into it, so nothing is removed."""

    def __init__(self, output: Path, destinations: Destinations) -> None:
        self._root = destinations.claim(output.with_name(f"{output.stem}-frames"), FRAMES_FOLDER)

    def file_of(self, name: str) -> str | None:
        """Return a file with the image of this name: a frame's PNG, or a still itself. None if a frame has gone."""
        if (frame := frame_in(name)) is None:
            return name
        if (picture := _picture_of(name)) is None:
            return None
        # Named by its pixels too, so it never replaces a frame of another video, or of one that has changed since.
        digest = hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).hexdigest()[:12]
        file = self._root / f"{shortened(Path(frame[0]).stem).lstrip('.')}-{frame[1]:.3f}s-{digest}.png"
        if not (self._root / FRAMES_MARKER).is_file():
            write_text(self._root / FRAMES_MARKER, MARKER_TEXT)
        if not file.is_file():
            with replacing(file) as temporary:
                temporary.write_bytes(_png_of(picture))
        return str(file)


def label_key(name: str) -> bytes:
    """Return the content key that a label of this image has: a still's own, or that of the PNG saved for a frame.

    A frame is decoded and encoded for this, so ask only for those that would take a place on a list.
    """
    picture = _picture_of(name) if frame_in(name) else None
    return content_key(Path(name)) if picture is None else key_of(_png_of(picture))


def _picture_of(frame: str) -> Image.Image | None:
    image = at_hand(frame)
    return image.content if isinstance(image, InMemory) and isinstance(image.content, Image.Image) else None


def _png_of(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "png", compress_level=3)
    return file.getvalue()
