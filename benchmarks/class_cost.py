"""Time and peak memory of `fit` from the cache, as the classes grow in number.

python benchmarks/class_cost.py FEW_TASK MANY_TASK OUT

Both tasks must have been fitted before, so that they are cached. The last row has made-up classes.
"""

import sys
from pathlib import Path

import numpy as np
from frozen_cost import HEADINGS, TOKEN_SHAPE, measure
from PIL import Image

from bdkeras.config.resolving import resolve
from bdkeras.data.cache import FEATURES, cache_folder
from bdkeras.data.store import Store
from bdscreen.common.content import content_key

CLASSES, NOVEL_CLASSES, LABELS, POOL = 1000, 500, 10, 10_000


def fake_classes(task: Path, out: Path) -> None:
    """Encoding them would take an hour, so stand-in files get cached features.

    A class is one of the task's images, and each member adds the difference between two others.
    """
    name = f"{resolve(None, {}).pretrained_weights().digest}-stretch-224-4-{TOKEN_SHAPE[0]}"
    source, target = (
        Store(cache / FEATURES / name, TOKEN_SHAPE, np.float16) for cache in (cache_folder(), out / "cache")
    )
    real = source.array()[source.rows_of([content_key(path) for path in sorted((task / "unlabeled").iterdir())])]
    generator = np.random.default_rng(0)
    members = [(out / "labeled" / str(label), label) for label in range(CLASSES) for _ in range(LABELS)]
    members += [(out / "unlabeled", label) for label in generator.integers(CLASSES + NOVEL_CLASSES, size=POOL)]
    keys, rows = [], []
    for number, (folder, label) in enumerate(members):
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (1, 1), number).save(path := folder / f"{number}.png")
        first, second = real[generator.integers(len(real), size=2)]
        keys.append(content_key(path))
        rows.append(real[label] + 0.7 * (first - second))
    target.add(keys, np.array(rows))


def main(few: Path, many: Path, out: Path) -> None:
    out.mkdir(parents=True)
    print(HEADINGS)
    for task in (few, many):
        classes = len(list((task / "labeled").iterdir()))
        measure(f"{classes} classes", task / "labeled", task / "unlabeled", out, cache_folder())
    fake_classes(many, out)
    measure(f"{CLASSES:,} classes", out / "labeled", out / "unlabeled", out, out / "cache")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
