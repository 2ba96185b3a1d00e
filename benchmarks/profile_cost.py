"""Screening speed, peak memory and file size of some model files: python benchmarks/profile_cost.py IMAGES MODEL...

The models take turns, so that a change in the machine's speed meets them all. Needs Linux or macOS, for the memory.
"""

import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

ROUNDS = 5
# The rate is taken after these rows, so that it leaves out the start.
ROWS_OF_THE_START = 16


def screen(model: Path, images: Path) -> tuple[float, int]:
    """Run a whole `bdscreen`, and return its images a second and its peak memory in bytes."""
    command: list[str | Path] = [sys.executable, "-m", "bdscreen", model, images]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout
    times = [perf_counter() for _ in process.stdout][ROWS_OF_THE_START:]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Screening with {model} failed.")
    return (len(times) - 1) / (times[-1] - times[0]), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(images: Path, *models: Path) -> None:
    figures = np.median([[screen(model, images) for model in models] for _ in range(ROUNDS)], axis=0)
    print("| Model | Images a second | Peak memory | File |\n|---|---|---|---|")
    for model, (rate, peak) in zip(models, figures, strict=True):
        speed = f"{rate:.1f} ({rate / figures[0, 0]:.2f}×)"
        print(f"| {model} | {speed} | {peak / 1e6:.0f} MB | {model.stat().st_size / 1e6:.0f} MB |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
