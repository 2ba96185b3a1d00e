"""Which requests the server takes on, by the number of images that it has in hand."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bdscreen.server.uploads import unavailable
from bdscreen.server.workers import Job


class Queue:
    """So many places, each for one image. It belongs to the event loop's thread.

    A form has at most half of them, so that it cannot shut others out, and its other images wait behind those.
    Nor do such images pile up: while they would fill the queue, only a request that fits it whole is taken.
    """

    def __init__(self, places: int) -> None:
        self._places = places
        self._held: dict[Job[Any], int] = {}

    @property
    def in_hand(self) -> int:
        """The number of places that are taken."""
        return sum(min(job.left, places) for job, places in self._held.items())

    def require_room(self, images: int = 1) -> None:
        """Raise an HTTPException unless a request of so many images can be taken."""
        if images > self._offer() and sum(job.left for job in self._held) >= self._places:
            raise unavailable("The queue is full.")

    @contextmanager
    def holding(self, job: Job[Any]) -> Iterator[None]:
        """Give a job its places for the length of the block."""
        self._held[job] = self._offer()
        try:
            yield
        finally:
            del self._held[job]

    def _offer(self) -> int:
        return min(self._places - self.in_hand, math.ceil(self._places / 2))
