"""Setting and changing an export's metadata, which needs no TensorFlow."""

from pathlib import Path

import onnx

from bdscreen import __version__
from bdscreen.common.files import replacing
from bdscreen.model import examples
from bdscreen.model.metadata import ONNX_KEY, Metadata


def stamped(model: onnx.ModelProto, metadata: Metadata, properties: dict[str, str]) -> bytes:
    """Return a new export's content: the model with its producer, these properties, and last its metadata."""
    model.producer_name, model.producer_version = "bdkeras", __version__
    onnx.helper.set_model_props(model, properties | {ONNX_KEY: metadata.to_json()})
    return model.SerializeToString()


def copy_with_metadata(source: Path, metadata: Metadata, target: Path, keep_examples: bool = True) -> None:
    """Write an ONNX model with other metadata, atomically. The target may be the source itself."""
    _copy_with(source, {ONNX_KEY: metadata.to_json()} | ({} if keep_examples else {examples.ONNX_KEY: ""}), target)


def add_examples(model_file: Path, added: examples.Examples) -> None:
    """Put pictures of the labelled images into an ONNX file, atomically."""
    _copy_with(model_file, {examples.ONNX_KEY: added.to_json()}, model_file)


def _copy_with(source: Path, changes: dict[str, str], target: Path) -> None:
    """Copy a model with some of its properties changed. An empty one is left out."""
    model = onnx.load(source, load_external_data=False)
    properties = {entry.key: entry.value for entry in model.metadata_props} | changes
    properties = {key: value for key, value in properties.items() if value}
    # The metadata goes last, as a reader that cannot load the file looks for its version at the end.
    onnx.helper.set_model_props(model, dict(sorted(properties.items(), key=lambda entry: entry[0] == ONNX_KEY)))
    with replacing(target) as temporary:
        temporary.write_bytes(model.SerializeToString())
