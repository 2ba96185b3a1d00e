"""`serve`: check the options, load the model, and run the server until it is told to stop."""

import ipaddress
import math
import os
import socket
import threading
from collections.abc import Iterable
from signal import SIGTERM

from bdscreen.common import console
from bdscreen.common.errors import Error, UsageError
from bdscreen.common.files import StrPath
from bdscreen.common.signals import on_signal
from bdscreen.model.file import ModelFile
from bdscreen.model.sessions import Device
from bdscreen.model.thresholds import choose_threshold, referred_classes

__all__ = ["serve"]

TOKEN_VARIABLE = "BDSCREEN_TOKEN"
NO_EXTRA = 'serve needs an extra: pip install ".[serve]", or "./app[serve]" for bdscreen alone.'
# A client that connects beyond these must wait for the system to try again.
PENDING_CONNECTIONS = 2048
# It is above the reader's own limits. A larger --max-pixels is most likely a count of single pixels.
MOST_MILLIONS = 1000


def serve(
    model: StrPath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    max_upload: float = 32,
    max_pixels: float = 60,
    queue: int = 32,
    keep_alive: int = 620,
    grace: float = 7,
    keep_known: float | None = None,
    threshold: float | None = None,
    catch_novel: float | None = None,
    refer: str | Iterable[str] = (),
    device: Device = "auto",
) -> None:
    """Answer over HTTP what `predict` would say of each image that is posted, until SIGTERM.

    Args:
        model: A run folder or an ONNX file.
        host: The address to listen on. "0.0.0.0" lets other machines in.
        port: 0 takes any free one.
        token: A secret that requests must give as their bearer token. The default is BDSCREEN_TOKEN, if that is set.
        max_upload: The largest request, in megabytes.
        max_pixels: The largest image, in millions of pixels. A JPEG counts at the scale at which it is decoded.
        queue: With this many images in hand, further requests get 503.
        keep_alive: The seconds for which a connection stays open after an answer. It should exceed a proxy's.
        grace: The seconds for which requests in hand are worked on after SIGTERM. The rest then get 503.
        keep_known, threshold, catch_novel, refer, device: As in `predict`.
    """
    token = _checked_token(os.environ.get(TOKEN_VARIABLE) if token is None else token)
    _check_numbers(port, max_upload, max_pixels, queue, keep_alive, grace)
    terminated = threading.Event()
    # uvicorn has a handler of its own, but only while it runs, and it raises the signal again when it has finished.
    with on_signal(SIGTERM, terminated.set):
        try:
            from bdscreen.server.routes import Limits, application
            from bdscreen.server.running import Server
            from bdscreen.server.stopping import Stopping
        except ModuleNotFoundError as error:
            raise UsageError(NO_EXTRA) from error
        model_file = ModelFile(model, device)
        model_file.pad_only_if_needed()
        metadata = model_file.metadata
        threshold = choose_threshold(metadata, threshold, keep_known, catch_novel)
        limits = Limits(upload_bytes=round(max_upload * 1e6), pixels=round(max_pixels * 1e6), queue=queue)
        stopping = Stopping(grace)
        app = application(model_file, threshold, referred_classes(refer, metadata.class_names), limits, token, stopping)
        with _listening(host, port) as listener:
            address, port = listener.getsockname()[:2]
            if token is None and not ipaddress.ip_address(address).is_loopback:
                console.warn(f"anyone who can reach this machine can use the model. {TOKEN_VARIABLE} sets a token.")
            url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
            console.say(f"Serving {metadata.model_id} at {url}. Post images to /predict, or open {url}/docs.")
            Server(app, listener, keep_alive, stopping, terminated).run(sockets=[])


def _checked_token(token: str | None) -> str | None:
    if token is None:
        return None
    token = token.strip()  # A secret that was read from a file ends in a newline.
    # An empty one is most likely a secret that was not filled in, and must not leave the server open.
    if not token or not token.isascii() or not token.isprintable():
        raise UsageError(f"The token of --token or {TOKEN_VARIABLE} should be printable ASCII, and not empty.")
    return token


def _check_numbers(port: int, max_upload: float, max_pixels: float, queue: int, keep_alive: int, grace: float) -> None:
    if not 0 <= port <= 65535:
        raise UsageError(f"--port must be from 0 to 65535, and not {port}.")
    if not 0 < max_upload < math.inf:
        raise UsageError(f"--max-upload must be a number of megabytes above 0, and not {max_upload:g}.")
    if not 0 < max_pixels <= MOST_MILLIONS:
        raise UsageError(f"--max-pixels must be in millions, above 0 and up to {MOST_MILLIONS}, not {max_pixels:g}.")
    if queue < 1:
        raise UsageError(f"--queue must be 1 or more, and not {queue}.")
    if not 0 < keep_alive < math.inf:
        raise UsageError(f"--keep-alive must be a number of seconds above 0, and not {keep_alive:g}.")
    if not 0 <= grace < math.inf:
        raise UsageError(f"--grace must be a number of seconds from 0 up, and not {grace:g}.")


def _listening(host: str, port: int) -> socket.socket:
    """Open the port, or raise an Error that says why that cannot be done."""
    if not host.strip():  # The system would take it for every address.
        raise UsageError("--host is empty. Give 127.0.0.1, or 0.0.0.0 to let other machines in.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=PENDING_CONNECTIONS)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise Error(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from error
    # Otherwise an answer's body waits some 40 ms for the client to acknowledge its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
