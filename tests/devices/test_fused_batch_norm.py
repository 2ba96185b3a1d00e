"""The fused batch norm against Keras's own."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from bdkeras.devices.tf_parts.batch_norm import fuse_batch_norms
from jobs import job_on

IMAGES = tf.constant(np.random.default_rng(0).normal(2, 3, (3, 2, 2, 4)), tf.float32)


def network_with(**options):
    network = keras.Sequential([keras.Input(IMAGES.shape[1:]), keras.layers.BatchNormalization(**options)])
    generator = np.random.default_rng(1)
    network.set_weights([generator.uniform(0.5, 2, weight.shape) for weight in network.weights])
    return network


def operations(network):
    graph = tf.function(lambda: network(IMAGES, training=True), autograph=False).get_concrete_function().graph
    return {operation.type for operation in graph.get_operations()}


def results(network):
    """Outputs, first and second derivatives (which L2AC and DS3L take), and the moving statistics."""
    sources = [IMAGES, *(weight.value for weight in network.trainable_weights)]
    with tf.GradientTape() as outer:
        outer.watch(IMAGES)
        with tf.GradientTape() as inner:
            inner.watch(IMAGES)
            outputs = network(IMAGES, training=True)
            loss = tf.reduce_sum(tf.sin(outputs))
        first = inner.gradient(loss, sources)
        size = sum(tf.reduce_sum(gradient**2) for gradient in first)
    return [outputs, *first, *outer.gradient(size, sources), *network.get_weights(), network(IMAGES)]


def test_it_gives_what_keras_gives():
    plain, fused = (network_with(momentum=0.5, epsilon=1e-5) for _ in range(2))
    fuse_batch_norms(fused)
    assert "FusedBatchNormV3" in operations(fused) - operations(plain)
    for ours, theirs in zip(results(fused), results(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"axis": 1}, {"scale": False}, {"center": False}, {"trainable": False}, {"dtype": "mixed_bfloat16"}]
)
def test_a_batch_norm_that_does_something_else_is_left_alone(options):
    fuse_batch_norms(network := network_with(**options))
    assert "FusedBatchNormV3" not in operations(network)


def test_only_the_network_in_training_is_fused(tiny_backbone):
    job = job_on(1, backbone="tiny")

    def fused(model):
        return ["call" in vars(layer) for layer in model.get_layer("backbone").layers if hasattr(layer, "gamma")]

    assert (fused(job.trainer.network), fused(job.classifier())) == ([True], [False])
