"""`serve` beside connections that keep it waiting."""

import select
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from mixed_files import write_pixel_model
from served import serving, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits descriptors")
DESCRIPTORS, CROWD = 128, 140
FEW_DESCRIPTORS = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({DESCRIPTORS}, {DESCRIPTORS}))"
# Only closing for room can help here, as no deadline comes within a test.
NO_DEADLINES = "from bdscreen.server import connections as c; c.HEADER_SECONDS, c.STALLED_SECONDS = 600, 0.05"
SHORT_DEADLINES = "from bdscreen.server import connections as c; c.HEADER_SECONDS = c.TRANSFER_SECONDS = 0.5"
HEALTH = b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n"
IDLERS = {
    "silent": b"",
    "half a header": HEALTH[:-5],
    "no body": b"POST /predict HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer made-up\r\nContent-Length: 9\r\n\r\n",
    "refused, and no body": b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
    "kept alive": HEALTH,
    "kept alive, then half a header": HEALTH + HEALTH[:-5],
    "never reads": b"GET /static-offline-docs/swagger-ui-bundle.js HTTP/1.1\r\nHost: a\r\n\r\n" * 4,
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connections")
    write_pixel_model(folder / "model.onnx")
    return folder


def connected(server, stack, sent):
    client = stack.enter_context(socket.socket())
    client.settimeout(30)
    # Small buffers at both ends, so that the system does not take in a whole answer.
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    client.connect(("127.0.0.1", server.port))
    client.sendall(sent)
    return client


def ports_held_by(server):
    """A client that never reads cannot see that the server has closed, so the system is asked."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return {int(row[2][-4:], 16) for row in rows if row[1].endswith(f":{server.port:04X}") and row[3] == "01"}


def health_through(connection):
    connection.request("GET", "/health")
    answer = connection.getresponse()
    answer.read()
    return answer.status


def test_it_answers_beside_more_idle_connections_than_it_has_descriptors(home):
    with serving(home, "model.onnx", before=f"{FEW_DESCRIPTORS}\n{NO_DEADLINES}", BDSCREEN_TOKEN="made-up") as server:
        for kind, sent in IDLERS.items():
            with ExitStack() as stack, server.connect() as proxy:
                assert health_through(proxy) == 200
                for _ in range(CROWD):
                    connected(server, stack, sent)
                assert server.ask("/health")[0] == 200, kind
                assert server.ask("/predict", b"x", Authorization="Bearer made-up")[0] == 200, kind
                if kind in ("silent", "half a header", "no body"):
                    assert health_through(proxy) == 200, kind
        server.process.terminate()
        [line] = server.process.stderr.read().splitlines()
        assert "idle ones are closed early" in line


def test_descriptors_that_run_out_for_another_reason_are_one_line_in_the_log(home):
    taken = "files = [open(os.devnull) for _ in range(100)]"
    with serving(home, "model.onnx", before=f"{FEW_DESCRIPTORS}\n{NO_DEADLINES}\n{taken}") as server:
        assert server.ask("/health")[0] == 200
        with ExitStack() as stack:
            for _ in range(CROWD):
                connected(server, stack, b"")
            assert server.ask("/health")[0] == 200
        server.process.terminate()
        [line] = server.process.stderr.read().splitlines()
        assert "Too many open files" in line


def test_idle_connections_time_out_and_used_ones_last(home):
    words = ["--keep-alive", "2", "--token", "made-up"]
    with serving(home, "model.onnx", *words, before=SHORT_DEADLINES) as server, ExitStack() as stack:
        dripping = connected(server, stack, HEALTH[:-2] + b"X: ")
        clients = {kind: connected(server, stack, sent) for kind, sent in IDLERS.items()}
        select.select([clients["never reads"]], [], [], 30)
        used = [client for kind, client in clients.items() if kind.startswith(("kept", "refused"))]

        def only_these_are_left(*expected):
            for client in (dripping, clients["kept alive, then half a header"]):
                with suppress(ConnectionError):
                    client.send(b"x")
            return ports_held_by(server) == {client.getsockname()[1] for client in expected}

        wait_until(lambda: only_these_are_left(*used))
        wait_until(only_these_are_left)
