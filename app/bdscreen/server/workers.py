"""The threads that run the model for all requests, and the count that keeps their queue short."""

import asyncio
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from bdscreen.images.in_memory import InMemory
from bdscreen.parallel import THREADS

Result = TypeVar("Result")


class Workers(Generic[Result]):
    """Runs `screen` on one thread for each core. Images that wait at the same time share a batch, whoever sent them.

    `in_hand` and the methods belong to the event loop's thread.
    """

    def __init__(self, screen: Callable[[list[InMemory]], list[Result]], batch_size: int) -> None:
        self.in_hand = 0
        self._screen = screen
        self._batch_size = batch_size
        self._waiting: queue.SimpleQueue[tuple[InMemory, Future[Result]]] = queue.SimpleQueue()
        self._pool = ThreadPoolExecutor(THREADS)

    @contextmanager
    def holding(self, images: int) -> Iterator[None]:
        """Count so many more images as in hand, for the length of the block."""
        self.in_hand += images
        try:
            yield
        finally:
            self.in_hand -= images

    async def results(self, images: Sequence[InMemory]) -> list[Result]:
        """Queue the images, and return their results in order."""
        futures: list[Future[Result]] = [Future() for _ in images]
        for entry in zip(images, futures, strict=True):
            self._waiting.put(entry)
        for _ in images:
            self._pool.submit(self._run_a_batch)
        return await asyncio.gather(*map(asyncio.wrap_future, futures))

    def _run_a_batch(self) -> None:
        """Take what is waiting, which is nothing if earlier calls took several. No image waits for a batch to fill."""
        batch: list[tuple[InMemory, Future[Result]]] = []
        # A share is left for the other cores, which would otherwise stand idle.
        size = min(self._batch_size, 1 + self._waiting.qsize() // THREADS)
        with suppress(queue.Empty):
            while len(batch) < size:
                image, future = self._waiting.get_nowait()
                if future.set_running_or_notify_cancel():
                    batch.append((image, future))
        try:
            for (_, future), result in zip(batch, self._screen([image for image, _ in batch]), strict=True):
                future.set_result(result)
        except Exception as error:  # Each request must get an answer, and the thread must live on.
            for _, future in batch:
                future.set_exception(error)
