"""Wide residual networks (Zagoruyko and Komodakis, 2016), with pre-activation blocks."""

from bdkeras.backbones.base import batch_norm, convolution
from bdkeras.runtime import Tensor, keras


def wide_resnet(
    images: Tensor,
    momentum: float,
    *,
    depth: int,
    width: int,
    stem_stride: int = 1,
    skip_preactivation: bool = False,
    pad_both_sides: bool = False,
) -> Tensor:
    """Apply a new WRN-`depth`-`width` to normalised images, and return its last feature map.

    The last three arguments are the settings under `wrn`.
    """
    # The kernel reaches one pixel past its stride on every side.
    x = convolution(images, 16, stem_stride + 2, stem_stride)
    for group, channels in enumerate((16 * width, 32 * width, 64 * width)):
        for block in range((depth - 4) // 6):
            strided = group > 0 and block == 0
            activated = x if strided and skip_preactivation else _activated(x, momentum)
            x = _block(x, activated, channels, 2 if strided else 1, momentum, strided and pad_both_sides)
    return _activated(x, momentum, epsilon=1e-3)


def _activated(x: Tensor, momentum: float, epsilon: float = 1e-5) -> Tensor:
    return keras.layers.LeakyReLU(0.1)(batch_norm(x, momentum, epsilon))


def _block(x: Tensor, activated: Tensor, channels: int, stride: int, momentum: float, pad_both_sides: bool) -> Tensor:
    shortcut = x if x.shape[-1] == channels else convolution(activated, channels, 1, stride)
    if pad_both_sides:
        residual = convolution(keras.layers.ZeroPadding2D(1)(activated), channels, 3, stride, padding="valid")
    else:
        residual = convolution(activated, channels, 3, stride)
    residual = convolution(_activated(residual, momentum), channels, 3)
    return keras.layers.Add()([shortcut, residual])
