"""The safetensors files of a folder in Hugging Face's layout: one file, or shards that an index names."""

import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from bdscreen.common.errors import Error, UsageError

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


def read_index(folder: Path) -> tuple[list[str], int]:
    """Return the shards' names, sorted, and the bytes of all their weights as stored, or 0 if that is not stated."""
    try:
        stored = json.loads((folder / INDEX).read_bytes())
        shards = sorted(set(stored["weight_map"].values()))
        if shards and all(Path(name).name == name for name in shards):
            return shards, int(stored.get("metadata", {}).get("total_size", 0))
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise Error(f"{folder / INDEX} is damaged: its weight_map must give each weight the name of a file beside it.")


def weight_files(folder: Path) -> list[Path]:
    """Return the files that keras-hub will read. It prefers an index to a single file."""
    names = read_index(folder)[0] if (folder / INDEX).is_file() else [WEIGHTS]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise UsageError(f"The backbone folder {folder} lacks {', '.join(missing)}.")
    return [folder / name for name in names]


def size_as_float32(files: Sequence[Path]) -> int:
    """Return the bytes that the weights take once loaded. A damaged file counts for none, as loading reports it."""
    count = 0
    for file in files:
        with suppress(SafetensorError), safe_open(file, "numpy") as stored:
            shapes = (stored.get_slice(name).get_shape() for name in stored.keys())  # noqa: SIM118 (it is no dict)
            count += sum(map(math.prod, shapes))
    return 4 * count


def digest_of(files: Sequence[Path], description: object) -> str:
    """Return a short hash of the files' bytes, and then of a description that JSON can hold."""
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    digest.update(json.dumps(description, sort_keys=True).encode())
    return digest.hexdigest()[:16]
