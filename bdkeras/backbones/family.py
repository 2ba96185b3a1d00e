"""What a family of pretrained backbones has to say about itself, and the parts that families share.

A family's file is imported whenever settings are checked, so it must not import Keras or onnx at its top.
`bdkeras.runtime` has a `keras` that loads on first use.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from bdkeras.backbones.base import IMAGENET_DEVIATION, IMAGENET_MEAN, normalized
from bdkeras.backbones.weight_files import digest_of, size_as_float32, weight_files
from bdkeras.runtime import Tensor, import_beside_keras, keras, layers
from bdscreen.common.console import say
from bdscreen.common.errors import Error, UsageError, first_line

if TYPE_CHECKING:
    import onnx

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
# The name of the pretrained network among the layers of an encoder.
NETWORK = "pretrained"
# In an encoder that also reads earlier blocks, the name of the layer that holds the network.
BLOCK_READER = "block_reader"
IMAGE_SIZE = 224
# An ONNX file holds 2 GiB at most, and the heads need some of that.
LARGEST_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Preprocessing:
    """What a network expects of its input.

    Attributes:
        mean: Subtracted from the red, green and blue values, on a scale of 0 to 1. None for ImageNet's.
        deviation: Then divides them. None for ImageNet's.
        patch_size: A number that must divide the image's side, if there is one.
    """

    mean: Sequence[float] | None = None
    deviation: Sequence[float] | None = None
    patch_size: int | None = None


@dataclass(frozen=True)
class EncoderOptions:
    """The settings under `encoder`: what a user says about a file that does not describe itself. None if unsaid.

    `is_resumed` is true for a run that has begun. If that left the normalisation unsaid, it began on ImageNet's.
    """

    mean: tuple[float, ...] | None = None
    deviation: tuple[float, ...] | None = None
    output: str | None = None
    is_resumed: bool = False


@dataclass(frozen=True)
class Pretrained:
    """Weights that were found on disk.

    Attributes:
        family: Knows how to use them.
        path: Their folder or file.
        mean: As in `Preprocessing`, with the default filled in.
        deviation: Likewise.
        digest: Covers the weights and the preprocessing. It is a key of the feature cache, so it must stay as it is.
        output: The name of the output to read, for a network that may have several.
    """

    family: "Family"
    path: Path
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    digest: str
    output: str | None = None


def network_of(encoder: Any) -> Any:
    """Return the pretrained network within an encoder."""
    by_name = {layer.name: layer for layer in encoder.layers}
    return by_name[BLOCK_READER].network if BLOCK_READER in by_name else by_name[NETWORK]


def require_exportable(size: int, path: Path) -> None:
    """Refuse a network of `size` bytes that the exported model could not hold, before anything is trained on it."""
    if size > LARGEST_BYTES:
        raise UsageError(
            f"The encoder {path} has {size / 1e9:.1f} GB of weights, counting float16 as float32. The exported model "
            f"is one file, which holds {LARGEST_BYTES / 1e9:.0f} GB at most. Choose a smaller backbone."
        )


class Family(ABC):
    """One kind of pretrained network: how to recognise, load, read, thaw and export it.

    The *network* is the pretrained Keras layer or model. The *encoder* is the model around it, from pixels to tokens.
    """

    title: ClassVar[str]
    """What error messages call one of the family, such as "a DINOv2"."""
    keras_class: ClassVar[str]
    """The name of the network's class. A saved encoder is recognised by it, as its weights' folder may be gone."""
    aliases: ClassVar[Mapping[str, str]] = {}
    """Short names for `--backbone`, and the `hf://` names that they stand for, which may end in `@revision`."""
    reads_preprocessor_file: ClassVar[bool] = True
    """False if the family never reads preprocessor_config.json, so that the hub need not be asked for it."""
    suffix: ClassVar[str | None] = None
    """If the weights are one file and not a folder with config.json, the end of its name, in lower case."""
    runs_in_keras: ClassVar[bool] = True
    """False if the network's layer calls another runtime, which a SavedModel cannot hold."""

    @abstractmethod
    def recognizes(self, path: Path) -> bool:
        """Return whether the weights in this folder or file are of this family."""

    def image_size(self, path: Path) -> int:
        """Return the input's side for a run that does not set one. Only a family with a `suffix` is asked."""
        return IMAGE_SIZE

    def check_options(self, path: Path, options: EncoderOptions) -> None:  # noqa: B027 (most families take none)
        """Refuse options that do not suit the file, before any work. Only a family with a `suffix` is asked."""

    @abstractmethod
    def describe(self, path: Path, image_size: int, options: EncoderOptions) -> Pretrained:
        """Check that the weights are whole and suit the image size, and return their record."""

    @abstractmethod
    def load(self, weights: Pretrained, image_size: int, grid: int) -> Any:
        """Return the network, under the name `NETWORK`."""

    @abstractmethod
    def encode(self, network: Any, weights: Pretrained, images: Tensor, grid: int) -> Tensor:
        """Take RGB values 0 to 255, (N, size, size, 3), through the network to tokens, (N, 1 + grid², e)."""

    def encode_with_earlier_blocks(self, network: Any, weights: Pretrained, images: Tensor, grid: int) -> Tensor:
        """Return the tokens of `encode`, followed by two for each earlier block that is read. By default none is."""
        return self.encode(network, weights, images, grid)

    def encode_with_patches(self, network: Any, weights: Pretrained, images: Tensor, grid: int) -> Tensor | None:
        """Return those tokens, followed by one for each patch; or None if the family gives no local score."""
        return None

    def blocks(self, network: Any) -> list[list[Any]]:
        """Return the layers that fine-tuning may train, block by block from the input on.

        A family that does not override this can only be used frozen.
        """
        return []

    def parts(self, network: Any) -> list[Any]:
        """Return layers that between them hold all the network's weights, and among which are those of `blocks`."""
        return network.layers

    def onnx_graph(self, encoder: Any) -> "onnx.ModelProto | None":
        """Return the encoder in ONNX, from a uint8 `image` to `tokens`; or None, to have tf2onnx convert it."""
        return None

    @property
    def can_thaw(self) -> bool:
        """Whether the family has `blocks`, which is known before any network is loaded."""
        return type(self).blocks is not Family.blocks


class HubFamily(Family):
    """A family whose weights are a folder in Hugging Face's layout, which keras-hub loads to give a feature map."""

    example_config: ClassVar[Mapping[str, Any]]
    """The config.json of a small member. The shared tests run it with random weights, on images of 32 px."""
    load_options: ClassVar[Mapping[str, Any]] = {}
    """Arguments for the network's constructor, over those from config.json."""

    @abstractmethod
    def recognizes_config(self, config: Mapping[str, Any]) -> bool:
        """Return whether a folder with this config.json is of this family."""

    def preprocessing(self, config: Mapping[str, Any], folder: Path) -> Preprocessing:
        """Return what the authors say about the input. The transformers library keeps it in a file of its own."""
        file = folder / PREPROCESSOR
        stated = json.loads(file.read_bytes()) if file.exists() else {}
        return Preprocessing(stated.get("image_mean"), stated.get("image_std"), config.get("patch_size"))

    def config_in_effect(self, config: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return config.json as the digest covers it: without anything that loading overrules."""
        return config

    def recognizes(self, path: Path) -> bool:
        """Ask `recognizes_config` about the folder's config.json."""
        return (path / CONFIG).is_file() and self.recognizes_config(json.loads((path / CONFIG).read_bytes()))

    def describe(self, path: Path, image_size: int, options: EncoderOptions) -> Pretrained:
        """Read the preprocessing, and hash it with the weights and config.json."""
        config = json.loads((path / CONFIG).read_bytes())
        stated = self.preprocessing(config, path)
        files = weight_files(path)
        if stated.patch_size and image_size % stated.patch_size:
            raise UsageError(
                f"With {self.title}, data.image_size must be a multiple of {stated.patch_size}, such as {IMAGE_SIZE}."
            )
        require_exportable(size_as_float32(files), path)
        if not (stated.mean and stated.deviation):
            say(f"The backbone in {path} does not state its normalisation, so it gets ImageNet's.")
        mean = tuple(stated.mean or IMAGENET_MEAN)
        deviation = tuple(stated.deviation or IMAGENET_DEVIATION)
        digest = digest_of(files, [self.config_in_effect(config), mean, deviation])
        return Pretrained(self, path, mean, deviation, digest)

    def load(self, weights: Pretrained, image_size: int, grid: int) -> Any:
        """Have keras-hub build the network and convert its weights."""
        keras_hub = import_beside_keras("keras_hub")
        try:
            return keras_hub.models.Backbone.from_preset(
                str(weights.path), image_shape=(image_size, image_size, 3), name=NETWORK, **self.load_options
            )
        except Exception as error:  # keras-hub raises many kinds.
            raise Error(f"The backbone in {weights.path} cannot be loaded: {first_line(error)}.") from error

    def encode(self, network: Any, weights: Pretrained, images: Tensor, grid: int) -> Tensor:
        """Normalise the images, and reduce the network's output to a token for the whole image and a small grid."""
        return layers.TokenGrid(grid, self.leading_tokens(network))(network(self.network_input(weights, images)))

    def encode_with_earlier_blocks(self, network: Any, weights: Pretrained, images: Tensor, grid: int) -> Tensor:
        """Add a summary of each of the `earlier_blocks`."""
        if not self.earlier_blocks(network):
            return self.encode(network, weights, images, grid)
        return keras.layers.Concatenate(axis=1)(self._tokens_of(network, self._read(network, weights, images), grid))

    def encode_with_patches(self, network: Any, weights: Pretrained, images: Tensor, grid: int) -> Tensor | None:
        """Add the `patches`, unless no earlier block is read or the family makes its tokens in a way of its own."""
        is_usual = type(self).encode_with_earlier_blocks is HubFamily.encode_with_earlier_blocks
        if not (is_usual and self.earlier_blocks(network)):
            return None
        outputs = self._read(network, weights, images)
        tokens = self._tokens_of(network, outputs, grid)
        return keras.layers.Concatenate(axis=1)([*tokens, self.patches(network, outputs)])

    def patches(self, network: Any, outputs: list[Tensor]) -> Tensor:
        """Return a token for each patch, from the network's output and those of its `earlier_blocks`."""
        return layers.MapPatches()(outputs)

    def _read(self, network: Any, weights: Pretrained, images: Tensor) -> list[Tensor]:
        reader = layers.BlockReader(network, self.earlier_blocks(network), name=BLOCK_READER)
        return reader(self.network_input(weights, images))

    def _tokens_of(self, network: Any, outputs: list[Tensor], grid: int) -> list[Tensor]:
        (last, *earlier), leading = outputs, self.leading_tokens(network)
        summaries = [layers.BlockSummary(last.shape[-1], leading)(output) for output in earlier]
        return [layers.TokenGrid(grid, leading)(last), *summaries]

    def network_input(self, weights: Pretrained, images: Tensor) -> Any:
        """Return RGB values 0 to 255 as the network takes them."""
        return normalized(images, weights.mean, weights.deviation)

    def leading_tokens(self, network: Any) -> int:
        """Return how many tokens come before the patches in the network's output, or 0 if that is a feature map."""
        return 0

    def earlier_blocks(self, network: Any) -> list[str]:
        """Return the keys in the network's `pyramid_outputs` of the blocks to read beside the last, earliest first."""
        return list(getattr(network, "pyramid_outputs", {}))[-3:-1]


class TransformerFamily(HubFamily):
    """A vision transformer as keras-hub lays out DINO's: a class token, any register tokens, and then the patches."""

    input_name: ClassVar[str]
    """The key of the images among the network's inputs."""

    def network_input(self, weights: Pretrained, images: Tensor) -> Any:
        """Put the normalised images under their key."""
        return {self.input_name: super().network_input(weights, images)}

    def leading_tokens(self, network: Any) -> int:
        """Count the class token and the register tokens."""
        return 1 + network.num_register_tokens

    def earlier_blocks(self, network: Any) -> list[str]:
        """Return the blocks that end the network's first and second thirds."""
        depth = len(network.encoder.layers)
        return [f"stage{number}" for number in sorted({depth // 3, 2 * depth // 3} - {0})]

    def patches(self, network: Any, outputs: list[Tensor]) -> Tensor:
        """Add up the blocks' outputs, each through the final layer norm."""
        layer = layers.SequencePatches(self.leading_tokens(network))
        patches = layer(outputs)
        layer.set_weights(network.layernorm.get_weights())
        return patches

    def blocks(self, network: Any) -> list[list[Any]]:
        """Return the transformer's blocks.

        The embeddings are left out: keras-hub resamples DINOv2's positions when it saves, so trained ones would not
        load as they were.
        """
        return [[block] for block in network.encoder.layers]

    def parts(self, network: Any) -> list[Any]:
        """Return the embeddings, the blocks and the final layer norm."""
        return [network.embeddings, *network.encoder.layers, network.layernorm]
