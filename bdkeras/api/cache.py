"""`bdkeras cache`."""

from typing import TypedDict

from bdkeras.data.cache import cache_entries, cache_folder, clear_cache


class CacheSize(TypedDict):
    """Where the cache is, and how large."""

    path: str
    bytes: int


def cache(*, clear: bool = False) -> CacheSize:
    """Return the `path` and size in `bytes` of the cache that runs share. With `clear`, empty it first."""
    if clear:
        clear_cache()
    size = sum(file.stat().st_size for entry in cache_entries() for file in entry.rglob("*") if file.is_file())
    return {"path": str(cache_folder()), "bytes": size}
