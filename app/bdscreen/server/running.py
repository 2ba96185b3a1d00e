"""Running the application: taking connections while there is room for them, and ending in time."""

import asyncio
import math
import socket
import threading
from contextlib import suppress
from time import monotonic

import uvicorn
from starlette.types import ASGIApp

from bdscreen.common import console
from bdscreen.server.connections import Connection, Connections, WatchedProtocol, capacity, watched
from bdscreen.server.stopping import Stopping

PAUSE_SECONDS = 0.05
SECONDS_BETWEEN_WARNINGS = 60
# For the last refusals to be sent. One long pause would not do, as some decoders hold the interpreter for longer.
PARTING_PAUSES = 6


class Server(uvicorn.Server):
    """A uvicorn server that accepts from `listener` by itself, so it is to be run with no sockets.

    asyncio would accept until the descriptors ran out, and then log a traceback for each further try.
    """

    def __init__(
        self, app: ASGIApp, listener: socket.socket, keep_alive: int, stopping: Stopping, terminated: threading.Event
    ) -> None:
        super().__init__(
            uvicorn.Config(
                watched(app),
                loop="asyncio",
                log_level="error",  # Its warnings are one for each malformed request.
                server_header=False,
                ws="none",
                lifespan="off",
                timeout_keep_alive=keep_alive,
            )
        )
        self._listener, self._stopping, self._terminated = listener, stopping, terminated
        self._connections = Connections(keep_alive)
        self._warned_at = -math.inf

    async def main_loop(self) -> None:
        """Take connections until the server is told to stop."""
        if self._terminated.is_set():  # While the model was loading.
            return
        async with asyncio.TaskGroup() as tasks:
            accepting = tasks.create_task(self._accept())
            await super().main_loop()
            # A cancelled `sock_accept` would still take a client that has just arrived, and then leave it waiting.
            with suppress(NotImplementedError):  # Windows' event loop has no readers.
                asyncio.get_running_loop().remove_reader(self._listener)
            accepting.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Answer the requests in hand while the grace lasts, and then close every connection."""
        self._listener.close()
        self._stopping.begin()
        closing = asyncio.create_task(self._close_all_in_time())
        await super().shutdown(sockets)
        closing.cancel()

    async def _close_all_in_time(self) -> None:
        await asyncio.sleep(self._stopping.grace)
        for _ in range(PARTING_PAUSES):
            await asyncio.sleep(PAUSE_SECONDS)
        for connection in list(self._connections.open):
            connection.close()

    async def _accept(self) -> None:
        loop, most = asyncio.get_running_loop(), capacity()
        self._listener.setblocking(False)
        while True:
            if len(self._connections.open) > most:
                await self._make_room(f"over {most:,} connections are open")
                continue
            try:
                client, _ = await loop.sock_accept(self._listener)
            except ConnectionError:  # The client has gone already.
                continue
            except OSError as error:
                await self._make_room(f"no connection can be taken ({error.strerror})")
                continue
            with suppress(OSError):
                await loop.connect_accepted_socket(self._protocol, client)

    def _protocol(self) -> WatchedProtocol:
        return WatchedProtocol(Connection(self._connections), config=self.config, server_state=self.server_state)

    async def _make_room(self, cause: str) -> None:
        """Close an idle connection, or else wait a little. New clients wait in the system's queue meanwhile."""
        if monotonic() - self._warned_at > SECONDS_BETWEEN_WARNINGS:
            self._warned_at = monotonic()
            with suppress(OSError):  # Printing may need a descriptor, to import a module.
                console.warn(f"{cause}, so idle ones are closed early.")
        await asyncio.sleep(0 if self._connections.close_idlest() else PAUSE_SECONDS)
