"""Any image encoder in an ONNX file. onnxruntime runs it, so it is always frozen."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bdkeras.backbones.base import IMAGENET_DEVIATION, IMAGENET_MEAN
from bdkeras.backbones.family import IMAGE_SIZE, NETWORK, EncoderOptions, Family, Pretrained
from bdkeras.runtime import Tensor, layers
from bdscreen.common.errors import Error, UsageError, first_line

if TYPE_CHECKING:
    import onnx


class OnnxFile(Family):
    """The network is one Keras layer, which holds the whole graph from pixels to tokens and saves it with a run."""

    title = "an ONNX encoder"
    keras_class = "OnnxNetwork"
    suffix = ".onnx"
    runs_in_keras = False

    def recognizes(self, path: Path) -> bool:
        """Go by the file's suffix."""
        return path.suffix.lower() == self.suffix and not path.is_dir()

    def image_size(self, path: Path) -> int:
        """Return the size that the file fixes, if it does."""
        from bdkeras.backbones.from_onnx.reading import read_interface

        return read_interface(path).image_size or IMAGE_SIZE

    def check_options(self, path: Path, options: EncoderOptions) -> None:
        """Ask for the output, if there are several, and for the normalisation of a float input."""
        from bdkeras.backbones.from_onnx.reading import read_interface, shape_text

        interface = read_interface(path)
        if options.output not in interface.outputs and (options.output is not None or len(interface.outputs) != 1):
            choices = ", ".join(f"{name} {shape_text(shape)}" for name, shape in interface.outputs.items())
            raise UsageError(f"Set encoder.output to the output of {path} that holds the features: {choices}.")
        if interface.takes_bytes:
            if options.mean or options.deviation:
                raise UsageError(f"{path} takes uint8 pixels, so encoder.mean and encoder.deviation cannot apply.")
        elif not (options.mean and options.deviation) and not options.is_resumed:
            raise UsageError(
                f"{path} takes floats, and does not say how they were normalised. Set both encoder.mean and "
                "encoder.deviation, as its authors state them. If they used ImageNet's, add "
                f'--set "encoder.mean={list(IMAGENET_MEAN)}" --set "encoder.deviation={list(IMAGENET_DEVIATION)}"'
            )

    def describe(self, path: Path, image_size: int, options: EncoderOptions) -> Pretrained:
        """Check the settings against what the file declares, and hash them with its graph and weights."""
        from bdkeras.backbones.from_onnx.reading import read_interface, read_model

        interface = read_interface(path)
        if interface.image_size not in (None, image_size):
            raise UsageError(f"{path} takes images of {interface.image_size} px, and data.image_size is {image_size}.")
        self.check_options(path, options)
        output = options.output or next(iter(interface.outputs))
        mean = options.mean or IMAGENET_MEAN
        deviation = options.deviation or IMAGENET_DEVIATION
        digest = hashlib.sha256(read_model(path).SerializeToString(deterministic=True))
        digest.update(json.dumps([output, mean, deviation]).encode())
        return Pretrained(self, path, mean, deviation, digest.hexdigest()[:16], output)

    def load(self, weights: Pretrained, image_size: int, grid: int) -> Any:
        """Put the normalisation and the reduction to tokens around the file's graph, and that in a layer."""
        from bdkeras.backbones.from_onnx.wrapping import wrapped_encoder

        try:
            model = wrapped_encoder(weights, image_size, grid)
        except UsageError as error:
            raise UsageError(f"The encoder {weights.path} cannot be used: {error}.") from error
        except Exception as error:  # onnx and onnxruntime raise many kinds.
            raise Error(f"The encoder {weights.path} cannot be loaded: {first_line(error)}.") from error
        token_shape = [axis.dim_value for axis in model.graph.output[0].type.tensor_type.shape.dim[1:]]
        network = layers.OnnxNetwork(token_shape, name=NETWORK)
        network.serialized = model.SerializeToString()
        return network

    def encode(self, network: Any, weights: Pretrained, images: Tensor, grid: int) -> Tensor:
        """Apply the layer, which does it all."""
        return network(images)

    def onnx_graph(self, encoder: Any) -> "onnx.ModelProto":
        """Return the graph that the layer holds."""
        import onnx

        return onnx.load_from_string(encoder.get_layer(NETWORK).serialized)


FAMILY = OnnxFile()
