"""Time and peak memory of `suggest` from the cache. Needs Linux or macOS, for the memory.

python benchmarks/suggest_cost.py RUN POOL OUT

RUN is a default fit on POOL, so that its images are cached. The pools that are timed are made up from those.
"""

import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
from frozen_cost import TOKEN_SHAPE
from PIL import Image

from bdkeras.config.resolving import resolve
from bdkeras.data.cache import FEATURES, cache_folder
from bdkeras.data.store import Store
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.labels_used import labeled_files
from bdscreen.common.content import content_key

SIZES, AT_ONCE, PICKS = (2000, 100_000), 1000, 50


def fake_pools(run: Path, pool: Path, out: Path) -> None:
    """Encoding them would take hours, so stand-in files get the features of one image plus two others' difference."""
    name = f"{resolve(None, {}).pretrained_weights().digest}-stretch-224-4-{TOKEN_SHAPE[0]}"
    source, target = (Store(at / FEATURES / name, TOKEN_SHAPE, np.float16) for at in (cache_folder(), out / "cache"))
    labeled = list(labeled_files(RunFolder(run)).values())
    target.add(labeled, source.array()[source.rows_of(labeled)])
    real = source.array()[source.rows_of([content_key(path) for path in sorted(pool.iterdir())])].astype(np.float32)
    generator = np.random.default_rng(0)
    for start in range(0, max(SIZES), AT_ONCE):
        (folder := out / "pool" / ("first" if start < min(SIZES) else "rest") / str(start)).mkdir(parents=True)
        for number in range(start, start + AT_ONCE):
            Image.new("RGB", (1, 1), number).save(folder / f"{number}.png")
        image, first, second = real[generator.integers(len(real), size=(3, AT_ONCE))]
        target.add([content_key(path) for path in folder.iterdir()], image + 0.5 * (first - second))


def main(run: Path, pool: Path, out: Path) -> None:
    fake_pools(run, pool, out)
    print("| Pool | Model | Time | Peak memory |\n|---|---|---|---|")
    for size, folder in zip(SIZES, (out / "pool" / "first", out / "pool"), strict=True):
        for model in ([], ["--model", run]):
            words = [folder, *model, "--count", PICKS, "--out", out / "picks.csv", "--report", out / "picks.html"]
            began = perf_counter()
            with subprocess.Popen(
                [sys.executable, "-m", "bdkeras", "suggest", *map(str, words)],
                env=os.environ | {"BDKERAS_CACHE": str(out / "cache")},
                stdout=subprocess.DEVNULL,
            ) as job:
                _, status, usage = os.wait4(job.pid, 0)
            if status:
                sys.exit("`suggest` failed.")
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            print(f"| {size:,} | {'yes' if model else 'no'} | {perf_counter() - began:.0f} s | {peak / 1e9:.1f} GB |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
