"""Changing an export's metadata, which needs no TensorFlow."""

from pathlib import Path

import onnx

from bdscreen.files import replacing
from bdscreen.model import examples
from bdscreen.model.metadata import ONNX_KEY, Metadata


def copy_with_metadata(source: Path, metadata: Metadata, target: Path) -> None:
    """Write an ONNX model with other metadata, atomically. The target may be the source itself."""
    _copy_with_property(source, ONNX_KEY, metadata.to_json(), target)


def add_examples(model_file: Path, added: examples.Examples) -> None:
    """Put pictures of the labelled images into an ONNX file, atomically."""
    _copy_with_property(model_file, examples.ONNX_KEY, added.to_json(), model_file)


def _copy_with_property(source: Path, key: str, value: str, target: Path) -> None:
    model = onnx.load(source, load_external_data=False)
    properties = {entry.key: entry.value for entry in model.metadata_props} | {key: value}
    # The metadata goes last, as a reader that cannot load the file looks for its version at the end.
    onnx.helper.set_model_props(model, dict(sorted(properties.items(), key=lambda entry: entry[0] == ONNX_KEY)))
    with replacing(target) as temporary:
        temporary.write_bytes(model.SerializeToString())
