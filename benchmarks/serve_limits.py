"""`serve` on loopback beside idle connections and very large images, and how soon SIGTERM ends it. Needs Linux.

python benchmarks/serve_limits.py MODEL [idle] [large] [stop]

Each case has a server of its own, with the default options and 1,024 descriptors. The script needs 1,200 itself.
"""

import argparse
import http.client
import io
import math
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

CONNECTIONS, FILES = 1100, 256
PATIENCE_SECONDS, LOG_SECONDS = 20, 15
# Just under the default of --max-pixels; and the largest image that is not decoded alone.
LIMIT, SHARED = 60_000_000, 40_000_000
PROGRAM = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
from bdscreen.cli import serve
serve()
"""
HEALTH = b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n"
DRIPPING = "a dripping header"
IDLERS = {
    "nothing": b"",
    "half a header": HEALTH[:-5],
    DRIPPING: HEALTH[:-2] + b"X: ",
    "a header and no body": b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
    "a request, and is kept alive": HEALTH,
    "requests, and never reads": b"GET /static-offline-docs/swagger-ui-bundle.js HTTP/1.1\r\nHost: a\r\n\r\n" * 4,
}
# A format and a number of pixels.
LARGE = [("PNG", pixels) for pixels in (15_800**2, LIMIT, SHARED)]
LARGE += [("WEBP", LIMIT), ("TIFF", LIMIT), ("JPEG2000", LIMIT // 3)]


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log: Path

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)

    def timed(self, route: str, body: bytes | None = None) -> str:
        """Return the status of one request, and the time that it took."""
        began = time.perf_counter()
        with closing(self.connect()) as connection:
            try:
                connection.request("POST" if body else "GET", route, body)
                status: object = connection.getresponse().status
            except OSError as error:
                status = type(error).__name__
        return f"{status} in {time.perf_counter() - began:.2f} s"

    def post_form(self, image: bytes) -> http.client.HTTPConnection:
        """Send a form of as many copies as the server takes, and return the connection with its answer unread."""
        part = b'--edge\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n' + image + b"\r\n"
        body = part * min(FILES, 31_000_000 // len(part)) + b"--edge--\r\n"
        connection = self.connect()
        connection.request("POST", "/predict", body, {"Content-Type": "multipart/form-data; boundary=edge"})
        return connection

    def peak_megabytes(self) -> int:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        assert found
        return int(found[1]) * 1024 // 10**6


@contextmanager
def serving(model: Path) -> Iterator[Server]:
    command = [sys.executable, "-c", PROGRAM, str(model), "--port", "0"]
    with tempfile.NamedTemporaryFile() as file, subprocess.Popen(command, stderr=file) as process:
        try:
            while not (found := re.search(r"127\.0\.0\.1:(\d+)\.", (log := Path(file.name)).read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            server = Server(process, int(found[1]), log)
            server.timed("/predict", plain("JPEG", 10**6))
            yield server
        finally:
            process.kill()


@cache
def plain(kind: str, pixels: int) -> bytes:
    """Return a square image of one colour, which is a short file however many its pixels."""
    side, file = math.isqrt(pixels), io.BytesIO()
    if kind == "TIFF":
        tifffile.imwrite(file, np.zeros((side, side), np.float32), compression="zstd")
    else:
        Image.new("1" if kind == "PNG" else "RGB", (side, side)).save(file, kind, method=0)
    return file.getvalue()


def idle(model: Path) -> None:
    for kind, sent in IDLERS.items():
        with serving(model) as server, ExitStack() as stack, ThreadPoolExecutor(1) as pool:
            clients = [stack.enter_context(socket.socket()) for _ in range(CONNECTIONS)]
            for client in clients:
                # Small buffers at both ends, so that the system does not take in a whole answer.
                client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
                client.settimeout(PATIENCE_SECONDS)
                client.connect(("127.0.0.1", server.port))
                client.sendall(sent)
            health = pool.submit(server.timed, "/health")
            for _ in range(2 * LOG_SECONDS):
                time.sleep(0.5)
                for client in clients if kind == DRIPPING else ():
                    with suppress(OSError):
                        client.send(b"x")
            print(f"{CONNECTIONS:,} that send {kind}: /health {health.result()}; log {server.log.stat().st_size:,} B")


def large(model: Path) -> None:
    ordinary = plain("JPEG", 12_000_000)
    for kind, pixels in LARGE:
        image = plain(kind, pixels)
        with serving(model) as server:
            with closing(server.post_form(image)):
                time.sleep(1)
                beside = server.timed("/predict", ordinary)
            after, same = server.timed("/predict", ordinary), server.timed("/predict", image)
            print(f"a form of {kind}, {pixels / 1e6:.0f} MP in {len(image):,} B: peak {server.peak_megabytes():,} MB")
            print(f"  a photo beside it {beside}; once it is abandoned {after}; then one of its own kind {same}")


def stop(model: Path) -> None:
    for kind, pixels in [("", 0), *LARGE[1:]]:
        with serving(model) as server, ExitStack() as stack:
            form = stack.enter_context(closing(server.post_form(plain(kind, pixels)))) if kind else None
            time.sleep(1)
            began = time.perf_counter()
            server.process.terminate()
            try:
                status = server.process.wait(PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                print(f"SIGTERM with a form of {kind} in hand: no end in {PATIENCE_SECONDS} s")
                continue
            seconds = time.perf_counter() - began
            print(f"SIGTERM: status {status} after {seconds:.2f} s")
            if form:
                print(f"  a form of {kind}, {pixels / 1e6:.0f} MP, was in hand, and got {form.getresponse().status}")


PARTS = {part.__name__: part for part in (idle, large, stop)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    arguments = parser.parse_args()
    for name in arguments.parts or PARTS:
        PARTS[name](arguments.model)
