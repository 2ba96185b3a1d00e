"""The threads that run the model for all requests, in an order that lets no request hold up the others."""

import math
import os
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import Generic, TypeVar

from bdscreen.common.parallel import THREADS
from bdscreen.images.in_memory import InMemory
from bdscreen.images.limits import LARGE_PIXELS, Refusal

Result = TypeVar("Result")

SMALL_PIXELS = 4_000_000
# A batch cannot be broken off, so it takes no more images once it has so many pixels, or their headers took so long.
BATCH_PIXELS = 16_000_000
BATCH_SECONDS = 0.1
# A long file is slow to decode whatever its header says, so it counts as raw RGB at the least.
FILE_BYTES_A_PIXEL = 3
THREAD_NAME = "bdscreen-worker"
EXIT_SECONDS = 0.5


class Job(Generic[Result]):
    """One request's images: how many are `left`, and the `outcome` that gets their results in order."""

    def __init__(self, images: int) -> None:
        self.outcome: Future[list[Result]] = Future()
        self._images = images
        self._results: dict[int, Result] = {}

    @property
    def left(self) -> int:
        """The number of images that have no result yet."""
        return self._images - len(self._results)

    def add(self, index: int, result: Result) -> None:
        """Take an image's result, from any thread."""
        self._results[index] = result
        if not self.left:
            with suppress(InvalidStateError):  # The job may have been dropped.
                self.outcome.set_result([self._results[index] for index in range(self._images)])

    def fail(self, error: Exception) -> None:
        """End with an error, unless the job has ended."""
        with suppress(InvalidStateError):
            self.outcome.set_exception(error)


@dataclass(frozen=True)
class _Entry(Generic[Result]):
    job: Job[Result]
    index: int
    image: InMemory
    pixels: int | None = None  # Known once the header has been read.


class _Lane(Generic[Result]):
    """Threads for the images of up to `most_pixels`, which the jobs give in turn, one each."""

    def __init__(self, most_pixels: float, threads: int) -> None:
        self.most_pixels, self.threads = most_pixels, threads
        self.pool = ThreadPoolExecutor(threads, THREAD_NAME)
        self._lock = threading.Lock()
        self._waiting: OrderedDict[Job[Result], deque[_Entry[Result]]] = OrderedDict()

    def waiting(self) -> int:
        with self._lock:
            return sum(map(len, self._waiting.values()))

    def put(self, entry: _Entry[Result]) -> None:
        with self._lock:
            if not entry.job.outcome.done():
                self._waiting.setdefault(entry.job, deque()).append(entry)

    def take(self) -> _Entry[Result] | None:
        with self._lock:
            if not self._waiting:
                return None
            job, entries = self._waiting.popitem(last=False)
            if len(entries) > 1:
                self._waiting[job] = entries
            return entries.popleft()

    def drop(self, job: Job[Result]) -> None:
        with self._lock:
            self._waiting.pop(job, None)


class Workers(Generic[Result]):
    """Runs `screen` on threads. Images that wait at the same time share a batch, whoever sent them.

    A decoder cannot be interrupted, so small, medium and large images have threads of their own, and none waits for a
    larger kind. `weigh` gives a file's pixels from its name and its bytes, and one of over `most_pixels` is refused.
    """

    def __init__(
        self,
        screen: Callable[[list[InMemory]], list[Result]],
        weigh: Callable[[str, bytes], int],
        batch_size: int,
        most_pixels: int,
    ) -> None:
        self._screen, self._weigh = screen, weigh
        self._batch_size, self._most_pixels = batch_size, most_pixels
        # The reader decodes large images one at a time in any case.
        self._lanes: list[_Lane[Result]] = [
            _Lane(SMALL_PIXELS, THREADS),
            _Lane(LARGE_PIXELS, THREADS),
            _Lane(math.inf, 1),
        ]

    @contextmanager
    def started(self, images: Sequence[InMemory]) -> Iterator[Job[Result]]:
        """Work on the images for the length of the block. Those that have not been begun by its end are dropped."""
        job: Job[Result] = Job(len(images))
        try:
            self._queue(self._lanes[0], [_Entry(job, index, image) for index, image in enumerate(images)])
            yield job
        finally:
            job.outcome.cancel()
            for lane in self._lanes:
                lane.drop(job)

    def _queue(self, lane: _Lane[Result], entries: list[_Entry[Result]]) -> None:
        for entry in entries:
            lane.put(entry)
        for _ in entries:
            lane.pool.submit(self._run_a_batch, lane)

    def _run_a_batch(self, lane: _Lane[Result]) -> None:
        if not (batch := self._batch(lane)):
            return
        try:
            for entry, result in zip(batch, self._screen([entry.image for entry in batch]), strict=True):
                entry.job.add(entry.index, result)
        except Exception as error:  # Each request must get an answer, and the thread must live on.
            for entry in batch:
                entry.job.fail(error)

    def _batch(self, lane: _Lane[Result]) -> list[_Entry[Result]]:
        """Take what is waiting, which is nothing if earlier calls took several. No image waits for a batch to fill."""
        batch, pixels, began = [], 0, monotonic()
        # A share is left for the other cores, which would otherwise stand idle.
        for _ in range(min(self._batch_size, 1 + lane.waiting() // lane.threads)):
            if not (entry := lane.take()):
                break
            if entry.pixels is None:
                entry = self._weighed(entry)
            its_pixels = entry.pixels or 0
            if its_pixels > lane.most_pixels:
                self._queue(next(other for other in self._lanes if its_pixels <= other.most_pixels), [entry])
            else:
                batch.append(entry)
                pixels += its_pixels
            if pixels >= BATCH_PIXELS or monotonic() - began > BATCH_SECONDS:
                break
        return batch

    def _weighed(self, entry: _Entry[Result]) -> _Entry[Result]:
        name, content = entry.image.name, entry.image.content
        if not isinstance(content, bytes):
            return replace(entry, pixels=0)
        pixels = self._weigh(name, content)
        if pixels > self._most_pixels:
            limit = f"{self._most_pixels / 1e6:g} million"
            reason = f"too large: it counts as {pixels:,} pixels, and the server's --max-pixels is {limit}"
            return replace(entry, image=InMemory(name, Refusal(reason)), pixels=0)
        return replace(entry, pixels=max(pixels, len(content) // FILE_BYTES_A_PIXEL))


def exit_despite_workers() -> None:
    """End the process shortly with status 0, if Python is then still waiting for a dropped image to be decoded."""
    if any(thread.name.startswith(THREAD_NAME) for thread in threading.enumerate()):
        timer = threading.Timer(EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()
