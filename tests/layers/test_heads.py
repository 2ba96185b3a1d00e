"""BDMatch's heads on a sequence of tokens and on a vector."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf2onnx

from bdkeras import UsageError, layers
from bdkeras.methods.base import Features, Plan
from bdkeras.methods.open_set.bdmatch import BDMatch, BDMatchSettings
from helpers import softmax

GENERATOR = np.random.default_rng(0)
WIDTH, LENGTHS = 6, np.array([5, 3, 1, 0])
TOKENS = GENERATOR.normal(size=(4, 5, WIDTH)).astype("float32")
MASK = np.arange(5) < LENGTHS[:, None]
POOLED = TOKENS[:, 0]


def classifier_on(*inputs, **settings):
    """From the pooled vector, and perhaps the tokens and their mask, to the decision."""
    method = BDMatch(BDMatchSettings(**settings), Plan(np.ones(3), 10, 1))
    pooled, grid, mask = (*inputs, None, None)[:3]
    model = keras.Model(list(inputs), method.decide(method.make_heads()(Features(grid, pooled, mask), None)))
    model.set_weights([GENERATOR.normal(0, 0.5, weight.shape) for weight in model.get_weights()])
    return model


def sequence_inputs():
    return keras.Input((WIDTH,)), keras.Input((None, WIDTH)), keras.Input((None,), dtype="bool")


def test_attention_over_tokens_reads_only_the_real_ones():
    layer = layers.LabelSpecificAttention(3, num_heads=2)
    features, attention = layer(np.where(MASK[..., None], TOKENS, np.nan), mask=MASK)
    queries, key_kernel = layer.get_weights()
    expected, expected_attention = np.zeros((4, 3, WIDTH)), np.zeros((4, 3, 5))
    for i, c in np.ndindex(4, 3):
        values = TOKENS[i, : LENGTHS[i]]
        for group in np.split(np.arange(WIDTH), 2):
            weights = softmax((values @ key_kernel)[:, group] @ queries[c, group] / np.sqrt(len(group)))
            expected[i, c, group] = weights @ values[:, group]
            expected_attention[i, c, : LENGTHS[i]] += weights / 2
    np.testing.assert_allclose(features, expected, atol=1e-5)
    np.testing.assert_allclose(attention[:3], expected_attention[:3], atol=1e-5)
    np.testing.assert_allclose(layer(TOKENS[:1])[0], expected[:1], atol=1e-5)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_mask_of_an_embedding_is_used():
    words = keras.Input((None,), dtype="int32")
    embedded = keras.layers.Embedding(5, WIDTH, mask_zero=True)(words)
    model = keras.Model(words, layers.TwinHeads(3)(layers.LabelSpecificAttention(3)(embedded)[0])["balanced"])
    np.testing.assert_allclose(model(np.int32([[1, 2, 0, 0]])), model(np.int32([[1, 2]])), atol=1e-6)


def test_the_transformation_of_a_vector():
    layer = layers.LabelSpecificTransform(3)
    layer.build(POOLED.shape)
    kernel, scales, shifts = (GENERATOR.normal(size=weight.shape) for weight in layer.weights)
    layer.set_weights([kernel, scales, shifts])
    expected = [[np.maximum(scales[c] * (vector @ kernel) + shifts[c], 0) for c in range(3)] for vector in POOLED]
    np.testing.assert_allclose(layer(POOLED), expected, atol=1e-5)


def test_padding_does_not_change_the_decision():
    model = classifier_on(*sequence_inputs(), attention_heads=3)
    padded = model([POOLED, TOKENS, MASK])
    exact = model([POOLED[1:2], TOKENS[1:2, :3], MASK[1:2, :3]])
    np.testing.assert_allclose(padded["scores"][1:2], exact["scores"], atol=1e-6)


@pytest.mark.parametrize(("count", "layer"), [(1, layers.LabelSpecificTransform), (3, layers.LabelSpecificAttention)])
def test_the_heads_are_saved_and_converted_to_onnx(count, layer, tmp_path):
    model = classifier_on(*sequence_inputs()[:count], attention_heads=2)
    inputs = [POOLED, TOKENS, MASK][:count]
    expected = model(inputs)
    assert expected.keys() == {"scores", "novelty"} and layer in map(type, model.layers)

    model.save(tmp_path / "heads.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "heads.keras")(inputs)["scores"], expected["scores"]
    )

    specs = [tf.TensorSpec(each.shape, each.dtype, each.name) for each in model.inputs]
    graph, _ = tf2onnx.convert.from_function(tf.function(lambda *given: model(list(given))), specs, opset=17)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    results = session.run(["scores", "novelty"], {spec.name: value for spec, value in zip(specs, inputs, strict=True)})
    np.testing.assert_allclose(results[0], expected["scores"], atol=1e-5)
    np.testing.assert_allclose(results[1], expected["novelty"], atol=1e-5)


def test_attention_heads_must_divide_the_width():
    with pytest.raises(UsageError, match=r"bdmatch.attention_heads is 4.* 6 channels.*such as 3"):
        classifier_on(*sequence_inputs())
