"""Whole `bdscreen` commands, beside bare onnxruntime, Pillow alone and a PyTorch script. Needs Linux or macOS.

python benchmarks/screen_speed.py IMAGES WORK MODEL... [--peer-python PYTHON] [--s3] [--large]

A MODEL is an ONNX file, or a run, which brings its model-int8.onnx too. Name the fastest last. All take turns, so that
a change in the machine's speed meets them alike. Each gets as many JPEGs, made in WORK, as it needs some seconds for.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
from PIL import Image
from predict_cost import PHOTOS, jpeg, made, twelve_megapixels

from bdscreen.common.parallel import THREADS
from bdscreen.model.file import OUTPUTS, ModelFile, locate

ROUNDS = 3
SECONDS_OF_A_COMMAND, SECONDS_OF_A_PART = 5, 1
# The PyTorch script's first batch.
ROWS_OF_THE_START = 8
HERE = Path(__file__).resolve().parent


class Timing(NamedTuple):
    """A command's figures. `steady` is its images a second without the start-up, and `whole` from launch to exit."""

    first_row: float
    steady: float
    whole: float
    peak_bytes: float


@dataclass
class Entrant:
    """A command, and what each round has measured. `parts` are the rates of bare onnxruntime and of Pillow alone."""

    name: str
    command: list[str | Path]
    files: list[Path]
    model: Path | None = None
    timings: list[Timing] = field(default_factory=list)
    parts: list[tuple[float, float]] = field(default_factory=list)

    @property
    def median(self) -> Timing:
        return Timing(*np.median(self.timings, axis=0))


def timed(command: Sequence[str | Path], images: int) -> Timing:
    """Time a command that prints a heading and then a row for each image."""
    began = perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        assert job.stdout
        times = [perf_counter() for _ in job.stdout][1:]
        _, status, usage = os.wait4(job.pid, 0)
    whole = images / (perf_counter() - began)
    if status or len(times) != images:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    steady = (images - ROWS_OF_THE_START) / (times[-1] - times[ROWS_OF_THE_START - 1])
    return Timing(times[0] - began, steady, whole, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def calls_a_second(work: Callable[[], object]) -> float:
    """Return how often a thread on each core gets through `work`, all together."""

    def repeat(_: int) -> float:
        work()  # The first call is slow.
        began, calls = perf_counter(), 0
        while (seconds := perf_counter() - began) < SECONDS_OF_A_PART:
            work()
            calls += 1
        return calls / seconds

    with ThreadPoolExecutor(THREADS) as pool:
        return sum(pool.map(repeat, range(THREADS)))


def bare_rate(path: Path) -> float:
    """Return onnxruntime's images a second on tensors in memory, with the batches and threads of `bdscreen`."""
    model = ModelFile(path, "cpu")
    size = model.metadata.image_size
    batch = np.random.default_rng(0).integers(256, size=(model.batch_size, size, size, 3), dtype=np.uint8)
    return len(batch) * calls_a_second(lambda: model.run(batch, OUTPUTS))


def pillow_rate(path: Path, files: list[Path]) -> float:
    """Return the images a second that Pillow alone decodes and resizes for a model."""
    size, endless = (ModelFile(path, "cpu").metadata.image_size,) * 2, cycle(files)
    return calls_a_second(lambda: np.asarray(Image.open(next(endless)).convert("RGB").resize(size)))


def photos_for(model: Path, images: Path, work: Path, large: bool) -> list[Path]:
    if large:
        return made(work / "photos", images, PHOTOS, twelve_megapixels)
    count = ROWS_OF_THE_START * max(4, round(SECONDS_OF_A_COMMAND * bare_rate(model) / ROWS_OF_THE_START))
    return made(work / f"as-given-{count}", images, count, jpeg)


def model_files(models: Sequence[Path]) -> Iterator[Path]:
    for model in models:
        yield locate(model)
        if (int8 := model / "model-int8.onnx").exists():
            yield int8


@contextmanager
def in_a_bucket(files: list[Path], work: Path) -> Iterator[str]:
    """Put the files into the tests' MinIO on loopback, point later commands to it, and yield their folder's URL."""
    server = runpy.run_path(str(HERE.parent / "tests" / "support" / "s3_server.py"))
    if not server["MINIO"]:
        sys.exit("--s3 needs MinIO; see docs/developing/development.md.")
    with tempfile.TemporaryDirectory(dir=work) as folder, server["minio"](Path(folder).resolve()) as port:
        os.environ.update(server["client_environment"](port))
        upload = "import s3fs, sys; s3 = s3fs.S3FileSystem(); s3.mkdir('lab'); s3.put(sys.argv[1], 'lab/in', True)"
        subprocess.run([sys.executable, "-c", upload, files[0].parent], check=True)
        yield "s3://lab/in"


def report(entrants: Sequence[Entrant]) -> None:
    print(f"Images a second on {THREADS} cores, as the median of {len(entrants[0].timings)} rounds.\n")
    columns = "Command", "Images", "First row", "After the start-up", "With the start-up", "Bare onnxruntime"
    print("|", " | ".join([*columns, "Pillow alone", "Share of their joint rate", "Peak memory", "File"]), "|")
    print("|---" * (len(columns) + 4) + "|")
    for each in entrants:
        first_row, steady, whole, peak_bytes = each.median
        parts = ["", "", ""]
        if each.parts:
            bare, pillow = np.median(each.parts, axis=0)
            joint = 1 / (1 / bare + 1 / pillow)
            parts = [f"{bare:,.1f}", f"{pillow:,.0f}", f"{steady / joint:.0%} ({whole / joint:.0%} with the start-up)"]
        own = [each.name, f"{len(each.files):,}", f"{first_row:.1f} s", f"{steady:,.1f}", f"{whole:,.1f}"]
        file = f"{each.model.stat().st_size / 1e6:.1f} MB" if each.model else ""
        print("|", " | ".join([*own, *parts, f"{peak_bytes / 1e6:.0f} MB", file]), "|")


def compare(entrants: Sequence[Entrant], yardstick: Entrant) -> None:
    # The yardstick has so few images that its start-up would flatter the others.
    print(f"\nAs multiples of the rate of {yardstick.name} after its start-up:")
    for each in entrants:
        if each is not yardstick:
            steady, whole = (rate / yardstick.median.steady for rate in (each.median.steady, each.median.whole))
            print(f"  {each.name}: {steady:.2f}× after its own start-up, and {whole:.2f}× with it")


def main(
    images: Path, work: Path, models: list[Path], peer_python: str | None, s3: bool, large: bool, rounds: int
) -> None:
    # A command's peak memory counts from this process's, so the heavy work is done in another.
    with ProcessPoolExecutor(1, get_context("spawn")) as aside, ExitStack() as stack:
        entrants, bdscreen = [], [sys.executable, "-m", "bdscreen", "--device", "cpu"]
        for model in model_files(models):
            files = aside.submit(photos_for, model, images, work, large).result()
            entrants.append(Entrant(str(model), [*bdscreen, model, files[0].parent], files, model))
        first, last = entrants[0], next(each for each in entrants if each.model == locate(models[-1]))
        yardsticks = [first]
        if s3:
            url = stack.enter_context(in_a_bucket(last.files, work))
            entrants.append(Entrant(f"{last.name} from s3://", [*bdscreen, last.name, url], last.files))
        if peer_python:
            script = HERE / "torch_screen_peer.py"
            entrants.append(Entrant("PyTorch", [peer_python, script, first.files[0].parent], first.files))
            yardsticks.append(entrants[-1])
        for _ in range(rounds):
            for each in entrants:
                each.timings.append(timed(each.command, len(each.files)))
                if each.model:
                    bare = aside.submit(bare_rate, each.model).result()
                    each.parts.append((bare, aside.submit(pillow_rate, each.model, each.files).result()))
    report(entrants)
    for yardstick in yardsticks:
        compare(entrants, yardstick)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--peer-python", help="a Python with PyTorch, transformers, Pillow and DINOv2 in its cache")
    parser.add_argument("--s3", action="store_true", help="time the last MODEL on MinIO too, which shares the cores")
    parser.add_argument("--large", action="store_true", help=f"enlarge {PHOTOS} photos to 12 megapixels")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    main(**vars(parser.parse_args()))
