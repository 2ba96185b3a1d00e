"""A made-up step for checking the rivals' losses, and the NumPy pieces that several of them share."""

from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf

from bdkeras.config.resolving import resolve
from bdkeras.data.batches import Stream
from bdkeras.methods import build_method
from bdkeras.methods.base import Plan, Step
from bdkeras.methods.stages import Review
from bdkeras.networks.building import with_heads
from bdkeras.training.passes import NetworkPasses
from helpers import softmax
from rival_formulas import standardized

COUNTS, K, B, U, D, POOL, STEPS = np.array([10, 100, 2]), 3, 6, 24, 5, 30, 262_144
LABELS = np.int32([1, 1, 1, 0, 0, 2])
# Some images are in the batch twice.
INDEX = np.int32([*range(20), 3, 3, 7, 11])
LABELED_INDEX = np.int32([10, 11, 10, 0, 1, 110])
WIDTHS = {"logits": K, "balanced": K, "pairs": 2 * K, "open": K + 1, "rotation": 4, "feature": D}


def method_of(name, steps=STEPS, **own):
    settings = resolve("cpu", {"method": name, name.split(":")[0]: own})
    return build_method(settings, Plan(COUNTS, steps, 0.05, pool_capacity=POOL + 5))


def outputs_for(views, widths=WIDTHS):
    generator, outputs = np.random.default_rng(4), {}
    for view in views:
        size = B if view.startswith(("labeled", "balanced", "averaged")) else 2 * B if view.startswith("pool") else U
        size = {"mixed_labeled": B, "mixed_pool": 2 * U}.get(view, size)
        outputs[view] = {head: generator.normal(0, 3, (size, n)).astype("float32") for head, n in widths.items()}
    return outputs


def step_for(method, outputs, number, draws=(), **state):
    streams = {
        "labeled": {"label": LABELS, "index": LABELED_INDEX},
        "balanced": {"label": LABELS[::-1]},
        "unlabeled": {"index": INDEX},
    }
    state = {name: np.float32(value) for name, value in (method.initial_state() | state).items()}
    tensors = tf.nest.map_structure(tf.constant, (outputs, streams, state, dict(draws)))
    return Step(tf.constant(number), *tensors, pool_size=float(POOL))


def result_of(method, outputs, number=0, draws=(), **state):
    """The losses, and the next state."""
    return evaluated(method, step_for(method, outputs, number, draws, **state))


def evaluated(method, step):
    result = method.loss_terms(step).evaluated(step.outputs)
    return {name: float(loss) for name, loss in result.terms.items()}, tf.nest.map_structure(np.array, result.state)


def gradients_by_output(method, step):
    """For each loss, its gradients by the outputs that it reaches, under names like `strong.logits`."""
    outputs = {f"{view}.{head}": values for view, heads in step.outputs.items() for head, values in heads.items()}
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(outputs)
        losses = method.loss_terms(step).evaluated(step.outputs).terms
    return {
        name: {key: np.array(part) for key, part in tape.gradient(loss, outputs).items() if np.any(part)}
        for name, loss in losses.items()
    }


def reached(method, step):
    return {name: set(gradients) for name, gradients in gradients_by_output(method, step).items()}


def review_for(method, number=0, scans=(), **state):
    """A review of a pool of `POOL` images. The stream `everything` has 5 labelled ones after those."""
    rows = 100 + np.arange(POOL + 5)
    everything = Stream(rows, {"is_labeled": np.float32(np.arange(POOL + 5) >= POOL)})
    state = {name: np.float32(value) for name, value in (method.initial_state() | state).items()}
    return Review(number, state, {"unlabeled": Stream(rows[:POOL]), "everything": everything}, dict(scans))


def passes_taken(method, views, draws=()):
    """The views of each pass that updates the moving statistics, and the number of the other passes."""
    taken = {True: [], False: []}

    def joint(views, tracked=True):
        taken[tracked].append(set(views))
        return {name: {"logits": inputs} for name, inputs in views.items()}

    passes = SimpleNamespace(draws=dict(draws), joint=joint, untracked=lambda inputs: joint({"": inputs}, False)[""])
    method.forward(passes, {name: tf.zeros((B if name == "labeled" else U, 2, 2, 1)) for name in views})
    return taken[True], len(taken[False])


def network_for(method, shape=(2,)):
    """The method's heads on the backbone of `features_of`, with random weights."""
    inputs = keras.Input(shape)
    normalized = keras.layers.BatchNormalization(center=False, scale=False)(keras.layers.Flatten()(inputs))
    backbone = keras.Model(inputs, {"pooled": keras.layers.Dense(D, "tanh")(normalized)}, name="backbone")
    network = with_heads(backbone, method, keras.Input(shape, name="input"), keras.Input(shape))
    generator = np.random.default_rng(2)
    for weight in network.training.trainable_variables:
        weight.assign(generator.normal(0, 2 / np.sqrt(weight.shape[0] + 2), weight.shape))
    return network


def weights_of(network, *layers):
    variables = [weight for layer in layers for weight in network.training.get_layer(layer).trainable_variables]
    return [np.float64(weight.numpy()) for weight in variables]


def features_of(images, kernel, bias, training=True):
    rows = np.float64(images).reshape(len(images), -1)
    return np.tanh((standardized(rows, 1e-3) if training else rows / np.sqrt(1 + 1e-3)) @ kernel + bias)


def logits_of(images, kernel, bias, head_kernel, head_bias):
    return features_of(images, kernel, bias) @ head_kernel + head_bias


def passes_for(model, draws=(), optimizer=None, weights=None):
    batch = {"noise": {"": tf.zeros(1)}, "each": dict(draws), "shared": {"step": tf.constant(0)}}
    weights = weights or [tf.constant(weight.numpy()) for weight in model.trainable_variables]
    moving = [tf.constant(variable.numpy()) for variable in model.non_trainable_variables]
    return NetworkPasses(model, None, weights, moving, batch, optimizer=optimizer)


def through_network(method, network, views, number, draws=(), optimizer=None, **state):
    """A whole step: its outputs, losses and next state, the gradients by layer, and the backbone's moving mean."""
    model, views = network.training, tf.nest.map_structure(tf.constant, views)
    weights = [tf.constant(weight.numpy()) for weight in model.trainable_variables]
    passes = passes_for(model, tf.nest.map_structure(tf.constant, dict(draws)), optimizer, weights)
    step = replace(step_for(method, {}, number, draws, **state), passes=passes, views=views)
    with tf.GradientTape() as tape:
        tape.watch(weights)
        outputs = method.forward(passes, views)
        result = method.loss_terms(replace(step, outputs=outputs)).evaluated(outputs)
        total = sum(result.terms.values())
    parts = tape.gradient(total, weights, unconnected_gradients="zero")
    by_id = dict(zip(map(id, model.trainable_variables), parts, strict=True))
    return SimpleNamespace(
        outputs=outputs,
        losses={name: float(loss) for name, loss in result.terms.items()},
        state=tf.nest.map_structure(np.array, result.state),
        gradients={layer.name: [by_id[id(weight)] for weight in layer.trainable_variables] for layer in model.layers},
        moving_mean=np.array(passes.moving_statistics[0]),
    )


def assert_close(ours, expected, share=1e-4):
    """The arrays agree to a share of the largest expected value, which must not be 0."""
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(ours, expected, rtol=0, atol=share * np.abs(expected).max())


def assert_flags(novelty, threshold, expected):
    assert 0 < expected.sum() < len(expected), "The case should have images on both sides of the threshold."
    np.testing.assert_array_equal(np.asarray(novelty) > threshold, expected)


def ce(targets, logits):
    targets = np.eye(logits.shape[1])[targets] if targets.ndim == 1 else targets
    return -(targets * np.log(softmax(np.float64(logits)))).sum(axis=-1)


def norm(values):
    return values / values.sum(axis=-1, keepdims=True)


def masked_ce(targets, logits, mask):
    assert 0 < mask.sum() < len(mask), "The case should have images on both sides of the threshold."
    return ce(targets, logits)[mask].sum() / len(mask)


def fixmatch_losses(out, guess, threshold=0.95):
    return {
        "supervised": ce(LABELS, out["labeled"]["logits"]).mean(),
        "consistency": masked_ce(guess.argmax(1), out["strong"]["logits"], guess.max(1) >= threshold),
    }
