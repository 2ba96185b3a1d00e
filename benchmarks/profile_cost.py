"""Screening speed, peak memory and file size of some model files: python benchmarks/profile_cost.py IMAGES MODEL...

The models take turns, so that a change in the machine's speed meets them all. Needs Linux or macOS, for the memory.
"""

import sys
from pathlib import Path

import numpy as np
from row_timing import timed

ROUNDS = 5
# The rate is taken after these rows, so that it leaves out the start.
ROWS_OF_THE_START = 16


def main(images: Path, *models: Path) -> None:
    commands: list[list[str | Path]] = [[sys.executable, "-m", "bdscreen", model, images] for model in models]
    figures = np.median([[timed(command, ROWS_OF_THE_START) for command in commands] for _ in range(ROUNDS)], axis=0)
    print("| Model | Images a second | Peak memory | File |\n|---|---|---|---|")
    for model, (_, rate, peak) in zip(models, figures, strict=True):
        speed = f"{rate:.1f} ({rate / figures[0, 1]:.2f}×)"
        print(f"| {model} | {speed} | {peak / 1e6:.0f} MB | {model.stat().st_size / 1e6:.0f} MB |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
