"""Running ahead of a consumer on threads, in bounded memory."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice, takewhile
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(32, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
# How long a batch waits to be filled before it is run as it is.
PATIENCE_SECONDS = 0.5
POLL_SECONDS = 0.02
# Taking an item may start its download, and a fast model with a batch of one needs many of those on their way.
FEWEST_AHEAD = 32


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 64, threads: int = THREADS
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computed on threads, with at most `ahead` results waiting."""
    pool = ThreadPoolExecutor(threads)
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


def batches_ahead(
    function: Callable[[list[Item]], Result], items: Iterable[Item], size: int, at_end: Callable[[], None] | None = None
) -> Iterator[Result]:
    """Yield `function(batch)` for batches of `size` items in order, computed on threads.

    If the items are slow to come, as from a pipe, the batches are shorter. However it ends, `at_end` is called before
    the threads are waited for, to free any that are stuck.
    """
    pool = ThreadPoolExecutor(THREADS)
    waiting: deque[Future[Result]] = deque()
    try:
        for batch in _arriving(items, size):
            if batch:
                waiting.append(pool.submit(function, batch))
            # After a short batch the input has stalled or ended, so no result may be held back.
            most_waiting = 2 * THREADS if len(batch) == size else 0
            while len(waiting) > most_waiting or (waiting and waiting[0].done()):
                yield waiting.popleft().result()
    finally:
        if at_end:
            at_end()
        pool.shutdown(cancel_futures=True)


def _arriving(items: Iterable[Item], size: int, patience: float = PATIENCE_SECONDS) -> Iterator[list[Item]]:
    """Yield lists of `size` items, or of what came in a short while, which may be nothing. The last is short."""
    arrived: queue.Queue[Item] = queue.Queue(max(4 * size, FEWEST_AHEAD))
    outcome: Future[None] = Future()
    abandoned = threading.Event()

    def feed() -> None:
        try:
            for item in takewhile(lambda _: not abandoned.is_set(), items):
                arrived.put(item)
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    def exhausted() -> bool:
        return outcome.done() and arrived.empty()

    threading.Thread(target=feed, daemon=True).start()
    try:
        while True:
            batch: list[Item] = []
            deadline = monotonic() + patience
            while len(batch) < size and monotonic() < deadline and not exhausted():
                with suppress(queue.Empty):
                    batch.append(arrived.get(timeout=POLL_SECONDS))
            yield batch
            if len(batch) < size and exhausted():
                return outcome.result()
    finally:
        abandoned.set()
        with suppress(queue.Empty):  # The feeder may be waiting for room.
            arrived.get_nowait()


def map_as_they_come(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computed on daemon threads. No result waits for a later item."""
    from multiprocessing.pool import ThreadPool  # Local files should not wait for this import.

    pool = ThreadPool(threads)
    try:
        for pending in _arriving((pool.apply_async(function, (item,)) for item in items), threads, POLL_SECONDS):
            yield from (result.get() for result in pending)
    finally:
        pool.terminate()


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield lists of `size` items. The last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
