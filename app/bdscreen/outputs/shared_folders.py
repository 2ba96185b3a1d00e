"""The locks of an output folder that several shards may fill at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bdscreen.common.errors import Error
from bdscreen.common.locks import holding, is_held

PREPARING = ".preparing.lock"


@contextmanager
def preparing(root: Path, work: str, shard: str) -> Iterator[None]:
    """Have a folder to oneself for the block, once it is claimed with `work` and `shard` as its part.

    Only shards may work side by side, as a job without one tidies the whole folder. Any other pair raises an Error.
    """
    with holding(root / PREPARING, wait=True):
        if any(map(is_held, root.glob(f".{work}.lock" if shard else f".{work}?*.lock"))):
            raise Error(f"Another process is writing {root}. Wait for it to end, or choose another place.")
        yield
