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
PATIENCE_SECONDS, POLL_SECONDS = 0.5, 0.02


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


def batches_ahead(function: Callable[[list[Item]], Result], items: Iterable[Item], size: int) -> Iterator[Result]:
    """`map_ahead` over lists of `size` items. If the items are slow to come, as from a pipe, the lists are shorter."""
    pool = ThreadPoolExecutor(THREADS)
    waiting: deque[Future[Result]] = deque()
    try:
        for batch in _arriving(items, size):
            if batch:
                waiting.append(pool.submit(function, batch))
            while len(waiting) > (2 * THREADS if len(batch) == size else 0) or (waiting and waiting[0].done()):
                yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _arriving(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of `size`, or of what came in a short while, which may be nothing. The last is always short."""
    arrived: queue.Queue[Item] = queue.Queue(4 * size)
    outcome: Future[None] = Future()
    abandoned = threading.Event()

    def feed() -> None:
        try:
            for item in takewhile(lambda _: not abandoned.is_set(), items):
                arrived.put(item)
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=feed, daemon=True).start()
    try:
        while True:
            batch: list[Item] = []
            deadline = monotonic() + PATIENCE_SECONDS
            while len(batch) < size and monotonic() < deadline and not (outcome.done() and arrived.empty()):
                with suppress(queue.Empty):
                    batch.append(arrived.get(timeout=POLL_SECONDS))
            yield batch
            if len(batch) < size and outcome.done() and arrived.empty():
                return outcome.result()
    finally:
        abandoned.set()
        with suppress(queue.Empty):  # The feeder may be waiting for room.
            arrived.get_nowait()


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
