"""Fit on a tiny pretrained backbone, export in int8 and screen, with the bdkeras of this Python.

PYTHONPATH=tests/support python .ci/check_fit.py NEW_FOLDER
"""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tiny_dinov2 import SIZE, write_tiny_dinov2

COLORS = {"red": (220, 40, 40), "green": (40, 220, 40), "blue": (40, 40, 220), "novel": (220, 220, 40)}
SMALL = (f"data.image_size={SIZE}", "frozen.grid=2", "novelty.folds=2")


def write_task(folder: Path) -> None:
    """Write images of four colours, one of which has no labels. Blotches keep them from being near-duplicates."""
    generator = np.random.default_rng(0)
    for part, count in (("labeled", 12), ("unlabeled", 40), ("test", 20)):
        for name, color in COLORS.items():
            if (part, name) == ("labeled", "novel"):
                continue
            (folder / part / name).mkdir(parents=True)
            for index in range(count):
                pixels = color + np.tile(generator.normal(0, 60, (4, 4, 3)), (4, 4, 1))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / part / name / f"{index}.png")


def bdkeras(*words: str | Path) -> None:
    """Run a command of the installed package."""
    subprocess.run([Path(sys.executable).with_name("bdkeras"), *words], check=True)


def main(folder: Path) -> None:
    """Leave `run`, `test` and that folder's `rows.csv` in a new folder, and fail unless the rows are right."""
    os.environ["BDKERAS_CACHE"] = str(folder / "cache")  # Another install's features would spare this one its work.
    write_task(folder)
    (backbone := folder / "backbone").mkdir()
    write_tiny_dinov2(backbone)
    data: list[str | Path] = ["--labeled", folder / "labeled", "--unlabeled", folder / "unlabeled"]
    bdkeras("fit", *data, "--backbone", backbone, "--out", folder / "run", *(f"--set={setting}" for setting in SMALL))
    bdkeras("export", folder / "run", "--precision", "int8", "--out", folder / "int8.onnx")
    for model, name in ((folder / "run", "rows.csv"), (folder / "int8.onnx", "int8.csv")):
        bdkeras("predict", model, folder / "test", "--out", folder / name)
        rows = list(csv.DictReader((folder / name).read_text(encoding="utf-8").splitlines()))
        right = sum(row["label"] == Path(row["path"]).parent.name for row in rows)
        print(f"{right} of {len(rows)} rows are right.")
        assert right > 0.75 * len(rows), rows


if __name__ == "__main__":
    main(Path(sys.argv[1]))
