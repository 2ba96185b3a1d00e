"""Training with TensorFlow's fused batch norm, which Keras does not use.

Keras writes a batch norm as a dozen element-wise operations. XLA fuses those, but without it each one, and each of
their gradients, is another pass over the whole feature map.
"""

from functools import partial

import keras
import tensorflow as tf

from bdkeras.runtime import Tensor


def fuse_batch_norms(network: keras.Model) -> None:
    """Make the network's batch norms use the fused kernel in training. Their weights and results stay the same."""
    for layer in network._flatten_layers():
        if _is_plain_batch_norm(layer):
            layer.call = partial(_normalized, layer)


def _is_plain_batch_norm(layer: keras.Layer) -> bool:
    """Return whether the layer does only what the kernel does: normalise, scale and shift the channels of images."""
    return (
        type(layer) is keras.layers.BatchNormalization
        and layer.trainable
        and layer.compute_dtype == "float32"
        and layer._reduction_axes == [0, 1, 2]
        and layer.scale
        and layer.center
        and not layer.synchronized
        and not getattr(layer, "renorm", False)
    )


def _normalized(
    layer: keras.layers.BatchNormalization, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None
) -> Tensor:
    if not training or mask is not None:
        return type(layer).call(layer, inputs, training, mask)
    outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=inputs, scale=layer.gamma, offset=layer.beta, mean=[], variance=[], epsilon=layer.epsilon
    )
    # The kernel reports the sample variance, and Keras keeps the population's.
    count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance * ((count - 1) / count))):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return outputs
