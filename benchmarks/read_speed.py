"""CPU time to read ordinary JPEGs, with this tree's reader and with that of an earlier commit.

python benchmarks/read_speed.py COMMIT

The two take turns in one process, so that both meet the same load.
"""

import importlib
import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
# Each size, with the number of reads in a turn.
SIZES = {(32, 32): 40, (500, 375): 10, (4000, 3000): 1}
TURNS = 61

Reader = Callable[[Path, int, str], np.ndarray]


def reader_in(folder: Path) -> Reader:
    """Import `read_image` from the bdscreen in a folder, whichever was imported before."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "bdscreen"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    return importlib.import_module("bdscreen.images.reading").read_image


def write_photo(path: Path, size: tuple[int, int]) -> None:
    """Write shapes with some grain, which compress about as a photo does."""
    generator = np.random.default_rng(0)
    shapes = Image.fromarray(generator.integers(20, 235, (12, 16, 3), np.uint8)).resize(size)
    Image.fromarray(np.asarray(shapes) + generator.integers(0, 12, (*size[::-1], 1), np.uint8)).save(path, quality=90)


def milliseconds(read: Reader, path: Path, count: int) -> float:
    start = time.process_time()
    for _ in range(count):
        read(path, 224, "stretch")
    return (time.process_time() - start) * 1000 / count


def main(commit: str) -> None:
    archive = subprocess.run(["git", "archive", commit, "app/bdscreen"], cwd=ROOT, capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        before, now = reader_in(Path(folder) / "app"), reader_in(ROOT / "app")
        print(f"| JPEG | {commit}, ms | This tree, ms | Median ratio |\n|---|---|---|---|")
        for size, count in SIZES.items():
            write_photo(path := Path(folder) / "photo.jpg", size)
            np.testing.assert_array_equal(before(path, 224, "stretch"), now(path, 224, "stretch"))
            times: dict[Reader, list[float]] = {before: [], now: []}
            for turn in range(TURNS):
                for read in (before, now) if turn % 2 else (now, before):
                    times[read].append(milliseconds(read, path, count))
            old, new = (statistics.median(times[read]) for read in (before, now))
            ratio = np.median(np.divide(times[now], times[before]))
            print(f"| {size[0]} × {size[1]} | {old:.3f} | {new:.3f} | {ratio:.3f} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
