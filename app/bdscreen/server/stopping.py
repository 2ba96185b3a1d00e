"""The time that requests have left once the server is told to stop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bdscreen.server.uploads import unavailable


class Stopping:
    """Ends the requests that are unfinished `grace` seconds after `begin`, each with an answer.

    uvicorn's own time limit cancels them, which gives a 500 and a traceback for each.
    """

    def __init__(self, grace: float) -> None:
        self.grace = grace
        self._deadline: float | None = None
        self._timeouts: set[asyncio.Timeout] = set()

    def begin(self) -> None:
        """Start the time of grace."""
        self._deadline = asyncio.get_running_loop().time() + self.grace
        for timeout in self._timeouts:
            timeout.reschedule(self._deadline)

    @asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        """Break the block off with an HTTPException when the time is up."""
        timeout = asyncio.timeout_at(self._deadline)
        try:
            async with timeout:
                self._timeouts.add(timeout)
                yield
        except TimeoutError:
            raise unavailable("The server is stopping.") from None
        finally:
            self._timeouts.discard(timeout)
