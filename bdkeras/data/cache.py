"""The cache that runs share: frozen features, and pretrained backbones converted to ONNX."""

import os
import re
from pathlib import Path

from platformdirs import user_cache_path

# A change to the reader's pixels, the encoder's tokens or the store's files needs a new number here.
FEATURES = "features-3"
GRAPHS = "graphs-1"


def cache_folder() -> Path:
    """Return the cache's folder: BDKERAS_CACHE, or else the system's usual place for the user's caches."""
    return Path(os.environ.get("BDKERAS_CACHE") or user_cache_path("bdkeras", appauthor=False))


def cache_entries() -> list[Path]:
    """Return the folders that bdkeras wrote in the cache. BDKERAS_CACHE may hold other things too."""
    return [path for path in cache_folder().glob("*") if re.fullmatch(r"(features|graphs)-\d+", path.name)]
