"""The cache that runs share: frozen features, and pretrained backbones converted to ONNX."""

import os
import re
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from bdkeras.data.store import Store

# A change to the reader's pixels, the encoder's tokens or the store's files needs a new number here.
FEATURES = "features-3"
GRAPHS = "graphs-1"


def cache_folder() -> Path:
    """Return the cache's folder: BDKERAS_CACHE, or else the system's usual place for the user's caches."""
    return Path(os.environ.get("BDKERAS_CACHE") or user_cache_path("bdkeras", appauthor=False))


def store_of(digest: str, resize: str, image_size: int, grid: int, token_shape: tuple[int, ...]) -> Store:
    """Open the store of one encoder's tokens, given the digest of its weights."""
    name = f"{digest}-{resize}-{image_size}-{grid}"
    if token_shape[0] != 1 + grid**2:
        name += f"-{token_shape[0]}"
    return Store(cache_folder() / FEATURES / name, token_shape, np.float16)


def cache_entries() -> list[Path]:
    """Return the folders that bdkeras wrote in the cache. BDKERAS_CACHE may hold other things too."""
    return [path for path in cache_folder().glob("*") if re.fullmatch(r"(features|graphs)-\d+", path.name)]
