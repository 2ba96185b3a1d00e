"""`serve`, in a process of its own on loopback."""

import inspect
import json
import math
import re
import select
import shutil
import signal
import socket
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import bdscreen
from bdscreen import cli
from drifting import png, scene, write_watched_model
from helpers import finish, invoke, start, without
from mixed_files import write_mixed_files, write_pixel_model
from served import serving, wait_until
from spot_model import write_part, write_spot_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sends signals")
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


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
    with serving(home, "model.onnx", "--max-upload", "4", "--queue", "3") as server, server.connect() as kept:
        # It is idle while the other tests run.
        kept.request("GET", "/health")
        kept.getresponse().read()
        server.kept, server.kept_since = kept, time.monotonic()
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
        assert status == 200 and json.dumps(answer["predictions"]) == json.dumps(json_lines(*words))


def test_bodies_that_arrive_together_each_get_their_own_row(server):
    rows = [row for row in json_lines() if Path(row["path"]).stat().st_size]

    def post(row):  # curl --data-binary claims this type.
        return server.ask("/predict", Path(row["path"]).read_bytes(), Content_Type="application/x-www-form-urlencoded")

    with ThreadPoolExecutor(3) as pool:
        answers = [answer["predictions"] for _, answer, _ in pool.map(post, rows)]
    assert answers == [[row | {"path": "image 0"}] for row in rows]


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


def test_uploads_that_stall_or_break_off_and_failures_keep_no_one_out(server, image):
    with ExitStack() as stack:
        broken, *stalled = uploading = [stack.enter_context(server.connect()) for _ in range(4)]
        for connection in uploading:
            connection.request("POST", "/predict", b"start", {"Content-Length": 1000})
        assert server.ask("/health")[0] == server.ask("/predict", image)[0] == 200
        broken.close()
        assert [connection.getresponse().status for connection in stalled] == [408] * 3
    assert server.form([("fail", image), ("other", image)])[0] == 500
    server.wait_until_in_hand(0)
    assert server.ask("/predict", image)[0] == 200


def test_uploads_take_no_more_memory_than_a_full_queue(server):
    with ExitStack() as stack:
        uploading = [stack.enter_context(server.connect()) for _ in range(4)]
        for connection in uploading:
            connection.request("POST", "/predict", bytes(3_900_000), {"Content-Length": 3_900_001})
        [refused], _, _ = select.select([connection.sock for connection in uploading], [], [], 30)
        assert refused.recv(12) == b"HTTP/1.1 503"
    wait_until(lambda: server.ask("/predict", bytes(4_000_000))[0] == 200)


def test_an_answer_gives_the_threshold(server, image):
    answer = server.ask("/predict", image)[1]
    assert list(answer) == ["predictions", "threshold"]
    assert answer["threshold"] == bdscreen.Predictor("model.onnx").threshold


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
def test_the_page_gives_the_threshold_and_its_picker_sends_files(server):
    paths = ["in/alpha.png", "in/rotated.jpg"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto(f"http://127.0.0.1:{server.port}/docs#/default/predict_predict_post")
        assert "string" not in page.inner_text("[data-property-name=images]")
        assert f"threshold of {bdscreen.Predictor('model.onnx').threshold:g}." in page.inner_text(".info")
        page.set_input_files("input[type=file]", paths)
        page.dispatch_event("button.execute", "click")
        shown = json.loads(page.inner_text(".live-responses-table .highlight-code pre"))
    rows = [row | {"path": Path(row["path"]).name} for row in json_lines() if row["path"] in paths]
    assert shown["predictions"] == rows


def test_the_page_needs_no_other_host_and_describes_the_rows(server):
    page = server.ask("/docs")[1]
    files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page)
    assert len(files) == 2 and "://" not in page and all(server.ask(file)[0] == 200 for file in files)
    described = server.ask("/openapi.json")[1]
    assert list(described["paths"]) == ["/predict", "/health", "/metrics"]
    assert list(described["components"]["schemas"]["Row"]["properties"]) == [
        *json_lines("--refer", "red", "--scores")[0],
        "anomaly_map",
    ]


def test_maps_come_on_request_from_a_model_that_has_them(server, image, tmp_path):
    status, refusal, _ = server.ask("/predict?maps=true", image)
    assert status == 400 and "fit --defects" in refusal["detail"]
    write_spot_model(tmp_path / "spots.onnx", resize="center_crop")
    write_part(tmp_path / "part.png", (0.3, 0.75))
    files = [("part", (tmp_path / "part.png").read_bytes()), ("broken", b"no image")]
    with serving(tmp_path, "spots.onnx") as spots:
        plain, rows = (spots.form(files, route)[1]["predictions"] for route in ("/predict", "/predict?maps=true"))
        described = spots.ask("/openapi.json")[1]["components"]["schemas"]["AnomalyMap"]["properties"]
    found, missing = (row.pop("anomaly_map") for row in rows)
    assert rows == plain and missing is None and found.keys() == described.keys()
    [own] = bdscreen.Predictor(tmp_path / "spots.onnx").predict(tmp_path / "part.png", maps=True)
    assert np.allclose(found.pop("values"), own.anomaly_map.values, atol=1e-6)
    assert found == {"range": [0, 1], "size": [64, 48], "box": [8, 0, 56, 48]}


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
        answer = server.ask("/predict", image, Authorization="Bearer made-up")[1]
        [row] = answer["predictions"]
        assert answer["threshold"] == 9
        assert row | {"path": "in/rotated.jpg"} in json_lines("--threshold", 9, "--refer", "red")
        assert server.ask("/health")[0] == server.ask("/metrics", Authorization="bearer made-up")[0] == 200
        assert "made-up" not in server.greeting and "security" in str(server.ask("/openapi.json")[1])


def test_sigterm_finishes_the_requests_in_hand(home, image):
    Path("wait").touch()
    with serving(home, "model.onnx") as server, ThreadPoolExecutor(4) as pool, server.connect() as uploading:
        uploading.request("POST", "/predict", image[:100], {"Content-Length": len(image)})
        waiting = [pool.submit(server.ask, "/predict", image) for _ in range(4)]
        server.wait_until_in_hand(4)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                server.ask("/health")
                time.sleep(0.01)
        uploading.send(image[100:])
        Path("wait").unlink()
        assert [uploading.getresponse().status] + [future.result()[0] for future in waiting] == [200] * 5
        assert server.process.wait(30) == 0 and server.process.stderr.read() == ""


# The server takes its last connections in the few turns of its event loop after "arriving" is removed.
STOPS_AS_A_CLIENT_ARRIVES = """
import asyncio, pathlib, uvicorn
main_loop = uvicorn.Server.main_loop
async def held_at_the_end(self):
    await main_loop(self)
    pathlib.Path("arriving").touch()
    while os.path.exists("arriving"):
        time.sleep(0.01)
    for _ in range({turns}):
        await asyncio.sleep(0)
uvicorn.Server.main_loop = held_at_the_end
"""


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_client_that_arrives_with_sigterm_is_not_left_waiting(home, image, turns):
    Path("wait").touch()
    before = STOPS_AS_A_CLIENT_ARRIVES.format(turns=turns)
    with serving(home, "model.onnx", before=before) as server, server.connect() as early, server.connect() as late:
        early.request("POST", "/predict", image)
        server.wait_until_in_hand(1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(Path("arriving").exists)
        late.request("GET", "/health")
        Path("arriving").unlink()
        with suppress(ConnectionError):
            late.getresponse()
        # Had the late one waited for the server's end, the early one's grace would be over.
        Path("wait").unlink()
        assert early.getresponse().status == 200
        assert server.process.wait(30) == 0 and server.process.stderr.read() == ""


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"token": ""}, "not empty"),
        ({"port": 70000}, "--port must"),
        ({"max_upload": math.nan}, "--max-upload must"),
        ({"max_pixels": 60_000_000}, "--max-pixels must be in millions"),
        ({"keep_alive": 0}, "--keep-alive must"),
        ({"grace": -1}, "--grace must"),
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


def test_a_used_connection_outlasts_a_proxys(server):
    time.sleep(max(0, server.kept_since + 5.5 - time.monotonic()))  # uvicorn's own time is 5 seconds.
    server.kept.request("GET", "/health")
    assert server.kept.getresponse().status == 200
    # Google's load balancers keep theirs for 600 seconds.
    defaults = {option.name: option.default for option in cli.serve.params}
    assert defaults["keep_alive"] == inspect.signature(bdscreen.serve).parameters["keep_alive"].default > 600
