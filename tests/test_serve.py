"""`serve`, in a process of its own on loopback."""

import http.client
import json
import math
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import bdscreen
from drifting import png, scene, write_watched_model
from helpers import finish, invoke, start, without
from mixed_files import write_mixed_files, write_pixel_model

parser = pytest.importorskip("prometheus_client.parser")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sends signals")
# The model waits while a file named "wait" exists, and fails on an image named "fail".
GATED = """
import os, time
from bdscreen.model.file import ModelFile
from bdscreen.server import uploads
screen, uploads.UPLOAD_SECONDS = ModelFile.screen, 3
def gated(self, images, names):
    while os.path.exists("wait"):
        time.sleep(0.01)
    assert all(image.name != "fail" for image in images)
    return screen(self, images, names)
ModelFile.screen = gated
"""


class Server:
    def __init__(self, process):
        self.process = process
        self.greeting = process.stderr.readline()
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+)", self.greeting)[1])

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def ask(self, route, body=None, **headers):
        with self.connect() as connection:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("GET" if body is None else "POST", route, body, named)
            answer = connection.getresponse()
            content = answer.read()
        is_json = answer.headers["content-type"] == "application/json"
        return answer.status, json.loads(content) if is_json else content.decode(), answer.headers

    def form(self, files, route="/predict"):
        body = b""
        for name, content in files:
            filename = "" if name is None else f'; filename="{name}"'
            body += f'--edge\r\nContent-Disposition: form-data; name="images"{filename}\r\n\r\n'.encode()
            body += content + b"\r\n"
        return self.ask(route, body + b"--edge--\r\n", Content_Type="multipart/form-data; boundary=edge")

    def metrics(self):
        families = parser.text_string_to_metric_families(self.ask("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return {" ".join([one.name.removeprefix("bdscreen_"), *one.labels.values()]): one.value for one in samples}

    def wait_until_in_hand(self, images):
        deadline = time.monotonic() + 30
        while self.metrics()["images_in_hand"] != images:
            assert time.monotonic() < deadline
            time.sleep(0.02)


@contextmanager
def serving(folder, *words, **environment):
    command = [sys.executable, "-c", f"{GATED}\nfrom bdscreen.cli import serve\nserve()", "--port", "0", *words]
    options = {"cwd": folder, "env": os.environ | environment, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    write_pixel_model(folder / "model.onnx")
    write_mixed_files(folder / "in")
    return folder


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.delenv("BDSCREEN_TOKEN", raising=False)
    yield
    Path("wait").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def server(home):
    with serving(home, "model.onnx", "--max-upload", "4", "--queue", "3") as server:
        yield server


@pytest.fixture
def image():
    return Path("in/rotated.jpg").read_bytes()


def json_lines(*words):
    assert invoke("predict", "model.onnx", "in", "--out", "rows.jsonl", *words).exit_code == 0
    return [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]


def test_a_form_gives_the_rows_of_predict(server):
    files = [(row["path"], Path(row["path"]).read_bytes()) for row in json_lines()]
    for route, words in {"/predict": [], "/predict?scores=true": ["--scores"]}.items():
        status, answer, _ = server.form(files, route)
        assert status == 200 and json.dumps(answer) == json.dumps({"predictions": json_lines(*words)})


def test_bodies_that_arrive_together_each_get_their_own_row(server):
    rows = [row for row in json_lines() if Path(row["path"]).stat().st_size]

    def post(row):  # curl --data-binary claims this type.
        return server.ask("/predict", Path(row["path"]).read_bytes(), Content_Type="application/x-www-form-urlencoded")

    with ThreadPoolExecutor(3) as pool:
        answers = [answer for _, answer, _ in pool.map(post, rows)]
    assert answers == [{"predictions": [row | {"path": "image 0"}]} for row in rows]


def test_nothing_that_a_request_names_is_opened(server, home):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url, path = f"http://127.0.0.1:{bait.getsockname()[1]}/a.jpg", str(home / "in" / "rotated.jpg")
        for name in (path, f"file://{path}", url):
            for _, answer, _ in (server.ask("/predict", name.encode()), server.form([(name, name.encode())])):
                assert answer["predictions"][0]["error"] == "not an image in a supported format"
            assert server.form([(name, b"")])[1]["predictions"][0]["error"] == "the file is empty"
            assert server.form([(None, name.encode())])[0] == server.ask(f"/predict?path={name}", b"")[0] == 400
            assert server.ask("/predict", json.dumps({"url": name}), Content_Type="application/json")[0] == 415
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_a_wrong_form_is_refused_with_the_cause(server, image):
    for (status, answer, _), said in [
        (server.form([]), "has no file"),
        (server.form([("a", b"x")] * 257), "256"),
        (server.form([("a", image), (None, image)]), "no file name"),
        (server.ask("/predict", b"junk", Content_Type="multipart/form-data"), "boundary"),
        (server.ask("/predict", b"junk", Content_Type="multipart/form-data; boundary=edge"), "cannot be read"),
    ]:
        assert status == 400 and said in answer["detail"]


def test_a_form_that_ends_too_soon_loses_no_image_silently(server, image):
    part = b'--edge\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n' + image
    status, answer, _ = server.ask("/predict", part + b"\r\n" + part, Content_Type="multipart/form-data; boundary=edge")
    assert status == 400 and "ends within" in answer["detail"]


@pytest.mark.parametrize("media_type", ["image/jpeg", "multipart/form-data; boundary=edge"])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_long_upload_is_refused_before_it_ends(server, media_type, chunked):
    with server.connect() as connection:
        connection.putrequest("POST", "/predict")
        connection.putheader("Content-Type", media_type)
        connection.putheader(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", 10**10)))
        connection.endheaders()
        if chunked:
            chunk = b'--edge\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n' + bytes(4_000_000)
            connection.send(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        answer = connection.getresponse()
        assert answer.status == 413 and b"limit of 4 MB" in answer.read()
    assert server.ask("/predict", bytes(4_000_000))[0] == 200


def refusal_through_urllib(server, body):
    """urllib sends all of a long body before it reads, and asks for the connection to be closed."""
    with pytest.raises(urllib.error.HTTPError) as refused:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"http://127.0.0.1:{server.port}/predict", body)
    return refused.value


def test_a_client_that_sends_all_before_it_reads_still_sees_the_refusal(server):
    assert b"limit of 4 MB" in refusal_through_urllib(server, bytes(40_000_000)).read()


def test_a_full_queue_gets_503_and_then_empties(server, image):
    before = server.metrics()
    Path("wait").touch()
    with ThreadPoolExecutor(2) as pool:
        taken = [pool.submit(server.ask, "/predict", image)]
        server.wait_until_in_hand(1)
        taken.append(pool.submit(server.form, [("a", image), ("b", image)]))
        server.wait_until_in_hand(3)
        refused = refusal_through_urllib(server, bytes(20_000_000))
        assert refused.code == 503 and refused.headers["Retry-After"] == "1"
        assert server.ask("/health")[1] == {"status": "ok", "model": "mcolors"}
        Path("wait").unlink()
        assert [future.result()[0] for future in taken] == [200, 200]
    grown = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert (grown["requests_total 200"], grown["requests_total 503"], grown["request_seconds_count"]) == (2, 1, 2)
    assert grown["images_total known"] + grown["images_total novel"] == 3 and grown["images_in_hand"] == 0


def test_uploads_that_stall_or_break_off_and_failures_give_up_their_places(server, image):
    with server.connect() as stalled, server.connect() as broken:
        for connection in (stalled, broken):
            connection.request("POST", "/predict", b"start", {"Content-Length": 1000})
        server.wait_until_in_hand(2)
        broken.close()
        assert stalled.getresponse().status == 408
    assert server.form([("fail", image), ("other", image)])[0] == 500
    server.wait_until_in_hand(0)
    assert server.ask("/predict", image)[0] == 200


def test_the_page_needs_no_other_host_and_describes_the_rows(server):
    page = server.ask("/docs")[1]
    files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page)
    assert len(files) == 2 and "://" not in page and all(server.ask(file)[0] == 200 for file in files)
    described = server.ask("/openapi.json")[1]
    assert list(described["paths"]) == ["/predict", "/health", "/metrics"]
    assert list(described["components"]["schemas"]["Row"]["properties"]) == list(
        json_lines("--refer", "red", "--scores")[0]
    )


def test_a_model_with_no_summary_cannot_tell_drift(server, image):
    server.form([("a", image)] * 20)
    assert math.isnan(server.metrics()["drift_images_changed"]) and math.isnan(server.metrics()["drift_change"])


def test_the_metrics_follow_the_latest_images(tmp_path):
    write_watched_model(tmp_path / "model.onnx")
    with serving(tmp_path, "model.onnx") as server:
        verdicts = []
        for classes, cast in [([0, 1, 2, 3], 0), ([0], 0), ([0, 1, 2, 3], 25), ([0, 1, 2, 3], 0)]:
            server.form([("a", png(scene(classes[seed % len(classes)], seed, cast))) for seed in range(5000, 5200)])
            found = server.metrics()
            verdicts.append([found[f"drift_{name}"] for name in ("images_changed", "mix_changed", "too_few_flags")])
    assert verdicts == [[0, 0, 0], [0, 1, 1], [1, 0, 0], [0, 0, 0]] and found["drift_images"] == 200


def test_a_token_and_the_options_of_predict(home, image):
    with serving(home, "model.onnx", "--threshold", "9", "--refer", "red", BDSCREEN_TOKEN="made-up\n") as server:
        for headers in ({}, {"Authorization": "Bearer made-u"}, {"Authorization": "Bearer é"}):
            assert server.ask("/predict", image, **headers)[0] == server.ask("/metrics", **headers)[0] == 401
        [row] = server.ask("/predict", image, Authorization="Bearer made-up")[1]["predictions"]
        assert row | {"path": "in/rotated.jpg"} in json_lines("--threshold", 9, "--refer", "red")
        assert server.ask("/health")[0] == server.ask("/metrics", Authorization="bearer made-up")[0] == 200
        assert "made-up" not in server.greeting and "security" in str(server.ask("/openapi.json")[1])


def test_sigterm_finishes_the_requests_in_hand(home, image):
    Path("wait").touch()
    with serving(home, "model.onnx") as server, ThreadPoolExecutor(4) as pool, server.connect() as uploading:
        waiting = [pool.submit(server.ask, "/predict", image) for _ in range(4)]
        server.wait_until_in_hand(4)
        uploading.request("POST", "/predict", image[:100], {"Content-Length": len(image)})
        server.wait_until_in_hand(5)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                server.ask("/health")
                time.sleep(0.01)
        uploading.send(image[100:])
        Path("wait").unlink()
        assert [uploading.getresponse().status] + [future.result()[0] for future in waiting] == [200] * 5
        assert server.process.wait(30) == 0 and server.process.stderr.read() == ""


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"token": ""}, "not empty"),
        ({"port": 70000}, "--port must"),
        ({"max_upload": math.nan}, "--max-upload must"),
        ({"queue": 0}, "--queue must"),
        ({"host": ""}, "--host is empty"),
        ({"refer": "rde"}, "did you mean 'red'"),
    ],
)
def test_wrong_options_are_named(options, said):
    with pytest.raises(bdscreen.UsageError, match=said):
        bdscreen.serve("model.onnx", **options)


def test_a_taken_port_an_empty_secret_and_a_missing_extra_get_a_sentence(server, monkeypatch):
    result = invoke("serve", "model.onnx", "--port", server.port)
    assert result.exit_code == 1 and f"127.0.0.1, port {server.port}: Address already in use." in result.stderr
    result = finish(start("serve", "model.onnx", before=without("fastapi")))
    assert result.returncode == 2 and '".[serve]"' in result.stderr
    monkeypatch.setenv("BDSCREEN_TOKEN", "")
    assert "BDSCREEN_TOKEN" in invoke("serve", "model.onnx", "--port", server.port).stderr
