"""A backbone that trains from scratch, and the layers that such backbones share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bdkeras.runtime import Tensor, keras

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Backbone:
    """A network that trains from scratch.

    Attributes:
        layers: Applies new Keras layers to normalised images, (N, size, size, 3), and returns a feature map,
            (N, h, w, e). Its second argument is the momentum for any batch norm.
        image_size: The side of the input, unless `data.image_size` is set.
        batch_norm_momentum: The momentum in a long run. A short run lowers it.
    """

    layers: Callable[[Tensor, float], Tensor]
    image_size: int
    batch_norm_momentum: float

    def build(self, image_size: int, batch_norm_momentum: float) -> Any:
        """Return a new Keras model from RGB values 0 to 255 to the feature map, `grid`, and its mean, `pooled`."""
        images = keras.Input((image_size, image_size, 3))
        grid = self.layers(normalized(images), batch_norm_momentum)
        pooled = keras.layers.GlobalAveragePooling2D()(grid)
        return keras.Model(images, {"grid": grid, "pooled": pooled}, name="backbone")


def normalized(
    images: Tensor, means: Sequence[float] = IMAGENET_MEAN, deviations: Sequence[float] = IMAGENET_DEVIATION
) -> Tensor:
    """Take RGB values 0 to 255 to zero mean and unit deviation, given those statistics on a scale of 0 to 1."""
    return keras.layers.Rescaling(*scale_and_offset(means, deviations))(images)


def scale_and_offset(means: Sequence[float], deviations: Sequence[float]) -> tuple[list[float], list[float]]:
    """Return `normalized` as a factor and a term for each channel."""
    scale = [1 / (255 * deviation) for deviation in deviations]
    offset = [-mean / deviation for mean, deviation in zip(means, deviations, strict=True)]
    return scale, offset


def convolution(inputs: Tensor, channels: int, kernel: int, stride: int = 1, padding: str = "same") -> Tensor:
    """Apply a new convolution with He initialisation and no bias."""
    initializer = keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")
    layer = keras.layers.Conv2D(channels, kernel, stride, padding, use_bias=False, kernel_initializer=initializer)
    return layer(inputs)


def batch_norm(inputs: Tensor, momentum: float, epsilon: float = 1e-5) -> Tensor:
    """Apply a new batch norm."""
    return keras.layers.BatchNormalization(momentum=momentum, epsilon=epsilon)(inputs)
