"""`serve` on loopback: its rate, its delay, its memory, and what it does when overloaded. Needs Linux.

python benchmarks/serve_load.py MODEL IMAGES [rate] [delay] [overload] [memory]

The clients share the machine's cores with the server.
"""

import argparse
import http.client
import json
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np

import bdscreen
from bdscreen.images.reading import read_image
from bdscreen.inputs.scanning import find_images
from bdscreen.model.file import ModelFile

CLIENTS, ROUNDS, IMAGES = 8, 3, 200
REQUESTS_FOR_MEMORY, BAD_ONE_IN = 10_000, 20
OVERLOAD, OVERLOAD_SECONDS = 10, 20


class Client(http.client.HTTPConnection):
    def post(self, image: bytes) -> tuple[int, bytes]:
        self.request("POST", "/predict", image)
        answer = self.getresponse()
        return answer.status, answer.read()

    def megabytes(self) -> float:
        self.request("GET", "/metrics")
        found = re.search(rb"^process_resident_memory_bytes (\S+)", self.getresponse().read(), re.MULTILINE)
        assert found
        return float(found[1]) / 1e6


@contextmanager
def server(model: Path) -> Iterator[str]:
    command = [sys.executable, "-c", "from bdscreen.cli import serve; serve()", str(model), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            found = re.search(r"http://([\d.:]+\d)", line := process.stderr.readline())
            assert found, line
            yield found[1]
        finally:
            process.terminate()


def post_all(address: str, images: Sequence[bytes]) -> list[str]:
    """Post the images from CLIENTS connections, and return the rows' statuses."""
    waiting = iter(images)

    def client(_: int) -> list[str]:
        with closing(Client(address)) as connection:
            return [json.loads(connection.post(image)[1])["predictions"][0]["status"] for image in waiting]

    with ThreadPoolExecutor(CLIENTS) as pool:
        return [status for statuses in pool.map(client, range(CLIENTS)) for status in statuses]


def served_rate(address: str, images: Sequence[bytes]) -> float:
    began = time.perf_counter()
    assert post_all(address, images) == ["ok"] * len(images)
    return len(images) / (time.perf_counter() - began)


def rate(address: str, model: Path, paths: list[Path]) -> None:
    images = [path.read_bytes() for path in paths]
    rounds = [
        (len(paths) / bdscreen.predict(model, paths).seconds, served_rate(address, images)) for _ in range(ROUNDS)
    ]
    alone, served = np.median(rounds, axis=0)
    ratios = ", ".join(f"{after / before:.1%}" for before, after in rounds)
    print(f"predict {alone:.1f} images/s; serve with {CLIENTS} clients {served:.1f} ({ratios})")


def delay(address: str, model: Path, paths: list[Path]) -> None:
    model_file, own, whole = ModelFile(model), [], []
    metadata = model_file.metadata
    with closing(Client(address)) as connection:
        for path in paths[:60]:  # The two take turns, so that both meet the same load.
            pixels, content = read_image(path, metadata.image_size, metadata.resize), path.read_bytes()
            began = time.perf_counter()
            model_file.run(np.asarray(pixels)[None])
            own.append((middle := time.perf_counter()) - began)
            assert connection.post(content)[0] == 200
            whole.append(time.perf_counter() - middle)
    ratio = median(whole) / median(own)
    print(f"one request {1e3 * median(whole):.1f} ms; the model alone {1e3 * median(own):.1f} ms ({ratio:.2f}x)")


def overload(address: str, model: Path, paths: list[Path]) -> None:
    images = [path.read_bytes() for path in paths]
    per_second = OVERLOAD * served_rate(address, images)

    def one(image: bytes) -> tuple[object, float]:
        sent = time.perf_counter()
        try:
            with closing(Client(address, timeout=60)) as connection:
                return connection.post(image)[0], time.perf_counter() - sent
        except OSError as error:
            return type(error).__name__, time.perf_counter() - sent

    began, futures = time.perf_counter(), []
    with ThreadPoolExecutor(512) as pool:  # Requests go out on time, whether or not earlier ones were answered.
        for index, image in enumerate(islice(cycle(images), round(per_second * OVERLOAD_SECONDS))):
            time.sleep(max(0, began + index / per_second - time.perf_counter()))
            futures.append(pool.submit(one, image))
        sent = len(futures) / (time.perf_counter() - began)
    statuses, seconds = zip(*(future.result() for future in futures), strict=True)
    print(f"{len(futures):,} requests at {sent:.0f} a second: {dict(Counter(statuses))}; slowest {max(seconds):.1f} s")


def memory(address: str, model: Path, paths: list[Path]) -> None:
    good = [path.read_bytes() for path in paths]
    bad = cycle([good[0][: len(good[0]) // 2], b"no image", bytes(100_000), good[1][:200]])
    images = [good[index % len(good)] if index % BAD_ONE_IN else next(bad) for index in range(REQUESTS_FOR_MEMORY)]
    statuses: Counter[str] = Counter()
    for start in range(0, len(images), 1000):
        statuses.update(post_all(address, images[start : start + 1000]))
        with closing(Client(address)) as connection:
            print(f"after {statuses.total():,} requests: {connection.megabytes():.1f} MB, {dict(statuses)}", flush=True)


PARTS = {part.__name__: part for part in (rate, delay, overload, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    arguments = parser.parse_args()
    files = list(islice(find_images([arguments.images]), IMAGES))
    with server(arguments.model) as served_at:
        for part in arguments.parts or PARTS:
            PARTS[part](served_at, arguments.model, files)
