import keras
import numpy as np
import pytest

from bdkeras import layers
from bdkeras.methods.base import Features, Plan
from bdkeras.methods.open_set.bdmatch import BDMatch, BDMatchSettings
from helpers import sigmoid, softmax

GENERATOR = np.random.default_rng(0)
MAPS = GENERATOR.normal(size=(5, 2, 3, 8)).astype("float32")


def randomized(layer, inputs):
    layer(inputs)
    layer.set_weights([GENERATOR.normal(0, 0.5, weight.shape) for weight in layer.get_weights()])
    return layer


@pytest.mark.parametrize(("heads", "projected"), [(1, False), (4, True)], ids=["paper", "reference"])
def test_equation_14(heads, projected):
    layer = randomized(layers.LabelSpecificAttention(3, heads, projected), MAPS)
    queries, key_kernel, *projection = layer.get_weights()
    if projected:
        queries = queries @ projection[0] + projection[1]
    key_bias = GENERATOR.normal(size=8)  # The reference has one; it must make no difference.
    features, attention = np.zeros((5, 3, 8)), np.zeros((5, 3, 6))
    for i, c in np.ndindex(5, 3):
        values = MAPS[i].reshape(6, 8)
        keys = values @ key_kernel + key_bias
        for group in np.split(np.arange(8), heads):
            weights = softmax(keys[:, group] @ queries[c, group] / np.sqrt(len(group)))
            features[i, c, group] = weights @ values[:, group]
            attention[i, c] += weights / heads
    np.testing.assert_allclose(layer(MAPS)[0], features, atol=1e-5)
    np.testing.assert_allclose(layer(MAPS)[1], attention.reshape(5, 3, 2, 3), atol=1e-5)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_each_classifier_reads_its_own_feature(paired, shared):
    features = MAPS[:, 0, 0] if shared else MAPS[:, 0]
    layer = randomized(layers.TwinHeads(3, paired_units=paired), features)
    weights = {weight.name: weight.numpy() for weight in layer.weights}
    for group in ("balanced", "standard"):
        expected = np.zeros((5, 3))
        for i, c in np.ndindex(5, 3):
            units = weights[f"{group}_kernel"] @ (features[i] if shared else features[i, c]) + weights[f"{group}_bias"]
            expected[i, c] = units[c] - units[3 + c] if paired else units[c]
        np.testing.assert_allclose(layer(features)[group], expected, atol=1e-5)


@pytest.mark.parametrize("class_feature", ["residual", "attention", "pooled"])
def test_class_features(class_feature):
    settings = BDMatchSettings(class_feature=class_feature, standard_group=False)
    heads = BDMatch(settings, Plan(np.ones(3), 10, 1)).make_heads()
    inputs = [keras.Input((2, 3, 8)), keras.Input((8,)), keras.Input(())]
    outputs = heads(Features(*inputs[:2]), inputs[2])
    model = keras.Model(
        inputs, [outputs["balanced"], keras.layers.Concatenate()([keras.layers.Flatten()(x) for x in inputs])]
    )
    own = {type(layer): layer for layer in model.layers}
    pooled, noise = MAPS.mean(axis=(1, 2)), np.float32([0.1, 0.3, 0.19, 0.9, 0.5])
    expected = pooled
    if class_feature != "pooled":
        expected = own[layers.LabelSpecificAttention](MAPS)[0].numpy()
    if class_feature == "residual":
        summed = pooled[:, None] + expected * np.float32([0, 1, 0, 1, 1])[:, None, None] / 0.8
        expected = (summed - summed.mean(-1, keepdims=True)) / np.sqrt(summed.var(-1, keepdims=True) + 1e-6)
    assert "standard" not in outputs
    np.testing.assert_allclose(model([MAPS, pooled, noise])[0], own[layers.TwinHeads](expected)["balanced"], atol=1e-5)


def test_equation_15_keeps_its_order_where_probabilities_tie():
    logits = np.float32([[-0.1, -3], [0.1, -3], [-3, 30], [-3, 40]])
    result = layers.BinaryDecision()(logits)
    np.testing.assert_allclose(result["scores"], sigmoid(logits), atol=1e-6)
    assert (result["novelty"].numpy() > BDMatch.threshold).tolist() == [True, False, False, False]
    assert np.all(np.diff(result["novelty"]) < 0)


def test_softmax_novelty_is_the_log_odds_of_being_wrong():
    logits = np.float32([[1, 2, 3], [2, 2, 0], [0, 60, 0]])
    top = softmax(np.float64(logits[:2])).max(axis=1)
    expected = [*np.log((1 - top) / top), np.log(2) - 60]
    np.testing.assert_allclose(layers.SoftmaxDecision()(logits)["novelty"], expected, rtol=1e-5)


def test_the_attention_output_is_the_closest_class_s():
    logits = np.float32([[0, 1], [1, 0], [2, 2], [-5, -4], [0, 9]])
    np.testing.assert_array_equal(layers.ClosestClassMap()(MAPS, logits), MAPS[np.arange(5), [1, 0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (layers.WhitenedTokens(2, 3, 1.0, 1.0), [(7, 8)]),
        (layers.RelativeDistance(2, 0.5, 1.0, 0.0, 1.0, 0.0), [(4,), ()]),
        (layers.KernelScore(6, 1.0), [(4,), ()]),
        (layers.NeighborMargin(2, 3, 1.0), [(4,), ()]),
        (layers.SplitTokens(), [(10, 8)]),
        (layers.AttendedEvidence(4), [(2, 3, 8)]),
        (layers.BinaryDecision(), [(4,)]),
        (layers.ClosestClassMap(), [(4, 2, 3), (4,)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_layer_states_the_shapes_that_it_gives(layer, shapes):
    stated = layer(*(keras.Input(shape, batch_size=5) for shape in shapes))
    given = layer(*(keras.ops.ones((5, *shape)) for shape in shapes))
    for symbol, values in zip(keras.tree.flatten(stated), keras.tree.flatten(given), strict=True):
        assert symbol.shape == tuple(values.shape)
