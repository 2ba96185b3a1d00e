"""Time and peak memory of the default `fit`: from a cold cache, with other labels, and with a very large pool.

python benchmarks/frozen_cost.py TASK OTHER_TASK OUT

The two task folders hold the same images with different ones labelled. Needs Linux or macOS, for the memory figure.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from time import monotonic

import numpy as np

from bdkeras.data.cache import FEATURES
from bdkeras.data.store import Store
from bdscreen.common.content import content_key
from bdscreen.common.parallel import batched

LARGE_POOL = 100_000
TOKEN_SHAPE = (21, 384)
FORECAST = re.compile(r"the rest will take about (\d+):(\d+):(\d+)")
HEADINGS = "| Fit | Time | Forecast, after encoding | Peak memory |\n|---|---|---|---|"


def measure(title: str, labeled: Path, unlabeled: Path, out: Path, cache: Path, *flags: str) -> None:
    """Run a whole `fit`, and print its row of the table."""
    command = ["fit", "--labeled", labeled, "--unlabeled", unlabeled, "--out", out / "run", "--overwrite", *flags]
    began = monotonic()
    with (out / "messages.txt").open("wb") as messages:
        process = subprocess.Popen(
            [sys.executable, "-m", "bdkeras", *map(str, command)],
            env=os.environ | {"BDKERAS_CACHE": str(cache)},
            stdout=messages,
            stderr=messages,
        )
        _, status, usage = os.wait4(process.pid, 0)
    seconds = monotonic() - began
    print(said := (out / "messages.txt").read_text(encoding="utf-8"), file=sys.stderr)
    if status or not (forecast := FORECAST.search(said)):
        sys.exit(f"The fit '{title}' failed.")
    foretold = sum(int(part) * unit for part, unit in zip(forecast.groups(), (3600, 60, 1), strict=True))
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"| {title} | {seconds:.0f} s | {foretold} s | {peak / 1e9:.1f} GB |", flush=True)


def fake_large_pool(folder: Path, cache: Path) -> None:
    """Encoding it would take hours, so stand-in files get cached features: real ones, mixed in pairs."""
    (store_folder,) = (cache / FEATURES).iterdir()
    store, generator = Store(store_folder, TOKEN_SHAPE, np.float16), np.random.default_rng(0)
    real = np.array(store.array())
    folder.mkdir()
    for numbers in batched(range(LARGE_POOL), 1000):
        paths = [folder / f"{number}.png" for number in numbers]
        for path in paths:
            path.write_text(path.name)
        first, second = real[generator.integers(len(real), size=(2, len(paths)))]
        store.add([content_key(path) for path in paths], 0.8 * first + 0.2 * second)


def main(task: Path, other: Path, out: Path) -> None:
    out.mkdir(parents=True)
    print(HEADINGS)
    cache = out / "cache"
    measure("Cold cache", task / "labeled", task / "unlabeled", out, cache)
    measure("Other labels", other / "labeled", other / "unlabeled", out, cache)
    fake_large_pool(out / "large", cache)
    measure(f"{LARGE_POOL:,} cached pool images", task / "labeled", out / "large", out, cache)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
