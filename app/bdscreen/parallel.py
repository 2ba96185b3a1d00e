"""Running ahead of a consumer on threads, in bounded memory."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
PATIENCE_SECONDS = 0.5


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 64) -> Iterator[Result]:
    """Like `map`, in order, with at most `ahead` results waiting."""
    pool = ThreadPoolExecutor(THREADS)
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def batches_ahead(function: Callable[[Item], Result], items: Iterable[Item], size: int) -> Iterator[list[Result]]:
    """Like `map_ahead` in lists of `size`. If the items are slow to come, as from a pipe, the lists are shorter."""
    pool = ThreadPoolExecutor(THREADS)
    waiting: queue.Queue[Future[Result] | BaseException | None] = queue.Queue(2 * max(size, THREADS))

    def feed() -> None:
        try:
            for item in items:
                waiting.put(pool.submit(function, item))
            waiting.put(None)
        except BaseException as error:
            waiting.put(error)

    threading.Thread(target=feed, daemon=True).start()
    try:
        while True:
            batch: list[Result] = []
            entry, deadline = waiting.get(), monotonic() + PATIENCE_SECONDS
            with suppress(queue.Empty):
                while isinstance(entry, Future):
                    batch.append(entry.result())
                    if len(batch) == size:
                        break
                    entry = waiting.get(timeout=max(0, deadline - monotonic()))
            if batch:
                yield batch
            if isinstance(entry, BaseException):
                raise entry
            if entry is None:
                return
    finally:
        pool.shutdown(cancel_futures=True)
        while not waiting.empty():  # Frees the feeder, which then ends on the closed pool.
            waiting.get()


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
