"""MobileNetV3-Large (Howard et al., 2019), without its classifier. It is the network of the `light` profile's student.

`run_mobilenet` has the architecture once, for Keras and for the ONNX graph. Convolutions go by timm's names.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import keras
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.runtime import Tensor, Tensors

Activation: TypeAlias = Literal["linear", "relu", "hard_swish", "hard_sigmoid"]

STEM, LAST = "conv_stem", "blocks.6.0.conv"
BLOCKS_BY_STAGE = {1: 2, 2: 3, 3: 4, 4: 2, 5: 3}
HALVING_STAGES = (1, 2, 3, 5)
FIRST_HARD_SWISH_STAGE = 3


class Operations(Protocol):
    """What the network is made of."""

    def convolve(self, name: str, x: Any, activation: Activation, stride: int = 1) -> Any: ...

    def mean(self, x: Any) -> Any:
        """Average a map to a single position."""

    def add(self, x: Any, y: Any) -> Any: ...

    def multiply(self, x: Any, y: Any) -> Any: ...


class Reading(NamedTuple):
    """What is read of the network.

    Attributes:
        means: Each block's mean after its depthwise convolution, and then that of the last map.
        fine, middle, coarse: Maps with a position for each 8, 16 and 32 pixels.
    """

    means: list[Any]
    fine: Any
    middle: Any
    coarse: Any


def run_mobilenet(do: Operations, names: Collection[str], images: Any) -> Reading:
    """Take normalised images through the network whose convolutions have these `names`."""
    x = do.convolve(STEM, images, "hard_swish", stride=2)
    x = do.add(x, do.convolve("blocks.0.0.conv_pw", do.convolve("blocks.0.0.conv_dw", x, "relu"), "linear"))
    means, hidden_maps, outputs = [], {}, {}
    for stage, blocks in BLOCKS_BY_STAGE.items():
        activation: Activation = "relu" if stage < FIRST_HARD_SWISH_STAGE else "hard_swish"
        for number in range(blocks):
            block, stride = f"blocks.{stage}.{number}", 2 if number == 0 and stage in HALVING_STAGES else 1
            hidden = do.convolve(f"{block}.conv_pw", x, activation)
            hidden = hidden_maps[stage] = do.convolve(f"{block}.conv_dw", hidden, activation, stride)
            means.append(do.mean(hidden))
            if f"{block}.se.conv_reduce" in names:
                squeezed = do.convolve(f"{block}.se.conv_reduce", means[-1], "relu")
                hidden = do.multiply(hidden, do.convolve(f"{block}.se.conv_expand", squeezed, "hard_sigmoid"))
            output = do.convolve(f"{block}.conv_pwl", hidden, "linear")
            x = outputs[stage] = do.add(x, output) if number else output
    means.append(do.mean(do.convolve(LAST, x, "hard_swish")))
    return Reading(means, hidden_maps[2], outputs[4], outputs[5])


def is_depthwise(name: str) -> bool:
    """Tell whether a convolution takes each channel by itself."""
    return name.endswith("conv_dw")


def stage_of(name: str) -> int:
    """Return a convolution's stage, from 0 to 6."""
    return 0 if name == STEM else int(name.split(".")[1])


@keras.saving.register_keras_serializable("bdkeras")
class MobileNet(Layer):
    """Takes normalised images to `means`, (N, d), and to the `fine`, `middle` and `coarse` maps of a `Reading`.

    Each batch norm is folded into a fixed `gain` and a `bias`, so that small batches cannot spoil it.

    Args:
        shapes: Each convolution's kernel shape, as Keras has it.
        thawed_from: The first stage that is trainable, or None for none.
    """

    def __init__(self, shapes: Mapping[str, Sequence[int]], thawed_from: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shapes = {name: list(shape) for name, shape in shapes.items()}
        self.thawed_from = thawed_from
        self.kernels, self.gains, self.biases = [], [], []
        for name, shape in self.shapes.items():
            thawed, own = thawed_from is not None and stage_of(name) >= thawed_from, name.replace(".", "_")
            channels = (shape[2] if is_depthwise(name) else shape[3],)
            self.kernels.append(self.add_weight(tuple(shape), "zeros", trainable=thawed, name=f"{own}_kernel"))
            self.gains.append(self.add_weight(channels, "zeros", trainable=False, name=f"{own}_gain"))
            self.biases.append(self.add_weight(channels, "zeros", trainable=thawed, name=f"{own}_bias"))
        self.built = True

    def call(self, images: Tensor) -> Tensors:
        reading = run_mobilenet(self, self.shapes, images)
        means = ops.concatenate([mean[:, 0, 0] for mean in reading.means], axis=1)
        return reading._asdict() | {"means": means}

    def weights_of(self, name: str) -> tuple[keras.Variable, keras.Variable, keras.Variable]:
        """Return a convolution's kernel, gain and bias."""
        number = list(self.shapes).index(name)
        return self.kernels[number], self.gains[number], self.biases[number]

    def convolve(self, name: str, x: Tensor, activation: Activation, stride: int = 1) -> Tensor:
        """Apply one of the convolutions."""
        kernel, gain, bias = self.weights_of(name)
        padding = "same"
        if stride > 1:  # Keras would pad only the bottom and the right.
            margin = (kernel.shape[0] // 2,) * 2
            x, padding = ops.pad(x, ((0, 0), margin, margin, (0, 0))), "valid"
        if is_depthwise(name):
            x = ops.depthwise_conv(x, kernel * ops.expand_dims(gain, -1), stride, padding)
        else:
            x = ops.conv(x, kernel * gain, stride, padding)
        return keras.activations.get(activation)(x + bias)

    def mean(self, x: Tensor) -> Tensor:
        """Average a map to a single position."""
        return ops.mean(x, axis=(1, 2), keepdims=True)

    add, multiply = staticmethod(ops.add), staticmethod(ops.multiply)
