"""Downloading images from their URLs, many at once, while the model works on earlier ones."""

from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from bdscreen.common import storage
from bdscreen.common.parallel import POLL_SECONDS
from bdscreen.common.urls import ListedUrl, is_url, public, split_query
from bdscreen.images.in_memory import InMemory, Readable
from bdscreen.images.limits import Refusal
from bdscreen.images.opening import check_worth_opening
from bdscreen.images.reading import Unreadable, reason_for
from bdscreen.images.video.names import frame_in

if TYPE_CHECKING:
    from multiprocessing.pool import AsyncResult, ThreadPool

Named = TypeVar("Named")
Fetched = InMemory | Unreadable

# A larger file is downloaded only when its turn comes, so that those which wait take little memory.
LARGEST_AHEAD_BYTES = 2**23


class Downloads:
    """The downloads of one job. Its threads are daemons, so that a store which stalls cannot hold up Ctrl-C."""

    def __init__(self) -> None:
        self._pool: ThreadPool | None = None
        self._stopped = False

    def start(self, path: Named) -> "Named | Download":
        """Start the download of a URL, and return anything else as it is."""
        if not is_url(path) or frame_in(path):
            return path
        listed_size = path.size if isinstance(path, ListedUrl) else None
        return Download(str(path), self, self._submit(str(path), ahead=True, listed_size=listed_size))

    def stop(self) -> None:
        """Give up what has not arrived. Whoever waits for it gets a CancelledError."""
        self._stopped = True
        if self._pool:
            self._pool.terminate()

    def wait_for(self, download: "Download") -> Fetched:
        """Return an image once it has arrived."""
        return self._result(download.early) or self._result(self._submit(download.url, ahead=False))

    def _submit(self, url: str, ahead: bool, listed_size: int | None = None) -> "AsyncResult[Any]":
        if self._stopped:
            raise CancelledError
        if self._pool is None:
            from multiprocessing.pool import ThreadPool  # Local files should not wait for this import.

            self._pool = ThreadPool(storage.DOWNLOADS_AT_ONCE)
        return self._pool.apply_async(_fetch, (url, ahead, listed_size))

    def _result(self, pending: "AsyncResult[Any]") -> Any:
        while not pending.ready():
            if self._stopped:
                raise CancelledError
            pending.wait(POLL_SECONDS)
        return pending.get()


@dataclass(frozen=True)
class Download:
    """An image on its way from a URL. `early` gives None for one that is too large to be fetched ahead."""

    url: str
    job: Downloads
    early: "AsyncResult[Fetched | None]"


def at_hand(image: Readable | Download) -> Readable | Unreadable:
    """Return what the reader can open: a URL's bytes, a video frame's picture, or anything else as it is.

    A store that cannot be reached raises a StorageError, as that says nothing about the image.
    """
    if isinstance(image, Download):
        return image.job.wait_for(image)
    if frame := frame_in(image):
        return _decode(str(image), *frame)
    return (is_url(image) and _fetch(str(image), ahead=False)) or image


def _decode(name: str, video: str, seconds: float) -> Fetched:
    try:
        from bdscreen.images.video.decoding import picture_at

        return InMemory(name, picture_at(video, seconds))
    except Exception as error:  # Decoders raise all kinds of things on damaged files.
        return Unreadable(reason_for(error))


def _fetch(url: str, ahead: bool, listed_size: int | None = None) -> Fetched | None:
    name = split_query(public(url))[0]
    try:
        # Asking for the size would double the requests. A byte more shows whether the object has grown since.
        if listed_size and listed_size <= LARGEST_AHEAD_BYTES:
            check_worth_opening(name, listed_size)
            with suppress(storage.UnreachableError):  # That is also how a store refuses a range of an emptied object.
                if len(content := storage.read(url, listed_size + 1)) <= listed_size:
                    return InMemory(name, content)
        if (size := storage.size_of(url)) is not None:
            check_worth_opening(name, size)
        if ahead and (size or 0) > LARGEST_AHEAD_BYTES:
            return None
        return InMemory(name, storage.read(url, size))
    except (OSError, Refusal) as error:
        return Unreadable(reason_for(error))
