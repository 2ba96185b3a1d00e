"""Downloading images from their URLs, many at once, while the model works on earlier ones."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from bdscreen import storage
from bdscreen.images.in_memory import InMemory, Readable
from bdscreen.images.limits import Refusal
from bdscreen.images.opening import check_worth_opening
from bdscreen.images.reading import Unreadable, reason_for

Named = TypeVar("Named")

DOWNLOADS_AT_ONCE = 32
# A larger file is downloaded only when its turn comes, so that those which wait take little memory.
LARGEST_AHEAD_BYTES = 2**23


@dataclass(frozen=True)
class Download:
    """An image on its way from a URL. `early` gives None for one that is too large to be fetched ahead."""

    url: str
    early: Future[InMemory | Unreadable | None]


@contextmanager
def downloading() -> Iterator[Callable[[Named], Named | Download]]:
    """Yield a function that starts the download of a URL, and returns anything else as it is."""
    pool = ThreadPoolExecutor(DOWNLOADS_AT_ONCE)

    def start(path: Named) -> Named | Download:
        return Download(str(path), pool.submit(_fetch, str(path), ahead=True)) if storage.is_url(path) else path

    try:
        yield start
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def at_hand(image: Readable | Download) -> Readable | Unreadable:
    """Return what the reader can open: a URL's bytes, or anything else as it is.

    A store that cannot be reached raises a StorageError, as an error row would keep --resume from trying again.
    """
    if isinstance(image, Download):
        return image.early.result() or at_hand(image.url)
    return (storage.is_url(image) and _fetch(str(image), ahead=False)) or image


def _fetch(url: str, ahead: bool) -> InMemory | Unreadable | None:
    try:
        if (size := storage.size_of(url)) is not None:
            check_worth_opening(url, size)
        if ahead and (size or 0) > LARGEST_AHEAD_BYTES:
            return None
        return InMemory(url, storage.read(url, size))
    except (OSError, Refusal) as error:
        return Unreadable(reason_for(error))
