"""Writing a classifier in either format, and knowing an earlier export."""

import mmap
from functools import partial
from pathlib import Path
from typing import Any, Literal

from bdkeras.runs.saved_models import SAVED_MODEL
from bdkeras.runtime import cause_of
from bdscreen.common.console import say
from bdscreen.common.destinations import Kind
from bdscreen.common.errors import Error, UsageError, in_words
from bdscreen.images.reading import Pixels
from bdscreen.model.metadata import ONNX_KEY, Metadata

Format = Literal["onnx", "savedmodel"]

# How protobuf stores the key of a model's metadata.
METADATA_KEY = b"\x0a%c%b\x12" % (len(ONNX_KEY), ONNX_KEY.encode())


def _is_an_export(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(METADATA_KEY) >= 0


KINDS: dict[Format, Kind] = {
    "onnx": Kind("a model that bdkeras exported", (".onnx",), _is_an_export),
    "savedmodel": SAVED_MODEL,
}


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
