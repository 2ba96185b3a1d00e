"""Reading a request's images within the limits. Only the bytes that were sent are used: no name is ever opened."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from python_multipart.exceptions import FormParserError
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from bdscreen.images.in_memory import InMemory

MOST_IMAGES = 256
# A client that stalls must not keep the memory that its upload has taken.
UPLOAD_SECONDS = 60
DROPPING_SECONDS = 10
HOW_TO_POST = "Post an image's own bytes as the body, or several images as the files of a multipart form."
RETRY_SECONDS = 1


def unavailable(reason: str) -> HTTPException:
    """Return the refusal of a request that may well succeed if it is sent again."""
    return HTTPException(503, f"{reason} Try again shortly.", {"Retry-After": str(RETRY_SECONDS)})


class Uploads:
    """Reads requests of up to `most_bytes`, with memory for `at_once` of that length.

    An upload takes only what it has sent, so one that stalls keeps no other out.
    """

    def __init__(self, most_bytes: int, at_once: int) -> None:
        self._most_bytes = most_bytes
        self._room = most_bytes * at_once

    async def images_of(self, request: Request) -> list[InMemory]:
        """Return the images that a request holds, or raise an HTTPException that says what is wrong with it."""
        too_long = f"The request is over the limit of {self._most_bytes / 1e6:g} MB, which --max-upload sets."
        if int(request.headers.get("content-length", 0)) > self._most_bytes:
            raise HTTPException(413, too_long)
        received = 0

        async def chunks() -> AsyncGenerator[bytes, None]:
            nonlocal received
            async for chunk in request.stream():
                received += len(chunk)
                self._room -= len(chunk)
                if received > self._most_bytes:
                    raise HTTPException(413, too_long)
                if self._room < 0:
                    raise unavailable("Too much is being uploaded at once.")
                yield chunk

        try:
            return await _images(request.headers, chunks(), self._most_bytes)
        finally:
            self._room += received


class _Parser(MultiPartParser):
    """Notes if a form is cut off, where Starlette's would drop the last file without a word."""

    within_a_part = False

    def on_part_begin(self) -> None:
        super().on_part_begin()
        self.within_a_part = True

    def on_part_end(self) -> None:
        super().on_part_end()
        self.within_a_part = False


async def _images(headers: Headers, chunks: AsyncGenerator[bytes, None], most_bytes: int) -> list[InMemory]:
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            if media_type == "multipart/form-data":
                return await _files(headers, chunks, most_bytes)
            body = b"".join([chunk async for chunk in chunks])
    except TimeoutError:
        raise HTTPException(408, f"The upload took over {UPLOAD_SECONDS} seconds.", {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "The upload was broken off.") from None
    if not body:
        raise HTTPException(400, f"The request is empty. {HOW_TO_POST}")
    if media_type == "application/json" and body.lstrip()[:1] in b'{["':
        raise HTTPException(415, f"The server takes no JSON, and opens no path or URL. {HOW_TO_POST}")
    return [InMemory("image 0", body)]


class EarlyRefusal(JSONResponse):
    """An answer that is sent before the request's body has been read, and then drops the rest of that body.

    A connection that is closed while its client still sends is reset, and the client never sees the answer. On one
    that is kept alive, the server drops the rest itself.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        if scope["http_version"] == "1.0" or "close" in Headers(scope=scope).get("connection", "").lower():
            with suppress(TimeoutError):
                async with asyncio.timeout(DROPPING_SECONDS):
                    while (await receive()).get("more_body"):
                        pass
        await send({"type": "http.response.body"})


async def _files(headers: Headers, chunks: AsyncGenerator[bytes, None], most_bytes: int) -> list[InMemory]:
    parser = _Parser(headers, chunks, max_files=MOST_IMAGES)
    parser.spool_max_size = parser.max_part_size = most_bytes  # The server needs no writable disk.
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, f"The form cannot be read: {error.message} {HOW_TO_POST}") from None
    except FormParserError:  # Older versions of Starlette let it through.
        raise HTTPException(400, f"The form cannot be read: it is damaged. {HOW_TO_POST}") from None
    try:
        images = []
        if parser.within_a_part:
            raise HTTPException(400, "The form ends within one of its files, so it is not whole.")
        for index, (field, part) in enumerate(form.multi_items()):
            # Passing over it would leave the rows out of step with what the client believes it sent.
            if isinstance(part, str):
                raise HTTPException(400, f"The form's field '{field[:80]}' has no file name. {HOW_TO_POST}")
            images.append(InMemory(part.filename or f"image {index}", await part.read()))
    finally:
        await form.close()
    if not images:
        raise HTTPException(400, f"The form has no file. {HOW_TO_POST}")
    return images
