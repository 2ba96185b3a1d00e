"""`--every`: a video among the inputs stands for some of its frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from bdscreen.common.parallel import map_ahead
from bdscreen.images.in_memory import InMemory
from bdscreen.images.reading import Pixels, Unreadable, read_image, reason_for
from bdscreen.images.source import Size
from bdscreen.images.video.names import is_video
from bdscreen.model.file import Prepared
from bdscreen.model.metadata import Metadata

if TYPE_CHECKING:
    from bdscreen.images.video.decoding import Frame

# Full-size frames that wait to be shrunk.
FRAMES_AHEAD = 4


@dataclass(frozen=True)
class VideoPart(Prepared):
    """What gets a row of a video, whose path is its `name`: a frame, or with no `frame` a failure to read."""

    frame: int | None = None
    seconds: float | None = None


class Frames(NamedTuple):
    """A frame of each video for `every` so many seconds, shrunk for the model that has this `metadata`."""

    every: float
    metadata: Metadata

    def of(self, path: str) -> Iterator[VideoPart] | None:
        """Return a video's frames and then any failure, which is at least one part. None if it is no video."""
        return _parts_of(path, self.every, self.metadata) if is_video(path) else None


def _parts_of(video: str, every: float, metadata: Metadata) -> Iterator[VideoPart]:
    failures: list[VideoPart] = []

    def frames() -> Iterator["Frame"]:
        try:
            from bdscreen.images.video.decoding import frames_every

            yield from frames_every(video, every)
        except Exception as error:  # Decoders raise all kinds of things on damaged files.
            failures.append(VideoPart(video, Unreadable(reason_for(error))))

    def shrunk(frame: "Frame") -> VideoPart:
        sizes: list[Size] = []
        pixels: Pixels | Unreadable
        try:
            image = InMemory(video, frame.picture())
            pixels = read_image(image, metadata.image_size, metadata.resize, None, metadata.rendering, sizes.append)
        except Exception as error:
            pixels = Unreadable(reason_for(error))
        return VideoPart(video, pixels, sizes[0] if sizes else None, frame.number, frame.seconds)

    yield from map_ahead(shrunk, frames(), FRAMES_AHEAD)
    yield from failures
