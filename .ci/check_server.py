"""Serve a model with the bdscreen of this Python. It must repeat the first of its rows, and refuse a damaged form.

python .ci/check_server.py MODEL ROWS.csv
"""

import csv
import json
import re
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path


def post(port: int, body: bytes, media_type: str) -> tuple[int, bytes]:
    """Return the status and the body of the answer from /predict."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/predict", body, {"Content-Type": media_type})
        answer = connection.getresponse()
        return answer.status, answer.read()


def main(model: str, rows: str) -> None:
    """Start the server, ask it twice, and stop it."""
    row = next(csv.DictReader(Path(rows).read_text(encoding="utf-8").splitlines()))
    command = [str(Path(sys.executable).with_name("bdscreen-serve")), model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            greeting = server.stderr.readline() if server.stderr else ""
            address = re.search(r"http://127\.0\.0\.1:(\d+)", greeting)
            assert address, greeting
            _, answer = post(int(address[1]), Path(row["path"]).read_bytes(), "image/png")
            refusal = post(int(address[1]), b"junk", "multipart/form-data; boundary=edge")
        finally:
            server.terminate()
    [served] = json.loads(answer)["predictions"]
    assert (served["label"], served["novelty"]) == (row["label"], float(row["novelty"])), served
    assert refusal[0] == 400, refusal
    assert server.returncode == 0


if __name__ == "__main__":
    main(*sys.argv[1:])
