"""Images on a web server, and the secrets in their URLs."""

import base64
import functools
import http.server
import os
import re
import threading
import traceback
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import bdscreen
from bdscreen import cli
from bdscreen.common import storage
from color_model import write_color_model
from helpers import contents, invoke, write_image
from spot_model import write_spot_model

pytest.importorskip("aiohttp")
SECRET = "s3cr3tw0rd"


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves a folder. Under /private/ it wants a password or a signature, and `statuses` overrules any path."""

    def send_head(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        status = self.server.statuses.get(self.path.partition("?")[0])
        if self.path.startswith("/private/") and SECRET not in self.path + login:
            status = 401
        return self.send_error(status) if status else super().send_head()

    def log_message(self, *_):
        pass


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(storage, "FIRST_WAIT_SECONDS", 0.01)
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    write_color_model("model.onnx")
    for index, name in enumerate(["a b.png", "a.png", "sub/a.png", "sub/deep/é.png", "z.png"]):
        for folder in ("in", "private"):
            write_image(Path("site", folder, name), (200, 40 * index, 0), index)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory="site")) as server:
        server.statuses, server.host = {}, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def predict(*words, listed=None):
    return CliRunner().invoke(cli.main, ["model.onnx", *words], input=listed, catch_exceptions=False)


def verdicts(source):
    return [replace(row, path="") for row in bdscreen.predict("model.onnx", source).rows]


@pytest.mark.parametrize("source", ["in", "in/", "in/sub", "in/a*.png", "in/**/é.png"])
def test_a_folder_or_a_glob_gives_what_it_does_on_disk(web, source):
    assert verdicts(f"http://{web.host}/{source}") == verdicts(f"site/{source}")


def test_a_map_holds_no_secret_of_its_url(web):
    write_spot_model("model.onnx")
    listed = f"http://me:{SECRET}@{web.host}/private/a.png\nhttp://{web.host}/private/sub/a.png?sig={SECRET}\n"
    for flags in ((), ("--maps", "maps")):  # The second job must fetch the images again.
        assert predict("-", "--out", "rows.csv", "--resume", *flags, listed=listed).exit_code == 0
    maps = {name: content for name, content in contents(Path("maps")).items() if name.suffix == ".png"}
    assert sorted(name.parts[2:] for name in maps) == [("private", "a.png.png"), ("private", "sub", "a.png.png")]
    assert SECRET not in str(maps)


def test_an_index_that_links_deep_and_elsewhere(web):
    links = ["../", "?C=N;O=D", "z.png", "sub/a.png", "/in/a%20b.png", "./a.png#top", "sub/deep", "/private/a.png"]
    Path("site/in/index.html").write_text("".join(f'<a href="{link}">link</a>' for link in links))
    assert verdicts(f"http://{web.host}/in/") == verdicts("site/in")
    result = predict("-", listed=f"http://{web.host}/in\n")
    assert result.stdout.count(",ok,") == 5 and "left out 1 image outside" in result.stderr


@pytest.mark.parametrize("status", [401, 403])
def test_a_link_that_has_expired_stops_the_job(web, status):
    web.statuses["/in/z.png"] = status
    result = predict("-", listed="".join(f"http://{web.host}/in/{name}.png?Signature={SECRET}\n" for name in "az"))
    assert result.exit_code == 1 and f"status {status}" in result.stderr and "no such file" not in result.output


def test_one_forbidden_file_gets_an_error_row_and_a_forbidden_folder_fails_the_job(web):
    web.statuses["/in/z.png"] = 403
    result = predict(f"http://{web.host}/in/")
    assert result.exit_code == 0 and "z.png,error,,,,,,the server answered with status 403" in result.stdout
    web.statuses["/in/sub/"] = 403
    result = predict(f"http://{web.host}/in/")
    assert result.exit_code == 1 and "1 folder could not be listed" in result.stderr


@pytest.mark.parametrize(
    "signed", ["http://me:{secret}@{host}/{name}", "http://{host}/{name}?X-Amz-Signature={secret}"]
)
def test_a_secret_appears_nowhere_and_is_no_part_of_an_image_s_identity(web, signed):
    Path("site/private/cut.png").write_text("cut")
    for secret in (SECRET, f"{SECRET}-again"):
        names = ["private/a.png", "private/z.png", "private/cut.png", "private/gone.png"]
        listed = "".join(signed.format(secret=secret, host=web.host, name=name) + "\n" for name in names)
        result = predict("-", "--out", "rows.csv", "--resume", "--report", "page.html", listed=listed * 2)
        assert result.exit_code == 0 and "4 images: 2 known, 0 novel, 2 unreadable" in result.stderr
        assert SECRET not in result.output and SECRET.encode() not in b"".join(contents(Path()).values())
        assert len(set(re.findall(r"data:image/webp[^\"]+", Path("page.html").read_text(encoding="utf-8")))) == 2
    assert "2 rows were there already" in result.stderr


def test_rows_that_hold_a_secret_lose_it_when_they_are_resumed(web):
    url = f"http://me:{SECRET}@{web.host}/private"
    predict(f"{url}/sub/a.png", f"{url}/a.png", "--out", "rows.csv")
    clean = Path("rows.csv").read_bytes()
    Path("rows.csv").write_bytes(re.sub(rb"http://([^/@]*@)?", f"http://me:{SECRET}@".encode(), clean))
    assert predict(f"{url}/a.png", "--out", "rows.csv", "--resume").exit_code == 0
    assert Path("rows.csv").read_bytes() == clean and SECRET.encode() not in clean


@pytest.mark.parametrize(
    "line",
    [
        "predict model.onnx {}/private/nothing/",
        "predict model.onnx {}/private/down.png",
        "predict model.onnx {0}/private/ {0}/private/*.gif",
        "predict model.onnx site/in --out {}/rows.txt",
        "predict model.onnx site/in --report {}/page.html",
        "predict {}/model.onnx site/in",
        "evaluate model.onnx {}/private/",
        "info model.onnx {}/private/",
    ],
)
def test_no_message_gives_a_password_away(web, line):
    web.statuses["/private/down.png"] = 503
    said = invoke(*line.format(f"http://me:{SECRET}@{web.host}").split()).output
    assert web.host in said and SECRET not in said


def test_nor_does_a_traceback_or_a_row_in_python(web):
    web.statuses["/private/down.png"] = 503
    predictor, url = bdscreen.Predictor("model.onnx"), f"http://{web.host}/private/{{}}.png?token={SECRET}"
    assert predictor.predict(url.format("a"))[0].path == f"http://{web.host}/private/a.png"
    with pytest.raises(bdscreen.Error) as failure:
        predictor.predict(url.format("down"))
    assert SECRET not in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host/a@2x.png", "https://host/a@2x.png"),
        ("https://token@host:8443/a.png", "https://host:8443/a.png"),
        ("s3://KEY:se/cr+et@lab/a.png", "s3://lab/a.png"),
        ("https://host/a.png?versionId=3&X-Amz-Date=1&X-Amz-Signature=x", "https://host/a.png?versionId=3"),
        ("https://host/a?AWSAccessKeyId=x&Expires=1&Signature=x", "https://host/a"),
        ("https://host/a.png?sv=1&se=2&sp=r&sig=x", "https://host/a.png"),
        ("https://host/image.php?sku=7&se=2&api_key=x", "https://host/image.php?sku=7&se=2"),
        ("https://host/get?token=x", "https://host/get?token=hidden-2d711642b726b044"),
        ("https://host/get?auth=x", "https://host/get?auth=hidden-2d711642b726b044"),
        ("https://host/a.png?w=1&amp;sig=x#access_token=y", "https://host/a.png?w=1"),
        (' "https://me:word@host/a.png"', ' "https://host/a.png"'),
        ("https://host:8000/a@2x.png?id=7&key=b.png", None),
        ("abfs://container@account.example/a.png", None),
        ("s3://lab/shot?.png", None),
        ("photos/me:x@a.png?sig=1", None),
    ],
)
def test_what_counts_as_a_secret(url, shown):
    from bdscreen.common.urls import public

    assert public(url) == public(public(url)) == (shown or url)


@pytest.mark.skipif(os.name != "posix", reason="needs control codes in names")
def test_a_name_cannot_steer_the_terminal(web):
    name = "\x1b]0;title\x1b[2J\x9b\nError: all is lost"
    for file in (f"{name}.png", f"{name}.txt"):
        Path("site/in", file).write_text("no image")
    write_color_model("model.onnx", ["\x1b[8mred", "green", "blue"])
    for words in (["site/in", "--out", "rows.csv"], [f"{name}.jpg"]):
        said = CliRunner().invoke(cli.main, ["model.onnx", *words], color=True).stderr
        assert r"\x1b]0;title\x1b[2J\x9b" in said and not re.search("[\x1b\x9b]", said)
    assert "\nError" not in predict("site/in").stderr and name in Path("rows.csv").read_text(encoding="utf-8")
