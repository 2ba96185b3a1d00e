"""What screening needs to know of the folders that `fit` writes: which they are, and what is theirs."""

import json
from contextlib import suppress
from pathlib import Path

RECORD = "run.json"
RUN_FILES = frozenset(
    {RECORD, "config.yaml", "model.keras", "model.onnx", "model-fp16.onnx", "model-int8.onnx", "saved_model"}
    | {"samples.npy", "checkpoints", "metrics.jsonl", "tensorboard", "report.html", "skipped.csv", "result.json"}
    | {"pool_predictions.csv", "pool_groups.csv", "pool_groups.npz", "labels_used.csv", "labels_used.npz"}
    | {"examples.json", "training_summary.json", "image_keys.npy"}
)


def is_a_run(folder: Path) -> bool:
    """Tell whether bdkeras wrote this folder's run.json, which other tools write too.

    It looks without parsing, so that a damaged run can be overwritten. If nothing is left of the file's content,
    two of the others must be as only a run has them.
    """
    if not (folder / RECORD).is_file():
        return False
    if _holds(folder / RECORD, b'"request"', b'"backbone"'):
        return True
    signs = (
        _holds(folder / "config.yaml", b"pool_includes_labeled:", b"horizon_share:"),
        (folder / "image_keys.npy").is_file(),
        any(folder.glob(f"checkpoints/step-{'[0-9]' * 9}.npz")),
        (folder / "samples.npy").is_file() and (folder / "pool_predictions.csv").is_file(),
    )
    return sum(signs) >= 2


def run_owning(path: Path) -> Path | None:
    """Return the run that keeps a file of its own at this path or around it, whether that is written yet or not."""
    for place in (path.parent.resolve() / path.name, path.resolve()):
        for entry in (place, *place.parents):
            if entry.name.lower() in RUN_FILES and is_a_run(entry.parent):
                return entry.parent
    return None


def is_foreign(model_id: str, folder: Path) -> bool:
    """Tell whether a folder's run.json is that of a run which did not train this model. A damaged one cannot tell."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        trained = json.loads((folder / RECORD).read_bytes())["metadata"]
        return is_a_run(folder) and (trained is None or trained["model_id"] != model_id)
    return False


def labeled_keys(model_id: str, folder: Path) -> set[bytes]:
    """Return the content keys of the images whose labels trained a model, if this folder is its run and notes them."""
    import numpy as np  # --help must not wait for it.

    if not is_a_run(folder) or is_foreign(model_id, folder):
        return set()
    try:
        with (folder / "labels_used.npz").open("rb") as file:
            return set(map(bytes.fromhex, np.load(file)["key"].tolist()))
    except Exception:  # A damaged archive raises many kinds, and costs only a second look at some images.
        return set()


def _holds(file: Path, *words: bytes) -> bool:
    content = file.read_bytes() if file.is_file() else b""
    return all(word in content for word in words)
