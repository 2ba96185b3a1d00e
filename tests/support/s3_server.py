"""MinIO on loopback, behind a relay that can drop connections, and the settings that keep its clients on loopback."""

import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

MINIO = shutil.which("minio", path=os.pathsep.join([str(Path(sys.prefix, "minio", "bin")), os.environ["PATH"]]))
KEY, SECRET = "made-up-key", "made-up-secret"


def client_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",  # botocore's own retries wait for seconds.
    }


@contextmanager
def minio(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    switches = dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    environment = {"HOME": str(folder), "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, **switches}
    command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 60
            while b" 200 " not in _first_answer(port):
                assert process.poll() is None and time.monotonic() < deadline, "MinIO did not start."
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


def _first_answer(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        return connection.recv(100)
    return b""


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a port, and notes each request's first line.

    `fate(line)` decides on a request: "refuse" closes at once, and "cut" closes halfway through the answer's body.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.port = port, self.server_address[1]
        self.requests, self.fate = [], lambda line: None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self.fate = None
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as store:
            for end in (store, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.answers, args=[store], daemon=True).start()
            while data := self.request.recv(2**16):
                if (line := data.partition(b"\r\n")[0]).endswith(b" HTTP/1.1"):
                    self.server.requests.append(line.decode())
                    self.fate = self.server.fate(line.decode())
                if self.fate == "refuse":
                    break
                store.sendall(data)
            store.shutdown(socket.SHUT_RDWR)

    def answers(self, store):
        with suppress(OSError):
            while data := store.recv(2**16):
                header, gap, body = data.partition(b"\r\n\r\n") if data.startswith(b"HTTP/") else (b"", b"", data)
                if self.fate == "cut" and body:
                    self.request.sendall(header + gap + body[: len(body) // 2])
                    break
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
