"""`serve` in a process of its own on loopback, and a client for it."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

parser = pytest.importorskip("prometheus_client.parser")
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
# The model waits while a file named "wait" exists, and fails on an image named "fail".
# For an image named "held" it waits while "hold" exists. One named "slow" takes 20 ms.
GATED = """
import os, time
from bdscreen.model.file import ModelFile
from bdscreen.server import uploads
screen, uploads.UPLOAD_SECONDS = ModelFile.screen, 3
def gated(self, images, names):
    named = [image.name for image in images]
    while os.path.exists("wait") or ("held" in named and os.path.exists("hold")):
        time.sleep(0.01)
    time.sleep(0.02 * named.count("slow"))
    assert "fail" not in named
    return screen(self, images, names)
ModelFile.screen = gated
"""


def form_of(files):
    body = b""
    for name, content in files:
        filename = "" if name is None else f'; filename="{name}"'
        body += f'--edge\r\nContent-Disposition: form-data; name="images"{filename}\r\n\r\n'.encode()
        body += content + b"\r\n"
    return body + b"--edge--\r\n"


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Server:
    def __init__(self, process):
        self.process = process
        self.greeting = process.stderr.readline()
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+)", self.greeting)[1])

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30))

    def ask(self, route, body=None, **headers):
        with self.connect() as connection:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("GET" if body is None else "POST", route, body, named)
            answer = connection.getresponse()
            content = answer.read()
        is_json = answer.headers["content-type"] == "application/json"
        return answer.status, json.loads(content) if is_json else content.decode(), answer.headers

    def form(self, files, route="/predict"):
        return self.ask(route, form_of(files), **FORM)

    def metrics(self):
        families = parser.text_string_to_metric_families(self.ask("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return {" ".join([one.name.removeprefix("bdscreen_"), *one.labels.values()]): one.value for one in samples}

    def wait_until_in_hand(self, images):
        wait_until(lambda: self.metrics()["images_in_hand"] == images)


@contextmanager
def serving(folder, *words, before="", **environment):
    program = f"{GATED}\n{before}\nfrom bdscreen.cli import serve\nserve()"
    command = [sys.executable, "-c", program, "--port", "0", *words]
    options = {"cwd": folder, "env": os.environ | environment, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            yield Server(process)
        finally:
            process.kill()
