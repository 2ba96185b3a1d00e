"""The INPUT arguments of one screening: folders, files, globs, URLs and standard input."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from bdscreen.common import console
from bdscreen.common.errors import Error, UsageError
from bdscreen.common.files import StrPath
from bdscreen.common.urls import is_on_the_web, is_url, on_disk, public, split_query
from bdscreen.images.formats import is_archive
from bdscreen.images.video.names import NEEDS_EVERY, frame_in, is_video
from bdscreen.inputs.globs import WILDCARD, is_glob, split_glob
from bdscreen.inputs.handed import is_in_memory
from bdscreen.inputs.left_out import LeftOut
from bdscreen.inputs.path_set import TemporaryDatabase
from bdscreen.inputs.scanning import Scanner, parsed_shard, require_existing, require_unpacked, shard_filter
from bdscreen.inputs.stored import require_stored

STANDARD_INPUT = "-"
SOURCES_NAMED = 5


def checked_sources(inputs: StrPath | Iterable[StrPath], takes_videos: bool = False) -> list[str]:
    """Return the inputs as a list of strings, and refuse one that does not exist, or only archives or videos."""
    is_one = isinstance(inputs, str | os.PathLike) or not isinstance(inputs, Iterable) or _is_an_image(inputs)
    sources = [_as_text(source) for source in ([inputs] if is_one else inputs)]  # type: ignore[union-attr]
    for source in sources:
        if is_url(source):
            require_stored(source)
        elif source != STANDARD_INPUT and not is_glob(source):
            require_existing([Path(source)])
    if all(is_archive(source) and Path(source).is_file() for source in sources):
        require_unpacked(map(Path, sources))
    if sources and not takes_videos and all(is_video(source) and _is_one_file(source) for source in sources):
        raise UsageError(f"{public(sources[0])} is a video: {NEEDS_EVERY}, as in --every 1.")
    return sources


def _is_one_file(source: str) -> bool:
    return not WILDCARD.search(split_query(source)[0]) if is_url(source) else Path(source).is_file()


def _is_an_image(inputs: object) -> bool:
    return is_in_memory(inputs) and not isinstance(inputs, io.TextIOBase)  # An open list of paths is iterated.


def _as_text(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    raise UsageError(
        f"predict takes folders, files, globs and URLs, and not a value of type {type(source).__name__}. "
        "For images in memory, call bdscreen.Predictor(model).predict(images)."
    )


def root_of(source: str) -> Path | None:
    """Return the path on disk that all of a source's images lie under, or None for standard input or a store."""
    if source == STANDARD_INPUT or is_url(source := on_disk(source)):
        return None
    return split_glob(source)[0] if is_glob(source) else Path(source)


class Inputs:
    """The images of one screening: those of its sources that are in its shard. `excluded` folders are not entered."""

    def __init__(
        self, sources: list[str], shard: str | None, excluded: Iterable[Path], takes_videos: bool = False
    ) -> None:
        self._takes_videos = takes_videos
        self.shard = "" if shard is None else "{}-of-{}".format(*parsed_shard(shard))
        self.has_a_list = STANDARD_INPUT in sources
        self.found_any = False
        self.left_out = LeftOut(goes_on=True)
        self._sources = sources
        self._in_shard = shard_filter(shard)
        self._scanner = Scanner(self.left_out, excluded, takes_videos)
        self._full_urls = TemporaryDatabase("CREATE TABLE urls (public BLOB PRIMARY KEY, full BLOB) WITHOUT ROWID")

    def images(self, may_be_empty: bool) -> Iterator[str]:
        """Return the images, found as they are asked for.

        Unless `may_be_empty`, the first is sought at once, so that a wrong folder is refused before a file is replaced.
        """
        images = self._noted(self._scanned())
        if not may_be_empty:
            if (first := next(images, None)) is None:
                raise self.nothing_found()
            images = chain([first], images)
        return filter(self._in_shard, images)

    def nothing_found(self) -> Error:
        """Return the error for inputs that hold no image."""
        named = ", ".join(map(public, self._sources[:SOURCES_NAMED])) or "the inputs"
        remarks = filter(None, [self.left_out.unlisted_sentence(), self.left_out.other_files.sentence()])
        return Error(" ".join([f"Found no images in {named}.", *remarks]))

    def cover(self, path: str) -> bool:
        """Tell, once all images are found, whether an image of this name would have been among them."""
        if frame := frame_in(path):
            return self._takes_videos and self.cover(frame[0])
        return self._in_shard(path) and self._scanner.searched.covers(path)

    def touch(self, place: Path) -> bool:
        """Tell whether a source lies within this real path, or around it."""
        roots = (root.resolve() for root in map(root_of, self._sources) if root)
        return any(root.is_relative_to(place) or place.is_relative_to(root) for root in roots)

    def source_of(self, path: str) -> str | None:
        """Return where a row's image is read again: a URL with its secret. None for a web link of an earlier job."""
        if not is_url(path):
            return path
        found = self._full_urls.run("SELECT full FROM urls WHERE public = ?", os.fsencode(path)).fetchone()
        return os.fsdecode(found[0]) if found else None if is_on_the_web(path) else path

    def _noted(self, images: Iterator[str]) -> Iterator[str]:
        for image in images:
            self.found_any = True
            if is_url(image) and (is_on_the_web(image) or public(image) != image):
                self._full_urls.run("REPLACE INTO urls VALUES (?, ?)", os.fsencode(public(image)), os.fsencode(image))
            yield image

    def _scanned(self) -> Iterator[str]:
        for source in self._sources:
            if source == STANDARD_INPUT:
                yield from self._scanner.listed(sys.stdin.buffer)
                continue
            is_a_glob = WILDCARD.search(split_query(source)[0]) if is_url(source) else is_glob(source)
            find = Scanner.stored if is_url(source) else Scanner.matching if is_a_glob else Scanner.at
            may_be_empty = len(self._sources) > 1 and (is_a_glob or os.path.isdir(source))  # noqa: PTH112
            images = find(self._scanner, source)
            if (first := next(images, None)) is not None:
                yield first
                yield from images
            # An earlier input may have had all its images, which only a fresh search can tell.
            elif may_be_empty and not any(find(Scanner(LeftOut(goes_on=True), (), self._takes_videos), source)):
                console.warn(f"no image {'matches' if is_a_glob else 'is in'} {public(source)}.")
