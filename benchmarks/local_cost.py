"""The time and memory of a one-class fit on a pool of 10,000: python benchmarks/local_cost.py TASK OUT

TASK is one of defects.py's. Encoding so many images would take a quarter of an hour, so stand-in files get cached
features: each has those of one of the task's pool images, with its tokens jittered so that it is no near-duplicate.
"""

import sys
from pathlib import Path

import numpy as np
from frozen_cost import HEADINGS, TOKEN_SHAPE, measure
from PIL import Image

from bdkeras.config.resolving import resolve
from bdkeras.data.cache import FEATURES, cache_folder, patch_store_beside
from bdkeras.data.store import Store
from bdscreen.common.content import content_key

POOL, PATCHES = 10_000, 256


def main(task: Path, out: Path) -> None:
    (out / "unlabeled").mkdir(parents=True)
    name = f"{resolve(None, {}).pretrained_weights().digest}-stretch-224-4-{TOKEN_SHAPE[0]}"
    tokens, new_tokens = (
        Store(cache / FEATURES / name, TOKEN_SHAPE, "f2") for cache in (cache_folder(), out / "cache")
    )
    patches, new_patches = (patch_store_beside(store, PATCHES, TOKEN_SHAPE[1]) for store in (tokens, new_tokens))
    real, generator = [content_key(path) for path in sorted((task / "unlabeled").iterdir())], np.random.default_rng(0)
    for number in range(POOL):
        Image.new("RGB", (1, 1), number).save(path := out / "unlabeled" / f"{number}.png")
        own, first, second = (real[index] for index in generator.integers(len(real), size=3))
        new_tokens.add([content_key(path)], tokens[own] + 0.7 * (tokens[first] - tokens[second]))
        new_patches.add([content_key(path)], patches[own])
    print(HEADINGS)
    measure(f"One class, {POOL:,} in the pool", task / "labeled", out / "unlabeled", out, out / "cache")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
