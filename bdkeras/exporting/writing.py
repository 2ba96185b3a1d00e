"""Writing a classifier in either format, to a place where nothing else is lost."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

from bdkeras.runtime import cause_of
from bdscreen.console import say
from bdscreen.errors import Error, UsageError, in_words
from bdscreen.images.reading import Pixels
from bdscreen.model.metadata import Metadata

Format = Literal["onnx", "savedmodel"]

SAVED_MODEL_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def require_replaceable(path: Path, format: Format) -> None:
    """Raise a UsageError unless an export may be written here: to a new path, or over an earlier export."""
    if format == "onnx":
        if path.suffix.lower() != ".onnx" or path.is_dir():
            raise UsageError(f"Cannot export to {path}: name a file that ends in .onnx.")
    elif path.exists() and not _is_empty_or_saved_model(path):
        raise UsageError(f"Cannot export to {path}: it exists, and holds something other than a SavedModel.")


def write_verified(
    classifier: Any,
    metadata: Metadata,
    samples: Pixels,
    format: Format,
    path: Path,
    advice: str,
    properties: dict[str, str] | None = None,
) -> None:
    """Export a Keras classifier, compare the result with it on `samples`, and say so. A failure ends with `advice`.

    `properties` are further metadata keys for an ONNX file.
    """
    from bdkeras.exporting.onnx_format import write_onnx
    from bdkeras.exporting.saved_model import write_saved_model

    write = partial(write_onnx, properties=properties) if format == "onnx" else write_saved_model
    try:
        difference = write(classifier, metadata, samples, path)
    except UsageError:
        raise
    except OSError as error:
        raise Error(f"The export to {path} failed: {in_words(error)} {advice}") from error
    except Exception as error:  # Converters raise many kinds.
        raise Error(f"The export to {path} failed: {cause_of(error)}. {advice}") from error
    say(f"Wrote {path}, which matches the Keras model to {difference:.0e}.")


def _is_empty_or_saved_model(path: Path) -> bool:
    if not path.is_dir():
        return False
    entries = {entry.name for entry in path.iterdir()}
    return not entries or ("saved_model.pb" in entries and entries <= SAVED_MODEL_ENTRIES)
