"""The manual's recipe for FiftyOne, run against FiftyOne itself.

It needs `mongod` on the PATH, and FiftyOne in this environment or in that of the Python that FIFTYONE_PYTHON names.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import Image

import bdkeras
from color_model import write_color_model
from places import ROOT

PYTHON = os.environ.get("FIFTYONE_PYTHON") or (find_spec("fiftyone") and sys.executable)
pytestmark = pytest.mark.skipif(not (PYTHON and shutil.which("mongod")), reason="needs FiftyOne and MongoDB")

REPORT = """
fields = ["filepath", "tags", "label.label", "label.confidence", "closest_class.label", "is_novel", "error"]
print(json.dumps({
    "types": {name: type(field).__name__ for name, field in dataset.get_field_schema(flat=True).items()},
    "samples": list(zip(*dataset.values(fields))),
    "flagged": flagged.values("filepath"),
}))
"""


@pytest.fixture
def database(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--dbpath", tmp_path_factory.mktemp("db"), "--bind_ip", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(["mongod", *options, "--nounixsocket"], stdout=subprocess.DEVNULL) as server:
        yield f"mongodb://127.0.0.1:{port}"
        server.terminate()


def test_rows_open_with_their_types(database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = Path("photos").absolute()
    photos.mkdir()
    (photos / "0.png").touch()  # The first row is an error's, whose empty cells tell no types.
    for name, color in {"1": (255, 0, 0), "2 é": (0, 204, 0), "3": (0, 0, 99), "4": (9, 0, 0)}.items():
        Image.new("RGB", (8, 8), color).save(photos / f"{name}.png")
    bdkeras.predict(write_color_model("model.onnx", ["007", "NA", "1e3"]), "photos", out="rows.jsonl")

    page = (ROOT / "docs" / "deploying" / "other-tools.md").read_text(encoding="utf-8")
    [recipe] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    settings = {"FIFTYONE_DATABASE_URI": database, "FIFTYONE_DO_NOT_TRACK": "true", "HOME": str(tmp_path)}
    run = subprocess.run([PYTHON, "-c", recipe + REPORT], env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    found = json.loads(run.stdout.splitlines()[-1])

    types = {"is_novel": "BooleanField", "novelty": "FloatField", "label.confidence": "FloatField"}
    assert types.items() | {("label.label", "StringField"), ("error", "StringField")} <= found["types"].items()
    assert found["samples"][:4] == [
        [str(photos / "0.png"), ["error"], None, None, None, None, "the file is empty"],
        [str(photos / "1.png"), ["ok"], "007", 1.0, "007", False, None],
        [str(photos / "2 é.png"), ["ok"], "NA", pytest.approx(0.8, abs=1e-4), "NA", False, None],
        [str(photos / "3.png"), ["ok"], "novel", None, "1e3", True, None],
    ]
    assert found["flagged"] == [str(photos / "4.png"), str(photos / "3.png")]
