"""The wide ResNet in its usual form and in that of BDMatch's authors, against a NumPy version."""

import keras
import numpy as np
import pytest

import bdkeras
from bdkeras.backbones import find_backbone
from bdkeras.bench.cells import plan_table
from bdkeras.config.migrations import first_change
from bdkeras.config.resolving import resolve
from bdkeras.runs.folder import request_of


def convolved(x, kernel, stride=1, before=1):
    side = len(kernel)
    padded = np.pad(x, ((0, 0), (before, 2 - before), (before, 2 - before), (0, 0))) if side == 3 else x
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(1, 2))[:, ::stride, ::stride]
    return np.einsum("nhwcij,ijco->nhwo", windows, kernel)


def activated(x, epsilon=1e-5):
    x = (x - x.mean(axis=(0, 1, 2))) / np.sqrt(x.var(axis=(0, 1, 2)) + epsilon)
    return np.maximum(x, 0.1 * x)


@pytest.mark.parametrize("skip_preactivation", [False, True])
@pytest.mark.parametrize("pad_both_sides", [False, True])
def test_each_form_computes_what_it_says(skip_preactivation, pad_both_sides):
    backbone = find_backbone("wrn-10-2", skip_preactivation=skip_preactivation, pad_both_sides=pad_both_sides)
    model = keras.Model(inputs := keras.Input((8, 8, 3)), backbone.layers(inputs, 0.9))
    kernel = {weight.shape: weight.numpy() for weight in model.weights}
    images = np.random.default_rng(0).normal(size=(4, 8, 8, 3))

    x = convolved(images, kernel[3, 3, 3, 16])
    for before, after, stride in ((16, 32, 1), (32, 64, 2), (64, 128, 2)):
        given = x if stride == 2 and skip_preactivation else activated(x)
        residual = convolved(given, kernel[3, 3, before, after], stride, int(stride == 1 or pad_both_sides))
        residual = convolved(activated(residual), kernel[3, 3, after, after])
        x = convolved(given, kernel[1, 1, before, after], stride) + residual
    np.testing.assert_allclose(model(images, training=True), activated(x, 1e-3), atol=1e-4)


def test_a_strided_stem_halves_the_map_and_reads_every_pixel_alike():
    model = find_backbone("wrn-10-1", stem_stride=2).build(32, 0.9)
    assert model.output["grid"].shape[1:] == (4, 4, 64)
    stem = next(layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D))
    stem.set_weights([np.ones(stem.kernel.shape)])
    one_lit_pixel = np.eye(36, dtype="float32").reshape(36, 6, 6, 1).repeat(3, axis=-1)
    reads = np.sum(stem(one_lit_pixel)[..., 0], axis=(1, 2)).reshape(6, 6) / 3
    np.testing.assert_array_equal(reads, np.outer(*[[1, 2, 2, 2, 2, 1]] * 2))


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_the_authors_recipes_change_only_the_form_and_the_precision(name):
    usual, authors = (request_of(resolve(recipe, {})) for recipe in (name, f"{name}-authors"))
    assert authors == usual | {"wrn.skip_preactivation": True, "wrn.pad_both_sides": True, "train.precision": "float32"}
    assert plan_table(f"{name}-authors", None, None, {})[0] == plan_table(name, None, None, {})[0]


def test_a_run_is_not_resumed_in_the_other_form():
    usual, padded = (request_of(resolve("cpu", changes)) for changes in ({}, {"wrn.pad_both_sides": True}))
    assert first_change(usual, padded) == "wrn.pad_both_sides was False, and is now True"
    stored = {key: value for key, value in usual.items() if not key.startswith("wrn.")}  # As the releases left it.
    assert first_change(stored, padded) == first_change(usual, padded) and first_change(stored, usual) is None


def test_the_settings_are_refused_for_another_backbone():
    with pytest.raises(bdkeras.UsageError, match="for a wide ResNet, and the backbone is resnet18"):
        resolve("cpu", {"backbone": "resnet18", "wrn.pad_both_sides": True})
