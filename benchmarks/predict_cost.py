"""What `predict` costs: python benchmarks/predict_cost.py {scale,photos,small} MODEL IMAGES WORK

IMAGES is a folder of real pictures, from which the test files are made in WORK. `scale` needs Linux or macOS.
"""

import argparse
import io
import os
import subprocess
import sys
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import onnxruntime
from PIL import Image

import bdscreen
from bdscreen.common.parallel import batched
from bdscreen.inputs.scanning import find_images
from bdscreen.model.file import ModelFile

REPEATS = 3
PHOTOS = 48


def made(folder: Path, images: Path, count: int, encode: Callable[[Image.Image], bytes]) -> list[Path]:
    files = [folder / f"IMG_{index:08}.jpg" for index in range(count)]
    if not files[-1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        sources = list(find_images([images]))
        chosen = sources[:: max(1, len(sources) // min(count, 500))][:count]
        contents = [encode(Image.open(path).convert("RGB")) for path in chosen]
        for file, content in zip(files, cycle(contents), strict=False):
            file.write_bytes(content)
    return files


def jpeg(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=90)
    return content.getvalue()


def twelve_megapixels(image: Image.Image) -> bytes:
    """Grain brings the file to a camera's size; a smooth enlargement would decode too easily."""
    grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), dtype=np.int16)
    return jpeg(Image.fromarray((np.asarray(image.resize((4000, 3000))) + grain).clip(0, 255).astype(np.uint8)))


def usual_batch(size: int) -> int:
    return 8 if size > 64 else 64


def plain_session(model: ModelFile) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model.path, providers=["CPUExecutionProvider"])


def scale(model: ModelFile, images: Path, work: Path) -> None:
    size = model.metadata.image_size
    for count in (20_000, 200_000):
        folder = made(work / f"{size}-{count}", images, count, lambda image: jpeg(image.resize((size, size))))[0].parent
        command, began = [sys.executable, "-m", "bdscreen", str(model.path), str(folder)], perf_counter()
        job = subprocess.Popen([*command, "--report", str(work / "page.html")], stdout=subprocess.PIPE)
        assert job.stdout
        next(islice(job.stdout, 1, None))
        first_row, rows = perf_counter() - began, 1 + sum(1 for _ in job.stdout)
        _, status, usage = os.wait4(job.pid, 0)
        assert status == 0 and rows == count
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(
            f"{count:,} images: first row {first_row:.2f} s, all {perf_counter() - began:.1f} s, "
            f"peak {megabytes:.0f} MB, page {(work / 'page.html').stat().st_size / 1e6:.1f} MB"
        )


def photos(model: ModelFile, images: Path, work: Path) -> None:
    files, metadata = made(work / "photos", images, PHOTOS, twelve_megapixels), model.metadata
    size, session = (metadata.image_size,) * 2, plain_session(model)
    plain, ours = [], []
    for _ in range(REPEATS):
        began, labels = perf_counter(), []
        for batch in batched(files, usual_batch(size[0])):
            pixels = [np.asarray(Image.open(file).convert("RGB").resize(size)) for file in batch]
            for scores, novelty in zip(*session.run(["scores", "novelty"], {"image": np.stack(pixels)}), strict=True):
                labels.append("novel" if novelty > metadata.threshold else metadata.class_names[scores.argmax()])
        plain.append(len(files) / (perf_counter() - began))
        result = bdscreen.predict(model.path, files[0].parent)
        ours.append(len(files) / result.seconds)
    same = sum(row.label == label for row, label in zip(result.rows, labels, strict=True))
    print(
        f"{np.mean([file.stat().st_size for file in files]) / 1e6:.1f} MB each: plain {median(plain):.1f}/s, predict "
        f"{median(ours):.1f}/s, {median(ours) / median(plain):.2f}x; same label for {same} of {len(files)}"
    )


def small(model: ModelFile, images: Path, work: Path) -> None:
    size, session = model.metadata.image_size, plain_session(model)
    batch = np.random.default_rng(0).integers(0, 256, (usual_batch(size), size, size, 3), dtype=np.uint8)

    def bare_rate(seconds: float) -> float:
        began, done = perf_counter(), 0
        while perf_counter() - began < seconds:
            done += len(session.run(["scores", "novelty"], {"image": batch})[0])
        return done / (perf_counter() - began)

    count = len(batch) * max(1, int(8 * bare_rate(2) / len(batch)))
    folder = made(work / f"{size}-{count}", images, count, lambda image: jpeg(image.resize((size, size))))[0].parent
    bare, ours = [], []
    for _ in range(REPEATS):
        bare.append(bare_rate(4))
        ours.append(count / bdscreen.predict(model.path, folder, out=work / "rows.csv").seconds)
    print(f"onnxruntime {median(bare):,.1f}/s, predict {median(ours):,.1f}/s, {median(ours) / median(bare):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["scale", "photos", "small"])
    for name in ("model", "images", "work"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    {"scale": scale, "photos": photos, "small": small}[given.part](ModelFile(given.model), given.images, given.work)
