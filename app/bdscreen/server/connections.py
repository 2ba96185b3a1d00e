"""How long a connection may keep the server waiting, and which one goes when there are too many."""

import asyncio
import sys
from collections import OrderedDict
from time import monotonic
from typing import Any, cast

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

# For a new connection to send a whole header, however it drips.
HEADER_SECONDS = 10
# For a body to arrive, or an answer to be read. It is longer than an upload may take, so that such a one gets its 408.
TRANSFER_SECONDS = 75
# A client with no answer yet is not closed for room within this time, which starts again with each so many bytes.
STALLED_SECONDS = 1.0
PROGRESS_BYTES = 2**14
MOST_CONNECTIONS = 4096
SPARE_DESCRIPTORS = 64
STATE_KEY = "bdscreen.connection"

# Connections with the time since which each has been idle, the earliest first.
Idle = OrderedDict["Connection", float]


def capacity() -> int:
    """Return how many connections may be open at once. Each may need a second descriptor, for a file of the page."""
    if sys.platform == "win32":
        return MOST_CONNECTIONS
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return MOST_CONNECTIONS
    return min(MOST_CONNECTIONS, max(limit - SPARE_DESCRIPTORS, limit // 2) // 2)


class Connections:
    """The open connections. Those that wait for their client are either `kept` after an answer, or `stalled`."""

    def __init__(self, keep_alive: float) -> None:
        self.keep_alive = keep_alive
        self.open: set[Connection] = set()
        self.kept: Idle = OrderedDict()
        self.stalled: Idle = OrderedDict()

    def close_idlest(self) -> bool:
        """Close the connection that is least likely to be missed, and return whether there was one.

        It is of the kind that there are more of, so that a crowd of silent ones does not cost a proxy its own.
        """
        idle = max(self.stalled, self.kept, key=len)
        idlest = next(iter(idle), None)
        if idlest is None or (idle is self.stalled and monotonic() - idle[idlest] < STALLED_SECONDS):
            return False
        idlest.close()
        return True


class Connection:
    """One client's socket, which is closed if its client keeps the server waiting for too long."""

    def __init__(self, connections: Connections) -> None:
        self._all = connections
        self._idle: Idle | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._received = 0
        self._has_answer = False

    def opened(self, transport: asyncio.Transport) -> None:
        """Start to wait for the first header."""
        self._transport = transport
        transport.set_write_buffer_limits(0)  # The protocol then hears when the last of an answer has gone.
        self._all.open.add(self)
        self._wait(self._all.stalled, HEADER_SECONDS)

    def received(self, count: int) -> None:
        """Note bytes from the client. They never put off a deadline."""
        self._received += count
        if self._idle is not None and self._received >= PROGRESS_BYTES:
            self._received = 0
            self._idle[self] = monotonic()
            self._idle.move_to_end(self)

    def transferring(self) -> None:
        """Wait for the client to send a body, or to read an answer."""
        self._has_answer = False
        self._wait(self._all.stalled, TRANSFER_SECONDS)

    def working(self) -> None:
        """Stop waiting, as it is the server's turn."""
        if self._idle is not None:
            del self._idle[self]
        if self._timer:
            self._timer.cancel()
        self._idle = self._timer = None

    def answered(self) -> None:
        """Note that the answer is whole, though some of it may be unsent."""
        self._has_answer = True
        if not self._transport.get_write_buffer_size():
            self.drained()

    def drained(self) -> None:
        """Note that nothing is left to send. If that was an answer's end, wait for the next header."""
        if self._has_answer:
            self._wait(self._all.kept, self._all.keep_alive)

    def close(self) -> None:
        """Close the socket now. An orderly close would wait for a client that never reads."""
        self.lost()
        self._transport.abort()

    def lost(self) -> None:
        """Forget the connection."""
        self.working()
        self._all.open.discard(self)

    def _wait(self, idle: Idle, seconds: float) -> None:
        self.working()
        if self in self._all.open:
            self._idle, self._received, idle[self] = idle, 0, monotonic()
            self._timer = asyncio.get_running_loop().call_later(seconds, self.close)


class WatchedProtocol(H11Protocol):
    """uvicorn's HTTP, which tells a `Connection` what happens on its socket.

    uvicorn's only timer starts with an answer, and any byte stops it.
    """

    def __init__(self, connection: Connection, **arguments: Any) -> None:
        super().__init__(app_state={STATE_KEY: connection}, **arguments)
        self._watch = connection

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(cast(asyncio.Transport, transport))
        self._watch.opened(cast(asyncio.Transport, transport))

    def data_received(self, data: bytes) -> None:
        self._watch.received(len(data))
        super().data_received(data)

    def resume_writing(self) -> None:
        self._watch.drained()
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.lost()
        super().connection_lost(exc)


def watched(app: ASGIApp) -> ASGIApp:
    """Return an application that tells each request's `Connection` whose turn it is."""

    async def watching(scope: Scope, receive: Receive, send: Send) -> None:
        connection: Connection = scope["state"][STATE_KEY]
        is_answering = False

        async def receiving() -> Message:
            message = await receive()
            if message["type"] == "http.request" and not message.get("more_body") and not is_answering:
                connection.working()
            return message

        async def sending(message: Message) -> None:
            nonlocal is_answering
            if message["type"] == "http.response.start":
                is_answering = True
                connection.transferring()
            await send(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                connection.answered()

        connection.transferring()
        await app(scope, receiving, sending)

    return watching
